"""A loopback TCP proxy that can be told to spoil the connections through it."""

import contextlib
import random
import socket
import threading
import time
from typing import Self

from txcoord.testing import free_port

LOOPBACK = "127.0.0.1"


class Proxy:
    """Listens on `port` and forwards to `upstream`, another loopback port."""

    def __init__(self, upstream: int) -> None:
        self.upstream, self.port = upstream, free_port()
        self._listener = socket.create_server((LOOPBACK, self.port))
        self._sockets: set[socket.socket] = set()
        self.heal()

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        _hang_up(self._listener)
        self._listener.close()
        self.cut()

    def url_for(self, url: str) -> str:
        return url.replace(f"{LOOPBACK}:{self.upstream}", f"{LOOPBACK}:{self.port}")

    def heal(self) -> None:
        self.delay = 0.0
        """Seconds for which each piece of data is held back."""
        self.loss = 0.0
        """The share of replies that are cut off after the server has acted."""
        self.refusing = False

    def cut(self) -> None:
        """Break every connection that is open now."""
        _hang_up(*self._sockets.copy())

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # the listener was closed
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket() as server:
            if self.refusing or server.connect_ex((LOOPBACK, self.upstream)):
                return
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {client, server}
            replies = threading.Thread(target=self._pump, args=[server, client, True], daemon=True)
            replies.start()
            self._pump(client, server, False)
            replies.join()
            self._sockets -= {client, server}

    def _pump(self, source: socket.socket, sink: socket.socket, is_reply: bool) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65_536):
                if self.delay:
                    time.sleep(self.delay)
                if is_reply and random.random() < self.loss:
                    break
                sink.sendall(data)
        _hang_up(source, sink)


def _hang_up(*sockets: socket.socket) -> None:
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
