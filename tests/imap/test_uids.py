"""Finding new mail, whatever the server does with its UIDs."""

import json
import time

import pytest

from tests.imap.rig import mail, mails, numbered

LONG_AGO = 1_600_000_000


@pytest.mark.parametrize("tells_uid_next", [True, False])
@pytest.mark.parametrize("uid_next", [4, 420_000])
def test_nothing_new_takes_two_commands_and_no_page(server, rig, tells_uid_next, uid_next):
    server.tells_uid_next = tells_uid_next
    server.inbox.add(*mails("a", "b", "c"))
    server.inbox.uid_next = uid_next
    assert rig.poll() == ["a", "b", "c"]
    server.commands.clear()
    rig.pages.clear()
    rig.poll()
    assert len(server.commands) == 2
    assert rig.pages == []
    server.inbox.add(mail("d"), uid=4)
    assert rig.poll() == ["d"]


@pytest.mark.parametrize("uid_next", [0, 1, 2])
def test_uidnext_that_never_moves_hides_nothing_and_starts_no_rescan(server, rig, uid_next):
    for uid in range(1, 5):
        server.inbox.add(mail(str(uid)), uid=uid)
        server.inbox.uid_next = uid_next
        assert rig.poll() == [str(uid)]
        assert rig.poll() == []
    assert server.downloads == [1, 2, 3, 4]


def test_huge_gaps_are_crossed_in_few_commands(server, rig):
    for uid in (5, 420_000, 2**32 - 2):
        server.inbox.add(mail(str(uid)), uid=uid)
    assert rig.poll() == ["5", "420000", str(2**32 - 2)]
    assert len(server.commands) < 12


@pytest.mark.parametrize("before_first_poll", [True, False])
def test_low_uid_that_shows_after_a_higher_one_is_delivered_once(server, rig, before_first_poll):
    if not before_first_poll:
        rig.poll()
    server.inbox.add(mail("1"))
    server.inbox.add(mail("5"), uid=5)
    rig.poll()
    for uid in (3, 2):
        server.inbox.add(mail(str(uid)), uid=uid)
        rig.poll()
    rig.poll()
    assert rig.subjects == ["1", "5", "3", "2"]


def test_impossible_uids_in_a_listing_do_not_move_the_cursor(server, rig):
    phantoms = b"* SEARCH 0 -4 x7 4000000000 4294967296 " + b"9" * 5000
    server.on("SEARCH.*\\*", lambda ex: ex.send(ex.answer().replace(b"* SEARCH", phantoms)))
    for subject in "abc":
        server.inbox.add(mail(subject))
        assert rig.poll() == [subject]


def test_mail_below_a_stray_high_uid_is_not_lost(server, rig):
    server.inbox.add(mail("a"))
    rig.poll()
    server.inbox.add(mail("stray"), uid=4_000_000_000)
    server.inbox.uid_next = 2
    assert rig.poll() == ["stray"]
    for subject in "bcd":
        server.inbox.add(mail(subject))
        assert rig.poll() == [subject]


def test_esearch_reply_is_understood(server, rig):
    server.inbox.add(*mails("a", "b", "c", "d"))
    server.on("SEARCH", b'* ESEARCH (TAG "x") UID ALL 1:3,4\r\nTAG OK done\r\n')
    assert rig.poll() == ["a", "b", "c", "d"]


@pytest.mark.parametrize("advertised", [True, False])
def test_message_limit_skips_no_older_mail(server, rig, advertised):
    server.message_limit = 20
    server.capabilities += " MESSAGELIMIT=20" * advertised
    server.inbox.add(*mails(*numbered(1, 70)))
    assert rig.poll() == numbered(1, 70)
    server.inbox.remove(*range(1, 60))
    server.inbox.add(*mails(*numbered(71, 130)))
    assert rig.poll() == numbered(71, 130)


@pytest.mark.parametrize("uid_validity", [0, 6, 2**40])
def test_rescan_repeats_nothing_at_any_uidvalidity(server, rig, uid_validity):
    server.inbox.add(*mails("gone", "a", "b"))
    rig.poll()
    server.inbox.remove(1)
    server.inbox.add(mail("c"))
    server.inbox.renumber(uid_validity)
    assert rig.poll() == ["c"]
    assert rig.events[-1].data["uid_validity"] == uid_validity


def test_rescan_survives_a_stop_and_another_change_half_way(server, rig):
    rig.settings["batch_size"] = 2
    server.inbox.add(*mails("a", "a", "b", "a", "c"))
    rig.poll()
    server.inbox.add(*mails("a", "d", "d"))
    server.inbox.renumber(8)
    assert rig.poll(pages=3, warn=False) == ["a"]
    server.inbox.renumber(7)
    assert rig.poll(pages=1) == []
    assert rig.poll() == ["d", "d"]


def test_same_bytes_after_a_rescan_are_new_mail(server, rig):
    server.inbox.add(*mails("a", "b"))
    rig.poll()
    server.inbox.remove(1)
    server.inbox.renumber(8)
    rig.poll()
    server.inbox.add(*mails("a", "b"))
    assert rig.poll() == ["a", "b"]
    assert len({event.event_id for event in rig.events}) == 4


@pytest.mark.parametrize("reconnects", [True, False])
def test_uidvalidity_that_changes_during_a_fetch_mixes_nothing_up(server, rig, reconnects):
    def renumber(exchange):
        server.inbox.remove(1)
        server.inbox.renumber(8)
        if reconnects:
            exchange.drop()
        exchange.send(b"* OK [UIDVALIDITY 8] changed\r\n" + exchange.answer())

    rig.settings["batch_size"] = 2
    server.inbox.add(*mails(*"abcde"))
    server.on(r"FETCH 3,4", renumber, times=1)
    assert rig.poll() == list("abcde")
    assert [event.data["uid_validity"] for event in rig.events] == [7, 7, 8, 8, 8]


@pytest.mark.parametrize("replacement", ["x", "xy", "xyz", "xyzuv"])
def test_reused_uids_under_the_same_uidvalidity_hide_no_mail(server, rig, replacement):
    server.inbox.add(*mails(*"abcd"), received=LONG_AGO)
    rig.poll()
    server.inbox.remove(2, 3, 4)
    server.inbox.add(*mails(*replacement), received=LONG_AGO)
    server.inbox.renumber(server.inbox.uid_validity)
    assert rig.poll() == list(replacement)
    assert len({event.event_id for event in rig.events}) == len(rig.events)


def test_revised_size_or_deletion_of_the_last_mail_starts_no_rescan(server, rig):
    server.inbox.add(*mails("a", "b"))
    rig.poll()
    server.inbox.sizes[2] = 999
    rig.poll()
    rig.poll()
    server.inbox.remove(2)
    rig.poll()
    assert server.downloads == [1, 2, 2]


def test_start_from_now_downloads_no_old_mail_even_in_a_rescan(server, rig):
    rig.settings["start_from_beginning"] = False
    server.inbox.add(*mails("old", "older"), received=LONG_AGO)
    assert rig.poll() == []
    server.inbox.add(mail("moved in"), received=LONG_AGO)
    assert rig.poll() == ["moved in"]
    server.inbox.add(mail("new"))
    server.inbox.renumber(8)
    assert rig.poll() == ["new"]
    assert server.downloads == [3, 4]


def test_start_from_now_holds_when_the_servers_clock_is_ahead(server, rig):
    rig.settings["start_from_beginning"] = False
    server.inbox.add(mail("old"), received=time.time() + 300)
    rig.poll()
    server.inbox.add(mail("new"), received=time.time() + 300)
    server.inbox.renumber(8)
    rig.poll()
    assert rig.subjects == ["new"]


def test_since_limits_the_backfill_by_date_and_not_by_uid(server, rig):
    rig.settings["since"] = "2024-01-01"
    for subject, received in [("a", 1704067200), ("b", 1704067199), ("c", None), ("d", LONG_AGO)]:
        server.inbox.add(mail(subject), received=received)
    assert rig.poll() == ["a", "c"]
    assert server.downloads == [1, 3]
    server.inbox.add(mail("moved in"), received=LONG_AGO)
    assert rig.poll() == ["moved in"]


@pytest.mark.parametrize("after_downtime", [False, True])
def test_new_mail_overtakes_a_long_backlog_which_still_ascends(server, rig, after_downtime):
    if after_downtime:
        rig.poll()
    server.inbox.add(*mails(*numbered(1, 2500)))
    rig.poll(pages=2)
    server.inbox.add(mail("between polls"))
    assert rig.poll(pages=1) == ["between polls"]
    arrivals = [mail("during a poll")]
    subjects = rig.poll(after_page=lambda _: arrivals and server.inbox.add(arrivals.pop()))
    assert subjects.index("during a poll") <= 1000
    assert [subject for subject in rig.subjects if subject.isdigit()] == numbered(1, 2500)
    assert sorted(server.downloads) == list(range(1, 2503))
    assert max(len(json.dumps(page.cursor)) for page in rig.pages) < 600


def test_a_quiet_backfill_opens_its_mailbox_once(server, rig):
    server.inbox.add(*mails(*numbered(1, 3500)))
    assert rig.poll() == numbered(1, 3500)
    assert server.count("EXAMINE") == 1


def test_commands_stay_short_at_any_batch_size(server, rig):
    rig.settings["batch_size"] = 100_000
    for number in range(1200):
        server.inbox.add(mail(str(number)), uid=4_000_000_000 + 2 * number)
    assert len(rig.poll()) == 1200
    assert max(map(len, server.commands)) < 8000


def test_search_that_is_silently_empty_skips_no_backlog(server, rig):
    server.inbox.add(*mails("a", "b"))
    server.on("SEARCH", b"TAG OK done\r\n")
    assert rig.poll() == ["a", "b"]


@pytest.mark.parametrize("uid", [1, 2, 3])
def test_mail_that_vanishes_for_a_moment_is_delivered_once(server, rig, uid):
    def vanish(exchange):
        server.inbox.remove(uid)
        exchange.behave()

    rig.poll()
    server.inbox.add(*mails("1", "2", "3"))
    server.on(r"PEEK\[\]", vanish, times=1)
    rig.poll()
    server.inbox.add(mail(str(uid)), uid=uid)
    assert rig.poll() == [str(uid)]
    assert rig.poll() == []
