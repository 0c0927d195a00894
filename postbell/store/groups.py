"""Events that wait in a coalescing group, until they are released as one."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from postbell.coalescing import coalesce
from postbell.events import Event
from postbell.matching import matches
from postbell.settings import Aggregation, CoalesceRule, Strategy
from postbell.store import keys
from postbell.store.client import Store
from postbell.store.encoding import Origin, compress, decode_exactly, encode_event, short_hash
from postbell.store.routes import Routes, Routing, load_routes

_MOST_GROUPS = 200


class Group(msgspec.Struct):
    strategy: Strategy
    aggregation: Aggregation
    window_ms: int
    max_wait_ms: int
    serial: int = 0


def group_for(event: Event, source: str, rules: Sequence[CoalesceRule]) -> tuple[str, Group] | None:
    """The name and the rule of the group that the event joins, if any."""
    rule = next((rule for rule in rules if matches(rule.match, event.event_type)), None)
    if rule is None or event.entity_id is None:
        return None
    window, max_wait = round(rule.window * 1000), round(rule.longest_wait * 1000)
    name = short_hash(f"{source}\0{event.event_type}\0{event.entity_id}", 12)
    return name, Group(rule.strategy, rule.aggregation, window, max_wait)


def _read_group(store: Store, name: str) -> tuple[Group, list[Any]] | None:
    """The group and its members, unless it has been released."""
    reads = store.redis.pipeline().hget(keys.GROUPS, name).lrange(keys.MEMBERS + name, 0, -1)
    group, members = reads.execute()
    if not group:
        return None
    return msgspec.json.decode(group, type=Group), list(map(decode_exactly, members))


def release_due_groups(store: Store) -> bool:
    """Any number of callers may do this at once. True if more groups are due."""
    due = store.run("list_due_groups", most=_MOST_GROUPS)["groups"]
    if not due:
        return False
    routes = load_routes(store)
    if not routes.by_sink:
        return False
    for name in due:
        if found := _read_group(store, name):
            _release(store, routes, name, *found)
    return len(due) == _MOST_GROUPS


def _release(store: Store, routes: Routes, name: str, group: Group, members: list[Any]) -> None:
    now, origin = datetime.now(UTC), Origin(**members[-1]["source"])
    event = coalesce(members, group.aggregation)
    # Two groups of one entity can open within a second, which is all that the id tells apart.
    for suffix in ("", f":{now.timestamp():.6f}"):
        event.event_id += suffix
        body = encode_event(event, origin, now.isoformat())
        routing = Routing(routes, origin.name)
        routing.add(event, body)
        result = store.run(
            "release_group",
            compress(body),
            group=name,
            members=len(members),
            serial=group.serial,
            source=origin.name,
            **routing.arguments(),
        )
        if result.get("refused") != "known":
            return


def pending_groups(store: Store) -> list[dict[str, Any]]:
    """The open groups, newest first, as `postbell pending-events` shows them."""
    found = []
    for key, due in store.redis.zrange(keys.GROUPS_DUE, 0, -1, withscores=True):
        if not (group_and_members := _read_group(store, name := key.decode())):
            continue
        group, members = group_and_members
        event = coalesce(members, group.aggregation)
        found.append(
            {
                "id": name,
                "source": members[-1]["source"]["name"],
                "event_type": event.event_type,
                "entity_id": event.entity_id,
                "data": event.data,
                "meta": event.meta,
                "count": len(members),
                "first_seen_at": members[0]["created_at"],
                "last_seen_at": members[-1]["created_at"],
                "flush_at": datetime.fromtimestamp(due / 1000, UTC).isoformat(),
                "strategy": group.strategy,
                "window_seconds": group.window_ms / 1000,
            }
        )
    return sorted(found, key=lambda group: group["last_seen_at"], reverse=True)
