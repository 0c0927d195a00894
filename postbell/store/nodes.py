"""What each node's config names. The jobs and routes are those of all living nodes together."""

import os
import shlex
import socket
from pathlib import Path

import msgspec

from postbell.errors import ConfigError
from postbell.processes import is_running
from postbell.store import keys
from postbell.store.client import Store
from postbell.store.jobs import Fields

NODE_SECONDS = 15
"""How long a silent node's sources and sinks stay in force."""


class SinkEntry(msgspec.Struct):
    route: str
    """A `Route` as JSON, which Lua passes on unread."""
    fields: Fields
    """For its job: `mode`, `ordered`, and `passive` if no worker has anything to do for it."""


class Limits(msgspec.Struct):
    max_backlog: int
    retention_ms: int | None


class Manifest(msgspec.Struct):
    started: float
    source: dict[str, str]
    """Each source with a fingerprint of its settings."""
    sink: dict[str, SinkEntry]
    limits: Limits
    paths: list[str]
    """The URLs of its sources and sinks, which no account may take."""
    reloads: bool
    """Whether it answers `postbell reload`. One that Celery's own commands start cannot."""
    key_id: str
    """Stands for its `secret_key`."""


def announce(
    store: Store, node: str, manifest: Manifest, *, starting: bool, trial: bool = False
) -> dict[str, tuple[int, int]]:
    """Put a node's config in force. Returns the first and last id that each new sink missed."""
    result = store.run(
        "announce_node",
        node=node,
        node_ms=NODE_SECONDS * 1000,
        manifest=msgspec.json.encode(manifest).decode(),
        starting=starting,
        trial=trial,
        replaces=_dead_predecessors(store, node) if starting else None,
    )
    if taken := result.get("taken"):
        name, path = taken
        what = f"the URL {path}" if path else "this name"
        raise ConfigError(
            f"sources: {name!r} was added through the API, and the config file uses {what} too. "
            f"Change the file, or run `postbell sources remove {shlex.quote(name)}`."
        )
    return {sink: (first, last) for sink, (first, last) in result["missed"].items()}


def report_alive(store: Store, node: str) -> bool:
    """False if the store has forgotten the node, which must then announce itself again."""
    return "unknown" not in store.run("announce_node", node=node, node_ms=NODE_SECONDS * 1000)


def is_any_node_alive(store: Store) -> bool:
    return bool(running_nodes(store))


def running_nodes(store: Store) -> list[str]:
    return list(store.run("list_nodes")["nodes"])


def can_reload(store: Store, node: str) -> bool:
    manifest = store.redis.hget(keys.NODES, node)
    return bool(manifest and msgspec.json.decode(manifest)["reloads"])


def nodes_without_key(store: Store, key_id: str) -> list[str]:
    manifests = {node: store.redis.hget(keys.NODES, node) for node in running_nodes(store)}
    return [
        node for node, it in manifests.items() if it and msgspec.json.decode(it)["key_id"] != key_id
    ]


def config_path_of(node: str) -> Path:
    return Path(node.partition(":")[2].rpartition(":")[0])


def leave(store: Store, node: str) -> None:
    """The node's config stays in force for the usual time, in case it is only restarting."""
    store.redis.sadd(keys.STOPPED_NODES, node)


def node_id(config_path: Path) -> str:
    """Call it before forking: a command and its child processes are one node."""
    return f"{socket.gethostname()}:{config_path}:{os.getpid()}"


def _dead_predecessors(store: Store, node: str) -> list[str]:
    """Earlier runs of this config file on this host, whose settings are now out of date."""
    place = node.rpartition(":")[0]
    known = (each.decode().rpartition(":") for each in store.redis.hkeys(keys.NODES))
    return [f"{place}:{pid}" for at, _, pid in known if at == place and not is_running(int(pid))]
