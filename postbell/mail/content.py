"""Which parts of a mail are its text, its HTML and its attachments."""

import io
import re
from dataclasses import dataclass, field

from postbell.mail.charsets import decode_text, guess_charset
from postbell.mail.headers import decode_bytes, first, header_text
from postbell.mail.parameters import parameter_text, read_parameters
from postbell.mail.parts import Part
from postbell.mail.plain_text import unwrap_flowed

BODY_TYPES = ("text/plain", "text/html")

_META_CHARSET = re.compile(rb"""<meta\s[^<>]{0,200}?charset=["']?(?!utf-?16)([\w-]+)""", re.I)


@dataclass(slots=True)
class Attachment:
    filename: str | None
    content_type: str
    content_id: str | None
    inline: bool
    content: bytes


@dataclass(slots=True)
class Content:
    charset: str
    """The body's, which is the best guess for unencoded text in header fields."""
    text: list[Part] = field(default_factory=list)
    html: list[Part] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    is_html_first: bool = False
    """The HTML has no text version, and any text is an addition, such as a list's footer."""


def sort_parts(parts: list[Part]) -> Content:
    """A named text that is shown inline is both part of the body and an attachment."""
    content = Content(_body_charset(parts))
    named_html: list[Part] = []
    for part in parts:
        disposition = first(part.fields, "content-disposition")
        if disposition.startswith("=?"):  # Some senders encode the whole field.
            disposition = header_text(disposition, "").encode().decode("latin-1")
        filename = _filename(part, disposition, content.charset)
        kind = disposition.lstrip("\"' ").lower()
        is_attached = kind.startswith("attachment")
        is_body = not is_attached and part.content_type in BODY_TYPES
        if is_body and part.content_type == "text/plain":
            content.text.append(part)
        elif is_body and filename:
            named_html.append(part)
        elif is_body:
            content.html.append(part)
            if len(content.html) == 1:
                content.is_html_first = all(map(_is_blank, content.text))
        if filename or (part.content and not is_body):
            content_id = decode_bytes(first(part.fields, "content-id"), "").strip("<> ") or None
            inline = kind.startswith("inline") or (content_id is not None and not is_attached)
            content.attachments.append(
                Attachment(filename, part.content_type, content_id, inline, part.content)
            )
    if content.is_html_first and _is_alternative(content.html[0]):
        content.is_html_first = all(map(_is_blank, filter(_is_alternative, content.text)))
    content.html = content.html or named_html
    return content


def _is_blank(part: Part) -> bool:
    return not part.content or part.content.isspace()


def _is_alternative(part: Part) -> bool:
    return "multipart/alternative" in part.parents


def _body_charset(parts: list[Part]) -> str:
    if label := next(filter(None, map(_charset_label, parts)), ""):
        return label
    texts = (part.content for part in parts if part.content_type in BODY_TYPES)
    return next((guess_charset(text) for text in texts if not text.isascii()), "")


def _charset_label(part: Part) -> str:
    """Empty for ASCII, which says nothing about any other bytes."""
    label = part.parameters.get("charset", "").partition("(")[0]
    if label and label.lower() != "us-ascii":
        return label
    meta = part.content_type == "text/html" and _META_CHARSET.search(part.content, 0, 4096)
    return meta[1].decode() if meta else ""


def _filename(part: Part, disposition: str, charset: str) -> str | None:
    if not disposition and part.parameters.keys() <= {"charset"}:
        return None
    for value, key in (disposition, "filename"), (first(part.fields, "content-type"), "name"):
        # Decoded first: in Shift JIS and ISO-2022-JP, half a character can look like a quote.
        if name := parameter_text(read_parameters(decode_bytes(value, charset)), key).strip():
            return name
    return None


def joined_text(parts: list[Part]) -> str:
    """The parts' text, with LF as the line end."""
    return "\n".join([text for part in parts if (text := _text(part)) and not text.isspace()])


def _text(part: Part) -> str:
    parameters = part.parameters
    text = decode_text(part.content, _charset_label(part))
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    if part.content_type == "text/plain" and parameters.get("format", "").lower() == "flowed":
        return unwrap_flowed(text, delete_space=parameters.get("delsp", "").lower() == "yes")
    return text
