"""The `fio` source: movements on an account at Fio Banka.

It reads overlapping periods. The bank's own bookmark is no use, as a lost reply still moves it.
"""

import time
from collections.abc import Generator
from copy import deepcopy
from datetime import date
from typing import ClassVar

import msgspec

from postbell.errors import NotYet, Unavailable
from postbell.events import Event
from postbell.sources import money
from postbell.sources.base import EventTypes, Page, Poll, Source
from postbell.sources.fio_api import (
    DATA_KEYS,
    GATE_SECONDS,
    PRAGUE_SUMMER,
    Fio,
    FioSettings,
    HistoryLocked,
    Statement,
    TokenOrServerFault,
    TooManyMovements,
)
from postbell.sources.money import DAY

OVERLAP = 15 * DAY
OPEN_HISTORY = 89 * DAY
PAGE_SIZE = 2000
_DOUBT_EVERY_SECONDS = 3600

Period = tuple[date, date]
"""Its first and last day."""


class Cursor(msgspec.Struct):
    account: str | None = None
    """A token does not say whose it is, so this comes from the replies."""
    polled_on: date | None = None
    unread: list[Period] = []
    """What is left of the poll under way. Each takes a request, and so a turn."""
    silent_before: date | None = None
    """The first poll only notes older movements, so that one back-dated to then is seen as new."""
    locked: list[Period] = []


class FioSource(Source[FioSettings]):
    settings_class = FioSettings
    event_types: ClassVar[EventTypes] = {
        "fio.transaction": DATA_KEYS,
        "fio.transaction.income": DATA_KEYS,
        "fio.transaction.expense": DATA_KEYS,
        "fio.error.unreadable_transaction": money.UNREADABLE_KEYS,
        "fio.error.history_locked": {"account_id", "from", "to"},
    }

    def check(self) -> None:
        bank, today = Fio(self.settings, self.quota), _today_in_prague()
        try:
            bank.statement(today, today)
        except NotYet as gate:  # A command may wait, unlike a worker.
            time.sleep(gate.retry_after)
            bank.statement(today, today)

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        bank = Fio(self.settings, self.quota, poll.login_timeout)
        cursor = msgspec.convert(poll.cursor or {}, Cursor)
        reported = money.Reported(poll.snapshots)
        if not cursor.unread:
            self._plan(cursor)
        while cursor.unread:
            first, last = cursor.unread[0]
            try:
                statement = bank.statement(first, last)
            except TooManyMovements:
                if first == last:
                    raise
                middle = first + (last - first).days // 2 * DAY
                cursor.unread[:1] = (first, middle), (middle + DAY, last)
                yield Page((), cursor)
            except HistoryLocked:
                if first >= _today_in_prague() - OPEN_HISTORY:
                    raise
                yield _set_aside(cursor)
            except TokenOrServerFault as error:
                if cursor.account and self._may_blame_the_bank():
                    raise Unavailable(str(error), retry_after=GATE_SECONDS) from None
                raise
            else:
                account = str(statement.info.account_id)
                if cursor.account in (None, account):
                    cursor.account = account
                    yield from _pages(statement, cursor, reported)
                else:
                    cursor = Cursor(account)
                    self._plan(cursor)
                    yield Page((), cursor, problem="")

    def _may_blame_the_bank(self) -> bool:
        """Once an hour, which also keeps a long outage from growing a refused login's back-off."""
        try:
            self.quota.spend(f"fio fault {self.name}", limit=1, per=_DOUBT_EVERY_SECONDS)
        except NotYet:
            return False
        return True

    def _plan(self, cursor: Cursor) -> None:
        today = money.now().date()
        if cursor.polled_on:
            owed_from, cursor.silent_before = min(cursor.polled_on, today), None
            first = owed_from - OVERLAP
        else:
            owed_from = cursor.silent_before = today - self.settings.max_days_back * DAY
            first = min(owed_from, today - OVERLAP)
        open_from = _today_in_prague() - OPEN_HISTORY
        last = _today_in_prague() + self.settings.look_ahead_days * DAY
        cursor.unread = [(max(first, open_from), last), *cursor.locked]
        if owed_from < open_from:
            cursor.unread.append((first, open_from - DAY))
        cursor.polled_on = today


def _today_in_prague() -> date:
    return money.now().astimezone(PRAGUE_SUMMER).date()


def _pages(
    statement: Statement, cursor: Cursor, reported: money.Reported
) -> Generator[Page, None, None]:
    listed = {event.event_id: event for event in statement.events()}
    known = reported.get_many(listed)
    new = [event for event_id, event in listed.items() if event_id not in known]

    def page(events: list[Event], problem: str | None = None) -> Page:
        reported.add(event.event_id for event in events)
        wanted = [it for it in events if not money.is_before(it, cursor.silent_before)]
        return Page(wanted, deepcopy(cursor), reported.take_changes(), problem=problem)

    *full, rest = [new[at : at + PAGE_SIZE] for at in range(0, len(new) or 1, PAGE_SIZE)]
    yield from map(page, full)
    first, last = cursor.unread.pop(0)
    cursor.locked = [it for it in cursor.locked if not first <= it[0] <= last]
    if new and not cursor.unread and not cursor.locked:
        reported.forget_old(listed)
    yield page(rest, _locked_problem(cursor) or money.first_unreadable(listed.values()))


def _set_aside(cursor: Cursor) -> Page:
    """Every later poll asks for the period again, until the owner unlocks it."""
    first, last = period = cursor.unread.pop(0)
    if period in cursor.locked:
        return Page((), cursor)
    cursor.locked.append(period)
    problem = _locked_problem(cursor)
    event = Event(
        event_id=f"fio_locked_{cursor.account}_{first}_{last}",
        event_type="fio.error.history_locked",
        occurred_at=money.now(),
        summary=problem,
        data={"account_id": cursor.account, "from": first, "to": last},
    )
    return Page([event], cursor, problem=problem)


def _locked_problem(cursor: Cursor) -> str:
    periods = ", ".join(f"{first} to {last}" for first, last in cursor.locked)
    return periods and (
        f"Fio keeps movements from {periods} locked, as they are over 90 days old. Unlock the "
        "history in internet banking, then run `postbell poll` within 10 minutes."
    )
