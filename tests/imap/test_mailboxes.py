"""Several mailboxes of one account."""

import pytest

from postbell.errors import Unavailable
from tests.imap.rig import mail, mails, numbered
from tests.servers.scripted_imap import Exchange


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("inbox", ["INBOX"]),
        ("Entwürfe", ["Entwürfe"]),
        ("Entwu\u0308rfe", ["Entwürfe"]),
        ("R&D", ["R&D"]),
        ("\\Sent", ["[Gmail].Gesendet"]),
        ("[Gmail]/*", ["[Gmail].Gesendet"]),
        ("[Gmail]/Gesendet", ["[Gmail].Gesendet"]),
        (["INBOX", "*"], ["INBOX", "Entwürfe", "R&D", "[Gmail].Gesendet"]),
    ],
)
def test_names_globs_and_special_uses(server, rig, setting, expected):
    server.delimiter = "."
    server.folder("Entw&APw-rfe")
    server.folder("R&D")
    server.folder("[Gmail]", "\\Noselect")
    server.folder("[Gmail].Gesendet", "\\HasNoChildren \\Sent")
    for folder in server.folders.values():
        folder.add(mail("same"))
    rig.settings["mailbox"] = setting
    rig.poll()
    assert [event.data["mailbox"] for event in rig.events] == expected
    assert len({event.event_id for event in rig.events}) == len(expected)
    assert (server.count("LOGIN"), rig.problem) == (1, "")


def test_names_listed_as_literals_or_atoms_or_as_inbox_in_mixed_case(server, rig):
    listing = b'* LIST () "/" Inbox\r\n* LIST () NIL {3}\r\nA B\r\n* LIST () "/" C\r\nTAG OK\r\n'
    server.on("LIST", listing)
    for name in ("Inbox", "A B", "C"):
        server.folder(name).add(mail("a"))
    rig.settings["mailbox"] = "*"
    rig.poll()
    assert [event.data["mailbox"] for event in rig.events] == ["INBOX", "A B", "C"]


@pytest.mark.parametrize("action", [b"TAG NO [NONEXISTENT] Unknown\r\n", Exchange.drop])
def test_failing_mailbox_fails_only_itself(server, rig, action):
    rig.settings["mailbox"] = ["Broken", "INBOX"]
    server.folder("Broken").add(mail("later"))
    server.inbox.add(mail("a"))
    server.on("EXAMINE.*Broken", action)
    assert rig.poll() == ["a"]
    assert "Mailbox Broken" in rig.problem
    server.rules.clear()
    assert rig.poll() == ["later"]
    assert rig.problem == ""


@pytest.mark.parametrize("setting", ["Missing", "Missing/*", "\\Junk"])
def test_missing_mailbox_is_named(rig, setting):
    rig.settings["mailbox"] = setting
    with pytest.raises(Unavailable, match="Check `mailbox`"):
        rig.poll()
    with pytest.raises(Unavailable, match="The server has: INBOX"):
        rig.source.check()


@pytest.mark.parametrize("pages", [1, None])
def test_huge_mailbox_starves_no_other(server, rig, pages):
    rig.settings["mailbox"] = "*"
    server.inbox.add(*mails(*numbered(1, 1500)))
    server.folder("Small").add(mail("small"))
    rig.poll(pages)
    rig.poll(pages)
    assert rig.subjects.index("small") <= 1000


def test_start_from_now_covers_every_mailbox_and_those_made_later(server, rig):
    rig.settings |= {"mailbox": "*", "start_from_beginning": False}
    server.inbox.add(mail("old"))
    server.folder("Other").add(mail("old"))
    rig.poll(pages=1)
    server.folder("Other").add(mail("a"))
    server.folder("Later").add(mail("b"))
    server.folder("Later").add(mail("old"), received=1_600_000_000)
    rig.poll()
    assert sorted(rig.subjects) == ["a", "b"]
