"""A mail's MIME structure, flattened to the parts that hold content."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from postbell.mail.headers import Fields, first, read_fields, split_header
from postbell.mail.parameters import parameter_text, read_parameters
from postbell.mail.transfer import decode_transfer, is_prose

MAX_PARTS = 10_000
MAX_DEPTH = 50
MAX_HEADER_BYTES = 4_000_000
"""For the mail's header block and those of its parts together."""
MAX_FALSE_BOUNDARIES = 1_000_000

_LONGEST_LINE = 1000
_PADDING = re.compile(rb"(?>\xef\xbb\xbf|[\s\0])*+")
_CONTENT_TYPE = re.compile(r"""["'\s]*+(?:\([^)]*+\)\s*+)?([\w.+-]++)\s*+/\s*+([\w.+-]++)""", re.A)
_DELIMITER_END = re.compile(rb"(--)?[ \t\r]*+(?:\n|\Z)")
_ANY_DELIMITER = re.compile(rb"^--(\S[^\r\n]{0,200})\r?\ncontent-", re.M | re.I)


@dataclass(slots=True)
class Part:
    fields: Fields
    content_type: str
    parameters: dict[str, str]
    content: bytes
    parents: tuple[str, ...]
    """The types of the multiparts around it, outermost first."""


class Structure:
    """Reads one mail. An attached message is one part, and is not opened."""

    def __init__(self, raw: bytes) -> None:
        self.parts: list[Part] = []
        self.unread: str | None = None
        """Why some of the content is not in `parts`."""
        self._header_bytes = 0
        self._entities = 0
        self._false_boundaries = 0
        raw = _with_line_feeds(raw)
        padding = _PADDING.match(raw)
        self.fields = self._read(raw, padding.end() if padding else 0, len(raw), ())

    def _read(self, raw: bytes, start: int, end: int, parents: tuple[str, ...]) -> Fields:
        fields, start = self._read_header(raw, start, end)
        declared = first(fields, "content-type")
        if known := _CONTENT_TYPE.match(declared):
            content_type = f"{known[1]}/{known[2]}".lower()
        elif parents[-1:] == ("multipart/digest",):
            content_type = "message/rfc822"
        else:
            content_type = "text/plain"
        parameters = read_parameters(declared)
        encoding = first(fields, "content-transfer-encoding").lower()

        if content_type.startswith("multipart/"):
            if len(parents) == MAX_DEPTH:
                self.unread = f"Parts nested more than {MAX_DEPTH} deep were not read."
                return fields
            inner = (*parents, content_type)
            if self._read_children(raw, start, end, _boundary(parameters), inner):
                return fields
            # The declared boundary never appears: the body has another one, or is just text.
            other = _ANY_DELIMITER.search(raw, start, end)
            if other and self._read_children(raw, start, end, other[1].rstrip(), inner):
                return fields
            content_type = "text/plain"

        content = raw[start:end]
        if not (encoding == "base64" and content_type.startswith("text/") and is_prose(content)):
            content = decode_transfer(content, encoding)
        self.parts.append(Part(fields, content_type, parameters, content, parents))
        return fields

    def _read_header(self, raw: bytes, start: int, end: int) -> tuple[Fields, int]:
        allowed = min(end, start + MAX_HEADER_BYTES - self._header_bytes)
        header, body_start = split_header(raw, start, allowed)
        self._header_bytes = min(MAX_HEADER_BYTES, self._header_bytes + body_start - start)
        if allowed < end and allowed - body_start < _LONGEST_LINE:
            self.unread = f"Reading stopped after {MAX_HEADER_BYTES:,} bytes of header fields."
            body_start = end
        return read_fields(header), body_start

    def _read_children(
        self, raw: bytes, start: int, end: int, boundary: bytes, parents: tuple[str, ...]
    ) -> bool:
        """Read a multipart's parts, and say whether it has any."""
        found = False
        for part_start, part_end in self._spans(raw, start, end, boundary):
            found = True
            self._entities += 1
            if self._entities > MAX_PARTS:
                self.unread = f"Reading stopped after {MAX_PARTS:,} parts."
                break
            self._read(raw, part_start, part_end, parents)
        return found

    def _spans(
        self, raw: bytes, start: int, end: int, boundary: bytes
    ) -> Iterator[tuple[int, int]]:
        if not boundary:
            return
        delimiter = b"\n--" + boundary
        opened = None
        position = max(0, start - 1)
        # A closing delimiter does not end the search: an inner multipart may reuse the boundary.
        while (line := raw.find(delimiter, position, end)) >= 0:
            position = line + len(delimiter)
            rest = _DELIMITER_END.match(raw, position, end)
            if not rest or (rest[1] and opened is None):
                self._false_boundaries += 1
                if self._false_boundaries > MAX_FALSE_BOUNDARIES:
                    self.unread = "Reading stopped after too many lines that resemble a boundary."
                    break
                continue
            if opened is not None:
                yield opened, max(opened, line - (raw[line - 1] == 13))
            opened = None if rest[1] else rest.end()
        if opened is not None:
            ending = 2 if raw.endswith(b"\r\n", opened, end) else raw.endswith(b"\n", opened, end)
            yield opened, end - ending


def _with_line_feeds(raw: bytes) -> bytes:
    """Mend a mail whose lines end in a bare CR, or were converted to CRLF twice."""
    first_return = raw.find(b"\r", 0, _LONGEST_LINE)
    if first_return < 0 or raw.startswith(b"\r\n", first_return):
        return raw
    if raw.startswith(b"\r\r\n", first_return):
        is_doubled = raw.count(b"\r\r\n") * 2 > raw.count(b"\n")
        return raw.replace(b"\r\r\n", b"\r\n") if is_doubled else raw
    if raw.count(b"\r") > 2 * raw.count(b"\n") and b"\n" not in raw[:first_return]:
        return raw.replace(b"\r\n", b"\r").replace(b"\r", b"\r\n")
    return raw


def _boundary(parameters: dict[str, str]) -> bytes:
    boundary = parameters.get("boundary") or parameter_text(parameters, "boundary")
    return boundary.encode("latin-1", "replace").rstrip()
