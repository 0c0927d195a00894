"""XOAUTH2 against a scripted server that refuses and hangs up as Gmail and Microsoft do."""

from base64 import b64decode

import pytest

from postbell.errors import CredentialsRejected, Unavailable
from tests.imap.rig import Rig, mails, numbered
from tests.oauth.rig import ADA, account, assert_no_secret, signed_in, take_xoauth2
from tests.servers.scripted_imap import ScriptedImap


class OAuthRig(Rig):
    def __init__(self, vaults, **settings):
        super().__init__(**settings)
        self.vaults = vaults

    @property
    def source(self):
        source = super().source
        source.vault = self.vaults.of("mail")
        return source


@pytest.fixture
def server():
    with ScriptedImap(capabilities="IMAP4rev1 AUTH=XOAUTH2") as server:
        server.inbox.add(*mails(*numbered(1, 9)))
        yield server


@pytest.fixture(params=["google", "microsoft"])
def service(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def rig(service, server, vaults, request):
    keys = take_xoauth2(server, service) | {"batch_size": 3}
    if request.node.callspec.params["service"] == "google":
        keys["token_file"] = service.token_file(ADA)
    else:
        signed_in(service, vaults)
    return OAuthRig(vaults, **account(service, **keys))


@pytest.mark.parametrize("command", ["EXAMINE", "SEARCH", "FETCH", r"FETCH 4,.*BODY"])
def test_a_token_that_expires_in_mid_poll_causes_no_failure(rig, server, service, command):
    def hang_up(exchange):
        service.expire_access_tokens()
        if rig.settings["provider"] == "outlook":
            exchange.send(b"* BYE Session invalidated - AccessTokenExpired\r\n")
        exchange.drop()

    server.on(command, hang_up, times=1)
    assert rig.poll() == numbered(1, 9)
    assert (rig.failed, rig.problem, len(service.grant_types)) == ([], "", 2)


def test_a_token_that_expired_between_polls_causes_no_failure(rig, server, service):
    rig.poll()
    service.expire_access_tokens()
    server.drop_connections()
    server.inbox.add(*mails("later"))
    assert rig.poll() == ["later"]


def test_a_second_refusal_is_a_rejection(rig, server, service):
    service.permits = lambda issued, mailbox: False
    with pytest.raises(CredentialsRejected, match=rf"refused the login of {ADA}.*postbell auth"):
        rig.poll()
    assert server.count("AUTHENTICATE") == len(service.grant_types) == 2


def test_an_outage_during_the_renewal_is_no_rejection(rig, service):
    rig.source.check()
    service.expire_access_tokens()
    service.interruptions.append((503, {}, b""))
    with pytest.raises(Unavailable, match="503"):
        rig.poll()
    assert rig.poll() == numbered(1, 9)


def test_a_server_that_echoes_the_login_reveals_no_token(rig, server, service):
    def echo(exchange):
        exchange.send(b"+ \r\n")
        sent = exchange.rfile.readline().strip()
        exchange.send(b"TAG NO got %s, which is %s\r\n" % (sent, b64decode(sent)))

    server.rules.clear()
    server.on("AUTHENTICATE", echo)
    with pytest.raises(CredentialsRejected, match=r"got \*\*\*, which") as raised:
        rig.poll()
    assert_no_secret(service, str(raised.value))


def test_an_app_needs_rights_to_each_mailbox(microsoft, server, vaults):
    keys = take_xoauth2(server, microsoft) | {"client_secret": microsoft.client_secret}
    rig = OAuthRig(vaults, **account(microsoft, **keys))
    with pytest.raises(CredentialsRejected, match=f"Add-MailboxPermission for {ADA}"):
        rig.poll()
    microsoft.full_access.add((None, ADA))
    assert rig.poll() == numbered(1, 9)
