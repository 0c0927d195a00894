"""Messy and huge mail, from Dovecot through `postbell run` to a webhook."""

import base64
import random
from hashlib import sha256

import pytest

from tests.mail.corpus import CORPUS, assert_accurate, corpus_mail
from tests.mail.reading import multipart
from tests.servers.postbell import imap_source, subjects, webhook_sink
from tests.servers.support import make_mail, wait_until


def mail_with_file(subject, content):
    encoded = base64.encodebytes(content).replace(b"\n", b"\r\n")
    return multipart(
        b"\r\nSee the file.",
        b"Content-Type: video/mp4; name=film.mp4\r\nContent-Transfer-Encoding: base64\r\n\r\n"
        + encoded,
        header=b"From: ada@example.org\r\nSubject: %s\r\n" % subject,
    )


@pytest.fixture
def run_with(postbell, dovecot, user, receiver):
    def run(mails, events, **settings):
        dovecot.deliver(user, mails)
        postbell.configure(
            sources={"mail": imap_source(dovecot, user, **settings)},
            sinks={"app": webhook_sink(receiver)},
        )
        postbell.start("run")
        wait_until(lambda: len(receiver.events) >= events, 120)
        postbell.wait_for("sink", "app", backlog=0, dead=0, delivered=events)
        return sorted(receiver.events, key=lambda event: event["id"])

    return run


@pytest.mark.skipif(not CORPUS.is_dir(), reason="the mail corpus is absent")
def test_at_least_99_5_percent_of_the_corpus_values_arrive_right(run_with):
    mails = corpus_mail()
    events = run_with(mails.values(), events=len(mails))
    assert {event["event_type"] for event in events} == {"imap.message_received"}
    by_uid = {event["data"]["uid"]: event["data"] for event in events}
    assert_accurate({name: by_uid[uid] for uid, name in enumerate(mails, 1)})


def test_a_50_mb_mail_arrives_whole(run_with):
    content = random.Random(1).randbytes(38_000_000)
    raw = mail_with_file(b"Film", content)
    assert len(raw) > 50_000_000
    mail, file = (event["data"] for event in run_with([raw], events=2, get_attachments=True))
    assert (mail["text"], mail["size"], mail["omitted"]) == ("See the file.", len(raw), None)
    received = base64.b64decode(file["attachment_body"])
    digest = sha256(content).hexdigest()
    assert sha256(received).hexdigest() == mail["attachments"][0]["sha256"] == digest


def test_a_mail_over_the_size_limit_gives_its_header_and_later_mail_flows(run_with, receiver):
    mails = [mail_with_file(b"Too large", bytes(1_000_000)), make_mail("Next")]
    events = run_with(mails, events=2, max_message_size="1 MB", get_attachments=True, raw=True)
    assert sorted(subjects(receiver)) == ["Next", "Too large"]
    large = next(event["data"] for event in events if event["summary"] == "Too large")
    assert large["from"] == [{"address": "ada@example.org", "name": ""}]
    assert (large["text"], large["attachments"], large["raw"]) == (None, [], None)
    assert "max_message_size" in large["omitted"]
