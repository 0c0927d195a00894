"""Limits on connections and logins per host, which all workers and watchers share."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
import redis

from postbell.errors import NotYet
from postbell.sources.slots import HostLimits, InLine, Use
from postbell.store.client import Store
from postbell.store.encoding import short_hash
from postbell.store.jobs import LEASE_SECONDS

_LOOK_SECONDS = 0.25
_RENEWED_PER_CALL = 1000

log = logging.getLogger(__name__)


class _Entry(msgspec.Struct, frozen=True):
    limits: HostLimits
    use: Use
    token: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))


class RedisSlots:
    """While it holds any slot, a thread renews them and frees those that others wait for."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._held: dict[_Entry, RedisSlot] = {}
        self._lock = threading.Lock()
        self._is_tended = False

    def take(self, limits: HostLimits, source: str, use: Use) -> "RedisSlot":
        entry = _Entry(msgspec.structs.replace(limits, host=short_hash(limits.host, 16)), use)
        result = self.store.run(
            "take_slot", slot=entry, source=source, lease_ms=LEASE_SECONDS * 1000
        )
        if not result["taken"]:
            reason = "The limit on connections or logins is reached."
            raise NotYet(reason, retry_after=1) if result["soon"] else InLine(reason)
        with self._lock:
            slot = self._held[entry] = RedisSlot(self, entry)
            if not self._is_tended:
                self._is_tended = True
                threading.Thread(target=self._tend, name="slots", daemon=True).start()
        return slot

    def release(self, entry: _Entry) -> None:
        with self._lock:
            was_held = self._held.pop(entry, None)
        if was_held:
            with suppress(redis.RedisError):  # Its lease runs out.
                self.store.run("release_slot", slot=entry)

    def shortages(self, host: str | None = None) -> dict[str, int]:
        return dict(self.store.run("count_shortages", host=host)["shortages"])

    def _tend(self) -> None:
        renewed = time.monotonic()
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._lock:
                if not self._held:
                    self._is_tended = False
                    return
            try:
                if time.monotonic() - renewed > LEASE_SECONDS / 4:
                    self._renew()
                    renewed = time.monotonic()
                self._give_way()
            except Exception as error:  # Without this thread, the leases would run out.
                log.debug("slots.unavailable %s", type(error).__name__)

    def _renew(self) -> None:
        entries = list(self._held)
        for first in range(0, len(entries), _RENEWED_PER_CALL):
            with self._lock:  # Or a slot released meanwhile would be counted again.
                held = [it for it in entries[first : first + _RENEWED_PER_CALL] if it in self._held]
                self.store.run("renew_slots", slots=held, lease_ms=LEASE_SECONDS * 1000)

    def _give_way(self) -> None:
        if shortages := self.shortages():
            for entry, slot in self._held.copy().items():
                if shortages.get(entry.limits.host) and slot.give_way and slot.give_way():
                    shortages[entry.limits.host] -= 1


class RedisSlot:
    def __init__(self, slots: RedisSlots, entry: _Entry) -> None:
        self.give_way: Callable[[], bool] | None = None
        self._slots = slots
        self._entry = entry

    def is_wanted(self) -> bool:
        try:
            return bool(self._slots.shortages(self._entry.limits.host))
        except redis.RedisError:
            return False

    def await_login(self) -> None:
        limits = self._entry.limits
        if limits.logins:
            booked = self._slots.store.run("book_login", limits=limits, token=secrets.token_hex(8))
            time.sleep(booked["wait_ms"] / 1000)

    def release(self) -> None:
        self._slots.release(self._entry)
