"""`after_delivery` against a server that misbehaves on cue."""

import pytest
from pydantic import ValidationError

from postbell.errors import Unavailable
from tests.imap.receipt_rig import ReceiptRig
from tests.imap.rig import mail, mails, numbered
from tests.servers.scripted_imap import Exchange
from tests.servers.support import make_mail

WRITES = r"^(SELECT|CREATE|CLOSE|EXPUNGE|UID (STORE|COPY|MOVE|EXPUNGE))"
NO_ID = b"Subject: a\r\n\r\n" + b"text " * 600
MOVE, DELETE = {"move": "Done"}, {"delete": True}


@pytest.fixture
def rig(server):
    server.capabilities += " UIDPLUS"
    yield ReceiptRig(port=server.port, security="none", username="ada", password=server.password)
    assert server.count("^(CLOSE|EXPUNGE)") == 0
    assert all(len(command) < 8150 for command in server.commands)


def done(server):
    return server.folders["Done"].contents


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(
            ({"after_delivery": {"flag": flag}}, "one word")
            for flag in ["a b", "a)", "é", "", "\\Deleted", "\\Recent", "a\r\nb", "a\n", "a]", "*"]
        ),
        ({"after_delivery": MOVE | DELETE}, "keep `move` or `delete`"),
        ({"after_delivery": {"move": "\\Bin"}}, "no special use"),
        ({"after_delivery": {"move": "a\r\nb"}}, "one line"),
        ({"after_delivery": {"move": "a/*"}}, "one mailbox"),
        ({"after_delivery": DELETE, "body": "none"}, "body: full"),
        ({"after_delivery": DELETE, "body": "text"}, "body: full"),
    ],
)
def test_bad_settings_are_refused(rig, settings, message):
    rig.settings |= settings
    with pytest.raises(ValidationError, match=message):
        rig.turn()


def test_nothing_is_written_without_the_key_or_once_it_is_removed(rig, server):
    server.inbox.add(mail("a"))
    rig.deliver()
    assert not rig.accepted
    rig.settings["after_delivery"] = DELETE
    server.inbox.add(mail("b"))
    rig.deliver()
    assert len(rig.accepted) == 1
    del rig.settings["after_delivery"]
    rig.turn()
    assert not rig.accepted
    assert server.count(WRITES) == 0


def test_only_accepted_mail_is_touched_and_not_downloaded_again(rig, server):
    rig.settings["after_delivery"] = DELETE
    server.inbox.add(mail("a"))
    rig.deliver()
    server.inbox.add(mail("b"))
    rig.turn()
    rig.turn()
    assert server.inbox.contents == mails("b")
    assert server.downloads == [1, 2]


def test_mail_that_was_cut_short_or_failed_has_no_receipt(rig, server):
    rig.settings |= {"after_delivery": MOVE, "max_message_size": 20_000}
    nested = b"".join(
        b"Content-Type: multipart/mixed; boundary=b%dx\r\n\r\n--b%dx\r\n" % (n, n)
        for n in range(60)
    )
    server.inbox.add(mail("large", 30_000), nested + b"\r\ntext", mail("bad"), mail("good"))
    server.on(r"BODY.PEEK\[\]", b"TAG NO System Error\r\n", uid=3)
    rig.deliver_and_act()
    assert rig.failed == [3]
    assert done(server) == mails("good")


@pytest.mark.parametrize("keeps", [None, "get_attachments", "raw", "attachment_store"])
def test_delete_spares_attachments_that_no_sink_got(rig, server, keeps, tmp_path, advance):
    rig.settings["after_delivery"] = DELETE
    if keeps:
        rig.settings[keeps] = tmp_path if keeps == "attachment_store" else True
    server.inbox.add(make_mail("file", attachments={"a.bin": b"abc"}), mail("plain"))
    rig.deliver_and_act()
    assert len({event.receipt for event in rig.events}) == 2
    assert server.inbox.uids == ([] if keeps else [1])
    assert ("UID 1 in INBOX: no sink got its attachments" in rig.problem) == (not keeps)
    advance(25 * 3600)
    rig.turn()
    assert rig.problem == ""


@pytest.mark.parametrize("action", [MOVE, DELETE])
def test_a_mail_delivered_in_part_is_moved_but_never_deleted(rig, server, action):
    rig.settings |= {"after_delivery": MOVE, "get_attachments": True}
    server.inbox.add(make_mail("file", attachments={"a.bin": b"abc"}))
    rig.turn()
    rig.accepted = {rig.events[0].partial_receipt: None}
    rig.settings["after_delivery"] = action
    rig.turn()
    assert not rig.accepted
    assert server.inbox.uids == ([1] if action is DELETE else [])
    assert ("no sink got its other events" in rig.problem) == (action is DELETE)


def test_delete_goes_by_the_settings_at_the_time_of_delivery(rig, server):
    rig.settings |= {"after_delivery": {"seen": True}, "body": "none"}
    server.inbox.add(mail("a"))
    rig.deliver()
    rig.settings |= {"after_delivery": DELETE, "body": "full"}
    rig.turn()
    assert server.inbox.uids == [1]


def test_new_uid_validity_stops_the_action(rig, server):
    rig.settings["after_delivery"] = DELETE
    server.inbox.add(mail("a"))
    rig.deliver()
    server.inbox.renumber(8)
    rig.turn()
    assert (server.inbox.uids, rig.accepted) == ([1], {})
    assert "UIDVALIDITY" in rig.problem


@pytest.mark.parametrize(
    ("first", "second", "later"),
    [
        (mail("a"), mail("b"), 0),
        (mail("a"), mail("a").replace(b"Text", b"Next"), 0),
        (mail("a", 3000) + b"one", mail("a", 3000) + b"two", 5),
        (mail("a", 3000), mail("a", 3000) + b"More.", 0),
        (NO_ID + b"one", NO_ID + b"two", 0),
    ],
    ids=["header", "start", "arrival", "size", "no Message-ID"],
)
def test_other_mail_at_the_same_uid_is_not_touched(rig, server, first, second, later):
    rig.settings["after_delivery"] = DELETE
    server.inbox.add(first, received=1e9)
    rig.deliver()
    server.inbox.remove(1)
    server.inbox.add(second, uid=1, received=1e9 + later)
    rig.turn()
    assert (server.inbox.contents, rig.accepted) == ([second], {})


def test_a_revised_size_is_settled_by_the_content(rig, server):
    rig.settings["after_delivery"] = DELETE
    server.inbox.add(mail("a"))
    rig.deliver()
    server.inbox.sizes[1] = 5
    rig.turn()
    assert server.inbox.uids == []


@pytest.mark.parametrize("capability", ["", " MOVE"])
@pytest.mark.parametrize("step", ["SELECT", "HEADER", "UID (COPY|MOVE)", "STORE", "UID EXPUNGE"])
@pytest.mark.parametrize("carried_out", [False, True])
def test_a_move_cut_off_anywhere_leaves_one_copy(
    rig, server, advance, capability, step, carried_out
):
    def cut(exchange):
        if carried_out:
            exchange.answer()
        exchange.drop()

    server.capabilities += capability
    rig.settings |= {"after_delivery": MOVE | {"seen": True}, "mailbox": "*"}
    server.folder("Done").add(mail("a"))
    server.inbox.add(*mails("a", "a", "b"))
    rig.deliver()
    server.on(step, cut, times=1)
    rig.turn(crash_if=lambda page: page.receipts_done)
    advance(3)
    rig.deliver_and_act()
    assert (server.inbox.uids, sorted(done(server))) == ([], mails(*"aaab"))
    assert sorted(rig.subjects) == list("aaab")
    assert (rig.accepted, rig.problem, rig.kept(("action", "moved"))) == ({}, "", [])


def test_refused_expunge_piles_up_no_copies(rig, server, advance):
    rig.settings["after_delivery"] = MOVE
    server.inbox.add(*mails("a", "b"))
    server.on("UID EXPUNGE", b"TAG OK ignored\r\n")
    rig.deliver()
    for _ in range(3):
        rig.turn()
        advance(1000)
    assert sorted(done(server)) == mails("a", "b")
    assert "did not remove" in rig.problem


def test_twins_stay_two_when_a_batch_is_split(rig, server):
    rig.settings["after_delivery"] = MOVE
    server.inbox.add(*mails("a", "a"))
    server.on("UID COPY", b"TAG NO Try again\r\n", times=1)
    rig.deliver_and_act()
    assert done(server) == mails("a", "a")


@pytest.mark.parametrize("action", [MOVE, DELETE])
def test_without_move_and_uidplus_nothing_is_changed(rig, server, action):
    server.capabilities = "IMAP4rev1"
    rig.settings["after_delivery"] = action
    server.inbox.add(mail("a"))
    rig.deliver_and_act()
    assert "lacks UIDPLUS" in rig.problem
    assert server.count("STORE|COPY") == 0


FAULTS = {
    "read-only": lambda server: setattr(server.inbox, "read_only", True),
    "PERMANENTFLAGS": lambda server: setattr(server.inbox, "permanent_flags", "\\Deleted"),
    "OVERQUOTA": lambda server: server.on("UID COPY", b"TAG NO [OVERQUOTA] Full\r\n"),
    "creating it failed": lambda server: server.on("CREATE", b"TAG NO [OVERQUOTA] Full\r\n"),
    "did not set": lambda server: server.on("STORE", b"TAG OK ignored\r\n"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failure_is_reported_backs_off_and_holds_up_no_mail(rig, server, advance, fault):
    rig.settings["after_delivery"] = MOVE | {"flag": "Handled"}
    FAULTS[fault](server)
    server.inbox.add(mail("a"))
    rig.deliver()
    for wait in (2, 4, 8):
        rig.turn()
        assert rig.pages[-1].poll_within == pytest.approx(wait, abs=1.5)
        server.commands.clear()
        server.inbox.add(mail(str(wait)))
        rig.turn()
        assert (rig.subjects[-1], server.count(WRITES)) == (str(wait), 0)
        assert fault in rig.problem
        advance(wait)
    server.rules.clear()
    server.inbox.read_only, server.inbox.permanent_flags = False, "\\Deleted \\*"
    rig.turn()
    assert (done(server), rig.problem) == (mails("a"), "")


def test_a_server_that_throttles_only_actions_still_gives_mail(rig, server):
    rig.settings["after_delivery"] = {"seen": True}
    server.on("STORE", b"TAG NO Rate limit hit\r\n")
    server.inbox.add(mail("a"))
    rig.deliver()
    server.inbox.add(mail("b"))
    for _ in range(2):
        with pytest.raises(Unavailable, match="throttling"):
            rig.turn()
    assert rig.subjects == ["a", "b"]


def test_one_bad_mail_stops_no_other_action(rig, server):
    rig.settings["after_delivery"] = MOVE
    server.inbox.add(*mails(*numbered(1, 100)))
    server.on("UID COPY", b"TAG NO [LIMIT] Too large\r\n", uid=3)
    rig.deliver_and_act()
    assert (server.inbox.uids, len(done(server))) == ([3], 99)


def test_a_corrected_target_does_not_wait_for_the_back_off(rig, server):
    rig.settings["after_delivery"] = {"move": "\\Archive"}
    server.inbox.add(mail("a"))
    rig.deliver_and_act()
    assert "special use \\Archive" in rig.problem
    rig.settings["after_delivery"] = MOVE
    rig.turn()
    assert done(server) == mails("a")


@pytest.mark.parametrize("watched", ["*", ["INBOX", "Done"], ["INBOX", "\\Archive"]])
@pytest.mark.parametrize("target", ["Done", "\\Archive", "done"])
def test_moving_into_a_watched_mailbox_repeats_nothing(rig, server, watched, target):
    rig.settings |= {"after_delivery": {"move": target}, "mailbox": watched}
    server.on("CREATE", b"TAG NO [ALREADYEXISTS] Case is ignored here\r\n")
    server.folder("Done", "\\Archive").add(mail("direct"))
    server.inbox.add(mail("a"))
    for _ in range(4):
        rig.deliver()
    assert sorted(rig.subjects) == ["a", "direct"]
    assert (done(server), server.count("COPY")) == (mails("direct", "a"), 1)


def test_a_new_target_gets_the_servers_delimiter(rig, server):
    server.delimiter = "."
    rig.settings["after_delivery"] = {"move": "INBOX/Done"}
    server.inbox.add(mail("a"))
    rig.deliver_and_act()
    assert server.folders["INBOX.Done"].contents == mails("a")


def test_actions_keep_pace_with_a_backfill_of_several_mailboxes(rig, server):
    server.capabilities += " MOVE"
    rig.settings |= {"after_delivery": MOVE, "mailbox": "In*", "batch_size": 200}
    for name in "abcd":
        server.folder(f"In {name}").add(*mails(*numbered(1, 1300)), uid=4_000_000_000)
    finished = False
    while not finished or rig.accepted:
        finished = rig.turn()
        rig.accept()
        assert len(rig.accepted) <= 2000
    assert len(done(server)) == len(rig.subjects) == 5200
    assert all("generation" not in each for each in rig.cursor["mailboxes"].values())


def test_mail_is_read_between_two_turns_of_actions(rig, server):
    rig.settings["after_delivery"] = {"seen": True}
    server.inbox.add(*mails(*numbered(1, 600)))
    rig.deliver()
    server.inbox.add(mail("new"))
    rig.turn(crash_if=lambda page: len(rig.accepted) < 600)
    rig.turn(crash_if=lambda page: page.receipts_done)
    assert (rig.subjects[-1], len(rig.accepted)) == ("new", 350)


def test_mail_that_drops_the_connection_holds_up_no_other_action(rig, server):
    rig.settings["after_delivery"] = DELETE
    server.inbox.add(*mails(*"abcd"))
    rig.deliver()
    server.on("FETCH", Exchange.drop, uid=2)
    rig.turn()
    assert server.inbox.contents == mails("b")


def test_mail_is_confirmed_in_batches_of_batch_size(rig, server):
    rig.settings |= {"after_delivery": DELETE, "batch_size": 2}
    server.inbox.add(*mails(*"abcde"))
    rig.deliver_and_act()
    assert server.inbox.contents == []
    assert server.count(r"FETCH \d+,\d+,.*BODY") == 0
