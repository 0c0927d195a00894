"""Address lists, read in one pass however they are written."""

import re
from collections.abc import Iterator
from itertools import chain

from postbell.mail.headers import decode_words
from postbell.mail.parameters import unescape

Mailbox = tuple[str, str]
"""An address, and a display name that may be empty."""

_PLAIN = r"[\w.+-]++@[\w.-]++"
_USUAL_MAILBOX = re.compile(
    rf'(?:(?:"([^"\\]*+)" ?|([^"\\<>(),:;@]*+))<({_PLAIN})>|({_PLAIN}))(?:,\s*+|$)'
)
_QUOTED = r'"(?>[^"\\]++|\\.)*+"'
# A backslash is always taken with its character, so that no text is scanned again and again.
_TOKEN = re.compile(
    rf"""(?P<encoded>=\?[^?\s]{{1,60}}\?[bBqQ]\?[^?<>]*+\?=)
    |(?P<quoted>{_QUOTED})
    |<(?P<angle>(?>"[^"<]*+"|[^<>])*+)>
    |(?P<comment>\((?>[^()\\]++|\\.|\((?>[^()\\]++|\\.)*+\))*+\))
    |(?P<separator>[,;:])
    |(?P<gap>\s++|[<>"(])
    |(?P<word>(?>\[[\w:.]++\]|\\[^,]|[^\s"<>(,;:])++)""",
    re.X,
)
_COMMENT = re.compile(r"\([^()]*+\)")
_WORD = re.compile(rf"(?>{_QUOTED}|\\.|[^\s,;])++")
_LOOSE_JOINT = re.compile(r" ?(@) ?| (\.) ?(?=\w)")


def read_addresses(value: str) -> list[Mailbox]:
    """Groups are flattened, and entries without an address are left out."""
    mailboxes, position = [], 0
    while usual := _USUAL_MAILBOX.match(value, position):
        mailboxes.append((usual[3] or usual[4], _display_name(usual[1] or usual[2] or "")))
        position = usual.end()
    if rest := value[position:]:
        # Some senders encode the whole field, addresses and all.
        mailboxes.extend(_mailboxes(rest if "@" in value else decode_words(rest)))
    return mailboxes


def _mailboxes(value: str) -> Iterator[Mailbox]:
    phrase: list[str] = []  # The entry so far, as a name.
    spec: list[str] = []  # The same, as an address without angle brackets.
    comment = ""
    has_group = ";" in value
    for token in _TOKEN.finditer(value + " ,"):
        kind, text = token.lastgroup, token[0]
        if kind == "angle":
            if address := _address_in(_COMMENT.sub("", token["angle"])):
                yield address, _display_name("".join(phrase).strip(", "))
            phrase, spec, comment = [], [], ""
        elif kind == "separator":
            written = "".join(spec)
            address = _address_in(written) if text != ":" else None
            if address:
                rest = written.replace(address, "", 1) if address in written else ""
                yield address, _display_name(comment or rest.replace('"', "").strip("' "))
            if address or (has_group and text != ","):
                phrase = []
            else:
                phrase.append(text)  # It may belong to a name: `Doe, Jo <jo@x.org>`.
            spec, comment = [], ""
        elif kind == "comment":
            comment = unescape(text[1:-1])
            phrase.append(text)
        elif kind == "gap":
            phrase.append(text if text == "(" else " ")
            spec.append(" ")
        else:
            phrase.append(unescape(text[1:-1]) if kind == "quoted" else text)
            spec.append(text)


def _address_in(text: str) -> str | None:
    if "@" not in text:
        return None
    words = _WORD.findall(_LOOSE_JOINT.sub(r"\1\2", " ".join(text.split())))
    # A quoted address is a name if a real one stands beside it.
    candidates = chain(words, (word.strip('"') for word in words))
    return next(filter(None, map(_address, candidates)), None)


def _address(word: str) -> str | None:
    if word[:1] == word[-1:] == "'":
        word = word[1:-1]
    local, _, domain = word.rpartition("@")
    if '"' not in local:
        local = local.rpartition(":")[2]  # After a source route, or `mailto:`.
    elif re.fullmatch(r'"[\w.+-]++"', local):
        local = local[1:-1]
    if not local or not domain or '"' in domain:
        return None
    return decode_words(f"{local}@{domain}")


def _display_name(phrase: str) -> str:
    return " ".join(decode_words(phrase).split())
