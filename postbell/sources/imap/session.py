"""The commands of one poll, over a connection that is replaced whenever it breaks."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from postbell.errors import Unavailable
from postbell.oauth.supply import TokenSupply
from postbell.sources.imap.cache import cache_key, connections
from postbell.sources.imap.connection import SMALL_LITERALS, Connection, quote
from postbell.sources.imap.errors import (
    CommandFailed,
    ConnectionLost,
    MailboxFailed,
    NotUnderstood,
    Refused,
    Renumbered,
    TimedOut,
)
from postbell.sources.imap.login import log_in
from postbell.sources.imap.replies import (
    MAX_UID,
    Fetched,
    FetchResult,
    Mailbox,
    MailboxStatus,
    Opened,
    Reply,
    parse_examine,
    parse_fetch,
    parse_list,
    parse_opened,
    parse_search,
)
from postbell.sources.imap.settings import ImapSettings
from postbell.sources.slots import Slot

T = TypeVar("T")

MOST_UIDS = 500
"""Keeps a command under the 8,192 bytes that every server takes (RFC 7162, section 4)."""
_WINDOW = 1000
_SEARCH_REACH = 5000
_YAHOO_WINDOW = 10_000
_CACHED_ANSWER_SECONDS = 10
_MESSAGE_LIMIT = re.compile(rb"MESSAGELIMIT=([1-9]\d{0,8})")


class Session:
    def __init__(
        self,
        settings: ImapSettings,
        tokens: TokenSupply | None,
        login_timeout: float | None = None,
        *,
        reuse: bool = True,
        take_slot: Callable[[], Slot] | None = None,
    ) -> None:
        self.settings = settings
        self.throttled = False
        """The server still answers, but has asked us to slow down."""
        self.facts = ["FLAGS", "INTERNALDATE", "RFC822.SIZE"]
        """Fetched with each mail, less those that the server turns out not to know."""
        self._tokens = tokens
        self._login_timeout = login_timeout
        self._key = cache_key(settings, tokens)
        self._connection = connections.take(self._key) if reuse else None
        self._take_slot = take_slot
        self.slot: Slot | None = None
        """Kept through reconnections, so that a poll that has begun can end."""
        self._has_logged_in = False
        if self._connection:
            self.slot, self._connection.slot = self._connection.slot, None
        self._reuse = reuse
        self._maybe_stale = self._connection is not None
        self._open: tuple[Mailbox, int] | None = None
        self._is_small = False
        self._writable: Connection | None = None

    def close(self) -> None:
        connection = self._connection
        if self._reuse and connection and connection.ready and not self.others_wait():
            connection.slot, self.slot = self.slot, None
            connections.put(self._key, connection)
        else:
            self._disconnect()
            self._release_slot()

    def others_wait(self) -> bool:
        """Whether the host's limit keeps another poll from connecting."""
        return bool(self.slot and self.slot.is_wanted())

    def release(self) -> Connection:
        """Give the connection away, with its mailbox open and its slot."""
        connection, self._connection = self._connected(), None
        connection.slot, self.slot = self.slot, None
        return connection

    @property
    def capabilities(self) -> tuple[bytes, ...]:
        return self._connection.capabilities if self._connection else ()

    @property
    def round_trip(self) -> float:
        return self._connection.round_trip if self._connection else 0

    @property
    def window(self) -> int:
        """The most messages that one command should cover."""
        return self.within_limit(_WINDOW)

    @property
    def mails_per_fetch(self) -> int:
        return self.within_limit(min(self.settings.batch_size, MOST_UIDS))

    def within_limit(self, messages: int) -> int:
        """That many, or as many as the server lets one command cover (RFC 9738)."""
        limit = _MESSAGE_LIMIT.search(b" ".join(self.capabilities))
        return min(int(limit[1]), messages) if limit else messages

    def hides_old_mail(self, exists: int | None) -> bool:
        """Whether a mailbox with this count shows only its newest mail, as Yahoo's do."""
        windowed = self.settings.provider in ("yahoo", "aol") or b"UIDONLY" in self.capabilities
        return windowed and exists == _YAHOO_WINDOW

    def mailboxes(self, *, fresh: bool) -> list[Mailbox]:
        if not fresh and self._connection and self._connection.mailboxes is not None:
            return self._connection.mailboxes
        self._open = None
        try:
            mailboxes = self._ask(b'LIST "" "*"', parse_list)
        except NotUnderstood:
            mailboxes = []  # A mailbox can still be opened by its name.
        self._connected().mailboxes = mailboxes
        return mailboxes

    def examine(self, mailbox: Mailbox) -> MailboxStatus:
        """Open the mailbox read-only. Later commands refer to it, also after a reconnection."""
        return self._open_with(b"EXAMINE %s", mailbox).status

    def examine_changes(self, mailbox: Mailbox) -> Opened:
        """Like `examine`, with a HIGHESTMODSEQ only if the server has CONDSTORE (RFC 7162)."""
        if b"CONDSTORE" in self.capabilities:
            with suppress(MailboxFailed):
                return self._open_with(b"EXAMINE %s (CONDSTORE)", mailbox)
        return Opened(self.examine(mailbox), None, None)

    def select(self, mailbox: Mailbox) -> Opened:
        """Open the mailbox for `change`."""
        opened = self._open_with(b"SELECT %s", mailbox)
        if "[READ-ONLY]" in self._connected().completion.upper():
            raise MailboxFailed("It is read-only for this user.")
        self._writable = self._connection
        return opened

    def change(self, command: bytes) -> None:
        """Run a command once, and only on the connection that selected the mailbox."""
        connection = self._writable
        if connection is None or connection is not self._connection or not connection.ready:
            raise ConnectionLost(f"{self.settings.host} closed the connection.")
        with self._full_is_refusal():
            _run(connection, command, list, self.settings.timeout)

    def create(self, mailbox: Mailbox) -> None:
        with self._full_is_refusal():
            self._ask(b"CREATE " + quote(mailbox.encoded), list)

    def noop(self) -> None:
        with suppress(Refused):
            self._ask(b"NOOP", list)

    def search(self, ranges: Sequence[tuple[int, int]], spread: int = 1) -> list[int]:
        """The UIDs within ascending ranges, sorted. A range up to `MAX_UID` has no end.

        A weak server reads only one range of a list, so each command has one, for those close by.
        `spread` is the mean distance between the mailbox's UIDs.
        """
        uids: set[int] = set()
        while ranges:
            near = [each for each in ranges if each[0] - ranges[0][0] < _SEARCH_REACH * spread]
            start, end = near[0][0], max(high for _, high in near)
            listed = self._search_range(start, end)
            if not listed and end < MAX_UID and self._is_small:
                # "Nothing" makes the cursor pass, and a weak server says it to all but "n:*".
                listed = self._search_range(start, MAX_UID)
            for low, high in near:
                uids.update(listed[bisect_left(listed, low) : bisect_right(listed, high)])
            ranges = ranges[len(near) :]
        return sorted(uids)

    def describe(self, uids: str, items: str) -> FetchResult:
        """Fetch small items. A refusal leaves out some or all of the messages."""
        result = FetchResult()

        def gather(replies: Iterable[Reply]) -> None:
            for reply in replies:
                result.add(reply)

        with suppress(Refused):
            self._ask(f"UID FETCH {uids} (UID {items})".encode(), gather)
        return result

    def fetch(self, uids: str, items: str, modifier: str = "") -> dict[int, Fetched]:
        """Like `describe`, but raises unless the server covered all of the UIDs."""
        result = self._ask(f"UID FETCH {uids} (UID {items}){modifier}".encode(), parse_fetch)
        if "[MESSAGELIMIT" in self._connected().completion.upper():
            raise Refused(f"{self.settings.host} answered for only some of the mails.")
        return result.by_uid

    def understands(self, item: str, uid: int) -> bool:
        try:
            self.fetch(str(uid), item)
        except CommandFailed as error:
            return not isinstance(error, NotUnderstood)
        return True

    def start_fetch(self, uids: Sequence[int], items: str) -> None:
        """Send the FETCHes and return at once. `finish_fetch` must be the next call."""
        connection = self._connected()
        connection.transport.allow(self.settings.timeout)
        most = self.mails_per_fetch
        uid_sets = (",".join(map(str, uids[at : at + most])) for at in range(0, len(uids), most))
        try:
            connection.send(*(f"UID FETCH {each} (UID {items})".encode() for each in uid_sets))
        except ConnectionLost:
            return  # Reading the reply fails too, and that is where failures are handled.

    def finish_fetch(self, result: FetchResult, expected_bytes: int) -> None:
        """Read the reply into `result`, which keeps what came before a failure."""
        connection = self._connection
        assert connection
        connection.transport.allow(self.settings.timeout)
        for reply in connection.replies(expected_bytes + SMALL_LITERALS):
            result.add(reply)
        self.throttled |= "[THROTTLED]" in connection.completion

    def _search_range(self, low: int, high: int) -> list[int]:
        uids: list[int] = []
        while low <= high:
            try:
                command = f"UID SEARCH UID {low}:{'*' if high == MAX_UID else high}"
                listed = self._ask(command.encode(), parse_search)
            except NotUnderstood:
                listed = self._ask(b"UID SEARCH ALL", parse_search)
                if self._was_cut(len(listed)):
                    raise
            # "n:*" matches the last message even if that lies below n.
            found = sorted(uid for uid in listed if low <= uid <= high)
            uids[:0] = found
            if not found or not self._was_cut(len(listed)):
                break
            high = found[0] - 1
        return uids

    def _open_with(self, template: bytes, mailbox: Mailbox) -> Opened:
        self._open = self._writable = None
        if self._connection:
            self._connection.uid_validity = None
        try:
            opened = self._ask(template % quote(mailbox.encoded), parse_opened)
        except Refused as error:
            self._connected().mailboxes = None
            raise MailboxFailed(f"{error} Check `mailbox`.") from error
        self._open = mailbox, opened.status.uid_validity
        self._is_small = (opened.status.exists or 0) <= _SEARCH_REACH
        self._connected().uid_validity = opened.status.uid_validity
        return opened

    @contextmanager
    def _full_is_refusal(self) -> Iterator[None]:
        """In reply to a write, OVERQUOTA is about storage (RFC 5530), and reading can go on."""
        try:
            yield
        except Unavailable as error:
            connection = self._connection
            if connection and connection.ready and "[OVERQUOTA]" in connection.completion.upper():
                raise Refused(f'{self.settings.host} said "{connection.completion}".') from error
            raise

    def _was_cut(self, results: int) -> bool:
        """Whether the last command covered only the highest of its UIDs."""
        limited = any(map(_MESSAGE_LIMIT.match, self.capabilities))
        said_so = "[MESSAGELIMIT" in self._connected().completion.upper()
        return said_so or (limited and results >= self.window)

    def _ask(self, command: bytes, parse: Callable[[Iterable[Reply]], T]) -> T:
        """Run a command, again on a new connection if the server has closed the old one."""
        maybe_stale, self._maybe_stale = self._maybe_stale, False
        seconds = self.settings.timeout
        if maybe_stale:
            seconds = min(seconds, self._login_timeout or _CACHED_ANSWER_SECONDS)
        try:
            return _run(self._connected(), command, parse, seconds)
        except CommandFailed as error:
            if isinstance(error, (TimedOut, Refused)) and not maybe_stale:
                raise
        self._disconnect()
        return _run(self._connected(), command, parse, self.settings.timeout)

    def _connected(self) -> Connection:
        if self._connection and self._connection.ready:
            return self._connection
        self._disconnect()
        self._keep_to_limits()
        self._connection = log_in(self.settings, self._tokens, self._login_timeout)
        if self._open:
            self._reopen(self._connection, *self._open)
        return self._connection

    def _keep_to_limits(self) -> None:
        if self.slot and self._has_logged_in:
            self.slot.await_login()
        elif self._take_slot:
            self._release_slot()  # That of a kept connection which has died.
            self.slot = self._take_slot()
        self._has_logged_in = True

    def _release_slot(self) -> None:
        if self.slot:
            self.slot.release()
            self.slot = None

    def _reopen(self, connection: Connection, mailbox: Mailbox, uid_validity: int) -> None:
        command = b"EXAMINE " + quote(mailbox.encoded)
        try:
            status = _run(connection, command, parse_examine, self.settings.timeout)
        except CommandFailed as error:
            raise MailboxFailed(str(error)) from error
        if status.uid_validity != uid_validity:
            raise Renumbered("Its UIDVALIDITY keeps changing.")
        connection.uid_validity = uid_validity

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def _run(
    connection: Connection, command: bytes, parse: Callable[[Iterable[Reply]], T], seconds: float
) -> T:
    connection.transport.allow(seconds)
    connection.send(command)
    return parse(connection.replies())
