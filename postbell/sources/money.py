"""What the sources about money share: exact amounts, days, and what was reported already."""

import hashlib
import re
from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated

import msgspec
from pydantic import Field

from postbell.events import Event
from postbell.sources.base import Snapshots
from postbell.sources.snapshots import Memory

Days = Annotated[int, Field(ge=0, le=36500)]

DAY = timedelta(days=1)
UNREADABLE_KEYS = frozenset(["account_id", "error", "transaction"])
_UNREADABLE = ".error.unreadable_transaction"
_REMEMBERED = 120 * DAY
"""Longer than any overlap, and than the store's own memory of ids."""
_AMOUNT = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)")
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def now() -> datetime:
    return datetime.now(UTC)


def midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def exact_amount(value: object) -> Decimal:
    """A JSON number or a decimal text, with all its digits. Raises `ValueError` for the rest."""
    if isinstance(value, Decimal):
        return value
    if not _AMOUNT.fullmatch(str(value).strip()):
        raise ValueError("its amount is not a number")
    return Decimal(str(value))


def by_sign(amount: Decimal, kind: str, above_zero: str, below_zero: str) -> str:
    return f"{kind}.{above_zero if amount > 0 else below_zero}" if amount else kind


def payment_summary(amount: Decimal, currency: object, *words: object) -> str:
    parts = (f"{amount:+}", currency, *words)
    return " ".join(" ".join(str(part) for part in parts if part).split())


def fingerprint(*values: object) -> str:
    return hashlib.sha256(_encode_sorted(values)).hexdigest()[:16]


def is_before(event: Event, day: date | None) -> bool:
    return bool(day and event.occurred_at and event.occurred_at.date() < day)


def unreadable_event(vendor: str, account: str, transaction: object, error: Exception) -> Event:
    return Event(
        event_id=f"{vendor}_unreadable_{account}_{fingerprint(transaction)}",
        event_type=vendor + _UNREADABLE,
        occurred_at=now(),
        summary=f"A transaction of account {account} cannot be read: {error}.",
        data={"account_id": account, "error": str(error), "transaction": transaction},
    )


def first_unreadable(events: Iterable[Event]) -> str:
    """For `Page.problem`."""
    return next((it.summary for it in events if it.event_type.endswith(_UNREADABLE)), "")


class Reported(Memory[date]):
    """The day on which each transaction was first seen, so that periods can overlap."""

    def __init__(self, snapshots: Snapshots) -> None:
        super().__init__(snapshots, "reported/", date)

    def add(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.put(key, now().date())

    def forget_old(self, still_listed: Collection[str]) -> None:
        oldest = now().date() - _REMEMBERED
        for key, day in self.items():
            if day < oldest and key not in still_listed:
                self.drop(key)
