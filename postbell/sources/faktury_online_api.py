"""Faktury Online's API. The key travels in the URL, so errors quote nothing of a reply."""

from datetime import date
from typing import Any, ClassVar

import msgspec
from pydantic import Field

from postbell.errors import CredentialsRejected, Unavailable
from postbell.events import encode_json
from postbell.http.headers import cookies_in
from postbell.http.service import Service
from postbell.http.settings import HttpSourceSettings
from postbell.http.transport import Response
from postbell.settings import Duration, Text, Token, setting
from postbell.sources.money import Days

Invoice = dict[str, Any]

_OK = 1
_SESSION_ENDED = (506, 507)
_LOGIN_FAULTS = {
    103: "the key is missing or is not 32 characters long",
    104: "the key is malformed",
    105: "the email is missing",
    106: "the email or the key is wrong",
    107: "the user is unknown",
}


class FakturyOnlineSettings(HttpSourceSettings):
    variables: ClassVar[dict[str, str]] = {
        "api_key": "FAKTURY_ONLINE_KEY",
        "email": "FAKTURY_ONLINE_EMAIL",
    }

    api_key: Token = Field(description="The account's API key. Absent: `FAKTURY_ONLINE_KEY`.")
    email: Text = Field(description="Its email or user name. Absent: `FAKTURY_ONLINE_EMAIL`.")
    freq: Duration = setting("6h", "Time between polls.")
    max_days_back: Days = setting(
        30, "Days for which a new invoice is watched. An unpaid one is watched until it is paid."
    )


class Declined(Unavailable):
    """The reply's own `status` is an error, as for an invoice that was deleted."""


class _Outcome(msgspec.Struct):
    status: int


class _Listing(msgspec.Struct):
    invoices: list[Any] | None = None


class FakturyOnline(Service):
    vendor = "Faktury Online"
    rows_without_code = 0

    def __init__(self, settings: FakturyOnlineSettings, login_timeout: float | None = None) -> None:
        super().__init__("https://www.faktury-online.com/api", settings, login_timeout)
        self._login = {"key": settings.api_key.get_secret_value(), "email": settings.email}
        self._cookies: dict[str, str] = {}

    def log_in(self) -> None:
        self._cookies.clear()
        self._call("/init", {})

    def created_since(self, day: date) -> dict[str, Invoice] | None:
        """The list's rows by code. Any without one are counted in `rows_without_code`.

        None if the reply has no list, which may or may not be how the service says "none".
        """
        rows = self.read(self._call("/list/created", {"from": day}), _Listing).invoices
        if rows is None:
            return None
        good = [row for row in rows if isinstance(row, dict) and row.get("code")]
        if rows and not good:
            raise Unavailable(f"{self.vendor} sent a list in which no invoice has a code.")
        self.rows_without_code = len(rows) - len(good)
        return {str(row["code"]): row for row in good}

    def invoice(self, code: str) -> Invoice:
        invoice = self.read(self._call("/status", {"code": code}), Invoice)
        if invoice.keys() == {"status"}:
            raise Unavailable(f"{self.vendor} sent an invoice with no fields.")
        return invoice

    def _call(self, path: str, fields: dict[str, object], may_log_in: bool = True) -> Response:
        query = {"data": encode_json(self._login | fields).decode()}
        cookie = "; ".join(map("=".join, self._cookies.items()))
        response = self.request("GET", path, query, headers={"Cookie": cookie} if cookie else {})
        self._cookies |= cookies_in(response.headers)
        status = self.read(response, _Outcome).status
        if status == _OK:
            return response
        if path == "/init" and status in _LOGIN_FAULTS:
            raise CredentialsRejected(
                f"{self.vendor} refused the login: {_LOGIN_FAULTS[status]} (status {status}). "
                "Check `email` and `api_key`."
            )
        if status in _SESSION_ENDED and path != "/init":
            if not may_log_in:
                raise Unavailable(
                    f"{self.vendor} does not accept its new session (status {status})."
                )
            self.log_in()
            return self._call(path, fields, may_log_in=False)
        raise Declined(f"{self.vendor} answered {path} with status {status}.")
