"""What the stand-ins for Google's and Microsoft's token services share."""

import json
import secrets
import ssl
import subprocess
import threading
import time
from base64 import urlsafe_b64encode
from dataclasses import dataclass
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
import trustme

from tests.servers.dovecot import Dovecot

DOVECOT_OAUTH2 = """\
introspection_mode = post
introspection_url = {url}/introspect
username_attribute = email
active_attribute = active
active_value = true
"""
DOVECOT_PASSDB = """\
auth_mechanisms = plain login xoauth2
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {path}
}}
"""


class Refusal(Exception):
    def __init__(self, status, body):
        self.reply = status, {}, body


@dataclass
class Issued:
    user: str | None
    """None for an app's own token."""
    scope: str
    expires: float = float("inf")


class TokenService:
    """Serves `url` with TLS from a private CA, and the same without TLS at `plain_url`.

    `person` is who signs in at the service's pages; None declines. `interruptions` are replies,
    `(status, headers, body)`, that the next token requests get in place of the right one.
    """

    def __init__(self, folder):
        self.ca_file = str(folder / f"{type(self).__name__}-ca.pem")
        self.person = None
        self.lifetime = 3599
        self.spends_refresh_tokens = False
        """Stricter than either vendor: a refresh token works once."""
        self.before_token = lambda: None
        self.interruptions = []
        self.grant_types = []
        self.access_tokens = {}
        self.refresh_tokens = {}
        self.secrets = []
        """Every token and code that was ever issued."""
        self._codes = {}

    def __enter__(self):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        self._servers = secure, plain = [_Server(self), _Server(self)]
        secure.socket = context.wrap_socket(
            secure.socket, server_side=True, do_handshake_on_connect=False
        )
        self.url = f"https://127.0.0.1:{secure.server_port}"
        self.plain_url = f"http://127.0.0.1:{plain.server_port}"
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def expire_access_tokens(self):
        self.access_tokens.clear()

    def revoke(self):
        self.access_tokens.clear()
        self.refresh_tokens.clear()

    def opens(self, token, mailbox):
        """Whether the vendor's IMAP server would let this token into the mailbox."""
        issued = self.access_tokens.get(token)
        return bool(issued) and time.time() < issued.expires and self.permits(issued, mailbox)

    def new_secret(self, prefix):
        self.secrets.append(prefix + secrets.token_urlsafe(90))
        return self.secrets[-1]

    def issue(self, user, scope, *, refreshable):
        token = self.new_secret("at.")
        self.access_tokens[token] = Issued(user, scope, time.time() + self.lifetime)
        reply = {
            "access_token": token,
            "expires_in": self.lifetime,
            "scope": scope,
            "token_type": "Bearer",
        }
        if refreshable:
            reply["refresh_token"] = self.new_secret("1//")
            self.refresh_tokens[reply["refresh_token"]] = Issued(user, scope)
        return reply

    def redeem_refresh_token(self, form):
        take = self.refresh_tokens.pop if self.spends_refresh_tokens else self.refresh_tokens.get
        return take(form["refresh_token"], None)

    def consent(self, query):
        """The fields that the browser takes back to the application."""
        if not self.person:
            return {"error": "access_denied", "state": query["state"]}
        assert (query["response_type"], query["code_challenge_method"]) == ("code", "S256")
        code = self.new_secret("4/")
        self._codes[code] = query | {"person": self.person}
        return {"code": code, "state": query["state"]}

    def redeem_code(self, form):
        """The query that the code was issued for, or None."""
        query = self._codes.pop(form["code"], {})
        challenge = urlsafe_b64encode(sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        expected = query.get("code_challenge"), query.get("redirect_uri")
        return query if (challenge.decode(), form["redirect_uri"]) == expected else None

    def answer(self, path, fields):
        if path == "/introspect":  # For Dovecot; the vendors' IMAP servers need no such call.
            issued = self.access_tokens.get(fields["token"])
            active = bool(issued) and self.opens(fields["token"], issued.user)
            return 200, {}, {"active": str(active).lower(), "email": issued.user if active else ""}
        if "grant_type" in fields:
            self.grant_types.append(fields["grant_type"].rpartition(":")[2])
            self.before_token()
            if self.interruptions:
                return self.interruptions.pop(0)
        try:
            return self.route(path, fields)
        except Refusal as refusal:
            return refusal.reply


class _Server(ThreadingHTTPServer):
    def __init__(self, service):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.service = service


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(urlsplit(self.path).query)

    def do_POST(self):
        assert self.headers["Content-Type"] == "application/x-www-form-urlencoded"
        self._answer(self.rfile.read(int(self.headers["Content-Length"])).decode())

    def _answer(self, encoded):
        path, fields = urlsplit(self.path).path, dict(parse_qsl(encoded))
        status, headers, body = self.server.service.answer(path, fields)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (usual | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class TokenDovecot(Dovecot):
    """Also takes a service's tokens by XOAUTH2. Its `ca_file` holds the service's CA too."""

    def __init__(self, service):
        super().__init__()
        self._service = service

    def _configure(self):
        if not subprocess.check_output([self._program, "--version"]).startswith(b"2.3"):
            pytest.skip("The oauth2 passdb is set up here in Dovecot 2.3's syntax.")
        path = self.root / "oauth2.conf"
        path.write_text(DOVECOT_OAUTH2.format(url=self._service.plain_url))
        self._extra_config = DOVECOT_PASSDB.format(path=path)
        super()._configure()
        with Path(self.ca_file).open("a") as authorities:
            authorities.write(Path(self._service.ca_file).read_text())
