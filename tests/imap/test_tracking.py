"""Flag changes and deletions, against a server that misbehaves on cue."""

import pytest

from tests.imap.rig import mail, mails, numbered


@pytest.fixture(params=["plain", "condstore", "stuck"])
def kind(request, server):
    if request.param != "plain":
        server.capabilities += " CONDSTORE"
    server.modseq_is_stuck = request.param == "stuck"
    return request.param


@pytest.fixture
def rig(rig):
    rig.settings |= {"track_flags": True, "track_deletions": True}
    return rig


def changes(rig, polls=1):
    start = len(rig.events)
    for _ in range(polls):
        rig.poll()
    found = [event for event in rig.events[start:] if "received" not in event.event_type]
    return [(event.data["uid"], event.summary.partition(": ")[2]) for event in found]


def large_mailbox(rig, server, count=5000):
    rig.settings["start_from_beginning"] = False
    server.inbox.add(*mails(*numbered(1, count)), received=1e9)
    assert changes(rig) == []


def test_a_change_that_recurs_is_a_new_event_with_a_stable_id(rig, server, kind):
    server.inbox.add(mail("a"))
    rig.poll()
    for flags in (["\\Seen"], [], ["\\Seen"]):
        server.inbox.set_flags(1, *flags, "\\Answered", "\\Recent")
        before = rig.cursor, dict(rig.saved)
        assert len(changes(rig)) == 1
        rig.cursor, rig.saved = before
        assert len(changes(rig, polls=2)) == 1
    ids = [event.event_id for event in rig.events[1:]]
    assert (ids[::2], len(set(ids))) == (ids[1::2], 3)


@pytest.mark.parametrize(
    ("off", "expected"), [("track_flags", [(2, "deleted")]), ("track_deletions", [(1, "+x")])]
)
def test_each_key_works_alone(rig, server, kind, off, expected):
    rig.settings[off] = False
    server.inbox.add(*mails("a", "b"))
    rig.poll()
    server.inbox.set_flags(1, "\\Answered", "x")
    server.inbox.remove(2)
    server.inbox.add(mail("c"))
    assert changes(rig, polls=2) == expected
    assert rig.subjects == list("abc")


def test_turning_it_on_again_or_renumbering_reports_nothing_old(rig, server, kind):
    server.inbox.add(*mails(*"abcd"))
    rig.poll()
    rig.settings |= {"track_flags": False, "track_deletions": False}
    server.inbox.set_flags(1, "x")
    server.inbox.remove(2)
    assert changes(rig) == []
    assert not any(value for key, value in rig.saved.items() if key.startswith("flags"))
    rig.settings |= {"track_flags": True, "track_deletions": True}
    assert changes(rig) == []
    server.inbox.renumber(8)
    assert changes(rig, polls=2) == []
    server.inbox.remove(3)
    assert changes(rig) == [(3, "deleted")]


@pytest.mark.parametrize(
    "answer",
    [
        b"TAG NO Later\r\n",
        b"TAG OK done\r\n",
        b"* SEARCH 1\r\nTAG OK done\r\n",
        lambda exchange: (exchange.send(b"* SEARCH 1"), exchange.drop()),
    ],
)
def test_a_bad_listing_is_no_deletion(rig, server, answer):
    server.inbox.add(*mails(*"abc"))
    rig.poll()
    server.inbox.remove(2)
    server.on(r"SEARCH UID 1:\*", answer)
    assert changes(rig) == []
    assert "cannot be tracked" in rig.problem
    server.rules.clear()
    assert (changes(rig), rig.problem) == ([(2, "deleted")], "")


def test_a_refused_changedsince_falls_back_on_comparing(rig, server, kind):
    server.inbox.add(mail("a"))
    rig.poll()
    server.on("CHANGEDSINCE", b"TAG BAD What?\r\n")
    server.inbox.set_flags(1)
    assert changes(rig) == [(1, "-\\Answered")]


def test_message_limit_hides_no_change_and_invents_none(rig, server, kind):
    server.capabilities += " MESSAGELIMIT=10"
    server.message_limit = 10
    server.inbox.add(*mails(*numbered(1, 35)))
    rig.poll()
    server.inbox.set_flags(1)
    server.inbox.remove(2)
    assert changes(rig) == [(1, "-\\Answered"), (2, "deleted")]


def test_mail_that_leaves_yahoos_window_is_not_deleted(rig, server):
    server.capabilities += " UIDONLY"
    large_mailbox(rig, server, 10_000)
    server.inbox.remove(1, 500)
    server.inbox.add(*mails("x", "y"))
    assert changes(rig) == [(500, "deleted")]


def test_a_large_mailbox_costs_little_and_old_changes_are_found(rig, server, kind):
    large_mailbox(rig, server)
    server.inbox.add(mail("new"))
    assert changes(rig) == []
    server.commands.clear()
    rig.poll()
    compared = sum(line.count(",") + 1 for line in server.commands if "(UID FLAGS)" in line)
    assert compared == 0 if kind == "condstore" else 0 < compared < 2600
    assert server.count("SEARCH") == 0
    assert len(str(rig.cursor)) < 1000
    server.inbox.set_flags(1)
    assert changes(rig, polls=1 if kind == "condstore" else 4) == [(1, "-\\Answered")]


def test_a_spot_check_finds_what_a_trusted_modseq_missed(rig, server, advance):
    server.capabilities += " CONDSTORE"
    server.modseq_is_stuck = False
    for subject in "ab":
        server.inbox.add(mail(subject))
        rig.poll()
    server.inbox.mail_flags[1] = []
    assert changes(rig) == []
    advance(601)
    assert changes(rig) == [(1, "-\\Answered")]


def test_nothing_is_reported_of_mail_that_a_backfill_has_yet_to_reach(rig, server, kind):
    server.inbox.add(*mails(*numbered(1, 1300)))
    rig.poll(pages=1)
    server.inbox.set_flags(1)
    server.inbox.set_flags(1299)
    server.inbox.remove(2, 1298)
    assert changes(rig, polls=2) == [(1, "-\\Answered"), (2, "deleted")]
