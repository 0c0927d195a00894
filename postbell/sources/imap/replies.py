"""Reads the meaning of untagged replies (RFC 3501, section 7). Does no I/O."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from imapclient import imap_utf7

from postbell.mail.dates import read_date
from postbell.sources.imap.errors import Garbled, Oversized

MAX_UID = 2**32 - 1
_MOST_SEARCH_RESULTS = 2_000_000

_QUOTED = rb'"(?>[^"\\]++|\\.)*+"'
_FETCH = re.compile(rb"\* +(\d{1,10}) +(?:FETCH *\(|(EXPUNGE))", re.I)
_ITEM = re.compile(
    rb"\s*+([\w.-]++(?:\[[^\]]*+\](?:<\d{1,12}>)?)?)\s*+"
    rb'(%s|\{\d{1,9}\}|\([^()"]*+\)|\(|[^\s()"{]++)' % _QUOTED
)
_LIST_TOKEN = re.compile(rb'%s|[()"]' % _QUOTED)
_END = re.compile(rb"\s*+\)\s*+\Z")
# Anything else after a body is the rest of a mail that was longer than announced.
_MAY_FOLLOW_BODY = re.compile(
    rb"UID|FLAGS|MODSEQ|ENVELOPE|\w+DATE|(?:EMAIL|THREAD)ID|(?:RFC822|BODY|BINARY|X-).*"
)
_SECTION = re.compile(rb"BODY(?:\.PEEK)?\[([^\]]*)\](?:<(\d+)>)?")
_SEARCH = re.compile(rb"\* +(?:SEARCH\b|ESEARCH\b.*?\bALL )([^(]*)", re.I)
_UID_RANGE = re.compile(rb"(?<![^\s,])(\d{1,10})(?::(\d{1,10}))?(?![^\s,])")
_LIST = re.compile(rb"\* +LIST +\(([^)]*)\) +(NIL|%s) +(%s|.+)" % (_QUOTED, _QUOTED), re.I)
_EXISTS = re.compile(rb"\* +(\d{1,10}) +EXISTS", re.I)
_HIGHEST_MODSEQ = re.compile(rb"\* +OK +\[HIGHESTMODSEQ +(\d{1,19}) *\]", re.I)
_PERMANENT_FLAGS = re.compile(rb"\* +OK +\[PERMANENTFLAGS +\(([^)]*)\)", re.I)
UID_CODE = re.compile(rb"\* +OK +\[(UIDVALIDITY|UIDNEXT) +(\d{1,19}) *\]", re.I)


class Reply(NamedTuple):
    """One untagged reply. In `text`, `{0}` stands for `literals[0]`, and so on."""

    text: bytes
    literals: list[bytes]

    def string(self, token: bytes) -> bytes | None:
        """The value of a literal or quoted string, or None if the token is neither."""
        if token.startswith(b'"'):
            return re.sub(rb"\\(.)", rb"\1", token[1:-1])
        if token.startswith(b"{") and token[1:-1].isdigit() and len(token) < 12:
            index = int(token[1:-1])
            return self.literals[index] if index < len(self.literals) else None
        return None


@dataclass(slots=True)
class Fetched:
    """What the server said about one message. Any item may be missing."""

    sequence: int
    uid: int | None = None
    size: int | None = None
    received_at: datetime | None = None
    flags: list[str] | None = None
    body: bytes | None = None
    origin: int | None = None
    """Where `body` starts in the message, if it is a part."""
    header: bytes | None = None
    contradicted: bool = False
    """The server gave two different bodies."""

    def absorb(self, later: "Fetched") -> None:
        if later.contradicted or (self.body and later.body and self.body != later.body):
            self.contradicted = True
        if later.body is not None and not self.body:
            self.body, self.origin = later.body, later.origin
        for item in ("uid", "size", "received_at", "flags", "header"):
            if (value := getattr(later, item)) is not None:
                setattr(self, item, value)


class FetchResult:
    """Gathers FETCH replies, which may be unsorted, unasked for, split up or without a UID."""

    def __init__(self) -> None:
        self.by_uid: dict[int, Fetched] = {}
        self.by_sequence: dict[int, Fetched] = {}

    def add(self, reply: Reply) -> None:
        start = _FETCH.match(reply.text)
        if not start:
            return
        if start[2]:  # An EXPUNGE renumbers the messages.
            self.by_sequence.clear()
            return
        message = _parse_items(reply, int(start[1]), start.end())
        if message is None:
            if reply.literals:
                raise Garbled("The server sent a mail of another length than it announced.")
            return
        earlier = self.by_sequence.get(message.sequence)
        if earlier and earlier.body and message.body and not (earlier.uid and message.uid):
            # Of two bodies, the one that names its UID is the one that was asked for.
            if earlier.uid:
                return
            earlier = None if message.uid else earlier
        if earlier and (earlier.uid is None or message.uid in (None, earlier.uid)):
            earlier.absorb(message)
            message = earlier
        if message.uid is not None:
            known = self.by_uid.setdefault(message.uid, message)
            if known is not message:
                known.absorb(message)
                message = known
        self.by_sequence[message.sequence] = message


def parse_fetch(replies: Iterable[Reply]) -> FetchResult:
    result = FetchResult()
    for reply in replies:
        result.add(reply)
    return result


def _parse_items(reply: Reply, sequence: int, position: int) -> Fetched | None:
    text, message = reply.text, Fetched(sequence)
    while item := _ITEM.match(text, position):
        name, value, position = item[1].upper(), item[2], item.end()
        if message.body is not None and not _MAY_FOLLOW_BODY.fullmatch(name):
            return None
        if value == b"(":
            position = _end_of_list(text, position)
        elif name == b"UID":
            uid = _number(value)
            if not uid or uid > MAX_UID or message.uid not in (None, uid):
                return None
            message.uid = uid
        elif name == b"RFC822.SIZE":
            message.size = _number(value)
        elif name == b"FLAGS" and value.startswith(b"("):
            message.flags = value[1:-1].decode(errors="replace").split()
        elif name == b"INTERNALDATE":
            message.received_at = _date(value)
        elif section := _SECTION.fullmatch(name):
            if section[1].startswith(b"HEADER"):
                message.header = reply.string(value)
            elif not section[1]:
                message.contradicted = message.body is not None
                message.body = reply.string(value)
                message.origin = int(section[2]) if section[2] else None
    return message if _END.match(text, position) else None


def _end_of_list(text: bytes, position: int) -> int:
    depth = 1
    for token in _LIST_TOKEN.finditer(text, position):
        if token[0] == b'"':
            break
        depth += {b"(": 1, b")": -1}.get(token[0], 0)
        if not depth:
            return token.end()
    return len(text)


def _number(token: bytes) -> int | None:
    return int(token) if token.isdigit() and len(token) < 19 else None


def _date(token: bytes) -> datetime | None:
    moment = read_date(token.strip(b'" ').decode("latin-1"))
    return moment and moment.astimezone(UTC)


def parse_search(replies: Iterable[Reply]) -> set[int]:
    """The UIDs in SEARCH or ESEARCH replies, without those that cannot be."""
    uids: set[int] = set()
    room = _MOST_SEARCH_RESULTS
    for reply in replies:
        if found := _SEARCH.match(reply.text):
            for item in _UID_RANGE.finditer(found[1]):
                low, high = sorted((int(item[1]), int(item[2] or item[1])))
                room -= high - low + 1
                if room < 0:
                    raise Oversized("The server listed more mail than was asked for.")
                uids.update(range(max(low, 1), min(high, MAX_UID) + 1))
    return uids


class MailboxStatus(NamedTuple):
    uid_validity: int
    uid_next: int | None
    exists: int | None


def parse_examine(replies: Iterable[Reply]) -> MailboxStatus:
    codes, exists = {}, None
    for reply in replies:
        if code := UID_CODE.match(reply.text):
            codes[code[1].upper()] = int(code[2])
        elif count := _EXISTS.match(reply.text):
            exists = int(count[1])
    return MailboxStatus(codes.get(b"UIDVALIDITY", 0), codes.get(b"UIDNEXT") or None, exists)


class Opened(NamedTuple):
    status: MailboxStatus
    highest_modseq: int | None
    permanent_flags: frozenset[str] | None
    """In lower case. None means that every flag can be kept."""


def parse_opened(replies: Iterable[Reply]) -> Opened:
    lines = list(replies)
    modseq, flags = None, None
    for reply in lines:
        if found := _HIGHEST_MODSEQ.match(reply.text):
            modseq = int(found[1]) or None
        elif found := _PERMANENT_FLAGS.match(reply.text):
            flags = frozenset(found[1].decode(errors="replace").lower().split())
    return Opened(parse_examine(lines), modseq, flags)


class Mailbox(NamedTuple):
    name: str
    encoded: bytes
    """The name as the server spells it."""
    delimiter: str = "/"
    flags: frozenset[str] = frozenset()
    """In lower case."""

    @classmethod
    def named(cls, name: str) -> "Mailbox":
        name = "INBOX" if name.upper() == "INBOX" else name
        return cls(name, imap_utf7.encode(name))


def parse_list(replies: Iterable[Reply]) -> list[Mailbox]:
    mailboxes = []
    for reply in replies:
        if found := _LIST.match(reply.text):
            encoded = reply.string(found[3])
            encoded = found[3].strip() if encoded is None else encoded
            if encoded and not re.search(rb"[\r\n\0]", encoded):
                delimiter = (reply.string(found[2]) or b"/").decode(errors="replace")
                flags = frozenset(found[1].decode(errors="replace").lower().split())
                mailboxes.append(Mailbox(_mailbox_name(encoded), encoded, delimiter, flags))
    return mailboxes


def _mailbox_name(encoded: bytes) -> str:
    """Some servers list a bare `&`, or UTF-8, where modified UTF-7 is due."""
    if encoded.upper() == b"INBOX":
        return "INBOX"
    try:
        name: str = imap_utf7.decode(encoded)
        if imap_utf7.encode(name) == encoded:
            return name
    except UnicodeError:
        pass
    return encoded.decode(errors="replace")
