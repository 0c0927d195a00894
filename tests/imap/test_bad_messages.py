"""A batch that fails is narrowed down to the message, and nothing else is blamed or mixed up."""

import contextlib
import re
import time

import pytest

from postbell.errors import Unavailable
from tests.imap.rig import mail, mails, numbered
from tests.servers.scripted_imap import Exchange

BODY = r"BODY\.PEEK\[\]"
STAND_IN = b"Subject: Retrieval using the IMAP4 protocol failed for the following message: 3\r\n"


def announce(change):
    return lambda reply: re.sub(rb"\{(\d+)\}", lambda n: b"{%d}" % (int(n[1]) + change), reply)


def with_body(body):
    return lambda reply: reply.partition(b" {")[0] + b" " + body + b")\r\n"


def literal(raw):
    return b"{%d}\r\n%s" % (len(raw), raw)


def then(ending):
    """Give the mails, and end the command in another way."""
    return lambda exchange: exchange.send(exchange.answer().replace(b"TAG OK done", ending))


def break_off(exchange):
    exchange.send(exchange.answer()[:130])
    exchange.drop()


def assert_each_event_has_its_own_bytes(rig):
    for event in rig.events:
        if event.event_type == "imap.message_received":
            assert event.data["text"].strip() == f"Text of {event.data['uid']}."


@pytest.fixture(autouse=True)
def _five_mails(server, rig):
    server.inbox.add(*mails(*numbered(1, 5)))
    rig.settings["timeout"] = 0.4


def check_only_uid_fails_until_mended(server, rig, advance, uid=3):
    others = [subject for subject in numbered(1, 5) if subject != str(uid)]
    assert rig.poll() == others
    server.inbox.add(mail("6"))
    advance(60)
    assert rig.poll() == ["6"]
    assert rig.failed == [uid]
    assert f"UID {uid} in INBOX" in rig.problem
    server.rules.clear()
    server.rewrite.clear()
    advance(600)
    assert rig.poll() == [str(uid)]
    assert rig.problem == ""
    assert rig.poll() == []
    assert_each_event_has_its_own_bytes(rig)


BAD_REPLIES = {
    "not returned": lambda reply: b"",
    "no body item": lambda reply: reply.partition(b" BODY")[0] + b")\r\n",
    "nil": with_body(b"NIL"),
    "empty string": with_body(b'""'),
    "empty literal": with_body(literal(b"")),
    "exchange stand-in": with_body(literal(STAND_IN + b"\r\nSorry.\r\n")),
    "announced too short": announce(-9),
    "announced a little too long": announce(1),
    "announced absurdly long": announce(10**15),
    "two different bodies": lambda reply: reply + with_body(literal(mail("9")))(reply),
    "under an impossible uid": lambda reply: reply.replace(b"UID 3", b"UID 99999999999"),
    "under its neighbour's uid": lambda reply: reply.replace(b"UID 3", b"UID 4"),
    "garbage": lambda reply: b"\xff\x00((( {\r\n",
}


@pytest.mark.parametrize("fault", BAD_REPLIES)
def test_bad_reply_costs_only_its_message(server, rig, advance, fault):
    server.rewrite[3] = BAD_REPLIES[fault]
    check_only_uid_fails_until_mended(server, rig, advance)


@pytest.mark.parametrize("uid", [1, 3, 5])
@pytest.mark.parametrize(
    "action",
    [
        b"TAG NO System Error (Failure)\r\n",
        b"TAG NO [UNAVAILABLE] UID FETCH Server error while fetching messages\r\n",
        b"TAG BAD Internal error\r\n",
        Exchange.drop,
        break_off,
    ],
)
def test_message_that_fails_its_command_costs_only_itself(server, rig, advance, action, uid):
    server.on(BODY, action, uid=uid)
    check_only_uid_fails_until_mended(server, rig, advance, uid)


@pytest.mark.parametrize("uid", [3, 5])
@pytest.mark.parametrize("action", [b"TAG NO System Error\r\n", Exchange.drop])
def test_message_that_fails_even_a_fetch_of_its_size(server, rig, advance, action, uid):
    server.on("FETCH", action, uid=uid)
    check_only_uid_fails_until_mended(server, rig, advance, uid)


def test_message_that_hangs_the_server_is_reported(server, rig):
    server.on(BODY, Exchange.hang, uid=3)
    assert rig.poll() == ["1", "2", "4", "5"]
    assert rig.failed == [3]


def test_body_that_swallows_exactly_the_next_reply_is_not_delivered(server, rig):
    swallowed = []
    server.rewrite[4] = lambda reply: swallowed.append(reply) or reply

    def overreach(exchange):
        exchange.answer()
        server.rewrite[3] = announce(len(swallowed[0]))
        answer = exchange.answer()
        del server.rewrite[3]
        exchange.send(answer)

    server.on(BODY, overreach, times=1)
    assert rig.poll() == numbered(1, 5)
    assert_each_event_has_its_own_bytes(rig)


def test_mail_that_came_before_a_refusal_is_kept(server, rig):
    server.rewrite[3] = lambda reply: b""
    server.on(BODY, then(b"TAG NO Some messages could not be FETCHed (Failure)"), uid=3)
    assert rig.poll() == ["1", "2", "4", "5"]
    assert rig.failed == [3]
    witness = 2
    assert [uid for uid in server.downloads if uid != 3] == [1, 2, 4, 5, witness]


def without_uid(reply):
    return re.sub(rb"UID \d+ ", b"", reply, count=1)


ODD_REPLIES = {
    "flags of other mail between": lambda reply: b"* 2 FETCH (FLAGS (\\Seen))\r\n" + reply,
    "unasked body of other mail": lambda reply: (
        b"* 40 FETCH (BODY[] %s)\r\n" % literal(mail("40")) + reply
    ),
    "split in two": lambda reply: reply.replace(b" BODY[", b")\r\n* 3 FETCH (BODY[", 1),
    "uid in a later reply": lambda reply: without_uid(reply) + b"* 3 FETCH (UID 3)\r\n",
    "uid after the body": lambda reply: without_uid(reply)[:-3] + b" UID 3)\r\n",
    "no uid at all": without_uid,
    "sent twice": lambda reply: reply * 2,
    "blank lines": lambda reply: b"\r\n" + reply + b" \r\n\r\n",
    "line break before the end": lambda reply: reply[:-3] + b"\r\n)\r\n",
    "extra spaces": lambda reply: reply.replace(b" FLAGS", b"  FLAGS")[:-3] + b" ) \r\n",
    "lower case": lambda reply: reply.replace(b"FETCH (UID", b"fetch (uid"),
    "status line like a literal": lambda reply: b"* OK still here {99}\r\n" + reply,
    "unasked nested items": lambda reply: reply.replace(
        b" FLAGS", b' ENVELOPE (NIL "UID 4 )" ((NIL {5}\r\nUID 5))) X-GM-LABELS ("a(") FLAGS'
    ),
    "impossible date": lambda reply: re.sub(rb'"[^"]+"', b'"99-Xxx-99999999 00:00"', reply),
}


@pytest.mark.parametrize("oddity", ODD_REPLIES)
def test_odd_reply_is_understood(server, rig, oddity):
    server.rewrite[3] = ODD_REPLIES[oddity]
    assert rig.poll() == numbered(1, 5)
    assert rig.events[2].data["flags"] == ["\\Answered"]
    assert rig.problem == ""
    assert_each_event_has_its_own_bytes(rig)


def test_unsorted_replies_are_delivered_in_uid_order(server, rig):
    def backwards(exchange):
        replies = [exchange.describe(uid, exchange.command) for uid in (5, 4, 3, 2, 1)]
        exchange.send(b"".join(replies) + b"TAG OK done\r\n")

    server.on(BODY, backwards)
    server.on("SEARCH", b"* SEARCH 4 2\r\n* SEARCH 5 1 3 3 \r\nTAG OK done\r\n")
    assert rig.poll() == numbered(1, 5)


def test_mail_expunged_in_mid_reply_is_logged_and_not_retried(server, rig, caplog):
    def expunge(exchange):
        first = exchange.describe(1, exchange.command)
        server.inbox.remove(1, 2)
        exchange.send(first + b"* 1 EXPUNGE\r\n* 1 EXPUNGE\r\n" + exchange.answer())

    server.on(BODY, expunge, times=1)
    assert rig.poll() == ["1", "3", "4", "5"]
    assert (rig.failed, rig.problem) == ([], "")
    assert "imap.message_gone" in caplog.text
    assert_each_event_has_its_own_bytes(rig)


def test_mail_that_is_fetchable_only_moments_later_raises_no_alarm(server, rig, advance):
    server.rewrite[5] = lambda reply: b""
    assert rig.poll() == numbered(1, 4)
    assert rig.pages[-1].poll_within <= 2
    server.rewrite.clear()
    advance(2)
    assert rig.poll() == ["5"]
    assert rig.failed == []


def test_real_mail_titled_like_the_exchange_stand_in_is_delivered(server, rig):
    server.inbox.add(b"Received: from mx.example.org\r\n" + STAND_IN + b"\r\nHelp!\r\n")
    assert len(rig.poll()) == 6


def test_unreadable_mail_is_reported_and_broken_mail_still_delivered(server, rig):
    server.inbox.add(
        b"", b"Subject: broken\r\nContent-Type: multipart/mixed\r\n\r\n\xff", mail("8")
    )
    assert rig.poll() == [*numbered(1, 5), "broken", "8"]
    assert rig.failed == [6]


def test_retries_back_off_are_bounded_and_end_when_the_mail_is_deleted(server, rig, advance):
    server.inbox.add(*mails(*numbered(6, 30)))
    server.rewrite |= dict.fromkeys(range(2, 30), announce(-9))
    rig.poll()
    assert rig.failed == list(range(2, 30))
    server.downloads.clear()
    advance(-30)
    rig.poll()
    assert server.downloads == []
    advance(3600)
    rig.poll()
    assert 0 < len(set(server.downloads)) <= 10
    server.inbox.remove(*range(2, 30))
    advance(3600)
    for _ in range(3):
        rig.poll()
    assert rig.problem == ""
    assert rig.failed == list(range(2, 30))


@pytest.mark.parametrize("action", [Exchange.drop, b"TAG NO [UNAVAILABLE] Backend down\r\n"])
def test_server_that_serves_no_mail_at_all_blames_none(server, rig, action):
    server.on(BODY, action)
    with pytest.raises(Unavailable, match="No mail can be downloaded"):
        rig.poll()
    server.rules.clear()
    assert rig.poll() == numbered(1, 5)
    assert rig.failed == []


@pytest.mark.parametrize("times", range(1, 8))
def test_run_of_dropped_connections_blames_no_message(server, rig, times):
    server.on(BODY, Exchange.drop, times=times)
    for _ in range(3):
        with contextlib.suppress(Unavailable):
            rig.poll()
    assert rig.subjects == numbered(1, 5)
    assert rig.failed == []


def test_bad_mail_that_passed_for_an_outage_does_not_hold_up_new_mail(server, rig):
    for uid in range(1, 6):
        server.on(BODY, b"TAG NO System Error\r\n", uid=uid)
    with pytest.raises(Unavailable):
        rig.poll()
    server.inbox.add(mail("6"))
    assert rig.poll() == ["6"]
    assert rig.failed == [1, 2, 3, 4, 5]


def test_trickling_reply_ends_at_the_deadline(server, rig):
    def trickle(exchange):
        while True:
            exchange.send(b"* OK working\r\n")
            time.sleep(0.02)

    server.on("EXAMINE", trickle)
    with pytest.raises(Unavailable, match=r"no full answer in 0\.4 s"):
        rig.poll()


def test_endless_line_is_cut_off(server, rig):
    def flood(exchange):
        while True:
            exchange.send(b"x" * 2**20)

    rig.settings["timeout"] = 60
    server.on("SEARCH", flood)
    with pytest.raises(Unavailable, match="does not end"):
        rig.poll()
