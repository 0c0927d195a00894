"""What only Dovecot can show: TLS, special uses, damaged storage and real sizes."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from postbell.errors import CredentialsRejected, Unavailable
from tests.imap.rig import Rig, mail, mails, numbered
from tests.servers.support import free_port


@pytest.fixture
def rig(dovecot, user):
    return Rig(
        port=dovecot.tls_port, ca_file=dovecot.ca_file, username=user, password=dovecot.password
    )


@pytest.mark.parametrize("security", ["tls", "starttls", "none"])
def test_mail_arrives_with_each_kind_of_security(rig, dovecot, user, security):
    port = dovecot.tls_port if security == "tls" else dovecot.plain_port
    rig.settings |= {"security": security, "port": port}
    dovecot.deliver(user, mails("a", "b"))
    rig.source.check()
    assert rig.poll() == ["a", "b"]


@pytest.mark.parametrize("security", ["tls", "starttls"])
def test_untrusted_certificate_is_named_and_no_password_is_sent(rig, dovecot, user, security):
    port = dovecot.tls_port if security == "tls" else dovecot.plain_port
    rig.settings |= {"security": security, "port": port, "ca_file": None}
    with pytest.raises(Unavailable, match=r"certificate.*ca_file"):
        rig.poll()
    assert dovecot.logins(user) == 0


def test_ciphers_can_be_set_for_an_account(rig):
    rig.settings["tls_ciphers"] = "DEFAULT:@SECLEVEL=1"
    rig.source.check()
    rig.settings["tls_ciphers"] = "nonsense"
    with pytest.raises(Unavailable, match="tls_ciphers"):
        rig.source.check()


def test_tls_on_a_plain_port_suggests_starttls(rig, dovecot):
    rig.settings["port"] = dovecot.plain_port
    with pytest.raises(Unavailable, match="security: starttls"):
        rig.poll()


def test_dead_host_is_unavailable(rig):
    rig.settings["port"] = free_port()
    with pytest.raises(Unavailable, match=r"Cannot connect to 127\.0\.0\.1"):
        rig.poll()


def test_wrong_password_is_rejected_even_with_a_connection_cached(rig):
    rig.poll()
    rig.settings["password"] = "wrong-secret"
    with pytest.raises(CredentialsRejected, match="check `username` and `password`"):
        rig.poll()


def test_special_use_finds_its_mailbox(rig, dovecot, user):
    dovecot.deliver(user, mails("in"))
    dovecot.deliver(user, mails("out"), "Sent")
    rig.settings["mailbox"] = "\\sent"
    assert rig.poll() == ["out"]
    assert rig.events[0].data["mailbox"] == "Sent"


def test_new_uidvalidity_repeats_nothing_and_counts_copies(rig, dovecot, user):
    dovecot.deliver(user, mails("a", "b", "a"))
    assert rig.poll() == ["a", "b", "a"]
    dovecot.deliver(user, mails("a", "c"))
    dovecot.reset_uidvalidity(user)
    assert rig.poll() == ["a", "c"]
    assert rig.poll() == []


def test_rescan_leaves_out_mail_from_before_the_first_poll(rig, dovecot, user):
    rig.settings["start_from_beginning"] = "false"
    dovecot.deliver(user, mails("old"))
    assert rig.poll() == []
    dovecot.deliver(user, mails("new"))
    dovecot.reset_uidvalidity(user)
    assert rig.poll() == ["new"]


def test_backfill_of_several_windows_ascends(rig, dovecot, user):
    dovecot.deliver(user, mails(*numbered(1, 2100)))
    assert rig.poll() == numbered(1, 2100)
    assert rig.pages[0].progress == (50, 2100)
    assert rig.pages[-1].progress == (2100, 2100)


def test_mail_of_50_mb_passes(rig, dovecot, user):
    large = mail("large", 50_000_000)
    dovecot.deliver(user, [mail("a"), large, mail("b")])
    assert rig.poll() == ["a", "large", "b"]
    assert rig.events[1].data["size"] == len(large)
    assert rig.events[1].data["text"].count("Text of large.") == large.count(b"Text of large.")


def test_mail_that_dovecot_cannot_open_costs_only_itself(rig, dovecot, user, advance):
    dovecot.deliver(user, mails("a", "b", "c"))
    files = (dovecot.root / "mail" / user / "Maildir" / "new").iterdir()
    [broken] = [path for path in files if path.read_bytes() == mail("b")]
    with broken.open() as file:  # Dovecot may rename it.
        os.fchmod(file.fileno(), 0)
        assert rig.poll() == ["a", "c"]
        assert rig.failed == [2]
        os.fchmod(file.fileno(), 0o600)
    advance(600)
    assert rig.poll() == ["b"]


def test_sources_of_one_account_in_many_threads_never_share_a_connection(rig, dovecot, user):
    def read(mailbox):
        own = Rig(**rig.settings, mailbox=mailbox, batch_size=1)
        return [subject for _ in range(8) for subject in own.poll(pages=1)]

    expected = {name: [name + number for number in numbered(1, 8)] for name in "ABCDEF"}
    for name, subjects in expected.items():
        dovecot.deliver(user, mails(*subjects), name)
    with ThreadPoolExecutor(len(expected)) as pool:
        assert list(pool.map(read, expected)) == list(expected.values())
