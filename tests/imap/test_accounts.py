"""Logins, throttling and the reuse of connections."""

import logging
import traceback
from unittest.mock import Mock

import pytest

from postbell.errors import CredentialsRejected, Unavailable
from postbell.sources.imap.cache import ConnectionCache
from tests.imap.rig import mail, mails
from tests.servers.scripted_imap import Exchange
from tests.servers.support import wait_until

THROTTLE = b"Request is throttled. Suggested Backoff Time: 299961 milliseconds\r\n"


@pytest.mark.parametrize(
    "answer",
    [
        b"TAG NO [AUTHENTICATIONFAILED] Invalid credentials, try again later\r\n",
        b"TAG NO LOGIN failed.\r\n",
        b"TAG NO [ALERT] Application-specific password required\r\n",
    ],
)
def test_refused_login_is_tried_once(server, rig, answer):
    server.on("LOGIN", answer)
    with pytest.raises(CredentialsRejected):
        rig.poll()
    assert server.count("LOGIN") == 1
    wait_until(lambda: not server.sockets)


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (b"TAG NO [UNAVAILABLE] Backend down\r\n", "Backend down"),
        (b"TAG NO [ALERT] Too many simultaneous connections. (Failure)\r\n", "other mail programs"),
        (b"TAG NO [UNAVAILABLE] Maximum number of connections exceeded\r\n", "other mail programs"),
        (b"TAG NO [PRIVACYREQUIRED] Use TLS\r\n", "security: starttls"),
        (b"* BYE Going down\r\n", "Going down"),
        (b"<html>\r\n", "no IMAP login"),
        (Exchange.drop, "closed the connection"),
    ],
)
def test_passing_login_failure_is_no_verdict_on_the_password(server, rig, action, cause):
    server.on("LOGIN", action)
    with pytest.raises(Unavailable, match=cause):
        rig.poll()


@pytest.mark.parametrize("greeting", [b"* BYE Busy\r\n", b"HTTP/1.1 400 Bad\r\n", b"\xff\xfe\r\n"])
def test_bad_greeting_is_unavailable(server, rig, greeting):
    server.greeting = greeting
    with pytest.raises(Unavailable):
        rig.poll()


@pytest.mark.parametrize("password", ["pässwörd✓", 'a "b" \\c {5}', "007"])
def test_any_password_logs_in_and_nothing_is_logged(server, rig, caplog, password):
    caplog.set_level(logging.DEBUG)
    server.password = password
    rig.settings |= {"password": password, "username": 'DOMAIN\\ada "lovelace"'}
    server.inbox.add(mail("private"))
    assert rig.poll() == ["private"]
    assert password not in caplog.text
    assert "private" not in caplog.text


@pytest.mark.parametrize("verdict", [b"NO", b"BAD"])
@pytest.mark.parametrize("password", ["s3cret", "s3cret\\'\"x", "'s3cret"])
def test_password_echoed_by_the_server_is_in_no_error(server, rig, verdict, password):
    rig.settings["password"] = password
    server.on("LOGIN", lambda ex: ex.send(b"TAG %s %s\r\n" % (verdict, ex.command.encode())))
    with pytest.raises(CredentialsRejected) as caught:
        rig.poll()
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


def test_server_without_starttls_gets_no_password(server, rig):
    rig.settings["security"] = "starttls"
    with pytest.raises(Unavailable, match="STARTTLS failed"):
        rig.poll()
    assert server.count("LOGIN|AUTHENTICATE") == 0


def test_id_is_sent_before_a_mailbox_is_opened_where_offered(server, rig):
    server.capabilities += " ID"
    unsafe = b"TAG NO EXAMINE Unsafe Login\r\n"
    server.on("EXAMINE", lambda ex: ex.behave() if server.count("^ID ") else ex.send(unsafe))
    server.inbox.add(mail("a"))
    assert rig.poll() == ["a"]


def test_refused_id_does_not_matter(server, rig):
    server.capabilities += " ID"
    server.on("^ID ", b"TAG BAD What?\r\n")
    server.inbox.add(mail("a"))
    assert rig.poll() == ["a"]


def test_login_timeout_cuts_a_slow_login_short(server, rig):
    server.on("LOGIN", Exchange.hang)
    with pytest.raises(Unavailable, match=r"in 0\.2 s"):
        rig.poll(login_timeout=0.2)


@pytest.mark.parametrize("command", ["EXAMINE", "SEARCH", r"PEEK\[\]"])
@pytest.mark.parametrize(
    ("answer", "pause", "cause"),
    [
        (b"TAG BAD " + THROTTLE + b"* BYE Connection closed. 14\r\n", 299.961, "throttling"),
        (b"* BYE " + THROTTLE, 299.961, "throttling"),
        (b"TAG NO Server Unavailable. 15\r\n", 60, "throttling"),
        (b"TAG BAD User is authenticated but not connected.\r\n", 60, "rights"),
        (b"TAG NO [OVERQUOTA] Account exceeded command or bandwidth limits.\r\n", 3600, "quota"),
    ],
)
def test_throttle_pauses_the_account_and_blames_no_message(
    server, rig, command, answer, pause, cause
):
    rig.poll()
    server.inbox.add(*mails("a", "b"))
    server.on(command, answer, times=1)
    with pytest.raises(Unavailable, match=cause) as caught:
        rig.poll()
    assert caught.value.retry_after == pause
    assert rig.poll() == ["a", "b"]
    assert rig.failed == []


def test_throttled_success_keeps_its_mail_and_asks_for_a_pause(server, rig):
    rig.settings["batch_size"] = 1
    server.inbox.add(*mails("a", "b"))
    server.on(r"PEEK\[\]", lambda ex: ex.send(ex.answer()[:-2] + b" [THROTTLED]\r\n"))
    assert rig.poll() == ["a"]
    assert rig.pages[-1].wait == 60


@pytest.mark.parametrize("command", ["EXAMINE", "SEARCH", r"RFC822.SIZE\)", r"PEEK\[\]"])
def test_session_that_expires_at_any_command_is_resumed(server, rig, command):
    server.inbox.add(*mails("a", "b"))
    server.on(command, b"* BYE Session invalidated - AccessTokenExpired\r\n", times=1)
    assert rig.poll() == ["a", "b"]
    assert server.count("LOGIN") == 2


@pytest.mark.parametrize("death", [Exchange.drop, Exchange.hang, b"TAG BAD Log in first\r\n"])
def test_connection_is_reused_and_a_stale_one_silently_replaced(server, rig, death):
    rig.poll()
    rig.poll()
    assert server.count("LOGIN") == 1
    server.on("EXAMINE", death, times=1)
    server.inbox.add(mail("a"))
    assert rig.poll(login_timeout=0.5) == ["a"]
    assert server.count("LOGIN") == 2


def test_check_logs_in_afresh_and_leaves_no_connection(server, rig):
    rig.source.check()
    wait_until(lambda: not server.sockets)
    rig.poll()
    server.password = "changed"
    with pytest.raises(CredentialsRejected):
        rig.source.check()


def test_cache_closes_what_does_not_fit_and_what_is_idle():
    first, twin, extra = (Mock(transport=Mock(buffer_bytes=0)) for _ in range(3))
    cache = ConnectionCache(capacity=1)
    cache.put("a", first)
    cache.put("a", twin)
    cache.put("b", extra)
    assert [each.close.called for each in (first, twin, extra)] == [False, True, True]
    assert (cache.take("a"), cache.take("a")) == (first, None)
    cache = ConnectionCache(max_idle=0)
    cache.put("a", first)
    assert cache.take("a") is None
    assert first.close.called


def test_a_kept_connection_loses_no_half_of_a_line_that_came_after_a_reply(server, rig):
    server.on("EXAMINE", lambda it: it.send(it.answer() + b"* OK said "), times=1)
    rig.poll()
    # On its own, the other half would be a goodbye.
    server.on("EXAMINE", lambda it: it.send(b"* BYE\r\n" + it.answer()), times=1)
    rig.poll()
    assert server.count("LOGIN") == 1
