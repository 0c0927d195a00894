"""Damaged mail gives an event. POSTBELL_FUZZ_ROUNDS=200000 makes this a long run."""

import base64
import os
import random

import msgspec

from postbell.mail.errors import UnreadableMail
from tests.mail.corpus import CORPUS
from tests.mail.reading import events_of, multipart

ROUNDS = int(os.environ.get("POSTBELL_FUZZ_ROUNDS", 4000))

CHARSETS = (
    b"utf-8 utf-7 utf-16 utf-32 iso-2022-jp iso-2022-jp-2 iso-2022-kr hz-gb-2312 euc-jp sjis big5"
    b" gbk latin1 cp037 unicode_escape punycode zlib mbcs unknown"
).split()
PIECES = [
    *(bytes([byte]) for byte in b"\r\n\t \0\"'\\()<>[]@,;:=?*%+-_/.&a1\x80\xa1\xff"),
    *b"\r\n|\r\n |\r\n\r\n|\n--b\n|\n--b--\n|\n--|=?|?=|=?utf-8?q?|=?utf-7?b?|=\n|a@b.c".split(
        b"|"
    ),
    *b"\x1b$B|\x1b(I|\x1b.J\x1bN|\x1b$|\x0e|+2AA-|\xed\xa0\x80|\xff\xfe|~{|&#xD800;".split(b"|"),
    *b"<p>|</p>|<!--|<script>|<a b=|; name*0*=|; name=|begin 644 a\n|9999|-2359".split(b"|"),
]
SEEDS = [
    multipart(
        b"Content-Type: text/plain; charset=utf-8; format=flowed\r\n\r\n> caf\xc3\xa9 \r\n> noir",
        b"Content-Type: text/html; charset=utf-8\r\nContent-Transfer-Encoding: quoted-printable"
        b"\r\n\r\n<p a=3D1>caf=C3=A9<br>",
        b"Content-Type: a/b; name*0*=utf-8''%C3; name*1*=%A9\r\nContent-Transfer-Encoding: base64"
        b"\r\n\r\n" + base64.encodebytes(bytes(range(99))),
        b"Content-Type: message/delivery-status\r\n\r\nFinal-Recipient: rfc822; a@b.c\r\n",
        header=b'From: "A, B" (c) <a@b.c>\r\nTo: g: =?utf-8?b?w6k=?= <d@e.f>, g@h.i;\r\n'
        b"Date: Fri, 31 Dec 9999 23:59:59 +0000\r\nMessage-ID: <1@b.c>\r\n",
    ),
    b"From: mailer-daemon@b.c\nSubject: Undeliverable =?utf-8?q?=C3=A9?=\nDate: 1 Jan 01 1:02 PM"
    b"\nContent-Type: text/html; charset=utf-8\n\n<pre>x@y.z: 550 5.1.1</pre>",
    b"Content-Type: a/b\nContent-Transfer-Encoding: x-uuencode\n\nbegin 644 a\n#86)C\n`\nend\n",
]


def damaged(raw, chance):
    data = bytearray(raw.replace(b"utf-8", chance.choice(CHARSETS)))
    for _ in range(chance.randint(1, 12)):
        at = chance.randint(0, min(len(data), chance.choice([200, 2000, len(data)])))
        new = b"".join(chance.choices(PIECES, k=chance.randint(0, 4)))
        data[at : at + chance.choice([0, 0, 1, 5, 50])] = new
    return bytes(data[: chance.choice([None, None, None, chance.randint(0, len(data))])])


def test_damaged_mail_gives_events_that_can_be_encoded():
    chance = random.Random(ROUNDS)
    found = [path.read_bytes()[:20_000] for path in sorted(CORPUS.glob("*/*.eml"))] or SEEDS
    for _ in range(ROUNDS):
        raw = damaged(chance.choice(chance.choice([SEEDS, found])), chance)
        try:
            events = events_of(raw, get_attachments=True, headers=True, body="text")
        except UnreadableMail as error:
            assert str(error) == "The message is empty.", raw
            assert not raw.strip(b"\0 \t\r\n"), raw
        else:
            assert len(msgspec.json.encode(events)) < 50 * len(raw) + 5000, raw
