"""Which watcher listens to which source.

Each watcher holds one lease. A source belongs to the lease holder that ranks it highest among
those whose config has it, so a watcher that comes or goes moves only its own share.
"""

import secrets
from collections.abc import Collection

import msgspec

from postbell.store import keys
from postbell.store.client import Store
from postbell.store.encoding import short_hash
from postbell.store.jobs import LEASE_SECONDS


class WatcherLease:
    def __init__(self, store: Store, names: Collection[str], capacity: int) -> None:
        self._store = store
        self._id = secrets.token_hex(8)
        # Watchers that cannot take all sources each offer different ones.
        self._names = sorted(names, key=lambda name: _rank(name, self._id))[-capacity:]
        self._watchers: set[str] = set()
        self._share: set[str] = set()

    def renew(self) -> set[str]:
        """Returns the sources that are this watcher's now."""
        watchers = self._announce()
        if self._id not in watchers:
            watchers = self._announce(names=msgspec.json.encode(self._names).decode())
        if watchers != self._watchers:
            self._share = self._compute_share()
            self._watchers = watchers
        return self._share

    def give_up(self) -> None:
        self._announce(leaving=True)

    def _announce(self, **args: object) -> set[str]:
        result = self._store.run(
            "announce_watcher", watcher=self._id, lease_ms=LEASE_SECONDS * 1000, **args
        )
        return set(result["watchers"])

    def _compute_share(self) -> set[str]:
        share = set(self._names)
        for watcher, names in self._store.redis.hgetall(keys.WATCHERS).items():
            share -= {
                name
                for name in share.intersection(msgspec.json.decode(names))
                if _rank(name, watcher.decode()) > _rank(name, self._id)
            }
        return share


def _rank(name: str, watcher: str) -> str:
    return short_hash(f"{watcher}:{name}", 8)
