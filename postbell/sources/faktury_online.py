"""The `faktury_online` source: invoices that are created or change.

The service cannot list changes, so each poll reads the recent invoices and all unpaid ones.
"""

from collections.abc import Generator
from datetime import date
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from postbell.errors import Unavailable
from postbell.events import Event
from postbell.http.transport import NoAnswer
from postbell.sources import money
from postbell.sources.base import EventTypes, Page, Poll, Snapshots, Source
from postbell.sources.faktury_online_api import (
    Declined,
    FakturyOnline,
    FakturyOnlineSettings,
    Invoice,
)
from postbell.sources.money import DAY
from postbell.sources.snapshots import Memory, differences

PAGE_SIZE = 25
BEGINNING = date(2000, 1, 1)
PATIENCE = 30 * DAY
"""An invoice that is neither listed nor readable for so long is taken as deleted."""
_PAID = "ano"


class Cursor(msgspec.Struct):
    polled_on: date
    """The day on which the last whole poll began that got a list."""
    begun_on: date | None = None
    done_up_to: tuple[str, str] = ("", "")
    """The number and code of the last invoice that the poll under way has read."""
    problem: str = ""


class Known(msgspec.Struct):
    fields: Invoice
    revision: int = 0
    """Zero while `fields` has no more than the first listing's word on payment."""


class Awaited(msgspec.Struct):
    """An invoice that is unpaid or was not readable, and so is asked for whatever its age."""

    number: str
    declined_since: date | None = None
    bad_replies: int = 0
    """In a row."""


class FakturyOnlineSource(Source[FakturyOnlineSettings]):
    settings_class = FakturyOnlineSettings
    event_types: ClassVar[EventTypes] = {
        "faktury.invoice.created": {"invoice"},
        "faktury.invoice.updated": {"changes", "snapshot"},
        "faktury.error.unreadable_invoice": {"code", "invoice_number", "error"},
    }

    @property
    def account(self) -> str:
        return self.settings.email.casefold()

    def check(self) -> None:
        FakturyOnline(self.settings).log_in()

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        service = FakturyOnline(self.settings, poll.login_timeout)
        service.log_in()
        today = money.now().date()
        cursor = msgspec.convert(poll.cursor, Cursor) if poll.cursor else Cursor(today)
        # A day more than the last poll's, as the service's days are not UTC's.
        since = min(today - self.settings.max_days_back * DAY, cursor.polled_on - DAY)
        recent = service.created_since(since)
        books = Books(service, poll.snapshots, recent or {})
        if not poll.cursor:
            books.note_existing(service.created_since(BEGINNING) or {})
            yield Page((), cursor, books.take_changes())
        begun_on = cursor.polled_on if recent is None else cursor.begun_on or today
        due = [place for place in books.to_read() if place > cursor.done_up_to]
        for start in range(0, len(due) or 1, PAGE_SIZE):
            batch = due[start : start + PAGE_SIZE]
            events = [event for number, code in batch if (event := books.read(number, code))]
            problem = cursor.problem or books.problem
            if start + PAGE_SIZE < len(due):
                cursor = replace(cursor, begun_on=begun_on, done_up_to=batch[-1], problem=problem)
                yield Page(events, cursor, books.take_changes())
            else:
                yield Page(events, Cursor(begun_on), books.take_changes(), problem=problem)
        if books.had_bad_reply:
            raise Unavailable(books.problem)


class Books:
    """Compares the service's invoices with what earlier polls saw."""

    def __init__(
        self, service: FakturyOnline, snapshots: Snapshots, recent: dict[str, Invoice]
    ) -> None:
        self._service = service
        self._recent = recent
        self._known = Memory(snapshots, "invoice/", Known)
        self._awaited = Memory(snapshots, "awaited/", Awaited)
        self.problem = "A listed invoice has no code." if service.rows_without_code else ""
        self.had_bad_reply = False

    def note_existing(self, rows: dict[str, Invoice]) -> None:
        for code, row in (rows | self._recent).items():
            paid = row.get("invoice_paid")
            self._known.put(code, Known({"invoice_paid": paid} if paid else {}))
            if paid != _PAID:
                self._awaited.put(code, Awaited(_number(row)))

    def to_read(self) -> list[tuple[str, str]]:
        """Numbers and codes, in order."""
        numbers = {code: awaited.number for code, awaited in self._awaited.items()}
        numbers |= {code: _number(row) for code, row in self._recent.items()}
        return sorted((number, code) for code, number in numbers.items())

    def read(self, number: str, code: str) -> Event | None:
        try:
            invoice = self._service.invoice(code)
        except Declined as error:
            self._put_off(number, code, error)
            return None
        except Unavailable as error:
            if error.retry_after or isinstance(error, NoAnswer):
                raise
            return self._note_bad_reply(number, code, error)
        if invoice.get("invoice_paid") == _PAID:
            self._awaited.drop(code)
        else:
            self._awaited.put(code, Awaited(number))
        return self._compare(code, invoice)

    def take_changes(self) -> dict[str, bytes | None]:
        return self._known.take_changes() | self._awaited.take_changes()

    def _put_off(self, number: str, code: str, error: Declined) -> None:
        if code in self._recent:
            self._awaited.put(code, Awaited(number))
            self.problem = f"Invoice {number or code} cannot be read. {error}"
            return
        today = money.now().date()
        since = (self._awaited.get(code) or Awaited(number)).declined_since or today
        if today - since > PATIENCE:
            self._awaited.drop(code)
        else:
            self._awaited.put(code, Awaited(number, since))

    def _note_bad_reply(self, number: str, code: str, error: Unavailable) -> Event | None:
        """One may be the server's fault, so the second in a row is reported, and no later one."""
        count = (self._awaited.get(code) or Awaited(number)).bad_replies + 1
        self._awaited.put(code, Awaited(number, bad_replies=count))
        self.problem = f"Invoice {number or code} cannot be read. {error}"
        self.had_bad_reply = True
        if count != 2:
            return None
        return Event(
            event_id=f"faktury:{code}:unreadable:{money.now().date()}",
            event_type="faktury.error.unreadable_invoice",
            entity_id=code,
            occurred_at=money.now(),
            summary=self.problem,
            data={"code": code, "invoice_number": number, "error": str(error)},
        )

    def _compare(self, code: str, invoice: Invoice) -> Event | None:
        known = self._known.get(code)
        if known is None:
            self._known.put(code, Known(invoice, 1))
            return _event(code, "created", "", invoice, {"invoice": invoice})
        before = known.fields if known.revision else invoice | known.fields
        changes = differences(before, invoice, ignore=["status"])
        if changes or not known.revision:
            self._known.put(code, Known(invoice, known.revision + 1))
        if not changes:
            return None
        # The revision tells a repeated change from the first; the hash outlasts a `forget`.
        version = f":{known.revision}:{money.fingerprint(changes)}"
        return _event(code, "updated", version, invoice, {"changes": changes, "snapshot": invoice})


def _number(invoice: Invoice) -> str:
    return str(invoice.get("invoice_number") or "")


def _event(code: str, verb: str, version: str, invoice: Invoice, data: object) -> Event:
    customer = f" for {invoice['customer']}" if invoice.get("customer") else ""
    return Event(
        event_id=f"faktury:{code}:{verb}{version}",
        event_type=f"faktury.invoice.{verb}",
        entity_id=code,
        occurred_at=money.now(),
        summary=" ".join(f"Invoice {_number(invoice) or code}{customer} was {verb}".split()),
        data=data,
    )
