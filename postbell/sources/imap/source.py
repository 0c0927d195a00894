"""The `imap` source: takes an account's mailboxes in turns over one connection."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from time import monotonic, time

import msgspec

from postbell.errors import Unavailable
from postbell.oauth.supply import TokenSupply
from postbell.sources.base import Page, Poll, Source
from postbell.sources.imap.actions import Actions
from postbell.sources.imap.cache import cache_key, connections
from postbell.sources.imap.cursor import Cursor, MailboxCursor
from postbell.sources.imap.errors import CommandFailed, MailboxFailed, Renumbered
from postbell.sources.imap.event_types import EVENT_TYPES
from postbell.sources.imap.idle import MOST_MAILBOXES, AccountWatch
from postbell.sources.imap.mailboxes import find_mailboxes
from postbell.sources.imap.recorder import Findings
from postbell.sources.imap.replies import Mailbox
from postbell.sources.imap.session import Session
from postbell.sources.imap.settings import ImapSettings
from postbell.sources.imap.tracker import Tracker, align_ledger
from postbell.sources.imap.visit import Visit
from postbell.sources.slots import Slot, Slots, Use

_BACKLOG_SHARE = 0.8
_THROTTLED_PAUSE = 60
_SLOT_SECONDS = 2
"""How long a poll keeps its connection while the host's limit makes another wait."""
_RECEIPTS_PER_POLL = 1000
"""Well below what one poll is handed back, so that a backfill cannot outrun its actions."""
_NO_MATCH = "No mailbox matches it. Check `mailbox`."


class ImapSource(Source[ImapSettings]):
    settings_class = ImapSettings
    event_types = EVENT_TYPES
    keeps_connection = True

    @property
    def account(self) -> str:
        return f"{self.settings.username}@{self.settings.host}"

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        take_slot = self._slot_taker("poll" if poll.login_timeout else "slow")
        session = Session(self.settings, self._tokens(), poll.login_timeout, take_slot=take_slot)
        give_way_at = monotonic() + _SLOT_SECONDS
        with closing(session), closing(_AccountPoll(session, self.account, poll).pages()) as pages:
            for page in pages:
                yield page
                poll.last_page |= monotonic() > give_way_at and session.others_wait()

    def disconnect(self) -> None:
        if connection := connections.take(cache_key(self.settings, self._tokens())):
            connection.close()

    @property
    def pushes(self) -> bool:
        return self.settings.idle

    @property
    def watch_connections(self) -> int:
        names = self.settings.mailbox
        mailboxes = MOST_MAILBOXES if any("*" in name for name in names) else len(names)
        return min(mailboxes, MOST_MAILBOXES) if self.pushes else 0

    async def watch(self, notify: Callable[[], None]) -> None:
        await AccountWatch(self.settings, self._tokens(), self._slot_taker("listen")).run(notify)

    def check(self) -> None:
        with closing(Session(self.settings, self._tokens(), reuse=False)) as session:
            mailboxes, unmatched = find_mailboxes(session)
            failures = dict.fromkeys(unmatched, _NO_MATCH)
            for mailbox in mailboxes:
                try:
                    session.examine(mailbox)
                except MailboxFailed as error:
                    failures[mailbox.name] = str(error)
            if failures:
                names = ", ".join(mailbox.name for mailbox in session.mailboxes(fresh=True)[:30])
                raise Unavailable(f"{_describe(failures)} The server has: {names}.")

    def _slot_taker(self, use: Use) -> Callable[[], Slot] | None:
        """None without limits, or without a store to count in."""
        limits, slots = self.settings.limits, getattr(self, "quota", None)
        if limits and isinstance(slots, Slots):
            return partial(slots.take, limits, self.name, use)
        return None

    def _tokens(self) -> TokenSupply | None:
        return None if self.settings.password else TokenSupply(self.name, self.settings, self.vault)


def _describe(failures: dict[str, str]) -> str:
    shown = [f"Mailbox {name}: {reason}" for name, reason in sorted(failures.items())[:3]]
    more = [f"And {len(failures) - 3} more."] if len(failures) > 3 else []
    return " ".join(shown + more)


class _AccountPoll:
    def __init__(self, session: Session, account: str, poll: Poll) -> None:
        self._session = session
        self._settings = session.settings
        self._account = account
        self._poll = poll
        if poll.cursor is None:
            self._cursor = Cursor(first_poll=int(time()))
        else:
            self._cursor = msgspec.convert(poll.cursor, Cursor, str_keys=True)
        self._stored = poll.cursor
        self._mailboxes, unmatched = find_mailboxes(session)
        self._names = [mailbox.name for mailbox in self._mailboxes]
        known = self._cursor.failures
        self._cursor.failures = {name: known[name] for name in self._names if name in known}
        self._cursor.failures |= dict.fromkeys(unmatched, _NO_MATCH)
        self._restarted: set[str] = set()
        self._retried: set[str] = set()
        self._actions = Actions(session, poll, self._cursor)
        self._acted = False
        self._receipts_issued = 0

    def pages(self) -> Generator[Page, None, None]:
        cursor = self._cursor
        if self._poll.cursor is None and not self._settings.start_from_beginning:
            self._start_from_now()
        turns = deque(self._mailboxes)
        if cursor.last_served in self._names:
            turns.rotate(-self._names.index(cursor.last_served) - 1)
        # Actions go first, unless they used up the last turn: then a mailbox does.
        if not cursor.acting or not turns:
            yield from self._act()
        while turns and not self._session.throttled:
            mailbox = turns.popleft()
            try:
                if (yield from self._serve(mailbox, is_last=not turns)):
                    turns.append(mailbox)
            except (CommandFailed, MailboxFailed) as error:
                if isinstance(error, Renumbered) and mailbox.name not in self._restarted:
                    self._restarted.add(mailbox.name)
                    turns.append(mailbox)
                else:
                    cursor.failures[mailbox.name] = str(error)
            yield from self._act()
        if all(name in cursor.failures for name in self._names):
            if self._stored is None and not self._settings.start_from_beginning:
                yield Page([], self._encoded())  # Mail that comes from now on is wanted.
            raise Unavailable(_describe(cursor.failures))
        cursor.problem = self._problem()
        if self._encoded() != self._stored or self._retry_within() is not None:
            yield self._page(Findings())

    def _start_from_now(self) -> None:
        """Mark the end of every mailbox before the first page, which may be this poll's last."""
        for mailbox in self._mailboxes:
            try:
                self._visit(mailbox).skip_present_mail(self._cursor.first_poll)
            except (CommandFailed, MailboxFailed):
                continue  # Its turn reports the failure; old mail is then told by its date.

    def _act(self) -> Iterator[Page]:
        if self._acted:
            return
        self._acted = self._cursor.acting = True
        try:
            for findings in self._actions.run(self._mailboxes):
                yield self._page(findings)
        except Unavailable:
            # Unless the login failed, store `acting`, so that the next poll reads mail first.
            if self._session.capabilities:
                yield self._page(Findings())
            raise
        self._cursor.acting = False

    def _serve(self, mailbox: Mailbox, *, is_last: bool) -> Generator[Page, None, bool]:
        """Give the mailbox one turn, and return whether it wants another."""
        visit = self._visit(mailbox)
        self._cursor.failures.pop(mailbox.name, None)
        with_retries = mailbox.name not in self._retried
        self._retried.add(mailbox.name)
        yield from self._turn(mailbox, align_ledger(visit.recorder))
        yield from self._turn(mailbox, visit.read(with_retries=with_retries, may_stay=is_last))
        if (tracking := visit.cursor.tracking) and not self._session.throttled:
            tracker = Tracker(self._session, mailbox, visit.recorder, tracking)
            busy = visit.has_new_mail or bool(visit.cursor.backlog)
            yield from self._turn(mailbox, tracker.look(busy=busy))
        if visit.has_new_mail and self._has_room(False):
            return True
        return bool(visit.cursor.backlog) and self._has_room(True)

    def _turn(self, mailbox: Mailbox, work: Iterator[Findings]) -> Iterator[Page]:
        for findings in work:
            self._cursor.last_served, self._cursor.acting = mailbox.name, False
            yield self._page(findings)
            self._receipts_issued += len({event.receipt for event in findings.events} - {None})
            # Receipts are handed back only at the start of a poll.
            self._poll.last_page |= self._receipts_issued >= _RECEIPTS_PER_POLL

    def _visit(self, mailbox: Mailbox) -> Visit:
        return Visit(
            self._session, self._account, mailbox, self._cursor, self._poll, self._has_room
        )

    def _has_room(self, is_backlog: bool) -> bool:
        """Whether the provider's limits allow another download."""
        return not self._session.throttled and not self._over_daily_limit(is_backlog)

    def _over_daily_limit(self, is_backlog: bool) -> bool:
        limit = self._settings.daily_download_limit
        share = _BACKLOG_SHARE if is_backlog else 1
        return limit is not None and self._cursor.downloaded_today() >= limit * share

    def _page(self, findings: Findings) -> Page:
        cursor = self._cursor
        if self._settings.daily_download_limit and findings.downloaded:
            cursor.count_download(findings.downloaded)
        progress = self._progress()
        cursor.problem = self._problem()
        self._stored = self._encoded()
        return Page(
            findings.events,
            self._stored,
            findings.snapshots,
            findings.receipts_done,
            progress=progress,
            problem=cursor.problem,
            poll_within=self._retry_within(),
            wait=_THROTTLED_PAUSE if self._session.throttled else 0,
        )

    def _encoded(self) -> object:
        return msgspec.json.decode(msgspec.json.encode(self._cursor))

    def _watched(self) -> dict[str, MailboxCursor]:
        known = self._cursor.mailboxes
        return {name: known[name] for name in self._names if name in known}

    def _progress(self) -> tuple[int, int] | None:
        watched = self._watched().values()
        done, total = sum(each.done for each in watched), sum(each.total for each in watched)
        if not any(each.backlog for each in watched):
            for each in watched:
                each.done = each.total = 0
        return (done, total) if total else None

    def _retry_within(self) -> float | None:
        """A failed action, or a mail that may only be late, is retried whatever `freq` is."""
        due = [
            retry.due
            for name, each in self._watched().items()
            for retry in each.retries.values()
            if not retry.reported and name not in self._cursor.failures
        ]
        due = (due if self._has_room(False) else []) + self._actions.retry_times
        return max(min(due) - time(), 1) if due else None

    def _problem(self) -> str:
        watched = self._watched()
        problems = [_describe(self._cursor.failures)] if self._cursor.failures else []
        failed = [
            f"UID {uid} in {name}: {retry.reported}"
            for name, each in watched.items()
            for uid, retry in each.retries.items()
            if retry.reported
        ]
        if failed:
            problems.append(f"Unreadable mail, still being retried: {len(failed)}. {failed[0]}")
        if failed_actions := self._actions.problem:
            problems.append(failed_actions)
        if left := self._cursor.recently_left_alone():
            problems.append(f"Mail that after_delivery left alone: {left.count}. {left.latest}")
        untracked = {
            name: f"Changes cannot be tracked for now. {each.tracking.problem}"
            for name, each in watched.items()
            if each.tracking and each.tracking.problem
        }
        if untracked:
            problems.append(_describe(untracked))
        backfills = [each for each in watched.values() if each.backlog]
        if self._over_daily_limit(bool(backfills)):
            problems.append("Downloads wait until they fit daily_download_limit again.")
        if any(self._session.hides_old_mail(each.exists) for each in backfills):
            problems.append(
                "The backfill is partial: this server shows only the newest 10,000 mails of a "
                "mailbox. Yahoo shows all at export.imap.mail.yahoo.com."
            )
        return " ".join(problems)
