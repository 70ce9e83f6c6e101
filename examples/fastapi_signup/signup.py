"""A sign-up whose welcome mail commits or rolls back with the account. From this folder:

pip install fastapi uvicorn aiosqlite greenlet aiosmtpd
python -m aiosmtpd -n &                          # prints the mail that it gets
queuety work --app signup --concurrency 10 &
uvicorn signup:app &
curl localhost:8000/signups -H 'content-type: application/json' -d '{"email": "a@example.com"}'
"""

import os
import smtplib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from email.message import EmailMessage
from pathlib import Path

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import queuety

DATABASE = Path("signup.db").absolute()

queuety.configure(f"sqlite:///{DATABASE}")
engine = create_async_engine(f"sqlite+aiosqlite:///{DATABASE}")
sessions = async_sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"
    email: Mapped[str] = mapped_column(primary_key=True)


class SignUp(BaseModel):
    email: str


@queuety.task(timeout=30)
def send_welcome(address: str) -> None:
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "shop@example.com", address, "Welcome"
    mail.set_content("Your account is ready.")
    with smtplib.SMTP("localhost", int(os.environ.get("SMTP_PORT", "8025"))) as server:
        server.send_message(mail)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    await queuety.aio.migrate()
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


@app.post("/signups", status_code=201)
async def sign_up(form: SignUp) -> dict[str, int]:
    try:
        async with sessions.begin() as session:
            job_id = await queuety.aio.enqueue(send_welcome.job(form.email), connection=session)
            session.add(Account(email=form.email))
    except IntegrityError:  # the job was rolled back too, so no second mail goes out
        raise HTTPException(409, "that address already has an account") from None
    return {"job": job_id}
