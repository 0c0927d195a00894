"""Seeded mail of 28 KB on average: 55% plain, 35% with HTML, 10% with a file of 20 to 250 KB."""

import base64
import itertools
import quopri
import random
import re
import textwrap
from email.header import Header
from email.utils import formataddr, formatdate

MAIL_NUMBER = re.compile(rb"<workload\.(\d+)@")
"""Finds a mail's number, which is in its Message-ID, in any event about it."""

FIRST_DATE = 1_780_000_000
# Charset, transfer encoding, letters from most to least frequent, and share of the mail.
LANGUAGES = [
    ("us-ascii", "7bit", "etaoinshrdlcumwfgypbvk", 35),
    ("utf-8", "quoted-printable", "etaoinshrdlcumwfgypbvké’", 40),
    ("iso-8859-1", "quoted-printable", "enisratdhulcgmobwfkzüäöß", 10),
    ("utf-8", "8bit", "easitnrulodcmpévqfbghàè", 5),
    ("utf-8", "base64", "оеаинтсрвлкмдпуяыьгзбч", 10),
]
FILE_TYPES = [("application/pdf", "pdf"), ("image/jpeg", "jpg"), ("application/zip", "zip")]


def _zipf(count):
    return list(itertools.accumulate(1 / rank for rank in range(2, count + 2)))


def _base64(content):
    return base64.encodebytes(content).replace(b"\n", b"\r\n")


def multipart(rng, subtype, parts):
    boundary = b"=_" + rng.randbytes(12).hex().encode()
    header = b'Content-Type: multipart/%b;\r\n boundary="%b"\r\n\r\n' % (subtype, boundary)
    body = b"".join(b"--%b\r\n%b\r\n" % (boundary, part) for part in parts)
    return header + body + b"--%b--\r\n" % boundary


class Language:
    """Made-up words with the frequencies of real ones, so that text compresses like prose."""

    def __init__(self, charset, encoding, letters):
        self.charset = charset
        self.encoding = encoding
        rng = random.Random(letters)
        weights = _zipf(len(letters))
        words = (
            rng.choices(letters, cum_weights=weights, k=rng.randint(2, 10)) for _ in range(8000)
        )
        self._words = ["".join(word) for word in words]
        self._weights = _zipf(len(self._words))

    def words(self, rng, fewest, most):
        count = rng.randint(fewest, most)
        return " ".join(rng.choices(self._words, cum_weights=self._weights, k=count)).capitalize()

    def header(self, text):
        return Header(text, self.charset, header_name="Subject").encode(linesep="\r\n")

    def address(self, rng):
        mailbox = f"user{rng.randrange(5000)}@mail{rng.randrange(50)}.example.org"
        return formataddr((self.words(rng, 2, 2).title(), mailbox), self.charset)

    def part(self, subtype, text):
        content = text.replace("\n", "\r\n").encode(self.charset)
        if self.encoding == "base64":
            content = _base64(content)
        elif self.encoding == "quoted-printable":
            content = quopri.encodestring(content)
        return (
            f"Content-Type: text/{subtype}; charset={self.charset}\r\n"
            f"Content-Transfer-Encoding: {self.encoding}\r\n\r\n"
        ).encode() + content


class Workload:
    """Mail number `n` is the same for the same seed, however many mails are asked for."""

    languages = LANGUAGES

    def __init__(self, seed=1):
        self._seed = seed
        self._languages = [Language(*language[:3]) for language in self.languages]

    def mail(self, number):
        return self.intended(number)

    def intended(self, number):
        """The mail before any damage that a subclass does to it."""
        rng = random.Random(f"{self._seed}/{number}")
        [language] = rng.choices(self._languages, [share for *_, share in self.languages])
        body = self.body(rng, language, number)
        return self._headers(rng, language, number) + body

    def body(self, rng, language, number):
        paragraphs = [f"{language.words(rng, 15, 80)}." for _ in range(rng.randint(1, 16))]
        text = language.part("plain", "\n\n".join(map(textwrap.fill, paragraphs)) + "\n")
        # In turn rather than by chance, so that small runs have the same mix as large ones.
        kind = number % 20
        if kind < 7:
            html = language.part("html", self._html(rng, language, paragraphs))
            return multipart(rng, b"alternative", [text, html])
        if kind in (9, 19):
            return multipart(rng, b"mixed", [text, self.file(rng, 20_000, 250_000)])
        return text

    def _headers(self, rng, language, number):
        date = formatdate(FIRST_DATE + number * 60)
        lines = [
            f"Received: from mx{hop}.example.net (mx{hop}.example.net [192.0.2.{hop + 1}])\r\n"
            f"\tby mx{hop + 1}.example.net with ESMTPS id {rng.randbytes(8).hex()}\r\n"
            f"\tfor <help@example.org>; {date}"
            for hop in range(rng.randint(2, 5))
        ]
        signature = _base64(rng.randbytes(256)).decode().strip().replace("\n", "\n\t")
        lines += [
            "Authentication-Results: mx.example.net; dkim=pass; spf=pass; dmarc=pass",
            "DKIM-Signature: v=1; a=rsa-sha256; c=relaxed/relaxed; d=example.org; s=mail;\r\n"
            f"\th=from:to:subject:date:message-id; b=\r\n\t{signature}",
            f"From: {language.address(rng)}",
            "To: Support <help@example.org>",
            f"Subject: {language.header(language.words(rng, 3, 9))}",
            f"Date: {date}",
            f"Message-ID: <workload.{number}@example.org>",
            "MIME-Version: 1.0",
        ]
        if rng.random() < 0.25:
            lines.append("Cc: " + ",\r\n ".join(language.address(rng) for _ in range(3)))
        if rng.random() < 0.4:
            thread = [f"<{rng.randbytes(12).hex()}@example.org>" for _ in range(rng.randint(1, 5))]
            lines += [f"In-Reply-To: {thread[-1]}", "References: " + "\r\n ".join(thread)]
        return "\r\n".join([*lines, ""]).encode()

    def _html(self, rng, language, paragraphs):
        teasers = [language.words(rng, 5, 25) for _ in range(rng.randint(5, 35))]
        rows = "".join(
            f'<tr><td style="padding:{rng.randrange(24)}px;color:#{rng.randbytes(3).hex()};'
            f'font-family:Helvetica,Arial,sans-serif">\n<p>{textwrap.fill(text, 200)}</p>\n'
            f'<a href="https://example.org/c/{rng.randbytes(20).hex()}">'
            f"{language.words(rng, 1, 3)}</a></td></tr>\n"
            for text in paragraphs + teasers
        )
        return f'<!DOCTYPE html>\n<html><body><table width="600">\n{rows}</table></body></html>\n'

    def file(self, rng, smallest, largest):
        content_type, extension = rng.choice(FILE_TYPES)
        name = f"scan-{rng.randrange(10000)}.{extension}"
        return (
            f'Content-Type: {content_type}; name="{name}"\r\n'
            f'Content-Disposition: attachment; filename="{name}"\r\n'
            "Content-Transfer-Encoding: base64\r\n\r\n"
        ).encode() + _base64(rng.randbytes(rng.randint(smallest, largest)))


class SmallMail:
    """Plain mail of about 6 KB, quick to make: 2,000 texts, each under many Message-IDs."""

    def __init__(self, seed=1):
        workload = Workload(seed)
        self._mails = [workload.mail(number * 20 + 10) for number in range(2000)]

    def mail(self, number):
        return MAIL_NUMBER.sub(b"<workload.%d@" % number, self._mails[number % 2000], count=1)

    intended = mail
