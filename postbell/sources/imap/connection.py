"""One IMAP connection, and the only module that goes below IMAPClient's API.

IMAPClient speaks over our transport, so its commands have whole-command deadlines. Commands that
read mail bypass it: its lexer costs more than parsing the mail, it cannot leave a FETCH in flight,
and it files replies without a UID under another message.
"""

import imaplib
import io
import re
import ssl
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count
from time import monotonic
from typing import Any

from imapclient import IMAPClient

from postbell.redaction import printable
from postbell.sources.imap.errors import (
    ConnectionLost,
    Garbled,
    NotUnderstood,
    Oversized,
    Refused,
    raise_if_account_limited,
)
from postbell.sources.imap.replies import UID_CODE, Mailbox, Reply
from postbell.sources.imap.transport import Socket, Transport
from postbell.sources.slots import Slot

_MAX_LINE = 8 * 2**20
_MAX_TEXT = 24 * 2**20
_LINE_COST = 64
"""Counted for each line on top of its bytes, so that a flood of short ones ends too."""
SMALL_LITERALS = 8 * 2**20

_LITERAL = re.compile(rb"~?\{(\d{1,19})\+?\}\Z")
_STATUS = re.compile(rb"\* +(OK|NO|BAD|BYE)\b", re.I)
_FETCH = re.compile(rb"\* +\d+ +FETCH\b", re.I)


def quote(text: bytes) -> bytes:
    return b'"%s"' % text.replace(b"\\", b"\\\\").replace(b'"', b'\\"')


class Connection:
    """Runs one exchange at a time. `secrets` are struck from whatever the server says."""

    client: IMAPClient

    def __init__(self, transport: Transport, secrets: list[str]) -> None:
        self.transport = transport
        self.capabilities: tuple[bytes, ...] = ()
        self.mailboxes: list[Mailbox] | None = None
        self.uid_validity: int | None = None
        """Of the open mailbox."""
        self.completion = ""
        """The text of the tagged replies to the last commands sent."""
        self.slot: Slot | None = None
        """Held for it while it is in the cache, if its host has limits."""
        self.round_trip = float("inf")
        """The seconds that the quickest command took."""
        self._secrets = secrets
        self._numbers = count(1)
        self._awaited_tags: tuple[bytes, ...] = ()

    @property
    def ready(self) -> bool:
        """False while a reply is unread, and for good once reading one has failed."""
        return not self._awaited_tags

    @cached_property
    def _reader(self) -> io.BufferedReader:
        return self.transport.reader()

    def rest(self) -> None:
        """Free the read buffer, a third of a kept connection, unless it holds something unread."""
        if self._reader.tell() == self.transport.tell():
            self._drop_reader()

    def greet(self) -> None:
        """Read the greeting and the capabilities."""
        self.client = _Client(self)

    def drop_client(self) -> None:
        """Only the login needs it, and thousands of connections are kept."""
        del self.client

    def start_tls(self, context: ssl.SSLContext) -> None:
        self.send(b"STARTTLS")
        list(self.replies())
        self.transport.start_tls(context)
        # Whatever came before the handshake could be anyone's (RFC 3501, section 6.2.1).
        self._drop_reader()
        self.client._imap.untagged_responses.clear()
        self.client._imap._get_capabilities()

    def send(self, *commands: bytes) -> None:
        """The server may answer several commands in any order, and mix their replies."""
        lines = {b"p%d " % next(self._numbers): command + b"\r\n" for command in commands}
        self._awaited_tags, self._sent_at = tuple(lines), monotonic()
        self.transport.send(b"".join(tag + line for tag, line in lines.items()))

    def replies(self, literal_bytes: int = SMALL_LITERALS) -> Iterator[Reply]:
        """Yield the untagged replies to the commands sent, and raise unless all end in OK."""
        assert self._awaited_tags
        self._text_room, self._literal_room = _MAX_TEXT, literal_bytes
        completions = []
        while tags := self._awaited_tags:
            line = self._line().lstrip()
            if line.startswith(tags):
                self._awaited_tags = tuple(tag for tag in tags if not line.startswith(tag))
                completions.append(self.printable(line.partition(b" ")[2]))
            elif status := _STATUS.match(line):
                self._heed(status[1].upper(), line)
                yield Reply(line, [])
            elif line.startswith(b"* "):
                yield self._with_literals(line)
            elif line and self._literal_room < literal_bytes:
                raise Garbled("The server sent a mail of another length than it announced.")
        self.round_trip = min(self.round_trip, monotonic() - self._sent_at)
        self.completion = " ".join(completions)
        if refusals := [said for said in completions if not said.upper().startswith("OK")]:
            raise_if_account_limited(self.transport.host, " ".join(dict.fromkeys(refusals)))
            refusal = NotUnderstood if refusals[0].upper().startswith("BAD") else Refused
            raise refusal(f'{self.transport.host} said "{refusals[0]}".')

    def printable(self, said: bytes | str) -> str:
        """The server's words, fit for an error: some servers echo the command they refuse."""
        text = said.decode(errors="replace") if isinstance(said, bytes) else said
        for secret in self._secrets:
            if secret in text:  # Compiling the pattern costs more than a whole quiet poll.
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return printable(text[:300]).strip()

    def release(self) -> Socket:
        """Give the socket away and free the rest. Whatever was read ahead is dropped."""
        released = self.transport.release()
        self._reader.close()
        self.mailboxes = None
        return released

    def close(self) -> None:
        if self.ready and not self.transport.closed:
            self.transport.allow(0.1)
            with suppress(ConnectionLost):
                self.send(b"LOGOUT")
        self.transport.close()
        if self.slot:
            self.slot.release()

    def _drop_reader(self) -> None:
        self._reader.detach()  # Or it would close the transport.
        del self._reader

    def _heed(self, status: bytes, line: bytes) -> None:
        if status == b"BYE":
            said = self.printable(line[2:])
            raise_if_account_limited(self.transport.host, said)
            raise ConnectionLost(f'{self.transport.host} closed the connection: "{said}".')
        code = UID_CODE.match(line)
        is_validity = code and code[1].upper() == b"UIDVALIDITY"
        if code and is_validity and self.uid_validity not in (None, int(code[2])):
            raise Garbled("The mailbox's UIDVALIDITY changed in the middle of a command.")

    def _line(self) -> bytes:
        line = self._reader.readline(_MAX_LINE)
        self._text_room -= len(line) + _LINE_COST
        if self._text_room < 0 or not line.endswith(b"\n"):
            raise Oversized("The server's reply does not end.")
        return line.rstrip()

    def _with_literals(self, line: bytes) -> Reply:
        first, texts = line, []
        literals: list[bytes] = []
        while line.endswith(b"}") and (marker := _LITERAL.search(line, max(len(line) - 24, 0))):
            size = int(marker[1])
            self._literal_room -= size
            if self._literal_room < 0:
                raise Oversized(f"The server announced {size:,} bytes, far more than expected.")
            texts.append(b"%s{%d}" % (line[: marker.start()], len(literals)))
            literals.append(self._reader.read(size))
            line = self._line()
            # Some servers put a line break between a mail and the closing parenthesis.
            while not line and _FETCH.match(first):
                line = self._line()
        return Reply(b"".join([*texts, line]), literals)


class _Imaplib(imaplib.IMAP4):
    """imaplib, with its documented I/O methods pointed at our transport."""

    # With a random prefix for its tags it compiles a pattern, at a tenth of a login's CPU.
    tagpre = property(lambda _self: b"PBL", lambda _self, _random: None)

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        super().__init__()

    def open(self, *_address: Any, **_options: Any) -> None:
        self._room = _MAX_LINE

    def read(self, size: int) -> bytes:
        self._spend(size)
        return self._connection._reader.read(size)

    def readline(self) -> bytes:
        while True:
            line = self._connection._reader.readline(_MAX_LINE)
            self._spend(len(line) + _LINE_COST)
            if line.strip():
                return line.rstrip() + (b" \r\n" if line.strip() == b"+" else b"\r\n")

    def send(self, data: Any) -> None:
        self._room = _MAX_LINE
        self._connection.transport.send(data)

    def shutdown(self) -> None:
        self._connection.transport.close()

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise Oversized("The server's reply does not end.")


class _Client(IMAPClient):  # type: ignore[misc]
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        super().__init__(connection.transport.host)
        self._imap.debug = 0  # Or every line is formatted for a log that must not have it.

    def _create_IMAP4(self) -> imaplib.IMAP4:
        return _Imaplib(self._connection)

    def _set_read_timeout(self) -> None:
        """The transport keeps the deadlines."""
