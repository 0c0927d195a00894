"""The error for a name or id that nothing has."""

from collections.abc import Collection
from difflib import get_close_matches

from postbell.errors import PostbellError


class NotFound(PostbellError):
    """A request names something that does not exist."""


def require_name(kind: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        similar = get_close_matches(name, names, n=1)
        hint = f"Did you mean {similar[0]!r}?" if similar else "`postbell status` lists them."
        raise NotFound(f"There is no {kind} named {name!r}. {hint}")
