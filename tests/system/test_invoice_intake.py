"""config/invoice-intake.yaml does what docs/invoice-intake.md says."""

import base64
from pathlib import Path

import yaml

from tests.servers.deployment import WEBHOOK_SECRET, imap_account
from tests.servers.support import make_mail, wait_until

EXAMPLE = Path(__file__).parents[2] / "config/invoice-intake.yaml"


def subjects_in(dovecot, user, mailbox):
    with dovecot.client(user) as client:
        client.select_folder(mailbox, readonly=True)
        mails = client.fetch(client.search("ALL"), "ENVELOPE").values()
        return sorted(mail[b"ENVELOPE"].subject.decode() for mail in mails)


def test_each_pdf_is_posted_and_only_then_its_mail_is_moved(postbell, dovecot, user, receiver):
    untyped = make_mail("untyped", attachments={"SCAN.PDF": b"scan"})
    mails = [
        make_mail("with logo", attachments={"logo.png": b"logo", "7.pdf": b"seven"}),
        untyped.replace(b"application/pdf", b"application/octet-stream"),
        make_mail("unnamed", attachments={"x.pdf": b"unnamed"}).replace(b'; filename="x.pdf"', b""),
        make_mail("one refused", attachments={"bad.pdf": b"bad", "8.pdf": b"eight"}),
        make_mail("no pdf", attachments={"logo.png": b"logo"}),
        make_mail("no file"),
    ]
    dovecot.deliver(user, mails, "Invoices")
    receiver.respond = lambda it: 422 if it["data"]["attachment_filename"] == "bad.pdf" else 200
    config = yaml.safe_load(EXAMPLE.read_text())
    config["sources"]["invoices"] |= imap_account(dovecot, user)
    config["sinks"]["accounting"] |= {"url": receiver.url, "secret": WEBHOOK_SECRET}
    postbell.configure(**config)
    postbell.start("run")
    postbell.wait_for("sink", "accounting", delivered=4, dead=1)
    wait_until(lambda: len(subjects_in(dovecot, user, "Invoices")) <= 3)

    files = {base64.b64decode(event["data"]["attachment_body"]) for event in receiver.events}
    assert files - {b"bad"} == {b"seven", b"scan", b"unnamed", b"eight"}
    assert subjects_in(dovecot, user, "Invoices") == ["no file", "no pdf", "one refused"]
    assert subjects_in(dovecot, user, "Invoices/Done") == ["unnamed", "untyped", "with logo"]
