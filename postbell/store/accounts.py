"""The sources that were added at run time, encrypted, and the record of changes to sources."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import msgspec

from postbell.errors import PostbellError
from postbell.store import keys
from postbell.store.client import Store

_CHUNK = 2000
_BEGINNING = b"0-0"


class Overtaken(PostbellError):
    """Another request changed the account since it was read."""


class Push(msgspec.Struct, array_like=True, frozen=True):
    """What watchers and API servers must know of an account without decrypting it."""

    version: str
    connections: int
    listeners: tuple[str, ...]
    paths: tuple[str, ...]


class Write(msgspec.Struct):
    name: str
    expected: str
    """The sealed account that this replaces; empty for a new one."""
    sealed: str
    """Empty to remove the account."""
    push: str = ""
    """A `Push` as JSON, if the account needs a watcher or an API server."""
    vault_scope: str = ""


class Clash(msgspec.Struct, array_like=True):
    name: str
    path: str
    """The URL that is taken; empty if it is the name."""


def write(store: Store, writes: Sequence[Write]) -> list[Clash]:
    """All of them, or none if there is a clash."""
    result = store.run("write_accounts", writes=writes)
    if name := result.get("overtaken"):
        raise Overtaken(f"Another request is changing {name!r}; try again.")
    return msgspec.convert(list(result["clashes"]), list[Clash])


def _read_many(store: Store, key: str, names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    for start in range(0, len(names), _CHUNK):
        chunk = names[start : start + _CHUNK]
        found = zip(chunk, store.redis.hmget(key, chunk), strict=True)
        yield from ((name, value) for name, value in found if value)


def read_sealed(store: Store, names: Sequence[str]) -> dict[str, str]:
    """A damaged one, which may hold any bytes, fails only when it is opened."""
    found = _read_many(store, keys.ACCOUNTS, names)
    return {name: sealed.decode(errors="replace") for name, sealed in found}


def account_names(store: Store) -> list[str]:
    return sorted(name.decode() for name in store.redis.hkeys(keys.ACCOUNTS))


def count_accounts(store: Store) -> int:
    return int(store.redis.hlen(keys.ACCOUNTS))


def is_account(store: Store, name: str) -> bool:
    return bool(store.redis.hexists(keys.ACCOUNTS, name))


def any_needs_watcher(store: Store) -> bool:
    return int(store.redis.hget(keys.STORE, "watched_accounts") or 0) > 0


def touch(store: Store, names: Collection[str]) -> None:
    """Have the watchers look at these sources afresh, as after a pause or a new sign-in."""
    store.run("touch_sources", names=list(names))


class Changes(NamedTuple):
    names: set[str]
    pushes: dict[str, Push]
    """Of those names; after a gap, of all accounts."""
    has_gap: bool
    """Whether names may be missing: at first, after a large import, or if Redis lost writes."""


class ChangeFeed:
    """One process's place in the record of changes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._position = _BEGINNING

    def read(self) -> Changes:
        client = self._store.redis
        entries = client.xrange(keys.SOURCE_CHANGES, self._position)
        has_gap = (entries[0][0] if entries else _BEGINNING) != self._position
        names = {fields[b"name"].decode() for at, fields in entries if at != self._position}
        if has_gap:
            found = [(name.decode(), it) for name, it in client.hgetall(keys.ACCOUNT_PUSH).items()]
        else:
            found = list(_read_many(self._store, keys.ACCOUNT_PUSH, list(names)))
        self._position = entries[-1][0] if entries else _BEGINNING
        pushes = {name: msgspec.json.decode(push, type=Push) for name, push in found}
        return Changes(names, pushes, has_gap)
