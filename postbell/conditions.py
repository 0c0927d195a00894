"""A sink's `when`: a JMESPath expression over the event, with two functions of our own."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import takewhile
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.functions import Functions, signature
from jmespath.parser import ParsedResult

from postbell.errors import Undeliverable


class _Functions(Functions):
    @signature({"types": ["string", "null"]})
    def _func_lower(self, text: str | None) -> str:
        return (text or "").lower()

    @signature({"types": ["string", "array", "null"]}, {"types": ["string"]})
    def _func_like(self, texts: str | list[str] | None, glob: str) -> bool:
        """Whether the text, or any in the list, fits the glob, whatever its case."""
        listed = [texts] if isinstance(texts, str) else texts or []
        return any(fnmatchcase(text.casefold(), glob.casefold()) for text in listed if text)


_OPTIONS = jmespath.Options(custom_functions=_Functions())
_CHAINS = (
    "subexpression",
    "index_expression",
    "pipe",
    "projection",
    "filter_projection",
    "value_projection",
)
"""Nodes in which only the first child reads the event; the others read its result."""


@lru_cache(maxsize=1000)
def compile_condition(expression: str) -> ParsedResult:
    """Raises ValueError for bad syntax, and for a call that could never work."""
    try:
        compiled = jmespath.compile(expression)
    except (JMESPathError, RecursionError) as error:
        raise ValueError(
            f"is no JMESPath expression; write text as 'text' and numbers as `1`. {error}"
        ) from None
    _check_calls(compiled.parsed)
    return compiled


def _check_calls(node: Any) -> None:
    if not isinstance(node, dict):
        return
    if node["type"] == "function_expression":
        name, given = node["value"], len(node["children"])
        function = _Functions.FUNCTION_TABLE.get(name)
        if function is None:
            raise ValueError(f"calls {name}(), which is no JMESPath function, `like` or `lower`")
        arguments = function["signature"]
        if given != len(arguments) and not arguments[-1].get("variadic"):
            raise ValueError(f"calls {name}() with {given} argument(s); it takes {len(arguments)}")
    for child in node["children"]:
        _check_calls(child)


def paths_read(expression: str) -> Iterator[tuple[str, ...]]:
    """The leading keys of each path that the expression follows from the event's top."""
    return _paths(compile_condition(expression).parsed)


def _paths(node: Any) -> Iterator[tuple[str, ...]]:
    kind, children = node["type"], node["children"]
    if kind == "field":
        yield (node["value"],)
    elif kind == "subexpression" and children[0]["type"] == "field":
        keys = list(takewhile(lambda child: child["type"] == "field", children))
        # In `data.to[0]`, the key `to` is the start of the node that follows.
        following = children[len(keys) :][:1]
        rests = [path for child in following for path in _paths(child)]
        for rest in rests or [()]:
            yield (*(key["value"] for key in keys), *rest)
    elif kind not in ("expref", "slice"):
        for child in children[:1] if kind in _CHAINS else children:
            yield from _paths(child)


def holds(expression: str, event: dict[str, Any]) -> bool:
    """Raises `Undeliverable` if the expression cannot be applied to this event."""
    try:
        result = compile_condition(expression).search(event, _OPTIONS)
    except JMESPathTypeError as error:  # Its own text would quote the event.
        raise Undeliverable(
            f"`when` gave {error.function_name}() a value of type {error.actual_type}; "
            f"it takes {' or '.join(error.expected_types)}."
        ) from None
    except Exception as error:  # No expression may stop a commit.
        raise Undeliverable(f"`when` failed on this event ({type(error).__name__}).") from None
    # Unlike in Python, zero is true in JMESPath.
    return result is not False and result not in (None, "", [], {})
