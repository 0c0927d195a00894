"""Microsoft's grants: a user's own consent, or an app with a secret or certificate of its own."""

import json
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import msal
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12
from pydantic import SecretStr

from postbell.errors import CredentialsRejected
from postbell.oauth.browser import Browser
from postbell.oauth.endpoint import Reply, TokenEndpoint
from postbell.oauth.grant import USUAL_LIFETIME, Grant, Tokens
from postbell.oauth.microsoft_errors import explain
from postbell.oauth.settings import Access, MicrosoftSettings


def microsoft_grant(source_name: str, access: Access, settings: MicrosoftSettings) -> Grant:
    kind = MicrosoftApp if settings.is_app_only else MicrosoftUser
    return kind(source_name, access, settings)


class _Http:
    """msal's HTTP client. It reaches the configured address and no other."""

    def __init__(self, settings: MicrosoftSettings, timeout: float) -> None:
        self._base_url = settings.login_url
        self._tenant = settings.tenant
        self._endpoint = TokenEndpoint(settings.ca_file, timeout)
        self.authority = f"https://{urlsplit(self._base_url).netloc}/{settings.tenant}"

    def get(self, _url: str, **_options: Any) -> SimpleNamespace:
        """msal only gets the discovery document. Its addresses are fixed, so save the request."""
        return _response(
            {
                "authorization_endpoint": f"{self._base_url}/{self._tenant}/oauth2/v2.0/authorize",
                "token_endpoint": f"{self.authority}/oauth2/v2.0/token",
                "device_authorization_endpoint": f"{self.authority}/oauth2/v2.0/devicecode",
            }
        )

    def post(self, url: str, data: dict[str, Any], **_options: Any) -> SimpleNamespace:
        form = {name: value for name, value in data.items() if value is not None}
        return _response(self._endpoint.post(self._base_url + urlsplit(url).path, form))


def _response(reply: Reply) -> SimpleNamespace:
    status = 400 if "error" in reply else 200
    return SimpleNamespace(status_code=status, headers={}, text=json.dumps(reply))


class _MicrosoftGrant(Grant):
    def __init__(self, source_name: str, access: Access, settings: MicrosoftSettings) -> None:
        super().__init__(source_name, access)
        self._settings = settings
        self._scopes = list(access.scopes)

    def _app(self, timeout: float, credential: object = None) -> Any:
        """A new one each time, so that the vault is the only cache of tokens."""
        http = _Http(self._settings, timeout)
        kind = msal.ConfidentialClientApplication if credential else msal.PublicClientApplication
        return kind(
            self._settings.client_id,
            credential,
            authority=http.authority,
            http_client=http,
            instance_discovery=False,
            azure_region=False,  # Or a variable could make it ask the machine's metadata server.
        )


def _tokens_in(reply: Reply, retry_command: str, old_refresh_token: str = "") -> Tokens:
    if "error" in reply:
        raise explain(reply, retry_command)
    return Tokens.lasting(
        float(reply.get("expires_in", USUAL_LIFETIME)),
        reply["access_token"],
        reply.get("refresh_token") or old_refresh_token,
    )


class MicrosoftUser(_MicrosoftGrant):
    @property
    def identity(self) -> tuple[object, ...]:
        return self._settings.tenant, self._settings.client_id, (self.access.user or "").lower()

    @property
    def advice(self) -> str:
        return (
            f"run `{self.sign_in_command}` and sign in as {self.access.user}. A shared mailbox "
            "needs `sign_in_as`, a user with Full Access to it"
        )

    def first_tokens(self) -> Tokens:
        raise self.not_signed_in()

    def renew(self, tokens: Tokens, timeout: float) -> Tokens:
        app = self._app(timeout)
        reply = app.acquire_token_by_refresh_token(tokens.refresh_token, self._scopes)
        return _tokens_in(reply, self.sign_in_command, tokens.refresh_token)

    def sign_in_by_code(self, tell: Callable[[str], None], timeout: float) -> Tokens:
        app = self._app(timeout)
        flow = app.initiate_device_flow(self._scopes)
        if "error" in flow:
            raise explain(flow, self.sign_in_command)
        tell(f"On any device, open {flow['verification_uri']} and enter {flow['user_code']}")
        return self._lasting_sign_in(app.acquire_token_by_device_flow(flow))

    def sign_in_by_browser(self, browser: Browser, timeout: float) -> Tokens:
        app = self._app(timeout)
        flow = app.initiate_auth_code_flow(
            self._scopes,
            redirect_uri=f"http://localhost:{browser.port}",
            login_hint=self.access.user,
            response_mode="form_post",
        )
        answer = browser.visit(flow["auth_uri"], flow["state"], may_paste=False)
        return self._lasting_sign_in(app.acquire_token_by_auth_code_flow(flow, answer))

    def _lasting_sign_in(self, reply: Reply) -> Tokens:
        tokens = _tokens_in(reply, self.sign_in_command)
        if not tokens.refresh_token:
            raise CredentialsRejected(
                "Microsoft gave no refresh token; allow the app `offline_access` at "
                f"entra.microsoft.com, then run `{self.sign_in_command}`."
            )
        return tokens


class MicrosoftApp(_MicrosoftGrant):
    def __init__(self, source_name: str, access: Access, settings: MicrosoftSettings) -> None:
        super().__init__(source_name, access, settings)
        path = settings.certificate_file
        try:
            self._proof = path.read_bytes() if path else _bytes(settings.client_secret)
        except OSError as error:
            raise CredentialsRejected(f"Cannot read {path}: {error.strerror}.") from None

    @property
    def identity(self) -> tuple[object, ...]:
        # No user: one token opens all of the app's mailboxes.
        return self._settings.tenant, self._settings.client_id, self._proof

    @property
    def advice(self) -> str:
        return (
            "grant admin consent to the app's application permission at entra.microsoft.com; in "
            "Exchange Online, run New-ServicePrincipal with the object ID of the Enterprise "
            f"application and Add-MailboxPermission for {self.access.user}; "
            f"then run `{self.poll_command}`"
        )

    def renew(self, tokens: Tokens, timeout: float) -> Tokens:
        credential: object
        if path := self._settings.certificate_file:
            password = _bytes(self._settings.certificate_password) or None
            credential = _certificate_credential(path, self._proof, password)
        else:
            credential = self._proof.decode().strip()
        reply = self._app(timeout, credential).acquire_token_for_client(self._scopes)
        return _tokens_in(reply, self.poll_command)


def _bytes(secret: SecretStr | None) -> bytes:
    return secret.get_secret_value().encode() if secret else b""


def _certificate_credential(path: Path, content: bytes, password: bytes | None) -> dict[str, str]:
    key: Any
    try:
        if b"-----BEGIN" in content:
            key = serialization.load_pem_private_key(content, password)
            chain = x509.load_pem_x509_certificates(content)
        else:
            key, own, others = pkcs12.load_key_and_certificates(content, password)
            chain = [own, *others] if own else others
        certificate = next(it for it in chain if key and it.public_key() == key.public_key())
    except (ValueError, TypeError, UnsupportedAlgorithm, StopIteration):
        raise CredentialsRejected(
            f"Cannot read {path}; it must hold a certificate with its private key, as PEM or PFX, "
            "and `certificate_password` must be its password, if it has one."
        ) from None
    pem, clear = serialization.Encoding.PEM, serialization.NoEncryption()
    return {
        "private_key": key.private_bytes(pem, serialization.PrivateFormat.PKCS8, clear).decode(),
        "public_certificate": certificate.public_bytes(pem).decode(),
    }
