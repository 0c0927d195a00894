"""Google's grants: a user's own consent, or a service account that acts for a Workspace user."""

import json
import os
import secrets
import time
from abc import abstractmethod
from base64 import urlsafe_b64encode
from datetime import UTC, datetime
from hashlib import sha256
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from google.auth.exceptions import GoogleAuthError
from google.oauth2 import credentials, service_account

from postbell.errors import CredentialsRejected
from postbell.oauth import google_files
from postbell.oauth.browser import Browser
from postbell.oauth.endpoint import Reply, TokenEndpoint, describe
from postbell.oauth.grant import USUAL_LIFETIME, Grant, Tokens
from postbell.oauth.settings import Access, GoogleSettings

_GOOGLE_HOSTS = (".google.com", ".googleapis.com")
_CLIENT_ERRORS = ("invalid_client", "unauthorized_client", "deleted_client", "disabled_client")
NEW_CLIENT = (
    'create an OAuth client of type "Desktop app" at console.cloud.google.com/auth/clients, '
    "download its JSON file"
)


def google_grant(source_name: str, access: Access, settings: GoogleSettings) -> Grant:
    kind = ServiceAccount if settings.service_account_file else GoogleUser
    return kind(source_name, access, settings)


class _GoogleGrant(Grant):
    def __init__(self, source_name: str, access: Access, settings: GoogleSettings) -> None:
        super().__init__(source_name, access)
        self._settings = settings

    @abstractmethod
    def _fix(self, error: str) -> str:
        """What a person can do about this OAuth error code."""

    def _address(self, url: str) -> str:
        """`base_url` takes the place of Google's own hosts, not of one that a file names."""
        parts = urlsplit(url)
        if self._settings.base_url and (parts.hostname or "").endswith(_GOOGLE_HOSTS):
            return self._settings.base_url + parts.path
        return url

    def _post(self, url: str, form: dict[str, str], timeout: float) -> Reply:
        reply = TokenEndpoint(self._settings.ca_file, timeout).post(self._address(url), form)
        if "error" in reply:
            raise self._rejection(reply)
        return reply

    def _rejection(self, reply: Reply) -> CredentialsRejected:
        return CredentialsRejected(
            f'Google gave no token ("{describe(reply)}"); {self._fix(reply["error"])}.'
        )

    def _refresh(self, library_credentials: Any, timeout: float) -> float:
        """Have google-auth get a token through our endpoint. Returns its lifetime."""

        def request(url: str, body: bytes, **_options: Any) -> SimpleNamespace:
            reply = self._post(url, dict(parse_qsl(body.decode())), timeout)
            return SimpleNamespace(status=200, headers={}, data=json.dumps(reply).encode())

        library_credentials.refresh(request)
        expiry = library_credentials.expiry
        return _seconds_until(expiry) if expiry else USUAL_LIFETIME


class GoogleUser(_GoogleGrant):
    def __init__(self, source_name: str, access: Access, settings: GoogleSettings) -> None:
        super().__init__(source_name, access, settings)
        path = settings.token_file
        self._file = google_files.read_token_file(path) if path and os.access(path, os.F_OK) else {}

    @property
    def identity(self) -> tuple[object, ...]:
        # With the file's token in it, a replaced file wins over what is stored.
        token = self._file.get("refresh_token")
        return (self.access.user or "").lower(), token or (
            None if self.access.user else self.signer
        )

    @property
    def signer(self) -> tuple[object, ...]:
        """Google gives one token for all of its APIs."""
        return (self.access.user.lower() if self.access.user else str(self._settings.token_file),)

    @property
    def advice(self) -> str:
        as_whom = f", sign in as {self.access.user}" if self.access.user else ""
        return f"run `{self.sign_in_command}`{as_whom} and allow {' '.join(self.access.scopes)}"

    @property
    def client_in_file(self) -> dict[str, str] | None:
        return google_files.client_in(self._file) if self._file else None

    def first_tokens(self) -> Tokens:
        if client := self.client_in_file:
            token, seconds = str(self._file.get("token", "")), _time_left(self._file)
            return Tokens.lasting(seconds, token, self._file["refresh_token"], **client)
        if path := self._settings.token_file:
            raise CredentialsRejected(
                f"There is no {path}; correct `token_file`, or run `{self.sign_in_command}`."
            )
        raise self.not_signed_in()

    def renew(self, tokens: Tokens, timeout: float) -> Tokens:
        # Not the library's file loader, which ignores `token_uri`.
        user = credentials.Credentials(  # type: ignore[no-untyped-call]
            None,
            refresh_token=tokens.refresh_token,
            **{key: tokens.client[key] for key in ("client_id", "client_secret", "token_uri")},
        )
        seconds = self._refresh(user, timeout)
        refresh_token = user.refresh_token or tokens.refresh_token
        return Tokens.lasting(seconds, str(user.token), refresh_token, **tokens.client)

    def sign_in(self, client: dict[str, str], browser: Browser, timeout: float) -> Tokens:
        """The authorization code flow with PKCE, which google-auth does not have."""
        verifier, state = secrets.token_urlsafe(64), secrets.token_urlsafe(16)
        redirect_uri = f"http://127.0.0.1:{browser.port}"
        challenge = urlsafe_b64encode(sha256(verifier.encode()).digest()).rstrip(b"=")
        query = {
            "client_id": client["client_id"],
            "redirect_uri": redirect_uri,
            "response_type": "code",
            "scope": " ".join(self.access.scopes),
            "state": state,
            "code_challenge": challenge,
            "code_challenge_method": "S256",
            "access_type": "offline",
            "prompt": "consent",  # Or a second sign-in brings no refresh token.
        } | ({"login_hint": self.access.user} if self.access.user else {})
        page = f"{self._address(client['auth_uri'])}?{urlencode(query)}"
        answer = browser.visit(page, state, may_paste=True)
        if "error" in answer:
            raise self._rejection(answer)
        form = {
            "grant_type": "authorization_code",
            "code": answer["code"],
            "code_verifier": verifier,
            "redirect_uri": redirect_uri,
            "client_id": client["client_id"],
            "client_secret": client["client_secret"],
        }
        reply = self._post(client["token_uri"], form, timeout)
        withheld = "scope" in reply and set(self.access.scopes) - set(reply["scope"].split())
        if withheld or not reply.get("refresh_token"):
            raise CredentialsRejected(f"Not all of the access was allowed; {self.advice}.")
        seconds = float(reply.get("expires_in", USUAL_LIFETIME))
        return Tokens.lasting(seconds, reply["access_token"], reply["refresh_token"], **client)

    def _fix(self, error: str) -> str:
        if error in _CLIENT_ERRORS:
            return f"{NEW_CLIENT} and run `{self.sign_in_command} --credentials-file FILE`"
        if error == "admin_policy_enforced":
            return "have a Workspace admin trust the app under Security > API controls"
        if error == "invalid_grant":
            return (
                f"run `{self.sign_in_command}`. If this happens every week, publish the app at "
                "console.cloud.google.com/auth/audience: in Testing, a sign-in lasts 7 days"
            )
        return self.advice


class ServiceAccount(_GoogleGrant):
    def __init__(self, source_name: str, access: Access, settings: GoogleSettings) -> None:
        super().__init__(source_name, access, settings)
        assert settings.service_account_file
        self._key = google_files.read_service_account(settings.service_account_file)

    @property
    def identity(self) -> tuple[object, ...]:
        return self.access.user, self._key["client_email"], self._key["private_key"]

    @property
    def advice(self) -> str:
        return (
            "at admin.google.com, under Security > API controls > Domain-wide delegation, allow "
            f"{' '.join(self.access.scopes)} for client ID "
            f"{self._key.get('client_id', self._key['client_email'])}, which can take a day to "
            f"apply; then run `{self.poll_command}`"
        )

    def renew(self, tokens: Tokens, timeout: float) -> Tokens:
        # Other keys of the file could make the library sign tokens itself or call other hosts.
        used = ("client_email", "private_key", "private_key_id", "token_uri")
        try:
            account = service_account.Credentials.from_service_account_info(  # type: ignore[no-untyped-call]
                {key: self._key[key] for key in used if key in self._key},
                scopes=self.access.scopes,
                subject=self.access.user,
            )
        except (ValueError, TypeError, GoogleAuthError):
            raise CredentialsRejected(
                f"The private key in {self._settings.service_account_file} is damaged; "
                "download a new JSON key at console.cloud.google.com/iam-admin/serviceaccounts."
            ) from None
        return Tokens.lasting(self._refresh(account, timeout), account.token)

    def _fix(self, error: str) -> str:
        if error in ("unauthorized_client", "access_denied"):
            return self.advice
        return (
            f"check that {self.access.user} is a user of the Workspace, that this machine's clock "
            "is right, and at console.cloud.google.com/iam-admin/serviceaccounts that the key of "
            f"{self._key['client_email']} is active; then run `{self.poll_command}`"
        )


def _time_left(token_file: dict[str, Any]) -> float:
    try:
        return _seconds_until(datetime.fromisoformat(token_file["expiry"]))
    except (KeyError, TypeError, ValueError):
        return 0


def _seconds_until(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
