"""Notices a template that YAML took for a comment, because it has no quotes."""

import codecs
import re
from functools import cached_property
from typing import Any

from postbell.config.problems import KeyPath

QUOTE_TEMPLATE = "YAML reads an unquoted # as the start of a comment; put the value in quotes"
UNQUOTED_IN_BRACKETS = re.compile(rb"""(?>[^#'"]|"[^"]*"|'[^']*')*+#+root\b""")

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
# A comment that is meant as one has a space after its #.
_COMMENT = re.compile(r",?[ \t]+(#+[^\s#].*)")
_PLACEHOLDER = re.compile(r"[#$]root\b")


class Comments:
    def __init__(self, content: bytes) -> None:
        self._content = content

    @cached_property
    def _lines(self) -> list[str]:
        is_wide = self._content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = self._content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
        return [*_LINE_BREAK.split(text), ""]

    def cutting_short(self, scalar: Any, path: KeyPath) -> int | None:
        """The line of the comment after this scalar, if it was meant as part of a sink's value."""
        if scalar.style in ("|", ">") or not path or not str(path[0]).startswith(("sink", "x-")):
            return None
        line: int = scalar.end_mark.line
        comment = _COMMENT.match(self._lines[line], scalar.end_mark.column)
        if not comment:
            return None
        is_empty = not scalar.value and not scalar.style
        is_value = _PLACEHOLDER.search(comment[1]) or (is_empty and "payload" in path[2:-1])
        return line + 1 if is_value else None
