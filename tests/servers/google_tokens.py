"""A stand-in for Google's OAuth service, after its documented requests, replies and errors."""

import json
from functools import cache
from urllib.parse import urlencode

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.servers.token_service import Refusal, TokenService

MAIL_SCOPE = "https://mail.google.com/"
TOKEN_URI = "https://oauth2.googleapis.com/token"


@cache
def rsa_key(_name):
    return rsa.generate_private_key(65537, 2048)


def key_pem(key, password=None):
    lock = serialization.BestAvailableEncryption(password) if password else None
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        lock or serialization.NoEncryption(),
    )


def _refusal(error, description, status=400):
    return Refusal(status, {"error": error, "error_description": description})


class GoogleTokens(TokenService):
    def __init__(self, folder):
        super().__init__(folder)
        self.folder = folder
        self.client = {"client_id": "1.apps.googleusercontent.com", "client_secret": "GOCSPX-hush"}
        self.withholds_scopes = False
        self.workspace_users = set()
        self.delegated_scopes = {MAIL_SCOPE}

    def client_file(self):
        addresses = {
            "auth_uri": "https://accounts.google.com/o/oauth2/auth",
            "token_uri": TOKEN_URI,
        }
        return self.write("client.json", {"installed": self.client | addresses})

    def token_file(self, user, **changes):
        refresh_token = self.issue(user, MAIL_SCOPE, refreshable=True)["refresh_token"]
        info = {"refresh_token": refresh_token, "token_uri": f"{self.url}/token"}
        return self.write("token.json", self.client | info | changes)

    def service_account_file(self, **changes):
        info = {
            "type": "service_account",
            "client_email": "reader@project.iam.gserviceaccount.com",
            "client_id": "104729",
            "private_key": key_pem(rsa_key("service")).decode(),
            "private_key_id": "abc123",
            "token_uri": f"{self.url}/token",
        }
        return self.write("service.json", info | changes)

    def permits(self, issued, mailbox):
        return issued.user == mailbox and MAIL_SCOPE in issued.scope.split()

    def route(self, path, fields):
        if path in ("/o/oauth2/auth", "/o/oauth2/v2/auth"):
            back = f"{fields['redirect_uri']}/?{urlencode(self.consent(fields))}"
            return 302, {"Location": back}, b""
        if path != "/token":
            return 404, {}, b"Not Found"
        if fields["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer":
            return 200, {}, self._for_assertion(fields["assertion"])
        if not self.client.items() <= fields.items():
            raise _refusal("invalid_client", "The OAuth client was not found.", 401)
        grants = {"refresh_token": self._for_refresh_token, "authorization_code": self._for_code}
        return 200, {}, grants[fields["grant_type"]](fields)

    def _for_refresh_token(self, form):
        if not (grant := self.redeem_refresh_token(form)):
            raise _refusal("invalid_grant", "Token has been expired or revoked.")
        return self.issue(grant.user, grant.scope, refreshable=self.spends_refresh_tokens)

    def _for_code(self, form):
        if not (query := self.redeem_code(form)):
            raise _refusal("invalid_grant", "Bad Request")
        offline = (query.get("access_type"), query.get("prompt")) == ("offline", "consent")
        scope = "openid" if self.withholds_scopes else query["scope"]
        return self.issue(query["person"], scope, refreshable=offline)

    def _for_assertion(self, assertion):
        try:
            key = rsa_key("service").public_key()
            claims = jwt.decode(assertion, key, ["RS256"], audience=TOKEN_URI)
        except jwt.InvalidTokenError:
            raise _refusal("invalid_grant", "Invalid JWT Signature.") from None
        if claims["sub"] not in self.workspace_users:
            raise _refusal("invalid_grant", "Invalid email or User ID")
        if not set(claims["scope"].split()) <= self.delegated_scopes:
            text = "Client is unauthorized to retrieve access tokens using this method"
            raise _refusal("unauthorized_client", text, 401)
        return self.issue(claims["sub"], claims["scope"], refreshable=False)

    def write(self, name, info):
        (self.folder / name).write_text(json.dumps(info))
        return str(self.folder / name)
