"""Removes known secrets from text that is about to be logged, stored or shown."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

MASK = "***"

_SHORT = 8
"""A secret with fewer characters is masked only as a whole word: `test` is not in `latest`."""

# Dots and hyphens join words, as in 127.0.0.1; escapes such as \n and %20 part them.
_WORD_START = re.compile(r"(?<!\w)(?<!\w[.-])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?=\W)")
_WORD_GOES_ON = re.compile(r"(?<=\w)[.-]?\w")


def printable(text: str) -> str:
    """One line, with no control character that a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def _spellings(secret: str) -> set[str]:
    """The secret as it is, and as URLs, JSON, IMAP and Python's `repr` write it."""
    if secret.isascii() and secret.isalnum():
        return {secret}
    raw = secret.encode(errors="surrogateescape")
    return {
        secret,
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        repr(secret)[1:-1],
        repr(raw)[2:-1],
    }


class Redactor:
    """Looks pieces of the text up among the secrets, so their number does not slow it."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets: set[str] = set()
        self._short_lengths: frozenset[int] = frozenset()
        self._lengths_by_start: dict[str, frozenset[int]] = defaultdict(frozenset)
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Sets that another thread may be going through are replaced, not changed."""
        for form in (form for secret in secrets if secret.strip() for form in _spellings(secret)):
            self._secrets.add(form)
            if len(form) < _SHORT:
                self._short_lengths |= {len(form)}
            else:
                self._lengths_by_start[form[:_SHORT]] |= {len(form)}

    def __call__(self, text: str) -> str:
        pieces: list[str] = []
        done = 0
        for start, end in sorted([*self._long_spans(text), *self._short_spans(text)]):
            if start >= done:
                pieces += text[done:start], MASK
            done = max(done, end)
        return "".join(pieces) + text[done:]

    def _long_spans(self, text: str) -> Iterator[tuple[int, int]]:
        for start in range(len(text) if self._lengths_by_start else 0):
            for length in self._lengths_by_start.get(text[start : start + _SHORT], ()):
                if text[start : start + length] in self._secrets:
                    yield start, start + length

    def _short_spans(self, text: str) -> Iterator[tuple[int, int]]:
        for word in _WORD_START.finditer(text) if self._short_lengths else ():
            for length in self._short_lengths:
                start, end = word.start(), word.start() + length
                if text[start:end] in self._secrets and not _WORD_GOES_ON.match(text, end):
                    yield start, end
