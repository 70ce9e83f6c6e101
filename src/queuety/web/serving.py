"""Serving the dashboard by itself."""

import socket
from collections.abc import Sequence
from ipaddress import ip_address
from typing import Any

import uvicorn

from queuety.model.errors import OptionError
from queuety.web.access import ANY_ADDRESS, by_password
from queuety.web.dashboard import Dashboard


class Server:
    """It is listening once it is made."""

    def __init__(
        self, host: str, port: int, password: str, allowed_hosts: Sequence[str], read_only: bool
    ) -> None:
        family, address = _resolved(host, port)
        is_loopback = ip_address(address[0]).is_loopback
        if not (is_loopback or password):
            raise OptionError(
                f"{host} is not loopback, so it needs QUEUETY_WEB_PASSWORD or --password"
            )
        name = f"[{host}]" if ":" in host else host
        addresses = [] if is_loopback else [ANY_ADDRESS]
        self._app = Dashboard(
            authorize=by_password(password) if password else lambda request: True,
            allowed_hosts=[name, *allowed_hosts, *addresses],
            read_only=read_only,
        )
        try:
            self._socket = socket.create_server(address, family=family)
        except OSError as error:
            raise OptionError(f"cannot listen on {name}:{port}: {error.strerror}") from None
        self.url = f"http://{name}:{self._socket.getsockname()[1]}/"

    def serve(self) -> None:
        """Until SIGTERM or Ctrl-C."""
        config = uvicorn.Config(self._app, log_level="warning", ws="none", lifespan="off")
        with self._socket:
            uvicorn.Server(config).run([self._socket])


def _resolved(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise OptionError(f"--host must be an address of this machine, not {host!r:.80}") from None
    family, *_, address = min(found)  # IPv4, where a name has both
    return family, address
