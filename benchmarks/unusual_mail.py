"""Mail unlike the usual workload: tiny, huge, in other scripts, or broken."""

import random
import re

from benchmarks.workload import Workload, multipart

NON_LATIN = [
    ("koi8-r", "8bit", "оеаинтсрвлкмдпуяыьгзбч", 20),
    ("gbk", "base64", "的一是不了人我在有他这中大来上国个到说们", 20),
    ("iso-2022-jp", "7bit", "のにはをたがでてとしれさ日本人年大会社", 20),
    ("utf-8", "quoted-printable", "αοιετνηυρσκπμλωδγχθφ", 20),
    ("utf-8", "base64", "اليمونرتبةعدسفهكقأحج", 20),
]
# What to find, and its replacement. A good parser reads the same mail from either.
FAULTS = [
    (rb"; charset=utf-8", b""),
    (rb"charset=utf-8", b"charset=unknown-8bit"),
    (rb"charset=iso-8859-1", b"charset=us-ascii"),
    (rb"\r\n--=_\w+--\r\n\Z", b""),
    (rb"(?<=[\w+/])==?(?=\r\n(?:\r\n--|\Z))", b""),
    (rb"(?m)^Date: \w+, (\d+) (\w+) (\d+) (\S+) \S+", rb"Date: \2 \1, \3 \4 EST"),
    (rb"MIME-Version: 1.0\r\n", rb"\g<0>Date: yesterday\r\n"),
]


class TinyMail(Workload):
    """Plain mail of about 2 KB."""

    def body(self, rng, language, number):
        return language.part("plain", f"{language.words(rng, 30, 70)}.\n")


class HugeMail(Workload):
    """Each mail has a file of 5 MB."""

    def body(self, rng, language, number):
        text = language.part("plain", f"{language.words(rng, 30, 70)}.\n")
        return multipart(rng, b"mixed", [text, self.file(rng, 5_000_000, 5_000_000)])


class NonLatinMail(Workload):
    languages = NON_LATIN


class BrokenMail(Workload):
    """The usual mail, each with up to three faults and at least one."""

    def mail(self, number):
        raw = self.intended(number)
        possible = [fault for fault in FAULTS if re.search(fault[0], raw)]
        for pattern, replacement in random.Random(number).sample(possible, min(3, len(possible))):
            raw = re.sub(pattern, replacement, raw)
        return raw
