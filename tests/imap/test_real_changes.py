"""Actions and tracking against two unrelated servers."""

import pytest

from tests.imap.receipt_rig import ReceiptRig
from tests.imap.rig import mail, mails
from tests.servers.dovecot import Dovecot
from tests.servers.pymap import pymap


@pytest.fixture(scope="module", params=["dovecot", "old dovecot", "pymap"])
def real_server(request, tmp_path_factory):
    if request.param == "pymap":
        with pymap(tmp_path_factory.mktemp("pymap")) as server:
            yield server, {"port": server.port, "security": "none", "username": server.user}
    elif request.param == "dovecot":
        server = request.getfixturevalue("dovecot")
        yield server, {"port": server.tls_port, "ca_file": server.ca_file, "username": "changes"}
    else:
        with Dovecot(only_capabilities("IMAP4rev1", "UIDPLUS")) as server:
            yield server, {"port": server.tls_port, "ca_file": server.ca_file, "username": "old"}


def only_capabilities(*names):
    return f"imap_capability = {' '.join(names)}"


@pytest.fixture
def rig(real_server, user):
    server, settings = real_server
    return ReceiptRig(**settings, password=server.password, mailbox=f"{user}*")


@pytest.fixture
def owner(real_server, user):
    server, settings = real_server
    with server.client(settings["username"]) as client:
        client.create_folder(user)
        for raw in mails("a", "b"):
            client.append(user, raw)
        yield client


def read(owner, mailbox):
    owner.select_folder(mailbox, readonly=True)
    found = owner.fetch(owner.search("ALL"), ["FLAGS", "BODY.PEEK[]"]).values()
    return {each[b"BODY[]"]: set(each[b"FLAGS"]) - {b"\\Recent"} for each in found}


def test_seen_and_flag(rig, owner, user):
    rig.settings["after_delivery"] = {"seen": True, "flag": "\\flagged"}
    rig.deliver_and_act()
    assert list(read(owner, user).values()) == [{b"\\Seen", b"\\Flagged"}] * 2


@pytest.mark.parametrize("moves", [True, False])
def test_move_and_delete_are_safe_to_repeat_and_spare_other_deleted_mail(
    rig, owner, user, moves, monkeypatch, caplog
):
    target = f'{user} Erledigt & "日本語"'
    rig.settings["after_delivery"] = {"seen": True, "move": target} if moves else {"delete": True}
    rig.deliver()
    owner.append(user, mail("marked"), flags=["\\Deleted"])
    with monkeypatch.context() as patch:
        patch.delattr("postbell.sources.imap.receipts.Downloader")  # The header must be enough.
        rig.turn(crash_if=lambda page: page.receipts_done)
    rig.turn()
    owner.append(user, mail("later"))
    rig.turn()
    assert read(owner, user) == {mail("marked"): {b"\\Deleted"}, mail("later"): set()}
    assert (rig.subjects, rig.problem) == (["a", "b", "marked", "later"], "")
    assert "imap.rescan" not in caplog.text
    if moves:
        assert read(owner, target) == {mail("a"): {b"\\Seen"}, mail("b"): {b"\\Seen"}}
        assert len(owner.search("ALL")) == 2


def test_an_emptied_mailbox_is_not_taken_for_renumbered(rig, owner, user, caplog):
    rig.settings["after_delivery"] = {"delete": True}
    for _ in range(3):
        rig.deliver_and_act()
        assert read(owner, user) == {}
        owner.append(user, mail("a"))
    assert rig.subjects == list("abaa")
    assert "imap.rescan" not in caplog.text


def test_flag_changes_and_deletions(rig, owner, user):
    rig.settings |= {"track_flags": True, "track_deletions": True}
    rig.poll()
    first, second = rig.events
    owner.select_folder(user)
    for change in (owner.add_flags, owner.remove_flags, owner.add_flags):
        change([first.data["uid"]], ["\\Seen"])
        rig.poll()
    owner.delete_messages([second.data["uid"]])
    owner.expunge()
    rig.poll()
    rig.poll()
    seen, unseen, again, deleted = rig.events[2:]
    place = {key: first.data[key] for key in ("mailbox", "uid", "uid_validity", "message_id")}
    assert (
        seen.data == again.data == place | {"flags": ["\\Seen"], "added": ["\\Seen"], "removed": []}
    )
    assert unseen.data == place | {"flags": [], "added": [], "removed": ["\\Seen"]}
    assert (seen.event_type, seen.entity_id) == ("imap.flags_changed", first.entity_id)
    assert seen.event_id != again.event_id
    assert (deleted.event_type, deleted.entity_id) == ("imap.message_deleted", second.entity_id)
    assert deleted.data["message_id"] == "<b@example.org>"
