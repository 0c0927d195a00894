"""Push for one account: a connection in IDLE for each of its first few mailboxes.

NOTIFY (RFC 5465) would need only one, but under it Dovecot stays silent about mail that another
program puts into a maildir.
"""

import asyncio
import random
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import NamedTuple

from postbell.errors import NotYet, Unavailable
from postbell.oauth.supply import TokenSupply
from postbell.sources.imap.errors import MailboxFailed
from postbell.sources.imap.idle_connection import IdleConnection
from postbell.sources.imap.mailboxes import find_mailboxes
from postbell.sources.imap.session import Session
from postbell.sources.imap.settings import ImapSettings
from postbell.sources.slots import Slot

MOST_MAILBOXES = 5
"""Dovecot allows an account 10 connections and Gmail 15, which polls and people need too."""
LOOK_AGAIN_SECONDS = 15 * 60
"""Time between searches for mailboxes that are not watched yet. Each takes a login."""
LOGIN_THREADS = 32

_LONGEST_TIMEOUT = 30
_LONGEST_WAIT_FOR_ROOM = 120
_CAPABILITIES_WITH_IDLE = {b"IDLE", b"IMAP4REV2"}

_logins = ThreadPoolExecutor(LOGIN_THREADS, "imap-login")


class _NoIdle(Exception):
    """The server does not offer IDLE."""


class _Opened(NamedTuple):
    mailbox: str
    connection: IdleConnection
    others_wait: bool
    """Whether the server has more mailboxes to open now."""
    others_may_appear: bool


class AccountWatch:
    def __init__(
        self,
        settings: ImapSettings,
        tokens: TokenSupply | None,
        take_slot: Callable[[], Slot] | None = None,
    ) -> None:
        # A server that hangs holds one of the few threads for this long.
        timeout = min(settings.timeout, _LONGEST_TIMEOUT)
        self._settings = settings.model_copy(update={"timeout": timeout})
        self._tokens = tokens
        self._take_slot = take_slot
        self._changes = {b"EXISTS"}
        if settings.track_flags:
            self._changes.add(b"FETCH")
        if settings.track_deletions:
            self._changes.add(b"EXPUNGE")

    async def run(self, notify: Callable[[], None]) -> None:
        """As `Source.watch`. When one connection fails, all are closed."""
        try:
            with ExitStack() as connections:
                async with asyncio.TaskGroup() as listeners:

                    def listen(connection: IdleConnection) -> None:
                        connections.callback(connection.close)
                        listeners.create_task(connection.listen(self._changes, notify))

                    await self._open_mailboxes(listen)
        except ExceptionGroup as failures:
            if not isinstance(failure := failures.exceptions[0], _NoIdle):
                raise failure from failure.__cause__

    async def _open_mailboxes(self, listen: Callable[[IdleConnection], None]) -> None:
        """Returns when there will never be another one to open."""
        watched: set[str] = set()
        while True:
            try:
                opened = await self._open_within_limits(watched)
            except Unavailable as error:
                if not watched:
                    raise
                # Perhaps the server allows no more connections. Those that it took stay.
                await asyncio.sleep(max(LOOK_AGAIN_SECONDS, error.retry_after))
                continue
            listen(opened.connection)
            watched.add(opened.mailbox)
            if len(watched) == MOST_MAILBOXES:
                return
            if not opened.others_wait:
                if not opened.others_may_appear:
                    return
                await asyncio.sleep(LOOK_AGAIN_SECONDS)

    async def _open_within_limits(self, watched: Collection[str]) -> _Opened:
        """Polls go on meanwhile, so waiting for room at the host is no failure."""
        pause = 1.0
        while True:
            try:
                return await self._open_in_thread(watched)
            except NotYet as error:
                await asyncio.sleep(error.retry_after or pause * random.uniform(0.5, 1))
                pause = min(2 * pause, _LONGEST_WAIT_FOR_ROOM)

    async def _open_in_thread(self, watched: Collection[str]) -> _Opened:
        opening = _logins.submit(self._open_next, watched)
        try:
            return await asyncio.wrap_future(opening)
        except asyncio.CancelledError:
            opening.add_done_callback(_discard)  # A thread cannot be interrupted.
            raise

    def _open_next(self, watched: Collection[str]) -> _Opened:
        settings = self._settings
        session = Session(
            settings, self._tokens, settings.timeout, reuse=False, take_slot=self._take_slot
        )
        with closing(session):
            mailboxes, unmatched = find_mailboxes(session)
            may_grow = bool(unmatched) or any("*" in pattern for pattern in settings.mailbox)
            waiting = [mailbox for mailbox in mailboxes if mailbox.name not in watched]
            waiting.sort(key=lambda mailbox: mailbox.name != "INBOX")
            for mailbox in waiting:
                try:
                    session.examine(mailbox)
                except MailboxFailed:
                    may_grow = True
                    continue
                if _CAPABILITIES_WITH_IDLE.isdisjoint(session.capabilities):
                    raise _NoIdle
                connection = IdleConnection(session.release(), settings.timeout)
                return _Opened(mailbox.name, connection, mailbox is not waiting[-1], may_grow)
        raise MailboxFailed("No mailbox can be opened for IDLE. Check `mailbox`.")


def _discard(opening: Future[_Opened]) -> None:
    if not opening.cancelled() and not opening.exception():
        opening.result().connection.close()
