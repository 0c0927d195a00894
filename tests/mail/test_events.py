import base64
import random
from datetime import UTC, datetime
from hashlib import sha256

import msgspec
import pytest

from postbell.mail.errors import UnreadableMail
from postbell.mail.parts import MAX_DEPTH, MAX_HEADER_BYTES, MAX_PARTS
from tests.mail.reading import events_of, multipart, read

HEADER = (
    b"From: Ada <ada@x.org>\r\nSender: bot@x.org\r\nSubject: =?utf-8?q?Two=0A=1Blines?=\r\n"
    b"Date: Sat, 2 Jan 2027 09:30:00 +0000\r\nMessage-ID: <1@x.org>\r\n"
)
FILE = b"Content-Type: application/pdf; name=a.pdf\r\n\r\nabc"
MAIL = multipart(b"\r\nHi", b"Content-Type: text/html\r\n\r\n<p>Hi", FILE, header=HEADER)


def test_the_mail_event():
    (event,) = events_of(MAIL)
    assert (event.event_type, event.event_id) == ("imap.message_received", "mail")
    assert event.summary == "Two lines"
    assert event.data == {
        "subject": "Two\n\x1blines",
        "from": [{"address": "ada@x.org", "name": "Ada"}],
        "to": [],
        "cc": [],
        "bcc": [],
        "reply_to": [],
        "sender": {"address": "bot@x.org", "name": ""},
        "message_id": "<1@x.org>",
        "in_reply_to": None,
        "references": [],
        "date": "2027-01-02T09:30:00+00:00",
        "text": "Hi",
        "html": "<p>Hi",
        "is_attachment": False,
        "attachments": [
            {
                "filename": "a.pdf",
                "content_type": "application/pdf",
                "size": 3,
                "sha256": sha256(b"abc").hexdigest(),
                "content_id": None,
                "inline": False,
            }
        ],
        "auto_reply": False,
        "bounce": None,
        "omitted": None,
        "uid": 7,
    }


def test_attachment_events():
    mail, one, two = events_of(multipart(FILE, FILE, header=HEADER), get_attachments=True)
    assert len({mail.event_id, one.event_id, two.event_id}) == 3
    assert (one.event_type, one.entity_id) == ("imap.attachment_received", mail.entity_id)
    assert one.data == mail.data | {
        "text": None,
        "is_attachment": True,
        "attachments": mail.data["attachments"][:1],
        "attachment_filename": "a.pdf",
        "attachment_body": "YWJj",
    }


def test_the_time_of_receipt_comes_before_the_date():
    received = datetime(2027, 2, 3, tzinfo=UTC)
    assert events_of(MAIL, received_at=received)[0].occurred_at == received
    assert events_of(MAIL)[0].occurred_at == datetime(2027, 1, 2, 9, 30, tzinfo=UTC)


@pytest.mark.parametrize(("body", "text"), [("text", "Hi"), ("none", None)])
def test_smaller_bodies(body, text):
    assert read(MAIL, body=body) == read(MAIL) | {"text": text, "html": None}


def test_headers_and_raw():
    raw = b"X-Tag: one\r\nx-tag: =?utf-8?q?=C3=A9?=\r\n\r\nHi"
    data = read(raw, headers=True)
    assert data["headers"] == {"x-tag": ["one", "é"]}
    assert base64.b64decode(read(MAIL, raw=True)["raw"]) == MAIL


def test_an_oversized_mail_has_its_header_fields_and_says_why():
    header = HEADER + b"Content-Type: application/pdf; name=a.pdf\r\n\r\n"
    (event,) = events_of(header, omitted="Too large.", get_attachments=True, raw=True)
    absent = {"text": None, "html": None, "attachments": [], "raw": None, "omitted": "Too large."}
    assert event.data == read(MAIL) | absent


@pytest.mark.parametrize("raw", [b"", b"\r\n\r\n", b"\0\0"])
def test_an_empty_message_is_unreadable(raw):
    with pytest.raises(UnreadableMail, match="empty"):
        events_of(raw)


def test_a_50_mb_mail_passes():
    content = random.Random(1).randbytes(1000) * 38_000
    part = b"Content-Type: a/b\r\nContent-Transfer-Encoding: base64\r\n\r\n"
    raw = multipart(part + base64.encodebytes(content))
    mail, file = events_of(raw, get_attachments=True)
    assert len(raw) > 50_000_000
    assert mail.data["omitted"] is None
    assert file.data["attachment_body"] == base64.b64encode(content).decode()


def nested(depth):
    raw = b"\r\ndeep"
    for level in range(depth):
        raw = multipart(raw, boundary=b"%d" % level)
    return raw


def test_mail_at_the_limits_is_read_whole():
    assert read(nested(MAX_DEPTH))["text"] == "deep"
    data = read(multipart(*[FILE] * MAX_PARTS, header=b"To: " + b"A <a@x.org>," * 50_000 + b"\r\n"))
    assert (len(data["attachments"]), len(data["to"]), data["omitted"]) == (MAX_PARTS, 50_000, None)
    assert read(b"Content-Type: text/html\n\n" + b"<div>" * 200_000 + b"deep")["text"] == "deep"


@pytest.mark.parametrize(
    ("make_rest", "reason"),
    [
        (lambda: nested(MAX_DEPTH + 1), "nested"),
        (lambda: multipart(*[FILE] * (MAX_PARTS + 1)), "parts"),
        (lambda: b"X-Long: " + b"a" * MAX_HEADER_BYTES + b"\r\n\r\nHi", "header"),
        (lambda: (b"X" * 900 + b": a\r\n") * (MAX_HEADER_BYTES // 900) + b"\r\nHi", "header"),
        (lambda: multipart(b"\n--bb" * 1_000_001), "boundary"),
        (lambda: b"Content-Type: text/html\n\n" + b"<b>" * 2_000_001, "HTML"),
    ],
)
def test_mail_past_a_limit_says_so(make_rest, reason):
    data = read(HEADER + make_rest())
    assert data["message_id"] == "<1@x.org>"
    assert reason in data["omitted"]


def test_attachment_events_do_not_multiply_a_huge_header():
    raw = multipart(*[FILE] * 1000, header=b"Subject: " + b"a" * 1_000_000 + b"\r\n")
    mail, *files = events_of(raw, get_attachments=True)
    assert len(mail.data["subject"]) == 1_000_000
    assert len(msgspec.json.encode(files)) < 3_000_000
    assert {file.data["attachment_body"] for file in files} == {"YWJj"}
    assert "too large to repeat" in files[0].data["omitted"]
