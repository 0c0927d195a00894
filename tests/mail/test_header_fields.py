import base64
import random
from datetime import datetime, timedelta, timezone

import pytest

from tests.mail.reading import read


def word(data, charset):
    return f"=?{charset}?B?{base64.b64encode(data).decode()}?="


@pytest.mark.parametrize(
    ("written", "subject"),
    [
        ("one\r\n two\r\n\tthree", "one two\tthree"),
        ("=?utf-8?q?caf=C3?=\r\n =?UTF-8?b?qQ==?= noir", "café noir"),
        ("Re:=?iso-8859-1?Q?=E9t=E9?=.", "Re:été."),
        ("=?utf-8?q?two words??=", "two words?"),
        ("=?utf-8?q?a?= =?koi8-r?q?=D6?=", "aж"),
        ("=?no-such-charset?q?caf=C3=A9?=", "café"),
        ("=?utf-8*fr?b?w6k?=", "é"),
        ("=?zlib?q?text?=", "text"),
        ("=?utf-7?q?+2AA-x?=", "\ufffdx"),
        ("=?utf-8?q?never closed", "=?utf-8?q?never closed"),
        ("naïve =?iso-8859-1?q?é=E9?=", "naïve éé"),
        (word("許功蓋".encode("big5"), "big5"), "許功蓋"),
        (" ".join(word(c.encode("iso2022_jp"), "iso-2022-jp") for c in "日本"), "日本"),
        ("日本語".encode("iso2022_jp").decode(), "日本語"),
    ],
)
def test_subject(written, subject):
    assert read(f"Subject: {written}\r\n\r\n")["subject"] == subject


@pytest.mark.parametrize(("text", "charset"), [("Счёт", "koi8-r"), ("許功蓋", "big5")])
def test_unencoded_fields_are_read_in_the_charset_of_the_body(text, charset):
    header = (
        f'Subject: {text}\nFrom: "{text}" <a@b.org>\nContent-Type: text/plain; charset={charset}'
    )
    data = read(header.encode(charset))
    assert data["subject"] == data["from"][0]["name"] == text


@pytest.mark.parametrize(
    "rest",
    [
        "\n您好，這是一封測試郵件，請查收。",
        "Content-Type: text/plain; charset=US-ASCII\n\n您好，這是一封測試郵件，請查收。",
        "Content-Type: text/html\n\n<meta charset=big5>",
    ],
)
def test_unencoded_fields_follow_a_body_without_a_declared_charset(rest):
    assert read(f"Subject: 發票\n{rest}".encode("big5"))["subject"] == "發票"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("a@x.org, B <b@x.org>", ["<a@x.org>", "<b@x.org> B"]),
        ('"Doe, \\"Jo\\"" <jo@x.org>', ['<jo@x.org> Doe, "Jo"']),
        ("Doe, Jo <jo@x.org>; b@x.org", ["<jo@x.org> Doe, Jo", "<b@x.org>"]),
        ("=?utf-8?q?D=C3=B6,_Jo?= <jo@x.org>", ["<jo@x.org> Dö, Jo"]),
        (
            "=?utf-8?q?boss=40x.org=2C_=3Cb=40x.org=3E?= <e@y.org>",
            ["<e@y.org> boss@x.org, <b@x.org>"],
        ),
        ("boss@x.org <e@y.org>", ["<e@y.org> boss@x.org"]),
        (word("Jö <jo@x.org>".encode(), "utf-8"), ["<jo@x.org> Jö"]),
        ("Team: a@x.org, b@x.org;, None:;, c@x.org", ["<a@x.org>", "<b@x.org>", "<c@x.org>"]),
        ("undisclosed-recipients:;", []),
        ("jo@x.org (Jo (at work))", ["<jo@x.org> Jo (at work)"]),
        ("<jo(mine)@x.org(host)>", ["<jo@x.org>"]),
        ("nobody, , a@x.org,", ["<a@x.org>"]),
        ("Jo Doe jo@x.org", ["<jo@x.org> Jo Doe"]),
        ("Jo<jo@x.org", ["<jo@x.org> Jo"]),
        ('"Jo <jo@x.org>', ["<jo@x.org> Jo"]),
        ("Jo :-( <jo@x.org>", ["<jo@x.org> Jo :-("]),
        ("Support: Jo <jo@x.org>", ["<jo@x.org> Support: Jo"]),
        ("<@a.org,@b.org:jo@x.org>", ["<jo@x.org>"]),
        ("jo @ x . org", ["<jo@x.org>"]),
        ('"jo doe"@x.org', ['<"jo doe"@x.org>']),
        ("'jo@x.org', o'neil@x.org", ["<jo@x.org>", "<o'neil@x.org>"]),
        ("jo@[IPv6:2001:db8::1]", ["<jo@[IPv6:2001:db8::1]>"]),
        ("Jörg <jörg@bücher.example>", ["<jörg@bücher.example> Jörg"]),
        ("a@x.org\r\nTO: b@x.org", ["<a@x.org>", "<b@x.org>"]),
    ],
)
def test_addresses(written, expected):
    assert read(f"To: {written}\r\n\r\n", address_format="text")["to"] == expected


@pytest.mark.parametrize(
    ("written", "date"),
    [
        ("Sat, 2 Jan 2027 09:30:00 +0100 (CET)", "2027-01-02T09:30:00+01:00"),
        ("2 Jan 27 09:30 EST", "2027-01-02T09:30:00-05:00"),
        ("Sat, 2 Jan 2027 09(nine) : 30 : 00 -0330", "2027-01-02T09:30:00-03:30"),
        ("Sat, 2 Jan 2027 09:30:00 GMT+1", "2027-01-02T09:30:00+01:00"),
        ("Sat, 2 Jan 2027 09:30:00 +05:30", "2027-01-02T09:30:00+05:30"),
        ("Sat, 2 Jan 2027 09:30:00 CEST", "2027-01-02T09:30:00+02:00"),
        ("Sat Jan  2 09:30:00 2027", "2027-01-02T09:30:00+00:00"),
        ("Saturday, January 2, 2027 9:30 PM", "2027-01-02T21:30:00+00:00"),
        ("2027-01-02T09:30:00+01:00", "2027-01-02T09:30:00+01:00"),
        ("2027-01-02", "2027-01-02T00:00:00+00:00"),
        ("Sat, 31 Dec 2016 23:59:60 +0000", "2016-12-31T23:59:59+00:00"),
        ("Fri, 31 Dec 9999 23:59:59 -1200", None),
        ("0001-01-01T00:00:00+12:00", None),
        ("Sat, 2 Jan 2027 09:30:00 +9999", None),
        ("Sat, 31 Feb 2027 09:30:00 +0000", None),
        ("2 Jan 99999999999999999999 09:30", None),
        ("Sat, 2 Jan 2027 9:30:00.123 0100", "2027-01-02T09:30:00+01:00"),
        ("Sat Jan 2 09:30:00 CET 2027", "2027-01-02T09:30:00+01:00"),
        ("Sat Jan 2 09:30:00 -0500 2027", "2027-01-02T09:30:00-05:00"),
        ("02-Jan-2027 09.30.00 --0500", "2027-01-02T09:30:00-05:00"),
        ("2027/01/02 09:30:00 +0100", "2027-01-02T09:30:00+01:00"),
        ("2027.01.02 09:30", "2027-01-02T09:30:00+00:00"),
        ("Sept 2, 2027 at 12:30 AM AEST", "2027-09-02T00:30:00+10:00"),
        ("=?utf-8?q?mar.,_5_Jan_2027_09:30_+0100?=", "2027-01-05T09:30:00+01:00"),
        ("2 Jan 55 09:30 +0000", "1955-01-02T09:30:00+00:00"),
        ("2 Jan 101 09:30 +0000", "2001-01-02T09:30:00+00:00"),
        ("Mon Jan  2 09:30:00 1995", "1995-01-02T09:30:00+00:00"),
        ("1/2/27 09:30", None),
        ("soon", None),
    ],
)
def test_date(written, date):
    assert read(f"Date: {written}\r\n\r\n")["date"] == date


@pytest.mark.parametrize(
    "layout", ["%a, %d %b %Y %H:%M:%S %z", "%a %b %d %H:%M:%S %z %Y", "%Y-%m-%dT%H:%M:%S%z"]
)
def test_any_moment_is_read_back(layout):
    chance = random.Random(1)
    for _ in range(300):
        zone = timezone(timedelta(minutes=15 * chance.randint(-48, 56)))
        moment = datetime.fromtimestamp(chance.randrange(2**32), zone)
        assert read(f"Date: {moment:{layout}}\n\n")["date"] == moment.isoformat()


def test_message_ids():
    data = read("Message-Id: 3@x\nIn-Reply-To: Jo's mail <2@x>\nReferences: <1@x>,\n <2@x>\n\n")
    assert (data["message_id"], data["in_reply_to"]) == ("<3@x>", "<2@x>")
    assert data["references"] == ["<1@x>", "<2@x>"]


@pytest.mark.parametrize(
    "raw",
    [
        b"From a@x.org Sat Jan  2 09:30:00 2027\nTo: a@x.org\nSubject: Hi\n\nBody",
        b">From a@x.org\r\nTo: a@x.org\r\nSubject: Hi\r\n\r\nBody",
        b"\xef\xbb\xbfTo: a@x.org\r\nSubject: Hi\r\n\r\nBody",
        b"\r\n  To: a@x.org\r\nSubject: Hi\r\n\r\nBody",
        b"To : a@x.org\r\nSUBJECT\t:Hi\r\n\r\nBody",
        b"To: a@x.org\r\nX-Spam: long\r\nline without a fold\r\nSubject: Hi\r\n\r\nBody",
        b"To: a@x.org\r\n: nameless\r\nX-\xff: 1\r\nSubject: Hi\r\n\r\nBody",
        b"To: a@x.org\r\nSubject: Hi\r\nBody",
        b"To: a@x.org\r\nSubject: Hi\r\n \r\nBody",
        b"To: a@x.org\rSubject: Hi\r\rBody",
        b"To: a@x.org\r\r\nSubject: Hi\r\r\n\r\r\nBody",
        b"To: a@x.org\nSubject: Hi\r\nSubject: Again\n\r\nBody",
        b"To: a@x.org\nSubject: =?utf-8?q?H?=\n=?utf-8?q?i?=\n\nBody",
        b"To: a@x.org\nSubject: Hi\nContent-Type: multipart/mixed;\nboundary=a:\n\n--a:\n\nBody",
        b"To: a@x.org\nSubject: Hi\nContent-Transfer-Encoding: base64\nsome junk\n\nQm9keQ==",
        b"To: a@x.org\nSubject: Hi\nContent-Transfer-Encoding: base64\nQm9keQ==\n\n",
    ],
)
def test_a_broken_header_block_reads_like_a_clean_one(raw):
    assert read(raw) == read(b"To: a@x.org\r\nSubject: Hi\r\n\r\nBody")
