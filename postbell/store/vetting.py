"""Checks at start-up that a Redis will keep what we store, and that its data is ours to read."""

import logging
import time
from typing import Any

import redis

from postbell.errors import ConfigError
from postbell.store import keys
from postbell.store.client import Store

FORMAT = 1

log = logging.getLogger(__name__)


def vet_store(store: Store, patience: float = 0) -> None:
    """Make sure that Redis answers, and that this release can read what it holds."""
    _wait_for_redis(store, patience)
    _vet_format(store)


def _wait_for_redis(store: Store, patience: float) -> None:
    """Wait `patience` seconds for an answer, and for as long as Redis is loading its data."""
    deadline = time.monotonic() + patience
    while True:
        try:
            store.redis.ping()
            return
        except redis.BusyLoadingError:
            pass
        except TypeError as error:  # redis-py passes the URL's options on unchecked.
            raise ConfigError(f"redis: the URL has an unknown option. {error}") from None
        except redis.AuthenticationError:
            raise ConfigError(
                "redis: the server refused the user or password in the URL."
            ) from None
        except redis.exceptions.NoPermissionError as error:
            raise ConfigError(f"redis: the user's ACL rule is too narrow. {error}") from None
        except redis.RedisError as error:
            if str(error).startswith("MISCONF"):
                raise ConfigError(
                    f"redis: the server cannot write to its disk, which may be full. {error}"
                ) from None
            if time.monotonic() >= deadline:
                raise ConfigError(
                    f"redis: cannot reach the server; check the URL. {error}"
                ) from None
        time.sleep(0.05)


def vet_server(store: Store) -> int | None:
    """Refuse a Redis that can lose our keys. Returns its `maxmemory`, if it has one."""
    try:
        info: dict[str, Any] = store.redis.info()
    except redis.ResponseError:
        log.warning("redis.unchecked: INFO is not allowed, so eviction and persistence are unknown")
        return None
    faults = []
    if int(str(info.get("redis_version", 7)).partition(".")[0]) < 7:
        faults.append(f"is version {info['redis_version']}; use 7.0 or newer")
    if info.get("redis_mode") == "sentinel":
        faults.append("is a Sentinel; write its URL as redis+sentinel://host:port/master_name")
    if info.get("role") == "slave":
        faults.append("is a replica; use its master, or a redis+sentinel:// URL")
    if info.get("cluster_enabled"):
        faults.append("is a cluster; use one with `cluster-enabled no`")
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        faults.append(f"may evict events ({policy}); set `maxmemory-policy noeviction`")
    if not info.get("aof_enabled", True):
        faults.append("would lose events in a restart; set `appendonly yes`")
    if faults:
        raise ConfigError("\n".join(f"redis: the server {fault}." for fault in faults))
    return info.get("maxmemory") or None


def _vet_format(store: Store) -> None:
    found = store.redis.hget(keys.STORE, "format")
    if found and int(found) != FORMAT:
        raise ConfigError(
            f"The store has format {int(found)}, but this Postbell reads format {FORMAT}; "
            "install the release that wrote it, or a newer one."
        )


def stamp(store: Store) -> None:
    """Record the format in a store that has none yet."""
    store.run("stamp_store", stamps={"format": FORMAT})
