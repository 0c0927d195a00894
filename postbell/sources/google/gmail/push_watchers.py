"""Which sources watch a mailbox. It is in the vault, so every node can place a notification."""

import time
from contextlib import AbstractContextManager

import msgspec

from postbell.sources.base import Vault

WATCH_SECONDS = 7 * 86400
"""Gmail ends a watch that is not renewed for this long."""


class Wish(msgspec.Struct, frozen=True):
    """What one source asks of the watch."""

    topic: str
    label_ids: tuple[str, ...] = ()
    exclude_label_ids: tuple[str, ...] = ()

    @property
    def project(self) -> str:
        return self.topic.split("/")[1]


_Entries = dict[str, tuple[Wish, float]]


class Watchers:
    """A source counts for as long as its last watch can last."""

    def __init__(self, vault: Vault, address: str) -> None:
        self._vault = vault
        self._key = f"gmail watchers of {address.lower()}"

    def lock(self) -> AbstractContextManager[None]:
        return self._vault.lock(self._key)

    def wishes(self) -> dict[str, Wish]:
        """By the source's name."""
        return {name: wish for name, (wish, _) in self._entries().items()}

    def add(self, name: str, wish: Wish) -> None:
        self._store(self._entries() | {name: (wish, time.time() + WATCH_SECONDS)})

    def remove(self, name: str) -> None:
        self._store({other: entry for other, entry in self._entries().items() if other != name})

    def _entries(self) -> _Entries:
        entries = msgspec.json.decode(self._vault.get(self._key) or b"{}", type=_Entries)
        return {name: entry for name, entry in entries.items() if entry[1] > time.time()}

    def _store(self, entries: _Entries) -> None:
        self._vault.put(self._key, msgspec.json.encode(entries))
