"""Sources, an IMAP server and a person, for the stand-in token services."""

import json
import re
import ssl
import subprocess
from base64 import b64decode, b64encode
from urllib.parse import urlencode
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

from postbell.oauth.grant import Tokens
from postbell.oauth.supply import TokenSupply
from postbell.sources.imap.settings import ImapSettings
from tests.servers.microsoft_tokens import USER_SCOPE, MicrosoftTokens
from tests.servers.postbell import BIN

SECRET_KEY = "k" * 32
ADA = "ada@example.org"


def account(service, **changes):
    """An `imap` source's config, with every address on loopback."""
    keys = {"provider": "gmail"}
    if isinstance(service, MicrosoftTokens):
        keys = {"provider": "outlook", "client_id": service.client_id, "tenant": service.tenant}
    addresses = {"host": "127.0.0.1", "base_url": service.url, "ca_file": service.ca_file}
    return {"type": "imap", "username": ADA} | keys | addresses | changes


def supply_for(service, vaults, name="mail", **changes):
    return TokenSupply(name, ImapSettings(**account(service, **changes)), vaults.of(name))


def signed_in(microsoft, vaults, **changes):
    """A supply whose user signed in long ago."""
    supply = supply_for(microsoft, vaults, **changes)
    reply = microsoft.issue(ADA, USER_SCOPE, refreshable=True)
    supply.replace(Tokens(refresh_token=reply["refresh_token"]))
    return supply


def take_xoauth2(server, service):
    """Make a scripted server check tokens, and refuse them as the service's vendor does."""

    def authenticate(exchange):
        exchange.send(b"+ \r\n")
        sent = b64decode(exchange.rfile.readline()).decode()
        user, token = re.fullmatch("user=(.*)\1auth=Bearer (.*)\1\1", sent).groups()
        if service.opens(token, user):
            return exchange.send(b"TAG OK AUTHENTICATE completed.\r\n")
        if isinstance(service, MicrosoftTokens):
            return exchange.send(b"TAG NO AUTHENTICATE failed.\r\n")
        exchange.send(b"+ %s\r\n" % b64encode(b'{"status":"400","schemes":"Bearer"}'))
        assert exchange.rfile.readline() == b"\r\n"
        return exchange.send(b"TAG NO [AUTHENTICATIONFAILED] Invalid credentials (Failure)\r\n")

    server.on("AUTHENTICATE XOAUTH2", authenticate)
    return {"port": server.port, "security": "none"}


def browse(service, url):
    """Go through a sign-in page as a browser does."""
    tls = HTTPSHandler(context=ssl.create_default_context(cafile=service.ca_file))
    browser = build_opener(tls, ProxyHandler({}))
    with browser.open(url) as page:
        content = page.read()
    if isinstance(service, MicrosoftTokens):
        form = json.loads(content)
        browser.open(form["action"], urlencode(form["fields"]).encode()).close()


def sign_in(postbell, service, *arguments, group="auth", exit_code=0, at_page=browse):
    """Run `postbell auth` and return what it printed. What `at_page` returns is typed into it."""
    with subprocess.Popen(
        [BIN / "postbell", group, *arguments],
        cwd=postbell.folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            output = ""
            for line in process.stdout:
                output += line
                if line.startswith(service.url) and (typed := at_page(service, line.strip())):
                    print(typed, file=process.stdin, flush=True)
            assert process.wait() == exit_code, output
        finally:
            process.kill()
    assert "Traceback" not in output
    assert_no_secret(service, output)
    return output


def assert_no_secret(service, text):
    assert not [secret for secret in service.secrets if secret[4:40] in text]
