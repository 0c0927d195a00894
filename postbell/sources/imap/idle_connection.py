"""One connection in IDLE (RFC 2177), served by the event loop.

It waits on the bare socket, because asyncio's own TLS takes 256 KB for each connection. What the
server says is only a wake-up, so lines are matched and never parsed.
"""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic

from postbell.sources.imap.connection import Connection
from postbell.sources.imap.errors import (
    ConnectionLost,
    Refused,
    TimedOut,
    raise_if_account_limited,
)

RENEW_SECONDS = 200
"""RFC 2177 allows 29 minutes, but some NATs forget a quiet connection after 4."""

_READ_BYTES = 16 * 1024
_RECORDS_PER_READ = 100
_READS_PER_SECOND = 20
_LINE_START = 512
"""How much is kept of a line that has not ended."""

_releases = ThreadPoolExecutor(1, "imap-release")

_LINE = re.compile(
    rb"^[ \t]*+(?:(?P<accepted>\+)|idle +(?P<ended>.*)|\* +(?P<bye>BYE\b.*)"
    rb"|\* +\d++ +(?P<change>EXISTS|EXPUNGE|FETCH)\b)",
    re.I | re.M,
)


class IdleConnection:
    """Takes over a connection on which a mailbox is open. `timeout` limits each answer."""

    def __init__(self, connection: Connection, timeout: float) -> None:
        self._host = connection.transport.host
        self._printable = connection.printable
        self._timeout = timeout
        self._slot = connection.slot
        self._socket = connection.release()
        self._socket.setblocking(False)
        self._unfinished = b""
        self._paid_until = 0.0
        self._idling = False
        self._ending = False

    async def listen(self, changes: set[bytes], notify: Callable[[], None]) -> None:
        """Call `notify` once IDLE has begun, and on `changes`, such as EXISTS. Never returns."""
        self._changes, self._notify = changes, notify
        await self._begin()
        notify()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(RENEW_SECONDS):
                    while True:
                        await self._hear()
            await self._end()
            await self._begin()

    def close(self) -> None:
        with suppress(OSError):
            self._socket.sendall((b"DONE\r\n" if self._idling else b"") + b"bye LOGOUT\r\n")
        self._socket.close()
        if self._slot:  # In a thread, since the store may hang and the loop must not.
            _releases.submit(self._slot.release)

    async def _begin(self) -> None:
        await self._ask(b"idle IDLE", answered=lambda: self._idling)

    async def _end(self) -> None:
        self._idling, self._ending = False, True
        await self._ask(b"DONE", answered=lambda: not self._ending)

    async def _ask(self, line: bytes, answered: Callable[[], bool]) -> None:
        try:
            self._socket.sendall(line + b"\r\n")
        except OSError as error:
            raise self._broken(error) from error
        try:
            async with asyncio.timeout(self._timeout):
                while not answered():
                    await self._hear()
        except TimeoutError:
            raise TimedOut(f"{self._host} gave no answer to IDLE in {self._timeout:g} s.") from None

    async def _hear(self) -> None:
        """Act on the next lines. Nothing is in hand during a wait, so a deadline loses nothing."""
        await self._pace()
        if not (data := self._read()):
            await self._until_readable()
            data = self._read()
        lines, _, unfinished = (self._unfinished + data).rpartition(b"\n")
        self._unfinished = unfinished[:_LINE_START]
        changed = False
        for line in _LINE.finditer(lines):
            if line["change"]:
                changed |= line["change"].upper() in self._changes
            elif line["accepted"]:
                self._idling = not self._ending
            elif line["ended"] and self._ending:
                self._ending = False
            else:
                raise self._dismissed(line)
        if changed:
            self._notify()

    async def _pace(self) -> None:
        """Slow a flooding server down. A second's worth of reads may come without delay."""
        now = monotonic()
        self._paid_until = max(self._paid_until, now - 1) + 1 / _READS_PER_SECOND
        await asyncio.sleep(self._paid_until - now)

    def _read(self) -> bytes:
        """Some of what has come. It may be held by the TLS layer, which the loop cannot see."""
        data = b""
        for _ in range(_RECORDS_PER_READ):
            try:
                record = self._socket.recv(_READ_BYTES)
            except BlockingIOError:
                break
            except OSError as error:
                if data:
                    break  # The last words may say why; the next read fails again.
                raise self._broken(error) from error
            if not record and not data:
                raise ConnectionLost(f"{self._host} closed the connection.")
            data += record
            if not record or len(data) >= _READ_BYTES:
                break
        return data

    async def _until_readable(self) -> None:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._socket.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._socket.fileno())

    def _dismissed(self, line: re.Match[bytes]) -> Exception:
        said = self._printable(line["bye"] or line["ended"])
        raise_if_account_limited(self._host, said)
        if line["bye"]:
            return ConnectionLost(f'{self._host} closed the connection: "{said}".')
        return Refused(f'{self._host} ended IDLE: "{said}".')

    def _broken(self, error: OSError) -> ConnectionLost:
        return ConnectionLost(f"The connection to {self._host} broke: {error}.")
