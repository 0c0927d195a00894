"""`postbell auth`, `check`, `run` and `forget`, as a user runs them."""

import json
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from postbell.store import keys
from postbell.store.access import open_store
from tests.oauth.rig import ADA, SECRET_KEY, account, assert_no_secret, sign_in, take_xoauth2
from tests.servers.graph import Graph, Mailbox
from tests.servers.postbell import subjects, webhook_sink
from tests.servers.scripted_imap import ScriptedImap
from tests.servers.support import make_mail, wait_until
from tests.servers.token_service import TokenDovecot


@pytest.fixture
def server():
    with ScriptedImap(capabilities="IMAP4rev1 AUTH=XOAUTH2") as server:
        yield server


def test_gmail_from_the_first_sign_in_through_a_revoked_grant(postbell, google, receiver):
    google.person, google.spends_refresh_tokens = ADA, True
    with TokenDovecot(google) as dovecot:
        source = account(
            google, port=dovecot.tls_port, ca_file=dovecot.ca_file, freq="1h", idle=False
        )
        postbell.configure(sources={"mail": source}, sinks={"app": webhook_sink(receiver)})
        sign_in(postbell, google, "google", "--credentials-file", google.client_file())
        dovecot.deliver(ADA, [make_mail("first")])
        run = postbell.start("run")
        wait_until(lambda: subjects(receiver) == ["first"])

        def end_the_session(subject):
            dovecot.stop()
            dovecot.deliver(ADA, [make_mail(subject)])
            dovecot.start()

        google.expire_access_tokens()
        end_the_session("second")
        assert "1 new event" in postbell.call("poll", "mail", "--wait")
        assert "WARNING" not in run.logs()

        google.revoke()
        end_the_session("third")
        postbell.call("poll", "mail")
        status = postbell.wait_for("source", "mail", state="needs_login")
        assert "run `postbell auth google mail`" in status["last_error"]
        sign_in(postbell, google, "google", "mail")
        wait_until(lambda: subjects(receiver) == ["first", "second", "third"])
        postbell.wait_for("source", "mail", state="ok")
        assert run.stop() == 0

    files = [path for path in postbell.folder.rglob("*") if path.is_file()]
    on_disk = b"".join(path.read_bytes() for path in files).decode("latin-1")
    assert keys.VAULT in on_disk and "source.needs_login" in on_disk
    assert_no_secret(google, on_disk + json.dumps(status))
    assert google.client["client_secret"] not in on_disk


def test_one_device_code_serves_shared_mailboxes_until_all_are_forgotten(
    postbell, microsoft, server, receiver
):
    microsoft.person, microsoft.pending_polls, microsoft.spends_refresh_tokens = ADA, 1, True
    microsoft.full_access.add((ADA, "help@example.org"))
    own = account(microsoft, **take_xoauth2(server, microsoft), tenant="common", idle=False)
    shared = own | {"username": "help@example.org", "sign_in_as": ADA}
    server.inbox.add(make_mail("hello"))
    postbell.configure(sources={"own": own, "help": shared}, sinks={"app": webhook_sink(receiver)})
    run = postbell.start("run")
    for name in ("own", "help"):
        postbell.wait_for("source", name, state="needs_login")
    assert "enter F7KQ2XJ9" in sign_in(postbell, microsoft, "microsoft")
    wait_until(lambda: subjects(receiver) == ["hello", "hello"])
    assert run.stop() == 0

    postbell.configure(sources={"help": shared})
    postbell.call("forget", "own")
    microsoft.expire_access_tokens()
    assert "ok      source help" in postbell.call("check", "--connect")
    postbell.configure(sources={})
    postbell.call("forget", "help")
    with open_store(postbell.node_config) as store:
        assert store.redis.keys(f"{keys.VAULT}*") == []
    assert_no_secret(microsoft, postbell.logs())


def test_one_device_code_serves_an_own_and_a_shared_outlook_mailbox(postbell, tmp_path):
    with Graph(tmp_path) as graph:
        graph.mailboxes["help@example.org"] = Mailbox()
        graph.tokens.person = ADA
        graph.tokens.full_access.add((ADA, "help@example.org"))
        own = graph.settings(app_only=False)
        shared = own | {"username": "help@example.org", "sign_in_as": ADA}
        postbell.configure(sources={"own": own, "help": shared})
        assert "for help, own" in postbell.call("auth", "microsoft")
        graph.tokens.expire_access_tokens()
        assert postbell.call("check", "--connect").count("ok      source") == 2


def test_a_failed_sign_in_leaves_the_stored_one(postbell, microsoft, server):
    postbell.configure(sources={"mail": account(microsoft, **take_xoauth2(server, microsoft))})
    microsoft.person = ADA
    sign_in(postbell, microsoft, "microsoft", "--browser")
    microsoft.person = "bob@example.org"
    assert "Nothing was stored" in sign_in(postbell, microsoft, "microsoft", exit_code=1)
    microsoft.person = None
    assert "access_denied" in sign_in(postbell, microsoft, "microsoft", "--browser", exit_code=1)
    microsoft.allows_public_clients = False
    assert "Allow public client flows" in sign_in(postbell, microsoft, "microsoft", exit_code=1)
    postbell.call("check", "--connect")


def test_google_takes_a_pasted_address_and_needs_all_scopes(postbell, google, server):
    def paste(service, url):
        query = dict(parse_qsl(urlsplit(url).query))
        answer = service.consent(query)
        addresses = [answer | {"state": "of another sign-in"}, answer]
        return "\n".join(f" {query['redirect_uri']}/?{urlencode(each)}" for each in addresses)

    source = account(google, **take_xoauth2(server, google), token_file=google.token_file(ADA))
    postbell.configure(sources={"mail": source})
    google.revoke()
    google.person, google.withholds_scopes = ADA, True
    assert "Not all of the access" in sign_in(postbell, google, "google", exit_code=1)
    google.withholds_scopes = False
    assert "try again" in sign_in(postbell, google, "google", at_page=paste)
    postbell.call("check", "--connect")


def test_auth_says_what_it_lacks(postbell, google):
    postbell.configure(sources={"a": account(google), "b": account(google, username="bob")})
    assert "for: a, b" in postbell.call("auth", "google", exit_code=1)
    assert "--credentials-file FILE" in postbell.call("auth", "google", "a", exit_code=1)
    assert "a needs no sign-in" in postbell.call("auth", "microsoft", "a", exit_code=1)


def test_an_outside_redis_needs_one_secret_key(postbell, microsoft, server, redis_server):
    source = account(microsoft, **take_xoauth2(server, microsoft))
    postbell.configure(redis=redis_server.url, sources={"mail": source})
    for command in (["check"], ["run"], ["auth", "microsoft"]):
        assert "secret_key: credentials are" in postbell.call(*command, exit_code=1)
    microsoft.person = ADA
    postbell.configure(secret_key=SECRET_KEY)
    sign_in(postbell, microsoft, "microsoft")
    postbell.configure(secret_key="x" * 32)
    assert "differs from the key" in postbell.call("check", "--connect", exit_code=1)
