"""A header block: where it ends, its fields, and the text in them."""

import binascii
import re

from postbell.mail.charsets import decode_text, encode_text
from postbell.mail.transfer import decode_base64

Fields = dict[str, list[str]]
"""Values by lower-case name, in order, one character for each byte. Few are ever read, so they are
left folded until `first` or `unfolded_values` asks for them."""

_NAME = r"[!#-9;?A-~]++"
_FIELD_START = rf"{_NAME}[ \t]*+:"
_FIELD = re.compile(rf"^({_NAME})[ \t]*+:(.*+(?>\n[ \t].*+)*+)", re.M)
_FIELD_RUN = re.compile(rf"(?>{_FIELD_START}.*+(?>\n[ \t].*+)*+\n?)*+".encode())
_BLANK_LINE = re.compile(rb"\n\r?\n")
_WELL_KNOWN_FIELD = re.compile(
    rb"^(?:from|to|cc|bcc|subject|date|sender|received|references|return-path|mime-version"
    rb"|message-id|(?:in-)?reply-to|(?:content|list|x)-[\w-]++)[ \t]*+:",
    re.M | re.I,
)
_LOST_FOLD = re.compile(rf"(?:[;,]\r?\n(?!{_FIELD_START}|--)|\n(?==\?))(?=\S)".encode())
_NOT_BASE64_LINE = re.compile(rb"[A-Za-z0-9+/=]*+[ \t]*+[^A-Za-z0-9+/=\s]|\S++ ++\S")

ENCODED_WORD = r"=\?([^?\s]{0,60})\?([bBqQ])\?((?>[^?]|\?(?!=|[bBqQ]\?))*+)\?="
_ENCODED_WORD = re.compile(ENCODED_WORD)


def split_header(raw: bytes, start: int, end: int) -> tuple[bytes, int]:
    """The header block of the entity at `raw[start:end]`, and the position of its body."""
    stop = _end_of_fields(raw, start, end)
    if stop == end:
        return raw[start:end], end
    if raw.startswith(b"\r\n", stop, end):
        return raw[start:stop], stop + 2
    if raw.startswith(b"\n", stop, end):
        return raw[start:stop], stop + 1
    return _split_broken_header(raw, start, end)


def _end_of_fields(raw: bytes, start: int, end: int) -> int:
    run = _FIELD_RUN.match(raw, start, end)
    return run.end() if run else start


def _split_broken_header(raw: bytes, start: int, end: int) -> tuple[bytes, int]:
    """A line that is no field is junk if a well-known field follows; else it starts the body."""
    blank = _BLANK_LINE.search(raw, start, end)
    block = raw[start : blank.start() + 1 if blank else end]
    resume = 0
    for field in _WELL_KNOWN_FIELD.finditer(block.partition(b"\n--")[0]):
        resume = field.start()
    stop = _end_of_fields(block, resume, len(block))
    while stop and (fold := _LOST_FOLD.search(block, max(0, stop - 3), stop + 200)):
        if fold.end() != stop:
            break
        stop = _end_of_fields(block, block.find(b"\n", stop) + 1 or len(block), len(block))
    header = _LOST_FOLD.sub(rb"\g<0> ", block[:stop])
    # Junk before a base64 body would shift all of its bytes.
    is_junk = b"base64" in header.lower() and _NOT_BASE64_LINE.match(block, stop)
    if blank and (stop == len(block) or is_junk):
        return header, blank.end()
    return header, start + stop


def read_fields(header: bytes) -> Fields:
    fields: Fields = {}
    for name, value in _FIELD.findall(header.decode("latin-1")):
        fields.setdefault(name.lower(), []).append(value)
    return fields


def _unfolded(value: str) -> str:
    if "\n" in value:
        value = value.replace("\r", "").replace("\n", "")
    return value.strip(" \t\r")


def first(fields: Fields, name: str) -> str:
    return _unfolded(fields[name][0]) if name in fields else ""


def unfolded_values(fields: Fields, name: str) -> str:
    """One to a line."""
    return "\n".join(map(_unfolded, fields[name]))


def decode_bytes(value: str, charset: str) -> str:
    """Read a value's unencoded 8-bit text: as UTF-8 if it is that, else in the body's charset."""
    if value.isascii() and "\x1b" not in value:
        return value
    data = value.encode("latin-1")
    if data.isascii():
        return decode_text(data, "")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return decode_text(data, "" if charset.lower().startswith("utf") else charset)


def decoded_values(fields: Fields, name: str, charset: str) -> list[str]:
    """`decode_bytes` for a field that may be repeated, guessing its charset only once."""
    if name not in fields:
        return []
    return decode_bytes(unfolded_values(fields, name), charset).split("\n")


def decode_words(text: str) -> str:
    """Decode RFC 2047 encoded words, wherever they stand."""
    if "=?" not in text:
        return text
    pieces: list[str] = []
    # Neighbours are decoded together, because senders split characters between words.
    run: list[bytes] = []
    run_charset, position = "", 0
    for word in _ENCODED_WORD.finditer(text):
        charset, content = _word_content(*word.groups())
        between = text[position : word.start()]
        if run and between.isspace():
            between = ""
        if run and (between or charset != run_charset):
            pieces.append(decode_text(b"".join(run), run_charset))
            run = []
        if between:
            pieces.append(_unencoded(between))
        run.append(content)
        run_charset, position = charset, word.end()
    if run:
        pieces.append(decode_text(b"".join(run), run_charset))
    if rest := text[position:]:
        pieces.append(_unencoded(rest))
    return "".join(pieces)


def _unencoded(text: str) -> str:
    """It may still be ISO-2022-JP, or start with a byte order mark."""
    return decode_text(text.encode(), "utf-8")


def _word_content(charset: str, encoding: str, content: str) -> tuple[str, bytes]:
    charset = charset.partition("*")[0].lower()  # RFC 2231 puts a language after the star.
    if encoding in "bB":
        return charset, decode_base64(content.encode())
    # Unencoded characters within a word are text by now, and go back into the word's charset.
    return charset, binascii.a2b_qp(encode_text(content, charset), header=True)


def header_text(value: str, charset: str) -> str:
    return decode_words(decode_bytes(value, charset))
