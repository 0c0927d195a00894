"""Servers that know little more than a plain client needs, alone and with faults."""

import contextlib
import re
import time

import pytest

from postbell.errors import Unavailable
from tests.imap.rig import Rig, mail, mails, numbered
from tests.servers.scripted_imap import Exchange

BAD = b"TAG BAD Unknown\r\n"
NO = b"TAG NO Failed\r\n"
BODY = r"PEEK\[\]"
LONG_AGO = 1_600_000_000
LACKS = {
    "nothing": "^$",
    "size": "RFC822.SIZE",
    "date": "INTERNALDATE",
    "flags": "FLAGS",
    "header fields": r"HEADER\.FIELDS",
    "last mail": r"FETCH \*",
    "search keys": "SEARCH UID",
    "range lists": "SEARCH.*,",
    "all of these": r"SIZE|DATE|FLAGS|HEADER|\*|SEARCH UID|<\d",
}


@pytest.fixture(params=LACKS)
def lack(request, server):
    server.on(LACKS[request.param], BAD)
    return request.param


def keep_polling(rig, advance, polls, seconds=5):
    for _ in range(polls):
        with contextlib.suppress(Unavailable):
            rig.poll()
        advance(seconds)


def test_mail_flows_over_one_login_with_what_the_server_knows(server, rig, lack):
    server.inbox.add(mail("a"), received=LONG_AGO)
    server.inbox.add(mail("b"), uid=4)
    assert rig.poll() == ["a", "b"]
    server.inbox.add(mail("c"))
    assert rig.poll() == ["c"]
    assert rig.poll() == []
    first = rig.events[0]
    assert bool(first.data["flags"]) == (lack not in ("flags", "all of these"))
    if lack not in ("date", "all of these"):
        assert first.occurred_at.timestamp() == LONG_AGO
    assert server.count("LOGIN") == 1


def test_reused_uids_are_noticed(server, rig, lack):
    server.inbox.add(*mails("a", "b"), received=LONG_AGO)
    rig.poll()
    server.inbox.remove(1, 2)
    server.inbox.add(*mails(*"xyz"), received=LONG_AGO)
    server.inbox.renumber(server.inbox.uid_validity)
    assert rig.poll() == list("xyz")


def test_rescan_leaves_out_mail_from_before_the_first_poll(server, rig, lack):
    rig.settings["start_from_beginning"] = False
    server.inbox.add(*mails("old", "older"), received=LONG_AGO)
    rig.poll()
    server.inbox.add(mail("new"))
    server.inbox.renumber(8)
    rig.poll()
    assert rig.subjects == ["new"]


def test_only_mail_that_is_refused_is_reported_and_later_delivered(server, rig, advance, lack):
    server.inbox.add(mail("a"))
    server.on(BODY, NO, uid=1)
    rig.poll()
    assert rig.failed == [1]
    server.rules.pop()
    advance(5)
    assert rig.poll() == ["a"]


@pytest.mark.parametrize("command", [BODY, "FETCH"])
@pytest.mark.parametrize("fault", [NO, Exchange.drop, Exchange.hang])
@pytest.mark.parametrize("count", [1, 2])
def test_mailbox_of_only_bad_mail_reports_each(server, rig, advance, command, fault, count):
    rig.settings["timeout"] = 0.1 if fault is Exchange.hang else 5
    server.inbox.add(*mails(*numbered(1, count)))
    server.on(command, fault)
    for _ in range(10):
        if len(rig.failed) < count:
            keep_polling(rig, advance, 1, seconds=15)
    assert rig.failed == list(range(1, count + 1))
    server.rules.clear()
    rig.settings["timeout"] = 5
    advance(60)
    assert rig.poll() == numbered(1, count)


def test_long_outage_blames_no_mail_of_a_backfill(server, rig, advance):
    server.inbox.add(*mails(*numbered(1, 30)))
    server.on(BODY, NO)
    keep_polling(rig, advance, 3, seconds=60)
    assert rig.failed == []


def test_retry_waits_a_share_of_the_failures_age(server, rig, advance):
    server.inbox.add(mail("a"))
    server.on(BODY, NO)
    keep_polling(rig, advance, 140, seconds=1)
    assert server.count(BODY) < 30
    server.rules.clear()
    keep_polling(rig, advance, 35, seconds=1)
    assert rig.subjects == ["a"]


def test_delivered_mail_that_turns_bad_costs_no_login_at_each_poll(server, rig):
    server.inbox.add(mail("a"))
    rig.poll()
    server.on("FETCH", Exchange.drop, uid=1)
    for _ in range(5):
        rig.poll()
    server.inbox.add(mail("b"))
    assert rig.poll() == ["b"]
    assert server.count("LOGIN") == 3


def test_search_that_reads_only_its_first_range_hides_no_new_mail(server, rig):
    def first_range(exchange):
        exchange.command = exchange.command.partition(",")[0]
        exchange.behave()

    server.on("SEARCH", first_range)
    server.inbox.add(mail("a"), uid=3)
    server.inbox.add(mail("b"), uid=420_000)
    rig.poll()
    server.commands.clear()
    rig.poll()
    assert len(server.commands) == 2
    server.inbox.add(mail("c"))
    assert rig.poll() == ["c"]


def test_search_that_finds_nothing_in_a_closed_range_loses_no_mail(server, rig):
    server.on(r"SEARCH UID \d+:\d", b"* SEARCH\r\nTAG OK done\r\n")
    server.on("SIZE", BAD)
    server.on(BODY, NO, uid=2)
    server.inbox.add(*mails(*"abc"))
    assert rig.poll() == ["a", "c"]
    assert rig.failed == [2]


def test_phantom_uid_without_uidnext_hides_no_later_mail(server, rig):
    server.tells_uid_next = False
    server.on(r"FETCH \*", BAD)
    server.on("SEARCH", lambda ex: ex.send(ex.answer().replace(b"SEARCH", b"SEARCH 4000000000")))
    for subject in "abc":
        server.inbox.add(mail(subject))
        assert rig.poll() == [subject]


def test_dates_that_keep_changing_restart_no_backfill(server, rig):
    rig.settings["batch_size"] = 1
    server.inbox.add(*mails(*"abc"))
    for later in range(3):
        server.inbox.received[3] = time.time() + 10 * later
        rig.poll(pages=1)
    assert server.downloads == [1, 2, 3]


@pytest.mark.parametrize("first", [True, False])
def test_body_without_a_uid_never_displaces_the_one_asked_for(server, rig, first):
    stray = b"* 1 FETCH (BODY[] {%d}\r\n%s)\r\n" % (len(mail("x")), mail("x"))
    server.inbox.add(mail("a"))
    server.rewrite[1] = lambda reply: stray + reply if first else reply + stray
    assert rig.poll() == ["a"]


def test_reply_under_the_uid_of_a_missing_one_is_not_delivered_as_that(server, rig):
    def mislabel(exchange):
        reply = exchange.describe(1, exchange.command)
        exchange.send(re.sub(rb"UID 1", b"UID 2", reply) + b"TAG OK done\r\n")

    server.inbox.add(*mails("a", "longer"))
    server.on(BODY, mislabel, times=1)
    assert rig.poll() == ["a", "longer"]


def test_named_mailbox_is_read_without_list(server, rig):
    rig.settings["mailbox"] = "Work"
    server.on("^LIST", BAD)
    server.folder("Work").add(mail("a"))
    assert rig.poll() + rig.poll() == ["a"]
    assert server.count("LOGIN") == 1


def test_mailbox_named_twice_in_other_letters_is_read_once(server, rig):
    def any_case(exchange):
        exchange.command = exchange.command.replace("work", "Work")
        exchange.behave()

    rig.settings["mailbox"] = ["work", "W*", "inbox", "*"]
    server.on("EXAMINE", any_case)
    server.folder("Work").add(mail("a"))
    server.inbox.add(mail("b"))
    assert sorted(rig.poll()) == ["a", "b"]


def test_two_sources_polled_at_once_keep_a_connection_each(server, rig):
    other = Rig(**rig.settings)
    for subject in "abc":
        server.inbox.add(mail(subject))
        rig.poll(after_page=lambda _: other.poll())
    assert rig.subjects == other.subjects == list("abc")
    assert server.count("LOGIN") == 2
