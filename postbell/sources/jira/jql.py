"""Narrows a user's query without changing what it means."""

import re

_QUOTED_OR_ORDER = re.compile(
    r""" "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | \\. | (?P<order>(?<![\w.-])order\s+by\b) """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


def narrowed_to(issue_id: int, jql: str) -> str:
    """A query that finds this issue if `jql` does, and no other."""
    orders = (found.start() for found in _QUOTED_OR_ORDER.finditer(jql) if found["order"])
    condition = jql[: next(orders, None)].strip()
    return f"({condition}) AND id = {issue_id}" if condition else f"id = {issue_id}"
