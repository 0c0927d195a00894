"""Keeps connections between polls, because logins are dear and providers punish frequent ones."""

import atexit
import math
import resource
import threading
from collections import OrderedDict
from collections.abc import Hashable
from functools import partial
from time import monotonic

from postbell.oauth.supply import TokenSupply
from postbell.sources.imap.connection import Connection
from postbell.sources.imap.settings import ImapSettings

_MOST_BYTES = 500_000_000
_CONNECTION_BYTES = 34_000
"""Measured with TLS and a chain of two certificates, without TLS's read buffer."""
_PER_KEY = 3
"""Sources on one account are polled at the same moment, and each would otherwise log in."""


def cache_key(settings: ImapSettings, tokens: TokenSupply | None) -> Hashable:
    return (
        settings.address,
        settings.security,
        settings.ca_file,
        settings.tls_ciphers,
        settings.username,
        tokens.source_name if tokens else settings.password,
        settings.limits,
    )


def _size(connection: Connection) -> int:
    return _CONNECTION_BYTES + connection.transport.buffer_bytes


class ConnectionCache:
    """A few idle connections for each key. Whoever takes one owns it."""

    def __init__(self, capacity: int | None = None, max_idle: float = 330) -> None:
        self._capacity = capacity
        self._max_idle = max_idle
        self._lock = threading.Lock()
        self._bytes = 0
        self._idle: OrderedDict[Hashable, tuple[Connection, float]] = OrderedDict()

    def take(self, key: Hashable) -> Connection | None:
        self.close_idle(self._max_idle)
        with self._lock:
            for number in range(_PER_KEY):
                if (key, number) in self._idle:
                    return self._remove((key, number))
        return None

    def put(self, key: Hashable, connection: Connection) -> None:
        connection.rest()
        # Accounts are polled in a cycle, so evicting the oldest would evict the next one needed.
        with self._lock:
            fits = len(self._idle) < self._room() and self._bytes + _size(connection) <= _MOST_BYTES
            for number in range(_PER_KEY):
                if fits and (key, number) not in self._idle:
                    self._idle[key, number] = connection, monotonic()
                    self._bytes += _size(connection)
                    if connection.slot:
                        connection.slot.give_way = partial(self._evict, (key, number), connection)
                    return
        connection.close()

    def close_idle(self, seconds: float = 0) -> None:
        """Close the connections that have been idle for this long."""
        expired, limit = [], monotonic() - seconds
        with self._lock:
            while self._idle and next(iter(self._idle.values()))[1] <= limit:
                expired.append(self._remove(next(iter(self._idle))))
        for connection in expired:
            connection.close()

    def _evict(self, place: Hashable, connection: Connection) -> bool:
        """False if a poll has taken the connection."""
        with self._lock:
            if place not in self._idle or self._idle[place][0] is not connection:
                return False
            self._remove(place)
        connection.close()
        return True

    def _remove(self, place: Hashable) -> Connection:
        connection, _ = self._idle.pop(place)
        self._bytes -= _size(connection)
        if connection.slot:
            connection.slot.give_way = None
        return connection

    def _room(self) -> float:
        if self._capacity is not None:
            return self._capacity
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return math.inf if descriptors == resource.RLIM_INFINITY else descriptors // 2


connections = ConnectionCache()
atexit.register(connections.close_idle)
