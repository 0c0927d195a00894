"""The error for a name or id that nothing has."""

from collections.abc import Collection
from difflib import get_close_matches

from postbell.errors import PostbellError
from postbell.store.client import Store
from postbell.store.jobs import Kind
from postbell.store.status import is_job, some_job_names

_MOST_COMPARED = 200


class NotFound(PostbellError):
    """A request names something that does not exist."""


def require_name(kind: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        similar = get_close_matches(name, names, n=1)
        hint = f"Did you mean {similar[0]!r}?" if similar else "`postbell status` lists them."
        raise NotFound(f"There is no {kind} named {name!r}. {hint}")


def names_to_suggest(store: Store, kind: Kind) -> set[str]:
    """None among very many, where comparing is slow and some name is always close."""
    names = some_job_names(store, kind, _MOST_COMPARED + 1)
    return set(names) if len(names) <= _MOST_COMPARED else set()


def require_job(store: Store, kind: Kind, name: str) -> None:
    if not is_job(store, kind, name):
        require_name(kind, name, names_to_suggest(store, kind))
