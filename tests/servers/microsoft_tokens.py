"""A stand-in for Microsoft's identity platform, after its documented requests and errors."""

import json
import time
import uuid
from base64 import urlsafe_b64encode

import jwt

from tests.servers.token_service import Refusal, TokenService

USER_SCOPE = "https://outlook.office.com/IMAP.AccessAsUser.All"
APP_SCOPE = "https://outlook.office365.com/.default"


def refusal(error, code, text, status=400):
    trace = {"trace_id": str(uuid.uuid4()), "correlation_id": str(uuid.uuid4())}
    description = f"AADSTS{code}: {text}\r\nTrace ID: {trace['trace_id']}"
    body = {"error": error, "error_description": description, "error_codes": [code]}
    return Refusal(status, body | trace | {"timestamp": time.strftime("%Y-%m-%d %H:%M:%SZ")})


class MicrosoftTokens(TokenService):
    def __init__(self, folder):
        super().__init__(folder)
        self.tenant = "example.org"
        self.client_id = "00001111-aaaa-2222-bbbb-3333cccc4444"
        self.client_secret = "Q~app.secret_value-8"
        self.certificate = None
        self.allows_public_clients = True
        self.pending_polls = 0
        """How often a device code is polled before the person has answered."""
        self.full_access = set()
        """Pairs of a user, or None for the app, and another's mailbox."""
        self._device_codes = {}

    def permits(self, issued, mailbox):
        has_scope = (USER_SCOPE if issued.user else APP_SCOPE) in issued.scope.split()
        return has_scope and (issued.user == mailbox or (issued.user, mailbox) in self.full_access)

    def route(self, path, fields):
        tenant, _, action = path[1:].partition("/oauth2/v2.0/")
        if tenant not in (self.tenant, "common", "organizations"):
            raise refusal("invalid_request", 90002, f"Tenant '{tenant}' not found.")
        if fields["client_id"] != self.client_id:
            raise refusal("unauthorized_client", 700016, "Application was not found.")
        if action == "authorize":  # The real page is a form that posts these fields by itself.
            assert fields["response_mode"] == "form_post"
            return 200, {}, {"action": fields["redirect_uri"], "fields": self.consent(fields)}
        if action == "devicecode":
            return 200, {}, self._device_code(fields)
        assert action == "token"
        if fields["grant_type"] == "client_credentials":
            return 200, {}, self._for_app(fields, self.url + path)
        if not self.allows_public_clients:
            text = "The request body must contain 'client_assertion' or 'client_secret'."
            raise refusal("invalid_client", 7000218, text, 401)
        grants = {
            "authorization_code": self._for_code,
            "refresh_token": self._for_refresh_token,
            "urn:ietf:params:oauth:grant-type:device_code": self._for_device_code,
        }
        return 200, {}, grants[fields["grant_type"]](fields)

    def _device_code(self, form):
        code = self.new_secret("dc.")
        self._device_codes[code] = form["scope"]
        return {
            "device_code": code,
            "user_code": "F7KQ2XJ9",
            "verification_uri": f"{self.url}/devicelogin",
            "expires_in": 900,
            "interval": 1,
            "message": f"To sign in, open {self.url}/devicelogin and enter the code F7KQ2XJ9.",
        }

    def _for_device_code(self, form):
        if self.pending_polls:
            self.pending_polls -= 1
            raise refusal("authorization_pending", 70016, "Authorization is pending.")
        if not self.person:
            raise refusal("authorization_declined", 70000, "The user denied the request.")
        return self._for_user(self.person, self._device_codes.pop(form["device_code"]))

    def _for_code(self, form):
        if not (query := self.redeem_code(form)):
            raise refusal("invalid_grant", 501481, "The code_verifier does not match.")
        return self._for_user(query["person"], query["scope"], nonce=query["nonce"])

    def _for_refresh_token(self, form):
        if not (grant := self.redeem_refresh_token(form)):
            raise refusal("invalid_grant", 50173, "The grant has expired due to it being revoked.")
        return self._for_user(grant.user, form["scope"])

    def _for_user(self, user, scope, **claims):
        claims |= {
            "aud": self.client_id,
            "iss": f"{self.url}/{self.tenant}/v2.0",
            "sub": user,
            "preferred_username": user,
            "exp": int(time.time()) + 3600,
        }
        client_info = json.dumps({"uid": user, "utid": self.tenant}).encode()
        return self.issue(user, scope, refreshable="offline_access" in scope.split()) | {
            "id_token": jwt.encode(claims, "k" * 32),
            "client_info": urlsafe_b64encode(client_info).decode().rstrip("="),
        }

    def _for_app(self, form, audience):
        if "client_assertion" in form:
            try:
                key = self.certificate.public_key()
                jwt.decode(form["client_assertion"], key, ["PS256", "RS256"], audience=audience)
            except jwt.InvalidTokenError:
                text = "The certificate is not registered on the application."
                raise refusal("invalid_client", 700027, text, 401) from None
        elif form["client_secret"] != self.client_secret:
            raise refusal("invalid_client", 7000215, "Invalid client secret provided.", 401)
        if not form["scope"].endswith("/.default"):
            raise refusal("invalid_scope", 70011, "The scope is not valid.")
        return self.issue(None, form["scope"], refreshable=False)
