"""The connection to Redis, and the way its Lua scripts are put together and called."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
import redis
from redis.commands.core import Script

from postbell.config.sentinel_url import SentinelUrl, is_sentinel_url
from postbell.store import keys
from postbell.store.failover import ReplicatedRedis

Wakeup = tuple[str, str]
"""The queue ("poll", "slow" or "deliver") and the name of a source or sink."""

_LUA = files("postbell.store") / "lua"
_KEY_TABLE = ", ".join(f"{name} = '{key}'" for name, key in vars(keys).items() if name.isupper())
# The others run in a full Redis too, to free room and to report the fault.
_NEED_FREE_MEMORY = {"commit_page", "replay_events"}


@cache
def _source_of(script: str) -> str:
    shared = sorted((_LUA / "shared").iterdir(), key=lambda file: file.name)
    return "\n".join(
        [
            "#!lua" if script in _NEED_FREE_MEMORY else "#!lua flags=allow-oom",
            f"local K = {{{_KEY_TABLE}}}",
            *(file.read_text() for file in shared),
            "local function main()",
            (_LUA / f"{script}.lua").read_text(),
            "end",
            "local result = main() or {}",
            "write_deferred()",
            "result.wakeups = wakeups",
            "return cjson.encode(result)",
        ]
    )


def _connect(url: str, timeout: float) -> redis.Redis:
    pool = redis.BlockingConnectionPool.from_url(
        url, max_connections=100, socket_timeout=timeout, socket_connect_timeout=min(timeout, 5)
    )
    return redis.Redis.from_pool(pool)


class Store:
    """Safe to share between threads. Raises `redis.RedisError`, after which a write may or may
    not have happened; it is never repeated here.

    Without `send_wakeups`, work that a call creates is left for beat to announce.
    """

    def __init__(
        self,
        url: str,
        send_wakeups: Callable[[Sequence[Wakeup]], None] | None = None,
        *,
        timeout: float = 30,
    ) -> None:
        self._replicated = (
            ReplicatedRedis(SentinelUrl.parse(url), timeout) if is_sentinel_url(url) else None
        )
        self.redis: Any = self._replicated.redis if self._replicated else _connect(url, timeout)
        self._send_wakeups = send_wakeups
        self._scripts: dict[str, Script] = {}

    def run(self, script: str, *values: bytes, **args: object) -> dict[str, Any]:
        """Call `lua/<script>.lua`. Arguments that are None are left out.

        Lua has one type for lists and maps, so an empty list comes back as `{}`.
        """
        if script not in self._scripts:
            self._scripts[script] = self.redis.register_script(_source_of(script))
        args = {name: value for name, value in args.items() if value is not None}
        args["sends_wakeups"] = self._send_wakeups is not None
        call, argv = self._scripts[script], [msgspec.json.encode(args), *values]
        reply = self._replicated.run(call, argv) if self._replicated else call(args=argv)
        result: dict[str, Any] = msgspec.json.decode(reply)
        if result["wakeups"] and self._send_wakeups:
            self._send_wakeups(result["wakeups"])
        return result

    def close(self) -> None:
        self.redis.close()
        if self._replicated:
            self._replicated.close()
