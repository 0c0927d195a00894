"""A limit on the depth of JSON from outside, before any code recurses into it."""

from typing import Any


def is_too_deep(value: Any, most_levels: int) -> bool:
    """Each list or object is one level."""
    level: list[Any] = [[value]]
    for _ in range(most_levels + 1):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, (dict, list))
        ]
        if not level:
            return False
    return True
