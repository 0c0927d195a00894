"""Keeps connections between polls, because logins are dear and providers punish frequent ones."""

import atexit
import resource
import threading
from collections import OrderedDict
from collections.abc import Hashable
from time import monotonic

from postbell.sources.imap.connection import Connection

_MOST_CONNECTIONS = 10_000
_PER_KEY = 3
"""Sources on one account are polled at the same moment, and each would otherwise log in."""


class ConnectionCache:
    """A few idle connections for each key. Whoever takes one owns it."""

    def __init__(self, capacity: int | None = None, max_idle: float = 330) -> None:
        self._capacity = capacity
        self._max_idle = max_idle
        self._lock = threading.Lock()
        self._idle: OrderedDict[Hashable, tuple[Connection, float]] = OrderedDict()

    def take(self, key: Hashable) -> Connection | None:
        self.close_idle(self._max_idle)
        with self._lock:
            for slot in range(_PER_KEY):
                if entry := self._idle.pop((key, slot), None):
                    return entry[0]
        return None

    def put(self, key: Hashable, connection: Connection) -> None:
        # Accounts are polled in a cycle, so evicting the oldest would evict the next one needed.
        with self._lock:
            for slot in range(_PER_KEY):
                if (key, slot) not in self._idle and len(self._idle) < self._room():
                    self._idle[key, slot] = connection, monotonic()
                    return
        connection.close()

    def close_idle(self, seconds: float = 0) -> None:
        """Close the connections that have been idle for this long."""
        expired, limit = [], monotonic() - seconds
        with self._lock:
            while self._idle and next(iter(self._idle.values()))[1] <= limit:
                expired.append(self._idle.popitem(last=False)[1][0])
        for connection in expired:
            connection.close()

    def _room(self) -> int:
        if self._capacity is not None:
            return self._capacity
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if descriptors == resource.RLIM_INFINITY:
            return _MOST_CONNECTIONS
        return min(descriptors // 2, _MOST_CONNECTIONS)


connections = ConnectionCache()
atexit.register(connections.close_idle)
