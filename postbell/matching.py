"""Which event types a `match` selects."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

OWN_PREFIX = "postbell."
"""Starts the types of Postbell's events about itself, which a sink has to ask for by name."""


def matches(patterns: Sequence[str], event_type: str) -> bool:
    """Whether any of the globs matches. `*` also spans dots."""
    is_own = event_type.startswith(OWN_PREFIX)
    return any(
        fnmatchcase(event_type, pattern)
        for pattern in patterns
        if not is_own or pattern.startswith(OWN_PREFIX)
    )
