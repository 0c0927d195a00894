"""The account holder's consent: asking for it, and finding out when it ends."""

import uuid
from datetime import UTC, datetime
from typing import Annotated

import msgspec

from postbell.http.service import paged, segment
from postbell.sources.money import DAY
from postbell.sources.nordigen.api import GoCardless

LINKED = "LN"
USUAL_DAYS = 90
_LONGEST_DAYS = 730


class Bank(msgspec.Struct):
    id: str
    name: str
    transaction_total_days: int | None = None
    max_access_valid_for_days: int | None = None


class Requisition(msgspec.Struct):
    id: str
    status: str = ""
    link: str = ""
    created: str | None = None
    agreement: str | None = None
    accounts: list[str] = []


class _Requisitions(msgspec.Struct):
    results: list[Requisition]
    next: str | None = None


class _Agreement(msgspec.Struct):
    id: str = ""
    accepted: str | None = None
    access_valid_for_days: Annotated[int, msgspec.Meta(ge=0, le=36500)] = USUAL_DAYS


def request_consent(api: GoCardless, bank: Bank, history_days: int, redirect: str) -> Requisition:
    """For as long as the bank allows."""
    agreement = api.create(
        "/agreements/enduser/",
        _Agreement,
        institution_id=bank.id,
        max_historical_days=min(history_days, bank.transaction_total_days or USUAL_DAYS),
        access_valid_for_days=min(bank.max_access_valid_for_days or USUAL_DAYS, _LONGEST_DAYS),
    )
    return api.create(
        "/requisitions/",
        Requisition,
        institution_id=bank.id,
        agreement=agreement.id,
        redirect=redirect,
        reference=str(uuid.uuid4()),
    )


def consent_end(api: GoCardless, account_id: str) -> datetime | None:
    """The latest end among the live consents to this account. None if there is none."""
    listed: list[Requisition] = []
    replies = paged(
        lambda offset: api.fetch("/requisitions/", _Requisitions, offset=offset),
        lambda reply: reply.next and len(listed),
    )
    for reply in replies:
        listed.extend(reply.results)
    ends = (_end(api, it) for it in listed if it.status == LINKED and account_id in it.accounts)
    return max(filter(None, ends), default=None)


def _end(api: GoCardless, requisition: Requisition) -> datetime | None:
    agreement = _Agreement()
    if requisition.agreement:
        agreement = api.fetch(f"/agreements/enduser/{segment(requisition.agreement)}/", _Agreement)
    try:
        start = datetime.fromisoformat(agreement.accepted or requisition.created or "")
    except ValueError:
        return None
    return start.replace(tzinfo=start.tzinfo or UTC) + agreement.access_valid_for_days * DAY
