"""Transactions as events, and which of them are new.

A bank may give a transaction no id, or one that it has given another. So a transaction is known by
its id, its content and its place among its equals. In doubt, it is reported again.
"""

from collections import Counter
from collections.abc import Set
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import msgspec

from postbell.events import Event
from postbell.sources import money
from postbell.sources.nordigen.settings import NordigenSettings

EVENT_TYPES = [
    f"nordigen.transaction{direction}{status}"
    for direction in ("", ".credit", ".debit")
    for status in ("", ".pending")
]
_UNIQUE_ID = "internalTransactionId"
_IDS = (_UNIQUE_ID, "transactionId", "entryReference")
_DATES = ("bookingDate", "bookingDateTime", "valueDate", "valueDateTime")
_CONTENT = (
    *_DATES,
    "creditorName",
    "creditorAccount",
    "debtorName",
    "debtorAccount",
    "endToEndId",
    "remittanceInformationUnstructured",
    "remittanceInformationUnstructuredArray",
    "remittanceInformationStructured",
    "remittanceInformationStructuredArray",
    "bankTransactionCode",
)


class Transactions(msgspec.Struct):
    booked: list[Any]
    pending: list[Any] | None = None


class Statement(msgspec.Struct):
    transactions: Transactions


def listed_events(statement: Statement, settings: NordigenSettings) -> dict[str, Event]:
    """Each by a key of its own, oldest first. Their `event_id`s may still be the same."""
    listed, copies = {}, Counter[str]()
    both = statement.transactions
    for status, transactions in ("booked", both.booked), ("pending", both.pending or []):
        for transaction in transactions:
            try:
                event = _event(transaction, status, settings)
            except ValueError as error:
                event = money.unreadable_event("nordigen", settings.account_id, transaction, error)
            key = f"{event.event_id}_{_content(event.data)}"
            copies[key] += 1
            listed[f"{key}_{copies[key]}"] = event
    now = money.now()
    return dict(sorted(listed.items(), key=lambda it: it[1].occurred_at or now))


def is_nameless_pending(key: str) -> bool:
    return "_pending_fp_" in key


def take_new(
    listed: dict[str, Event], reported: money.Reported, last_pending: Set[str]
) -> list[Event]:
    """The first transaction with an id keeps it as its `event_id`; later ones get their key."""
    names = {*listed, *(event.event_id for event in listed.values())}
    taken, new = set(reported.get_many(names)), []
    for key, event in listed.items():
        if key not in taken:
            if event.event_id in taken:
                event.event_id = key
            taken.add(event.event_id)
            reported.add([key, event.event_id])
            new.append(event)
        elif is_nameless_pending(key) and key not in last_pending:
            # Its equal was booked or cancelled, so this is another payment.
            event.event_id = f"{key}_{money.now().isoformat()}"
            new.append(event)
    if new:
        reported.forget_old(names)
    return new


def _event(transaction: object, status: str, settings: NordigenSettings) -> Event:
    sent = transaction.get("transactionAmount") if isinstance(transaction, dict) else None
    if not (isinstance(transaction, dict) and isinstance(sent, dict)):
        raise ValueError("it has no amount")
    amount = money.exact_amount(sent.get("amount"))
    data = {key: value for key, value in transaction.items() if value is not None} | {
        "account_id": settings.account_id,
        "status": status,
        "amount": amount,
        "currency": sent.get("currency"),
    }
    if settings.label:
        data["account_label"] = settings.label
    name = next(filter(None, (_text(data, key) for key in _IDS)), None) or f"fp_{_content(data)}"
    kind = money.by_sign(amount, "nordigen.transaction", "credit", "debit")
    is_pending = status == "pending"
    return Event(
        event_id=f"nordigen_{settings.account_id}_{'pending_' if is_pending else ''}{name}",
        event_type=f"{kind}.pending" if is_pending else kind,
        occurred_at=_day(data),
        summary=money.payment_summary(
            amount,
            data["currency"],
            data.get("debtorName" if amount > 0 else "creditorName")
            or data.get("remittanceInformationUnstructured"),
            is_pending and "(pending)",
        ),
        data=data,
    )


def _text(data: dict[str, Any], key: str) -> str:
    return str(data.get(key, "")).strip()


def _content(data: dict[str, Any]) -> str:
    """GoCardless's own id is trusted, so that a revised text or date is not a new payment."""
    amount = data.get("amount", Decimal()).normalize()
    keys = () if _text(data, _UNIQUE_ID) else _CONTENT
    return money.fingerprint(amount, data.get("currency"), *map(data.get, keys))


def _day(data: dict[str, Any]) -> datetime:
    for key in _DATES:
        with suppress(ValueError):
            return money.midnight(date.fromisoformat(_text(data, key)[:10]))
    return money.now()
