"""Jira's field values and rich text, as the short values that events carry."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

# Data Center gives a person a `name` too, but that is their login.
_LABELS = ("displayName", "name", "value", "label", "emailAddress", "key", "filename")
_INLINE_PARENTS = ("paragraph", "heading", "codeBlock", "taskItem", "decisionItem", "caption")


def plain(value: Any) -> Any:
    """An object becomes its name, and a document its text."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "doc":
        return _text(value)
    for label in _LABELS:
        if value.get(label) is not None:
            return plain(value[label])
    return {key: plain(item) for key, item in value.items() if key != "self"}


def _text(node: Any) -> str:
    """A node of the Atlassian Document Format. Kinds that are unknown give the text inside."""
    match node:
        case {"type": "text", "text": str(text), "marks": list(marks)}:
            return text + "".join(_link_target(mark, text) for mark in marks)
        case {"type": "hardBreak"}:
            return "\n"
        case {"type": "date", "attrs": {"timestamp": str(milliseconds)}}:
            with suppress(ValueError, OverflowError, OSError):
                return datetime.fromtimestamp(int(milliseconds) / 1000, UTC).date().isoformat()
        case {"type": kind, "content": list(children)}:
            parts = map(_text, children)
            if kind in _INLINE_PARENTS:
                return "".join(parts)
            text = (" | " if kind == "tableRow" else "\n").join(parts)
            return f"- {text}" if kind == "listItem" else text
        case {"text": str(text)}:
            return text
        case {"attrs": dict(attributes)}:  # A mention, emoji, status, card or picture.
            labels = map(attributes.get, ("text", "shortName", "url", "alt"))
            return str(next(filter(None, labels), ""))
    return ""


def _link_target(mark: Any, text: str) -> str:
    match mark:
        case {"type": "link", "attrs": {"href": str(target)}} if target != text:
            return f" ({target})"
    return ""
