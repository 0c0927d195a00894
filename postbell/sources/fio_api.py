"""Fio Banka's API, and its movements as events."""

from datetime import date, datetime, timedelta, timezone
from typing import Any, ClassVar

import msgspec
from pydantic import Field

from postbell.errors import CredentialsRejected, PostbellError, Unavailable
from postbell.events import Event
from postbell.http.headers import retry_after
from postbell.http.service import Service, segment
from postbell.http.settings import HttpSourceSettings
from postbell.http.transport import Response
from postbell.settings import Duration, Token, setting
from postbell.sources import money
from postbell.sources.base import Quota

GATE_SECONDS = 31
"""The bank asks for 30 between arrivals, and we can only time departures."""
PRAGUE_SUMMER = timezone(timedelta(hours=2))
"""Its date is never behind Prague's, and is the same at Prague's midnight."""

COLUMNS = {
    22: "id",
    0: "date",
    1: "amount",
    14: "currency",
    2: "counterpart_account",
    10: "counterpart_name",
    3: "counterpart_bank_code",
    12: "counterpart_bank_name",
    26: "counterpart_bic",
    4: "constant_symbol",
    5: "variable_symbol",
    6: "specific_symbol",
    7: "user_identification",
    16: "recipient_message",
    8: "type",
    9: "authorized_by",
    18: "specification",
    25: "comment",
    17: "instruction_id",
    27: "payer_reference",
}
DATA_KEYS = {*COLUMNS.values(), "account_id", "bank_id", "account_currency", "closing_balance"}


class FioSettings(HttpSourceSettings):
    variables: ClassVar[dict[str, str]] = {"token": "FIO_TOKEN"}

    token: Token = Field(description="The account's API token. Absent: `FIO_TOKEN`.")
    freq: Duration = setting("30m", "Time between polls. The bank allows one in 30 seconds.")
    max_days_back: money.Days = setting(15, "Days of history that the first poll emits.")
    look_ahead_days: money.Days = setting(5, "Days to look ahead, for movements dated later.")


class TooManyMovements(Unavailable):
    """The period has more than the bank puts in one reply."""


class HistoryLocked(Unavailable):
    """The period starts over 90 days ago, and the owner has not unlocked it."""


class TokenOrServerFault(CredentialsRejected):
    """The bank answers a bad token just as a failure of its own."""


class Info(msgspec.Struct, rename="camel"):
    account_id: str | int
    bank_id: Any = None
    currency: Any = None
    closing_balance: Any = None


class _Movements(msgspec.Struct):
    transaction: list[Any] | None


class Statement(msgspec.Struct, rename="camel"):
    info: Info
    transaction_list: _Movements | None

    def events(self) -> list[Event]:
        movements = self.transaction_list.transaction if self.transaction_list else None
        return [self._event(movement) for movement in movements or ()]

    def _event(self, movement: object) -> Event:
        try:
            data = _fields(movement)
        except ValueError as error:
            return money.unreadable_event("fio", str(self.info.account_id), movement, error)
        amount = data["amount"]
        return Event(
            event_id=f"fio_{data['id']}",
            event_type=money.by_sign(amount, "fio.transaction", "income", "expense"),
            entity_id=data["id"],
            occurred_at=money.midnight(data["date"]),
            summary=money.payment_summary(
                amount,
                data.get("currency", self.info.currency),
                data.get("counterpart_name") or data.get("comment") or data.get("type"),
            ),
            data=data
            | {
                "account_id": str(self.info.account_id),
                "bank_id": self.info.bank_id,
                "account_currency": self.info.currency,
                "closing_balance": self.info.closing_balance,
            },
        )


class _Reply(msgspec.Struct, rename="camel"):
    account_statement: Statement


def _fields(movement: object) -> dict[str, Any]:
    data = {}
    for number, name in COLUMNS.items():
        column = movement.get(f"column{number}") if isinstance(movement, dict) else None
        value = column.get("value") if isinstance(column, dict) else None
        if value is not None and str(value).strip():
            data[name] = str(value) if name in ("id", "instruction_id") else value
    if "id" not in data:
        raise ValueError("it has no id")
    return data | {"date": _day(data.get("date")), "amount": money.exact_amount(data.get("amount"))}


def _day(value: object) -> date:
    """From `2016-08-03+0200`, or from Prague's midnight in epoch milliseconds."""
    try:
        if isinstance(value, int):
            return datetime.fromtimestamp(value // 1000, PRAGUE_SUMMER).date()
        return date.fromisoformat(str(value)[:10])
    except (ValueError, OverflowError, OSError):
        raise ValueError("its date is not a date") from None


class Fio(Service):
    """Errors quote nothing of a reply, which may repeat the path and so the token."""

    vendor = "Fio"
    tries = 1  # A second try would come too soon for the bank.

    def __init__(
        self, settings: FioSettings, quota: Quota, login_timeout: float | None = None
    ) -> None:
        super().__init__("https://fioapi.fio.cz/v1/rest", settings, login_timeout)
        self._token = settings.token.get_secret_value()
        self._quota = quota

    def statement(self, first: date, last: date) -> Statement:
        self._quota.spend(f"fio {self._token}", limit=1, per=GATE_SECONDS)
        path = f"/periods/{segment(self._token)}/{first}/{last}/transactions.json"
        return self.get(path, _Reply).account_statement

    def failure(self, response: Response) -> PostbellError | None:
        answer = self.describe(response)
        match response.status:
            case 409:
                return Unavailable(
                    f"{answer} The token was used less than 30 seconds ago; "
                    "give each program a token of its own.",
                    retry_after=max(GATE_SECONDS, retry_after(response.headers)),
                )
            case 413:
                return TooManyMovements(f"{answer} The period has over 50,000 movements.")
            case 422:
                return HistoryLocked(f"{answer} It keeps this period locked.")
            case 500:
                return TokenOrServerFault(
                    f"{answer} Either the bank is down, or the token is wrong, expired or under "
                    "5 minutes old. Check it in internet banking."
                )
        return super().failure(response)
