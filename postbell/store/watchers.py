"""Which watcher listens to which source.

Each watcher holds one lease. A source belongs to the lease holder that ranks it highest among
those that know it and have room, so a watcher that comes or goes moves only its own share.
Every watcher works that out for itself, from the same facts.
"""

import secrets
from collections import Counter
from collections.abc import Mapping

import msgspec

from postbell.store import keys
from postbell.store.client import Store
from postbell.store.encoding import short_hash
from postbell.store.jobs import LEASE_SECONDS


class _Offer(msgspec.Struct):
    capacity: int
    """In connections."""
    sources: dict[str, int]
    """Those of its config file, each with its connections. All watchers know the accounts."""


class WatcherLease:
    def __init__(self, store: Store, sources: Mapping[str, int], capacity: int) -> None:
        self.unwatched = 0
        """How many sources no watcher has room for."""
        self._store = store
        self._id = secrets.token_hex(8)
        self._offer = _Offer(capacity, dict(sources))
        self._offers: dict[str, _Offer] = {}
        self._accounts: dict[str, int] = {}
        self._owners: dict[str, str] = {}
        self._loads: Counter[str] = Counter()
        self._share: set[str] = set()
        self._is_crowded = False
        self._is_outdated = True

    def set_account(self, name: str, connections: int) -> None:
        """With no connections, it is not to be watched."""
        before = self._accounts.pop(name, 0)
        if connections:
            self._accounts[name] = connections
        if connections == before or self._is_outdated:
            return
        if owner := self._owners.pop(name, None):
            self._loads[owner] -= before
            self._share.discard(name)
        if connections:
            self._place(name)
        # Once a watcher is full, the order matters, and all must use the same.
        self._is_outdated = self._is_crowded

    def renew(self) -> set[str]:
        """Returns the sources that are this watcher's now."""
        watchers = self._announce()
        if self._id not in watchers:
            watchers = self._announce(offer=msgspec.json.encode(self._offer).decode())
        if watchers != self._offers.keys():
            self._offers = {
                watcher.decode(): msgspec.json.decode(offer, type=_Offer)
                for watcher, offer in self._store.redis.hgetall(keys.WATCHERS).items()
            }
            self._is_outdated = True
        if self._is_outdated:
            self._place_all()
        return self._share

    def give_up(self) -> None:
        self._announce(leaving=True)

    def _announce(self, **args: object) -> set[str]:
        result = self._store.run(
            "announce_watcher", watcher=self._id, lease_ms=LEASE_SECONDS * 1000, **args
        )
        return set(result["watchers"])

    def _place_all(self) -> None:
        self._owners, self._loads, self._share = {}, Counter(), set()
        self._is_crowded = self._is_outdated = False
        self.unwatched = 0
        in_files = (offer.sources for offer in self._offers.values())
        for name in sorted(set(self._accounts).union(*in_files)):
            self._place(name)

    def _place(self, name: str) -> None:
        for watcher in sorted(self._offers, key=lambda it: short_hash(f"{it}:{name}", 8)):
            offer = self._offers[watcher]
            if not (connections := self._accounts.get(name) or offer.sources.get(name)):
                continue
            if self._loads[watcher] + connections <= offer.capacity:
                self._owners[name] = watcher
                self._loads[watcher] += connections
                if watcher == self._id:
                    self._share.add(name)
                return
            self._is_crowded = True
        self.unwatched += 1
