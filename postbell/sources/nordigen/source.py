"""The `nordigen` source: one bank account's transactions, through GoCardless.

An account can be read four times a day, so a poll is one such call and one page, stored whole.
"""

import logging
from collections.abc import Generator
from datetime import date, datetime
from typing import ClassVar

import msgspec

from postbell.errors import CredentialsRejected, NotYet, PostbellError, Unavailable
from postbell.events import Event
from postbell.http.service import segment
from postbell.sources import money
from postbell.sources.base import EventTypes, Page, Poll, Source
from postbell.sources.money import DAY
from postbell.sources.nordigen import transactions
from postbell.sources.nordigen.api import (
    RECONNECT,
    AccessRefused,
    Declined,
    GoCardless,
    quota_wait,
)
from postbell.sources.nordigen.consent import consent_end
from postbell.sources.nordigen.settings import CALLS_PER_DAY, DAY_SECONDS, NordigenSettings

OVERLAP = 89 * DAY
"""As much as banks usually give: a call costs the same whatever its period."""
_HOUR = 3600
_BACK_OFF = (30, 900, *(hours * _HOUR for hours in (1, 3, 6, 12, 24, 48, 72)))
"""Seconds after each failure in a row. The tenth suspends the account, so it takes a week."""
_TRIES_AFTER_REFUSAL = 3
"""In as many days."""
_HARMLESS = ("RateLimitError", "ServiceError")
"""Errors that do not count toward a suspension."""
_REFUSALS = {401: "nordigen.error.access_expired", 403: "nordigen.error.access_forbidden"}

log = logging.getLogger(__name__)


class Cursor(msgspec.Struct):
    polled_on: date | None = None
    failures: int = 0
    is_prepaid: bool = False
    """The last call got an error, which is free, so what it took from the quota is still good."""
    refusal: str = ""
    consent_ends: datetime | None = None
    warned_of: datetime | None = None
    pending: set[str] = set()
    """The keys of the pending transactions without an id, in the last reply."""


class _Account(msgspec.Struct):
    id: str
    status: str = ""


class NordigenSource(Source[NordigenSettings]):
    settings_class = NordigenSettings
    event_types: ClassVar[EventTypes] = {
        **dict.fromkeys(transactions.EVENT_TYPES),
        **dict.fromkeys(
            _REFUSALS.values(), ("account_id", "source", "summary", "detail", "action")
        ),
        "nordigen.error.unreadable_transaction": money.UNREADABLE_KEYS,
        "nordigen.warning.consent_expiring": {"account_id", "source", "expires_at", "action"},
    }

    @property
    def account(self) -> str:
        return self.settings.account_id

    def check(self) -> None:
        """Reads only GoCardless's own record of the account, which has no daily quota."""
        api = GoCardless(self.settings, self.vault)
        api.log_in()
        status = api.fetch(f"/accounts/{segment(self.account)}/", _Account).status
        if status in ("EXPIRED", "SUSPENDED"):
            raise CredentialsRejected(f"The account's access is {status.lower()}. {RECONNECT}")

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        cursor = msgspec.convert(poll.cursor or {}, Cursor)
        api = GoCardless(self.settings, self.vault, poll.login_timeout)
        api.log_in()
        warnings = self._watch_consent(api, cursor)
        self._spend_a_call(cursor)
        try:
            page = self._read(api, cursor, money.Reported(poll.snapshots))
        except (CredentialsRejected, Unavailable) as error:
            yield Page([*warnings, *self._note_failure(error, cursor)], cursor)
            raise
        page.events = [*page.events, *warnings]
        yield page

    def _spend_a_call(self, cursor: Cursor) -> None:
        if cursor.refusal:
            try:  # A new consent has another end, and so is tried at once.
                self.quota.spend(
                    f"nordigen refused {self.account} {cursor.consent_ends}",
                    limit=_TRIES_AFTER_REFUSAL,
                    per=_TRIES_AFTER_REFUSAL * DAY_SECONDS,
                )
            except NotYet:
                raise CredentialsRejected(cursor.refusal) from None
        if not cursor.is_prepaid:
            self.quota.spend(f"nordigen {self.account}", limit=CALLS_PER_DAY, per=DAY_SECONDS)

    def _read(self, api: GoCardless, cursor: Cursor, reported: money.Reported) -> Page:
        today, history = money.now().date(), self.settings.initial_history_days * DAY
        owed_from = cursor.polled_on - DAY if cursor.polled_on else today - history
        first = min(owed_from, today - OVERLAP)
        # A first poll only notes older ones, so that one back-dated to then is seen as new.
        silent_before = owed_from if not cursor.polled_on and first < owed_from else None
        path = f"/accounts/{segment(self.account)}/transactions/"
        try:
            response = api.call(path, {"date_from": first})
        except Declined as error:
            if error.complaint.status != 400:
                raise
            # The consent may cover less than we asked for. No date means all that it covers.
            response, silent_before = api.call(path, {}), silent_before or first
        statement = api.read(response, transactions.Statement)
        listed = transactions.listed_events(statement, self.settings)
        new = transactions.take_new(listed, reported, cursor.pending)
        return Page(
            [event for event in new if not money.is_before(event, silent_before)],
            Cursor(
                today,
                consent_ends=cursor.consent_ends,
                warned_of=cursor.warned_of,
                pending=set(filter(transactions.is_nameless_pending, listed)),
            ),
            reported.take_changes(),
            problem=money.first_unreadable(listed.values()),
            wait=quota_wait(response.headers),
        )

    def _note_failure(self, error: PostbellError, cursor: Cursor) -> list[Event]:
        """Also makes the error ask for the wait that the failures so far call for."""
        cursor.is_prepaid = isinstance(error, Declined | CredentialsRejected)
        if isinstance(error, Unavailable):
            wait = _BACK_OFF[min(cursor.failures, len(_BACK_OFF) - 1)]
            if not isinstance(error, Declined) or error.complaint.type in _HARMLESS:
                wait = min(wait, _HOUR)
            elif error.complaint.status == 429:
                wait = 0
            error.retry_after = max(error.retry_after, wait)
            cursor.failures += wait > 0
        if not isinstance(error, AccessRefused):
            return []
        was_refused, cursor.refusal = cursor.refusal, str(error)
        complaint, now = error.complaint, money.now()
        if was_refused or complaint.status not in _REFUSALS:
            return []
        words = {"summary": complaint.summary, "detail": complaint.detail}
        return [
            Event(
                event_id=f"nordigen_error_{complaint.status}_{self.account}_{now.isoformat()}",
                event_type=_REFUSALS[complaint.status],
                occurred_at=now,
                summary=str(error),
                data=self._call_to_action() | words,
            )
        ]

    def _watch_consent(self, api: GoCardless, cursor: Cursor) -> list[Event]:
        """Looks the consent up while its end is unknown or near, or access is refused."""
        if cursor.refusal or not cursor.consent_ends or self._is_near(cursor.consent_ends):
            try:
                cursor.consent_ends = consent_end(api, self.account) or cursor.consent_ends
            except PostbellError as error:  # Transactions matter more than the warning.
                log.warning("nordigen.consent_unknown %s: %s", self.name, error)
        end, now = cursor.consent_ends, money.now()
        if not end or end == cursor.warned_of or end < now or not self._is_near(end):
            return []
        cursor.warned_of = end
        return [
            Event(
                event_id=f"nordigen_expiring_{self.account}_{end.isoformat()}",
                event_type="nordigen.warning.consent_expiring",
                occurred_at=now,
                summary=f"The bank's consent for {self.name} ends on {end.date()}. {RECONNECT}",
                data=self._call_to_action() | {"expires_at": end.isoformat()},
            )
        ]

    def _is_near(self, end: datetime) -> bool:
        return (end - money.now()).total_seconds() <= self.settings.consent_warning

    def _call_to_action(self) -> dict[str, str]:
        return {"account_id": self.account, "source": self.name, "action": RECONNECT}
