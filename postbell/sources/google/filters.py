"""The `filters` of Gmail and Calendar: rules that drop the items which they match."""

import html
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Self

from pydantic import Field, field_validator, model_validator

from postbell.settings import Settings, Text, setting


class Filter(Settings):
    """A subclass narrows `field` to the names that its items have."""

    field: str = Field(alias="in", description="The part of the item to look at.")
    contains: Text | None = setting(None, "Text to find there, in any case.")
    regex: Text | None = setting(None, "A regular expression to find there, in any case.")

    @field_validator("regex")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _has_a_test(self) -> Self:
        if not self.contains and not self.regex:
            raise ValueError("needs `contains` or `regex`")
        return self

    def matches(self, text: str) -> bool:
        text = _plain(text)
        if self.contains and _plain(self.contains).casefold() in text.casefold():
            return True
        return bool(self.regex and re.search(self.regex, text, re.IGNORECASE))


def is_dropped(filters: Iterable[Mapping[str, Filter]], text_of: Callable[[str], str]) -> bool:
    """`filters` is as in the config: a list of named rules."""
    return any(rule.matches(text_of(rule.field)) for named in filters for rule in named.values())


def _plain(text: str) -> str:
    return " ".join(html.unescape(text).split())
