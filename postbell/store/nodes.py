"""What each node's config names. The jobs and routes are those of all living nodes together."""

import msgspec

from postbell.store import keys
from postbell.store.client import Store

NODE_SECONDS = 15
"""How long a silent node's sources and sinks stay in force."""


class SinkEntry(msgspec.Struct):
    route: str
    """A `Route` as JSON, which Lua passes on unread."""
    ordered: bool


class Limits(msgspec.Struct):
    max_backlog: int
    retention_ms: int | None


class Manifest(msgspec.Struct):
    started: float
    source: dict[str, str]
    """Each source with a fingerprint of its settings."""
    sink: dict[str, SinkEntry]
    limits: Limits


def announce(
    store: Store, node: str, manifest: Manifest, *, starting: bool
) -> dict[str, tuple[int, int]]:
    """Put a node's config in force. Returns the first and last id that each new sink missed."""
    result = store.run(
        "announce_node",
        node=node,
        node_ms=NODE_SECONDS * 1000,
        manifest=msgspec.json.encode(manifest).decode(),
        starting=starting,
    )
    return {sink: (first, last) for sink, (first, last) in result["missed"].items()}


def report_alive(store: Store, node: str) -> bool:
    """False if the store has forgotten the node, which must then announce itself again."""
    return "unknown" not in store.run("announce_node", node=node, node_ms=NODE_SECONDS * 1000)


def is_any_node_alive(store: Store) -> bool:
    seconds, _ = store.redis.time()
    return bool(store.redis.zcount(keys.NODE_EXPIRY, seconds * 1000, "+inf"))


def leave(store: Store, node: str) -> None:
    """Count the node as gone. Only for when none of its processes is left."""
    store.run("leave_node", node=node)
