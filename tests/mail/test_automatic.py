import pytest

from tests.mail.reading import multipart, read

DAEMON = "From: MAILER-DAEMON@mx.example.org\nTo: me@example.org\n"


def report(*recipients):
    blocks = b"\r\n\r\n".join([b"Reporting-MTA: dns; mx.example.org", *recipients])
    return multipart(
        b"\r\nSorry.",
        b"Content-Type: message/delivery-status\r\n\r\n" + blocks,
        header=b"Auto-Submitted: auto-replied\r\nSubject: Delivery Status Notification\r\n",
        kind=b"report",
    )


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Auto-Submitted: Auto-Replied (vacation)", True),
        ("X-Autoreply: yes", True),
        ("Precedence: auto_reply", True),
        ("Subject: Automatic reply: Invoice", True),
        ("Subject: Re: Automatic reply: Invoice", False),
        ("Subject: Out of office plans", False),
        ("Subject: Out of office: party on Friday", False),
        ("Subject: Out of Office Re: Invoice\nAuto-Submitted: auto-generated", True),
        ("Subject: Out of office\nReturn-Path: <>", True),
        ("Subject: Out of Office AutoReply: Invoice", True),
        ("Subject: AUTO: Ada is out of the office (returning Monday)", True),
        ("Subject: [Automatyczna odpowiedź] Faktura", True),
        ("Subject: Auto-reply: how do I set it up?\nList-Id: <users.x.org>", False),
        ("X-Autoreply: no", False),
        ("X-Auto-Response-Suppress: All", False),
        ("Auto-Submitted: no", False),
        ("Auto-Submitted: auto-generated", False),
        ("Precedence: bulk", False),
    ],
)
def test_auto_replies(header, expected):
    assert read(f"{header}\n\nText")["auto_reply"] is expected


def test_a_delivery_report_lists_those_who_failed():
    data = read(
        report(
            b"Final-Recipient: rfc822; late@x.org\r\nAction: delayed\r\nStatus: 4.4.1",
            b"Final-Recipient: RFC822;<a@x.org>\r\nAction: failed\r\nStatus: 5.1.1 (unknown)\r\n"
            b"Diagnostic-Code: smtp; 550 no\r\n such user",
            b"Action: failed\r\nStatus: 5.2.2\r\nOriginal-Recipient: rfc822;b@x.org",
        )
    )
    assert not data["auto_reply"]
    assert data["bounce"] == {
        "recipient": "a@x.org",
        "status": "5.1.1",
        "recipients": [
            {"address": "a@x.org", "status": "5.1.1", "diagnostic": "550 no such user"},
            {"address": "b@x.org", "status": "5.2.2", "diagnostic": None},
        ],
    }


@pytest.mark.parametrize(
    ("raw", "status"),
    [
        ("X-Failed-Recipients: a@x.org\n\nhost 10.5.1.2 said: 550 5.7.1 no", "5.7.1"),
        (
            DAEMON + "Subject: failure notice\n\nAsk postmaster@x.org.\n<a@x.org>:\nNo (#5.1.1)\n"
            "--- Below this line is a copy of the message.\nCc: other@x.org",
            "5.1.1",
        ),
        (
            DAEMON + "Subject: Undeliverable\nContent-Type: text/html\n\n<p>a&#64;x.org<p>5.2.2",
            "5.2.2",
        ),
        (DAEMON + "Subject: Undeliverable\n\n  To: b@x.org; a@x.org\nmissed SMTP=a@x.org", None),
        (DAEMON + "Subject: Undeliverable\n\nTo: a@x.org", None),
        (DAEMON + "Subject: Avis\n\nWe were unable to deliver to a@x.org", None),
        ("From: scan@x.org\nReturn-Path: <MAILER-DAEMON>\nSubject: Mail failed\n\na@x.org", None),
        (DAEMON + "Subject: Undeliverable: Warning\n\nFrom me@example.org to a@x.org.", None),
        (
            DAEMON + "Subject: Returned mail\n\nFinal-Recipient: rfc822;a@x.org\nStatus: 5.0.0",
            "5.0.0",
        ),
    ],
)
def test_bounces_without_a_report(raw, status):
    bounce = read(raw)["bounce"]
    assert [failure["address"] for failure in bounce["recipients"]] == ["a@x.org"]
    assert bounce["status"] == status


@pytest.mark.parametrize(
    "raw",
    [
        report(b"Final-Recipient: rfc822; a@x.org\r\nAction: delayed\r\nStatus: 4.4.1"),
        report(b"Final-Recipient: rfc822; a@x.org\r\nAction: delivered\r\nStatus: 2.0.0"),
        DAEMON + "Subject: Delivery Status Notification (Delay)\n\na@x.org",
        DAEMON + "Subject: Notice\n\nNot delivered to a@x.org yet; this is only a delay.",
        "From: Royal Mail Delivery <no@x.org>\nSubject: Parcel not delivered\n\nAsk a@x.org",
        "Return-Path: <>\nSubject: Away\n\nI cannot deliver before May. Ask a@x.org",
        report(b"Final-Recipient: rfc822; a@x.org").replace(b"Subject:", b"Subject: Fwd:"),
        DAEMON + "Subject: Maintenance tonight\n\nAsk a@x.org",
        "From: shop@x.org\nSubject: Your parcel could not be delivered\n\nAsk a@x.org",
        multipart(b"Content-Type: message/rfc822\r\n\r\nX-Failed-Recipients: a@x.org\r\n\r\n"),
    ],
)
def test_mail_that_is_no_bounce(raw):
    assert read(raw)["bounce"] is None
