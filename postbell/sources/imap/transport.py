"""A socket on which a deadline covers a whole command, however slowly the bytes trickle in."""

import io
import socket
import ssl
import threading
from functools import lru_cache
from pathlib import Path
from time import monotonic
from typing import Any

from postbell.errors import Unavailable
from postbell.sources.imap.errors import ConnectionLost, TimedOut
from postbell.sources.imap.settings import ImapSettings
from postbell.sources.imap.tls_socket import TlsSocket

Socket = socket.socket | TlsSocket

_TLS_RECORD = 16 * 1024
_DEADLINE_SLACK = 0.05
_context_lock = threading.Lock()


def tls_context(settings: ImapSettings) -> ssl.SSLContext:
    """A verifying context. It is shared, because making one costs as much as three logins."""
    try:
        changed = settings.ca_file.stat().st_mtime_ns if settings.ca_file else 0
        with _context_lock:
            return _make_context(settings.ca_file, changed, settings.tls_ciphers)
    except OSError as error:
        raise Unavailable(f"Cannot set up TLS: {error}; check ca_file and tls_ciphers.") from error


@lru_cache(maxsize=256)
def _make_context(ca_file: Path | None, _changed: int, ciphers: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    if ciphers:
        context.set_ciphers(ciphers)
    return context


class Transport(io.RawIOBase):
    """Connects at once. `seconds` is the first deadline, and `allow` sets each later one."""

    def __init__(self, host: str, port: int, seconds: float) -> None:
        self.host = host
        self._where = f"{host}:{port}"
        self._socket: Socket | None = None
        self._received = 0
        self.allow(seconds)
        self._socket = self._connect(port)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def allow(self, seconds: float) -> None:
        self._allowed = seconds
        self._deadline = monotonic() + seconds
        self._socket_timeout = float("inf")

    @property
    def buffer_bytes(self) -> int:
        """What TLS keeps for reading. OpenSSL allocates a third more than it was asked for."""
        return self._socket.largest_read * 4 // 3 if isinstance(self._socket, TlsSocket) else 0

    def reader(self) -> io.BufferedReader:
        return io.BufferedReader(self, _TLS_RECORD)

    def start_tls(self, context: ssl.SSLContext) -> None:
        assert isinstance(self._socket, socket.socket)
        try:
            self._socket = TlsSocket(self._socket, context, self.host, self._armed)
        except ssl.SSLCertVerificationError as error:
            raise Unavailable(
                f"The TLS certificate of {self._where} is not trusted: {error.verify_message}. "
                "Check `host`; for a private CA or a self-signed certificate, set ca_file."
            ) from error
        except ssl.SSLError as error:
            raise Unavailable(
                f"TLS with {self._where} failed: {error.reason or error}. Port 143 usually needs "
                "`security: starttls`, and an old server may need tls_ciphers."
            ) from error
        except OSError as error:
            raise self._lost(error) from error

    def send(self, data: bytes) -> None:
        try:
            self._armed().sendall(data)
        except OSError as error:
            raise self._lost(error) from error

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._armed().recv_into(buffer)
        except OSError as error:
            raise self._lost(error) from error
        if not count:
            raise ConnectionLost(f"{self._where} closed the connection.")
        self._received += count
        return count

    def tell(self) -> int:
        return self._received

    def release(self) -> Socket:
        """Give the socket away, so that closing leaves it open."""
        assert self._socket
        released, self._socket = self._socket, None
        return released

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        super().close()

    def _armed(self) -> Socket:
        """The socket, set to time out at the deadline."""
        assert self._socket
        left = self._deadline - monotonic()
        if left <= 0:
            raise TimeoutError
        # Setting a timeout is a system call, too dear to make for each TLS record.
        if self._socket_timeout - left > _DEADLINE_SLACK:
            self._socket.settimeout(left)
            self._socket_timeout = left
        return self._socket

    def _connect(self, port: int) -> socket.socket:
        """Try each address with a share of the time, so that a dead one leaves some for others."""
        failure: Exception
        try:
            addresses = socket.getaddrinfo(self.host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            addresses, failure = [], error
        for tried, (*_, address) in enumerate(addresses):
            share = (self._deadline - monotonic()) / (len(addresses) - tried)
            try:
                return socket.create_connection((str(address[0]), port), max(share, 0.001))
            except OSError as error:
                failure = error
        raise Unavailable(
            f"Cannot connect to {self._where}: {failure}. Check `host`, `port` and the network."
        ) from failure

    def _lost(self, error: OSError) -> ConnectionLost:
        if isinstance(error, TimeoutError):
            return TimedOut(f"{self._where} timed out: no full answer in {self._allowed:g} s.")
        return ConnectionLost(f"The connection to {self._where} broke: {error}.")
