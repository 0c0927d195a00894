"""Keeps this process's leases alive for as long as their turns last."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from postbell.store import jobs
from postbell.store.client import Store
from postbell.store.jobs import LEASE_SECONDS, Lease, Turn


class Leases:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._ends: dict[Lease, float] = {}
        self._changed = threading.Condition()

    @cached_property
    def home(self) -> str:
        """This worker's id. It is made at its first use, which is after the fork."""
        return secrets.token_hex(6)

    @contextmanager
    def turn(
        self,
        lease: Lease,
        queue: str,
        account: str | None = None,
        *,
        home: str | None = None,
        passed: bool = False,
    ) -> Iterator[Turn | None]:
        """Yields None if the job is not to be had. The caller ends the turn in the store."""
        with self._changed:
            self._ends[lease] = time.monotonic() + LEASE_SECONDS
        try:
            yield jobs.begin_turn(self._store, lease, queue, account, home=home, passed=passed)
        finally:
            with self._changed:
                del self._ends[lease]
                self._changed.notify_all()

    def is_valid(self, lease: Lease) -> bool:
        """False once the lease may have run out, as after this process was frozen."""
        return time.monotonic() < self._ends[lease]

    def renew(self) -> None:
        asked = time.monotonic()
        with self._changed:
            leases = list(self._ends)
        if leases:
            renewed = jobs.renew_leases(self._store, leases)
            with self._changed:
                for lease, is_held in zip(leases, renewed, strict=True):
                    if is_held and lease in self._ends:
                        self._ends[lease] = asked + LEASE_SECONDS

    def hand_back(self, grace: float) -> None:
        """Wait for the turns to end; free the jobs of those that do not, for other workers."""
        with self._changed:
            self._changed.wait_for(lambda: not self._ends, grace)
            leases = list(self._ends)
        for lease in leases:
            jobs.end_turn(self._store, lease, delay=0)
