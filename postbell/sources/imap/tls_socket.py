"""TLS that reads many records with one system call.

`ssl.SSLSocket` makes two calls for each record, and servers send a mail in records of 4 KB. That
took a fifth of a backfill's CPU.
"""

import socket
import ssl
from collections.abc import Callable
from typing import Any, cast

_FIRST_READ_BYTES = 4 * 1024
"""Reads grow with use, because one that waits for a silent server has its memory already."""
_MOST_READ_BYTES = 64 * 1024
"""A connection keeps a buffer as large as its largest read."""


class TlsSocket:
    """The part of a socket's interface that we use.

    `before_wait` is called before each read from the network, to keep a deadline.
    """

    def __init__(
        self,
        plain: socket.socket,
        context: ssl.SSLContext,
        host: str,
        before_wait: Callable[[], object],
    ) -> None:
        self._plain = plain
        self._before_wait = before_wait
        self.largest_read = 0
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self.settimeout, self.fileno, self.close = plain.settimeout, plain.fileno, plain.close
        while not self._shake_hands():
            self._exchange()
        self._flush()

    def setblocking(self, blocking: bool) -> None:
        """This ends the deadlines."""
        self._before_wait = lambda: None
        self._plain.setblocking(blocking)

    def sendall(self, data: bytes) -> None:
        self._tls.write(data)
        self._flush()

    def recv_into(self, buffer: Any) -> int:
        """At most one record. Zero once the server has closed the connection."""
        while True:
            try:
                return cast(int, self._tls.read(len(buffer), buffer))  # With a buffer, a count.
            except ssl.SSLWantReadError:
                self._exchange()
            except (ssl.SSLEOFError, ssl.SSLZeroReturnError):
                return 0

    def recv(self, most: int) -> bytes:
        buffer = bytearray(most)
        return bytes(buffer[: self.recv_into(buffer)])

    def _shake_hands(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        return True

    def _exchange(self) -> None:
        self._before_wait()
        self._flush()
        most = min(max(2 * self.largest_read, _FIRST_READ_BYTES), _MOST_READ_BYTES)
        if received := self._plain.recv(most):
            self._incoming.write(received)
            self.largest_read = max(self.largest_read, len(received))
        else:
            self._incoming.write_eof()

    def _flush(self) -> None:
        if self._outgoing.pending:
            self._plain.sendall(self._outgoing.read())
