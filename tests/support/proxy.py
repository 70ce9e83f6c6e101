"""A TCP relay in front of a test's own server, to break connections in the ways networks do."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy:
    def __init__(self, url):
        parts = urlsplit(url)
        self.target = (parts.hostname, parts.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{parts.port}/", f":{self._listener.getsockname()[1]}/")
        self.rewrite = lambda answer: answer
        self.delay = 0.0  # each way
        self.cuts = 0
        self.round_trips = 0
        self._answered = set()
        self._cut_after = None
        self._sockets = []
        self._silent = set()
        self.deafened = 0  # connections
        self._listening = ()  # texts that only a connection which waits for wake-ups sends
        threading.Thread(target=self._accept, daemon=True).start()

    def go_silent(self):
        """The connections that are open now carry nothing more, and never close."""
        self._silent.update(self._sockets)

    def deafen_listeners(self, poll):
        """So does any that waits for wake-ups, now or later: by LISTEN, or by this statement."""
        self._listening = b"LISTEN", poll.encode()

    def cut_a_commit(self, after, arrives):
        """Drop the next connection to commit a statement with this text, once that is sent."""
        self._cut_after, self._arrives = after, arrives

    def close(self):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._sockets.append(client := self._listener.accept()[0])
                self._sockets.append(server := socket.create_connection(self.target))
                for each in (client, server):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for relay in (self._relay_requests, self._relay_answers):
                    threading.Thread(target=relay, args=(client, server), daemon=True).start()

    def _relay_requests(self, client, server):
        is_marked = in_transaction = False
        with suppress(OSError):
            while request := client.recv(1 << 16):
                self.round_trips += client in self._answered
                self._answered.discard(client)
                if client not in self._silent and any(it in request for it in self._listening):
                    self.deafened += 1
                    self._silent.update((client, server))
                is_marked |= self._cut_after is not None and self._cut_after in request
                in_transaction |= b"BEGIN" in request or b"START TRANSACTION" in request
                in_transaction &= b"COMMIT\0" not in request + b"\0"
                if is_marked and not in_transaction:
                    self._cut_after, self.cuts = None, self.cuts + 1
                    client.shutdown(socket.SHUT_RDWR)
                    if self._arrives:
                        server.sendall(request)
                    break
                if client not in self._silent:
                    time.sleep(self.delay)
                    server.sendall(request)
            if client not in self._silent:
                server.shutdown(socket.SHUT_WR)

    def _relay_answers(self, client, server):
        with suppress(OSError):
            while answer := server.recv(1 << 16):
                self._answered.add(client)
                if server not in self._silent:
                    time.sleep(self.delay)
                    client.sendall(self.rewrite(answer))
            if server not in self._silent:
                client.shutdown(socket.SHUT_RDWR)
