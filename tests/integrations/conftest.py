import email
import json
import sys

import pytest
from aiosmtpd.controller import Controller
from support.django import as_djangos
from support.servers import free_port

import queuety


@pytest.fixture
def manage(database, processes, monkeypatch):
    queuety.configure(database.url)
    monkeypatch.delenv("QUEUETY_DATABASE_URL")
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "django_site.settings")
    monkeypatch.setenv("SITE_DATABASE", json.dumps(as_djangos(database)))
    monkeypatch.setenv("SITE_DRIVER", "pymysql")
    return lambda *words, **env: processes.start(sys.executable, "-m", "django", *words, **env)


class Inbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(mail := email.message_from_bytes(envelope.content))
        mail.recipients = envelope.rcpt_tos
        return "250 OK"

    def to(self, address):
        return [it for it in self if it["To"] == address]


@pytest.fixture
def inbox(monkeypatch):
    server = Controller(Inbox(), "127.0.0.1", free_port())
    monkeypatch.setenv("SMTP_PORT", str(server.port))
    server.start()
    yield server.handler
    server.stop()
