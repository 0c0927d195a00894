"""The common suite, against two unrelated servers. Mail is handled through IMAP alone."""

from datetime import UTC, datetime

import pytest

from postbell.errors import CredentialsRejected
from tests.imap.rig import Rig, mail, mails, numbered
from tests.servers.pymap import pymap
from tests.servers.support import make_mail


@pytest.fixture(scope="module", params=["dovecot", "pymap"])
def real_server(request, tmp_path_factory):
    if request.param == "dovecot":
        server = request.getfixturevalue("dovecot")
        yield server, {"port": server.tls_port, "ca_file": server.ca_file, "username": "common"}
    else:
        with pymap(tmp_path_factory.mktemp("pymap")) as server:
            yield server, {"port": server.port, "security": "none", "username": server.user}


@pytest.fixture
def box(user):
    return f"Entwürfe & {user}"


@pytest.fixture
def rig(real_server, box):
    server, settings = real_server
    return Rig(**settings, password=server.password, mailbox=box)


@pytest.fixture
def owner(real_server, box):
    server, settings = real_server
    with server.client(settings["username"]) as client:
        client.create_folder(box)
        yield client


@pytest.fixture
def add(owner, box):
    def add(*raws, mailbox=box, **options):
        for raw in raws:
            owner.append(mailbox, raw, **options)

    return add


def test_event_describes_the_mail_and_leaves_it_unread(rig, add, owner, box):
    received = datetime(2025, 3, 1, 12, tzinfo=UTC)
    add(mail("a"), flags=["\\Flagged"], msg_time=received)
    assert rig.poll() == ["a"]
    [event] = rig.events
    uid_validity = owner.select_folder(box, readonly=True)[b"UIDVALIDITY"]
    assert owner.search("UNSEEN") == [event.data["uid"]]
    assert (event.data["mailbox"], event.data["uid_validity"]) == (box, uid_validity)
    assert event.data["size"] == len(mail("a"))
    assert "\\Flagged" in event.data["flags"]
    assert event.occurred_at == received


def test_each_mail_comes_once_wherever_polls_stop(rig, add):
    rig.settings["batch_size"] = 3
    add(*mails(*numbered(1, 10)))
    rig.poll(pages=1, warn=False)
    rig.poll(pages=1)
    rig.poll()
    add(mail("11"), flags=["\\Seen"])
    rig.poll()
    rig.poll()
    assert rig.subjects == numbered(1, 11)


def test_event_ids_are_stable_and_differ_between_copies(rig, add):
    add(*mails("a", "a"))
    rig.poll()
    rig.cursor, rig.saved = None, {}
    rig.poll()
    ids = [event.event_id for event in rig.events]
    assert ids[:2] == ids[2:]
    assert ids[0] != ids[1]


def test_start_from_now(rig, add):
    rig.settings["start_from_beginning"] = False
    add(mail("old"))
    rig.poll()
    add(mail("new"))
    rig.poll()
    assert rig.subjects == ["new"]


def test_since(rig, add):
    rig.settings["since"] = "2025-01-01"
    add(mail("recent"))
    add(mail("old"), msg_time=datetime(2024, 12, 31, tzinfo=UTC))
    assert rig.poll() == ["recent"]


def test_recreated_mailbox_repeats_nothing(rig, add, owner, box):
    add(*mails("a", "b"))
    rig.poll()
    owner.delete_folder(box)
    owner.create_folder(box)
    add(*mails("b", "c", "a"))
    assert rig.poll() == ["c"]


def test_mail_deleted_during_a_poll_is_passed_over(rig, add, owner, box):
    rig.settings["batch_size"] = 1
    add(*mails(*"abcde"))
    owner.select_folder(box)
    doomed = owner.search("ALL")[3]

    def delete(_):
        owner.delete_messages([doomed])
        owner.expunge()

    rig.poll(after_page=delete)
    assert [subject for subject in rig.subjects if subject != "d"] == list("abce")
    assert rig.failed == []


def test_glob_reads_several_mailboxes(rig, add, owner, box):
    owner.create_folder(f"{box} 日本語")
    add(mail("a"))
    add(mail("b"), mailbox=f"{box} 日本語")
    rig.settings["mailbox"] = f"{box}*"
    assert sorted(rig.poll()) == ["a", "b"]


def test_attachment_events(rig, add):
    rig.settings["get_attachments"] = True
    add(make_mail("a", attachments={"a.bin": b"abc"}))
    rig.poll()
    assert rig.events[1].event_type == "imap.attachment_received"
    assert rig.events[1].data["attachment_body"] == "YWJj"


def test_large_mail_in_parts_and_larger_mail_as_headers(rig, add):
    rig.settings["max_message_size"] = "5 MB"
    large, larger = mail("x" * 500, 4_500_000), mail("y" * 500, 5_100_000)
    add(large, larger)
    rig.poll()
    assert [event.data["size"] for event in rig.events] == [len(large), len(larger)]
    assert [bool(event.data["omitted"]) for event in rig.events] == [False, True]


def test_wrong_password(rig):
    rig.settings["password"] = "wrong"
    with pytest.raises(CredentialsRejected):
        rig.source.check()
