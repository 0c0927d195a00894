"""GoCardless's API: its tokens, errors and rate limits."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import msgspec

from postbell.errors import CredentialsRejected, PostbellError, Unavailable
from postbell.events import decode_json
from postbell.http.headers import LONGEST_RETRY_AFTER, retry_after
from postbell.http.service import Service
from postbell.http.transport import Response
from postbell.redaction import Redactor
from postbell.sources.base import Vault
from postbell.sources.nordigen.settings import Login

T = TypeVar("T")
_Token = Annotated[str, msgspec.Meta(min_length=1)]

RECONNECT = "Connect the account again with `postbell nordigen connect`."
_RENEW_EARLY_SECONDS = 60
_UNNAMED_LIMIT_SECONDS = 6 * 3600


class Complaint(msgspec.Struct):
    status: int
    summary: str
    detail: str
    type: str


class AccessRefused(CredentialsRejected):
    """Our token is good, but does not open this account."""

    def __init__(self, message: str, complaint: Complaint) -> None:
        super().__init__(message)
        self.complaint = complaint


class Declined(Unavailable):
    """Any other error reply. Like a refusal, it takes nothing from the daily quota."""

    def __init__(self, message: str, complaint: Complaint, retry_after: float) -> None:
        super().__init__(message, retry_after=retry_after)
        self.complaint = complaint


class Tokens(msgspec.Struct):
    access: str = ""
    renew_at: float = 0
    refresh: str = ""


class _Grant(msgspec.Struct):
    access: _Token
    access_expires: int = 86400
    refresh: str = ""


def quota_wait(headers: Mapping[str, str]) -> float:
    """Seconds until each limit that the headers call used up starts anew."""
    named = {name.replace("-", "_").removeprefix("http_"): it for name, it in headers.items()}
    resets = [
        named.get(f"{limit}_reset", "")
        for limit in ("x_ratelimit", "x_ratelimit_account_success")
        if named.get(f"{limit}_remaining") == "0"
    ]
    return max(retry_after({"retry-after": reset}) for reset in ["0", *resets])


class GoCardless(Service):
    vendor = "GoCardless"
    tries = 1  # Ten failures in a row suspend an account.

    def __init__(
        self, login: Login, vault: Vault | None = None, login_timeout: float | None = None
    ) -> None:
        """With a `vault`, all sources that have the same credentials share their tokens."""
        super().__init__("https://bankaccountdata.gocardless.com/api/v2", login, login_timeout)
        self._secret_id, self._secret_key, refresh = given = [
            it.get_secret_value() if it else ""
            for it in (login.secret_id, login.secret_key, login.refresh_token)
        ]
        self.secrets = given
        self.tokens = Tokens(refresh=refresh)
        self._vault = vault
        self._vault_key = " ".join(["nordigen", self.origin, *given])

    def log_in(self, refused: str = "") -> None:
        """Have a current access token, and another than the `refused`."""
        if self._vault is None:
            self._renew_if_needed(refused)
            return
        with self._vault.lock(self._vault_key):
            if stored := self._vault.get(self._vault_key):
                self._use(msgspec.json.decode(stored, type=Tokens))
            if self._renew_if_needed(refused):
                self._vault.put(self._vault_key, msgspec.json.encode(self.tokens))

    def call(self, path: str, query: Mapping[str, object], body: object = None) -> Response:
        """Only a 401 that blames the token is tried again: others count against the account."""

        def send(*allow: int) -> Response:
            method = "GET" if body is None else "POST"
            bearer = {"Authorization": f"Bearer {self.tokens.access}"}
            return self.request(method, path, query, json=body, headers=bearer, allow=allow)

        response = send(401)
        if response.status == 401 and _blames_token(self._complaint(response)):
            self.log_in(refused=self.tokens.access)
            return send()
        if failure := self.failure(response):
            raise failure
        return response

    def fetch(self, path: str, shape: type[T], /, **query: object) -> T:
        return self.read(self.call(path, query), shape)

    def create(self, path: str, shape: type[T], /, **body: object) -> T:
        return self.read(self.call(path, {}, body), shape)

    def complaint(self, response: Response) -> str:
        complaint = self._complaint(response)
        return ": ".join(filter(None, [complaint.summary, complaint.detail]))

    def failure(self, response: Response) -> PostbellError | None:
        if 200 <= response.status < 300:
            return None
        text, complaint = self.describe(response), self._complaint(response)
        if response.status == 401 and _blames_token(complaint):
            return CredentialsRejected(f"{text} Check `secret_id` and `secret_key`.")
        if response.status == 403 and complaint.summary.startswith("IP "):
            return AccessRefused(f"{text} Allow this address for the user secret.", complaint)
        if response.status in (401, 403) or "suspended" in complaint.summary.lower():
            return AccessRefused(f"{text} {RECONNECT}", complaint)
        wait = retry_after(response.headers)
        if response.status == 429:
            named = re.search(r"(\d{1,9}) seconds", complaint.detail)
            wait = max(wait, quota_wait(response.headers), int(named[1]) if named else 0)
            wait = min(wait, LONGEST_RETRY_AFTER) or _UNNAMED_LIMIT_SECONDS
        return Declined(text, complaint, wait)

    def _complaint(self, response: Response) -> Complaint:
        body: Any = None
        with suppress(ValueError, ArithmeticError, RecursionError):
            body = decode_json(response.body)
        fields = body if isinstance(body, dict) else {}
        if "summary" not in fields:  # A validation error is nested under its field's name.
            fields = next((it for it in fields.values() if isinstance(it, dict)), fields)
        redact = Redactor(self.secrets)
        words = (redact(str(fields.get(key) or "")) for key in ("summary", "detail", "type"))
        return Complaint(response.status, *words)

    def _renew_if_needed(self, refused: str) -> bool:
        if self.tokens.access != refused and time.time() < self.tokens.renew_at:
            return False
        grant = self._refreshed() or self._from_secret()
        renew_at = time.time() + grant.access_expires - _RENEW_EARLY_SECONDS
        self._use(Tokens(grant.access, renew_at, grant.refresh or self.tokens.refresh))
        return True

    def _refreshed(self) -> _Grant | None:
        if not self.tokens.refresh:
            return None
        body = {"refresh": self.tokens.refresh}
        response = self.request("POST", "/token/refresh/", json=body, allow=(400, 401))
        return self.read(response, _Grant) if response.status < 400 else None

    def _from_secret(self) -> _Grant:
        if not (self._secret_id and self._secret_key):
            raise CredentialsRejected(
                "GoCardless refused the refresh token, which lasts 30 days. Set `secret_id` and "
                "`secret_key`, or run `postbell nordigen auth`, and Postbell renews it itself."
            )
        body = {"secret_id": self._secret_id, "secret_key": self._secret_key}
        response = self.request("POST", "/token/new/", json=body, allow=(401,))
        if response.status == 401:
            raise CredentialsRejected(
                f"{self.describe(response)} Check `secret_id` and `secret_key`."
            )
        return self.read(response, _Grant)

    def _use(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.secrets = [*self.secrets, tokens.access, tokens.refresh]


def _blames_token(complaint: Complaint) -> bool:
    """Any other 401 is about the consent, which has many wordings."""
    names_it = re.search("token|authentication", complaint.summary, re.I)
    return bool(names_it) or not (complaint.summary or complaint.type)
