"""Telling one queue on a server from another, however their URLs are spelt."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Location:
    database: str  # as the server calls it, which a pooler may not
    schema: str  # only PostgreSQL has them
    server: str  # differs for a copy of the server, and may after a restart
    address: str = field(compare=False)  # the server's own idea of it, for messages

    def __str__(self) -> str:
        name = f"{self.database}.{self.schema}" if self.schema else self.database
        return f"{name!r} on the server at {self.address}"
