import base64
from hashlib import sha256

import pytest

from tests.mail.reading import events_of, multipart, read

RUSSIAN = "Добрый день! Высылаю вам счёт за январь."
JAPANESE = "お世話になっております。請求書をお送りします。"
CHINESE = "您好，這是一封測試郵件。許功蓋"
HTML = b"Content-Type: text/html\r\n\r\n"


@pytest.mark.parametrize(
    ("text", "codec", "label"),
    [
        (CHINESE, "big5", "Big5"),
        ("佢哋嘅", "big5hkscs", "big5"),
        ("朱镕基", "gbk", "gb2312"),
        ("学习", "gbk", "gb2312"),  # Also valid as UTF-8.
        ("똠방각하", "cp949", "ks_c_5601-1987"),
        ("สวัสดี", "cp874", "windows-874"),
        ("שלום", "iso8859_8", "iso-8859-8-i"),
        ("①髙", "cp932", "x-sjis"),
        ("“5 €”", "cp1252", "iso-8859-1"),
        ("café", "utf_7", "unicode-1-1-utf-7"),
        ("café", "utf_16", "utf-16"),
        ("café", "utf_16_le", "utf-16"),
        ("café", "utf_16_be", "utf-16"),
        ("café", "utf_8_sig", "utf-8"),
        ("café", "utf_8", ""),
        ("café", "utf_8", "iso-8859-1"),
        ("café", "cp1252", "utf-8"),
        ("café", "cp1252", "us-ascii"),
        ("café", "utf_8", "unicode_escape"),
        (RUSSIAN, "utf_8", "windows-1251"),
        (RUSSIAN, "cp1251", "utf-8"),
        (RUSSIAN, "koi8_r", "unknown-8bit"),
        (JAPANESE, "iso2022_jp", "ISO-2022-JP"),
        (JAPANESE, "iso2022_jp", ""),
        (JAPANESE, "cp932", "iso-2022-jp"),
        (CHINESE, "big5", ""),
    ],
)
def test_charsets(text, codec, label):
    header = f'Content-Type: text/plain; charset="{label}"\r\n\r\n'
    assert read(header.encode() + text.encode(codec))["text"] == text


@pytest.mark.parametrize(
    ("label", "body", "text"),
    [
        (b"iso-2022-jp", b"\x1b$B-!\x1b(I1\x1b(B", "①ｱ"),
        (b"iso-2022-jp-2", b"\x1b.J\x1bN\xc3\xa9", "\x1b.J\x1bNé"),
        (b"euc-jp", b"\xad\xa1\xa4\xa2", "①あ"),
        (b"utf-8", "日本語".encode()[:-1], "日本\ufffd"),
        (b"utf-8", b"caf\xc3\xa9, pied de page \xe9crit", "café, pied de page écrit"),
    ],
)
def test_characters_outside_the_declared_charset(label, body, text):
    assert read(b"Content-Type: text/plain; charset=%s\n\n%s" % (label, body))["text"] == text


@pytest.mark.parametrize(
    ("encoding", "body", "content"),
    [
        (b"BASE64", b"YWJj\r\nZA==\r\n", b"abcd"),
        (b"base64", b"YWJjZA", b"abcd"),
        (b"base64", b"YWJjZ", b"abc"),
        (b"base64", b"YQ==\r\nYg==\r\n", b"ab"),
        (b"base64", b"YW!\r\n Jj", b"abc"),
        (b"base64", b"-_-_", b"\xfb\xff\xbf"),
        (b"base64", b"YQ==\r\nList footer here\r\n", b"a"),
        (b"base64", b"YWJj\r\n\r\n____\r\nfoot\r\n", b"abc"),
        (b"quoted-printable", b"caf\xc3\xa9=\r\n =3d\n", b"caf\xc3\xa9 =\n"),
        (b"quoted-printable", b"a= \t\r\nb =ZZ", b"ab =ZZ"),
        (b"quoted-printable", b"===== a==C3 ==\r\nb", b"===== a=\xc3 =b"),
        (b"x-uuencode", b"begin 644 a\r\n#86)C\r\n`\r\nend\r\n", b"abc"),
        (b"unheard-of", b"\0\r\xff\n", b"\0\r\xff\n"),
    ],
)
def test_transfer_encodings(encoding, body, content):
    part = b"Content-Type: a/b\r\nContent-Transfer-Encoding: %s\r\n\r\n%s" % (encoding, body)
    mail, file = events_of(multipart(part), get_attachments=True)
    assert base64.b64decode(file.data["attachment_body"]) == content
    assert mail.data["attachments"][0]["sha256"] == sha256(content).hexdigest()


def test_text_that_only_claims_to_be_base64_is_kept():
    assert read("Content-Transfer-Encoding: base64\n\nSee you soon.")["text"] == "See you soon."
    spaced = " ".join(["YWJj" * 6] * 3)
    assert read(f"Content-Transfer-Encoding: base64\n\n{spaced}")["text"] == "abc" * 18


@pytest.mark.parametrize(
    ("parameters", "filename"),
    [
        ('filename="a; b=c.pdf"', "a; b=c.pdf"),
        ("filename=two words.pdf; size=3", "two words.pdf"),
        ('filename="a.pdf" size=3', "a.pdf"),
        ('FILENAME = "the "best" \\"one\\".pdf"', 'the "best" "one".pdf'),
        ('filename="open.pdf', "open.pdf"),
        ("filename=a.pdf; filename*=iso-8859-1'fr'%E9.pdf", "é.pdf"),
        ("filename*1*=%A9; filename*0*=utf-8''%C3;\r\n filename*2=\"%41.pdf\"", "é%41.pdf"),
        ("; ".join(f"filename*{n}={n}" for n in range(12)), "01234567891011"),
        ('filename*0="=?utf-8?q?=C3"; filename*1="=A9?=.pdf"', "é.pdf"),
        ('filename="=?utf-8?q?=C3?=\r\n =?utf-8?q?=A9?=.pdf"', "é.pdf"),
        ("filename==?utf-8?b?w6kucGRm?=", "é.pdf"),
        ('filename="é.pdf"', "é.pdf"),
        ('filename=""', "from type.pdf"),
    ],
)
def test_file_names(parameters, filename):
    data = read(
        'Content-Type: application/pdf; name="from type.pdf"\r\n'
        f"Content-Disposition: attachment; {parameters}\r\n\r\nx"
    )
    assert [file["filename"] for file in data["attachments"]] == [filename]


@pytest.mark.parametrize(
    "body",
    [
        b"preamble\r\n--b\r\n\r\none\r\n--b\r\n\r\ntwo\r\n--b--\r\nepilogue",
        b"--b \t\n\none\n--b\n\ntwo\n--b--",
        b"--b\r\n\r\none\r\n--b\r\n\r\ntwo\r\n",
        b"--b\r\none\r\n--b\r\n--b\r\nContent-Type: text\r\ntwo\r\n--b--",
        b"--b\nContent-Type: multipart/mixed; boundary=b1\n\n--b1\n\none\n--b1--\n--b\n\ntwo",
        b"--b\nContent-Type: multipart/mixed; boundary=b\n\n--b\n\none\n--b--\n--b\n\ntwo\n--b--",
        b"--b\nContent-Type: multipart/mixed; boundary=c\n\n--c\n\none\n--b\n\ntwo\n--b--",
        b"--other\nContent-Type: text/plain\n\none\n--other\n\ntwo\n--other--",
        b"one\r\ntwo",
    ],
)
def test_multipart_shapes(body):
    data = read(b"Content-Type: multipart/mixed; boundary=b\r\n\r\n" + body)
    assert (data["text"], data["attachments"], data["omitted"]) == ("one\ntwo", [], None)


def test_parts_are_sorted_into_body_and_attachments():
    inner = multipart(b"\r\nhidden", b"Content-Type: a/b; name=hidden\r\n\r\nx", boundary=b"in")
    calendar = b"Content-Type: text/calendar; method=REQUEST\r\n\r\nBEGIN:VCALENDAR"
    data = read(
        multipart(
            multipart(
                b"\r\nbody", HTML + b"<b>body</b>", calendar, kind=b"alternative", boundary=b"a"
            ),
            b"Content-Type: image/png\r\nContent-ID: <logo@x>\r\n\r\nx",
            b"Content-Disposition: inline; filename=shown.txt\r\n\r\nshown",
            b"Content-Disposition: ATTACHMENT; filename=log.txt\r\n\r\nlog",
            b"Content-Type: message/rfc822\r\n\r\n" + inner,
        )
    )
    assert (data["text"], data["html"]) == ("body\nshown", "<b>body</b>")
    assert [
        (file["content_type"], file["filename"], file["content_id"], file["inline"])
        for file in data["attachments"]
    ] == [
        ("text/calendar", None, None, False),
        ("image/png", None, "logo@x", True),
        ("text/plain", "shown.txt", None, True),
        ("text/plain", "log.txt", None, False),
        ("message/rfc822", None, None, False),
    ]
    assert data["attachments"][-1]["sha256"] == sha256(inner).hexdigest()


def test_the_parts_of_a_digest_are_messages():
    data = read(multipart(b"\r\nSubject: one\r\n\r\nx", kind=b"digest"))
    assert [file["content_type"] for file in data["attachments"]] == ["message/rfc822"]


@pytest.mark.parametrize(
    ("parameters", "body", "text"),
    [
        ("format=flowed", "one \r\ntwo\r\nthree", "one two\nthree"),
        ('Format="Flowed"; DelSp=Yes', "日本 \r\n語  \r\nnext", "日本語 next"),
        (
            "format=flowed",
            "> one \r\n> two \r\n>> deep\r\n From me",
            "> one two \n>> deep\nFrom me",
        ),
        ("format=flowed", "bye \r\n-- \r\nAda", "bye \n-- \nAda"),
        ("format=fixed", "one \r\ntwo", "one \ntwo"),
    ],
)
def test_flowed_text(parameters, body, text):
    assert read(f"Content-Type: text/plain; {parameters}\r\n\r\n{body}")["text"] == text


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (b"<title>T</title><style>p{}</style><script>a<b</script><!-- c --><p>Hi", "Hi"),
        (b"<h1>A</h1><p>b\r\n <b>c</b>d &amp; e<br>f</p>", "A\n\nb cd & e\nf"),
        (b"<table><tr><td>1<td>2<tr><td>3</table><pre>a\n  b</pre>", "1 2\n3\n\na\n  b"),
        (b'<meta charset="koi8-r">\xd6', "ж"),
        (b"<xml>never closed<body>Hi", "Hi"),
        (b"<noscript><p>No <b>script</b></p></noscript>Hi", "No script\n\nHi"),
        (b"<head><title>never closed</head><body>Hi", "Hi"),
        (b"<select><option>a<option>b</select>", "a\nb"),
        (b"<style/><p>Hi", "Hi"),
    ],
)
def test_html_only_mail_gets_a_text(html, text):
    assert read(HTML + html)["text"] == text


def test_html_gives_the_text_where_the_plain_part_is_blank_or_a_footer():
    assert read(multipart(b"\r\n ", HTML + b"<p>Hi", kind=b"alternative"))["text"] == "Hi"
    assert read(multipart(HTML + b"<p>Hi", b"\r\nFooter"))["text"] == "Hi\nFooter"
    assert read(multipart(HTML + b"<p>Hi", b"\r\nHello", kind=b"alternative"))["text"] == "Hello"


@pytest.mark.parametrize("plain", [[], [b"\r\n\r\n"]], ids=["absent", "blank"])
@pytest.mark.parametrize("kind", [b"alternative", b"mixed"])
def test_a_list_footer_does_not_replace_the_text_of_html_mail(plain, kind):
    body = multipart(*plain, HTML + b"<p>Hi", kind=kind, boundary=b"in")
    assert read(multipart(body, b"\r\nFooter"))["text"] == "Hi\nFooter"
