"""A Redis that Sentinel may replace with one of its replicas.

Redis answers a write before its replicas have it, and a replaced master goes on taking writes
for some seconds. So a script counts as done only once every replica in working order has it.
"""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import redis
from redis.commands.core import Script
from redis.sentinel import MasterNotFoundError, Sentinel

from postbell.config.sentinel_url import SentinelUrl

_SENTINEL_SECONDS = 1
_LONGEST_SILENCE = 10
"""A master that has lost power closes no connection; only a timeout leads to the new one."""
_REPLICA_MS = 2000
_RECOUNT_SECONDS = 3
_MOST_CONNECTIONS = 4000
"""This pool raises when it is full, so it has room for every thread of the largest worker."""


def sentinel_options(url: SentinelUrl) -> dict[str, Any]:
    """For redis-py's connections to the Sentinels themselves."""
    timeouts = {"socket_timeout": _SENTINEL_SECONDS, "socket_connect_timeout": _SENTINEL_SECONDS}
    return url.sentinel_login | _tls_options(url) | timeouts


def _tls_options(url: SentinelUrl) -> dict[str, Any]:
    return {} if url.tls is None else {"ssl": True, **url.tls}


def _is_in_working_order(replica: dict[str, Any]) -> bool:
    is_down = replica["is_sdown"] or replica["is_disconnected"]
    return not is_down and replica["master-link-status"] == "ok"


class _Sentinels(Sentinel):
    def discover_master(self, service_name: str) -> Any:
        try:
            return super().discover_master(service_name)
        except MasterNotFoundError as error:
            # Its text lists every option of every connection, with each one's fault behind it.
            faults = sorted(set(re.findall(r"> - ([^<]*?)(?:, (?=<)|$)", str(error))))
            raise MasterNotFoundError(
                " ".join([f"No Sentinel knows a working master named {service_name}.", *faults])
            ) from None


class ReplicatedRedis:
    def __init__(self, url: SentinelUrl, timeout: float) -> None:
        self._name = url.master_name
        manager: Any = _Sentinels(url.sentinels, sentinel_kwargs=sentinel_options(url))
        self._manager = manager
        self._sentinels = list(self._manager.sentinels)  # The manager reorders its own list.
        self.redis = self._manager.master_for(
            url.master_name,
            db=url.database,
            max_connections=_MOST_CONNECTIONS,
            socket_timeout=min(timeout, _LONGEST_SILENCE),
            socket_connect_timeout=min(timeout, 5),
            **url.login,
            **_tls_options(url),
        )
        self._replicas = 1
        self._recount_at = 0.0

    def run(self, script: Script, args: Sequence[bytes]) -> Any:
        with self.redis.client() as client:  # WAIT covers the writes of its own connection.
            master = client.connection.host, client.connection.port
            if time.monotonic() >= self._recount_at:
                self._recount(master)
            reply = script(args=args, client=client)
            copies = client.wait(self._replicas, _REPLICA_MS) if self._replicas else 0
            if copies < self._replicas:
                self._recount(master)
            if copies < self._replicas:
                self.redis.connection_pool.disconnect(inuse_connections=False)
                client.connection.disconnect()  # The next one asks who the master is.
                raise redis.ConnectionError(
                    "A replica did not confirm the write; a failover may be under way."
                )
            return reply

    def _recount(self, master: tuple[str, int]) -> None:
        """The count stays unless most Sentinels answer, and know of no other master."""
        self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        views = []
        for sentinel in self._sentinels:
            with suppress(redis.RedisError):
                # In this order, a failover that has changed the replicas shows in the state.
                replicas = sentinel.sentinel_slaves(self._name)
                if state := sentinel.sentinel_masters().get(self._name):
                    views.append((state, sum(map(_is_in_working_order, replicas))))
        if len(views) <= len(self._sentinels) / 2:
            return
        epoch = max(state["config-epoch"] for state, _ in views)
        newest = [(state, count) for state, count in views if state["config-epoch"] == epoch]
        if all(
            (state["ip"], state["port"]) == master and "failover" not in state["flags"]
            for state, _ in newest
        ):
            self._replicas = max(count for _, count in newest)

    def close(self) -> None:
        self._manager.close()
