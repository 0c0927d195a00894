"""The one commit that stores a source's page, and reading back the snapshots that it saved."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
import redis

from postbell.errors import PostbellError, Unavailable
from postbell.settings import CoalesceRule
from postbell.sources.base import Page
from postbell.store import keys
from postbell.store.client import Store
from postbell.store.encoding import Origin, compress, encode_event
from postbell.store.groups import group_for
from postbell.store.history import shed_history
from postbell.store.jobs import Fields, Lease, LeaseLost, Room
from postbell.store.routes import Routes, Routing, load_routes


class NoRoom(PostbellError):
    """The source has to pause. Nothing of its page was stored."""

    def __init__(self, reason: str, room: Room) -> None:
        super().__init__(reason)
        self.room = room


class Committed(msgspec.Struct):
    stored: int
    others_wait: bool
    """Whether another poll waits for a slot, or this source has been woken again."""


class PageWriter(msgspec.Struct):
    """Commits the pages of one turn."""

    store: Store
    lease: Lease | None
    """None for events that move no cursor."""
    queue: str
    origin: Origin
    account: str
    cursor: str
    routes: Routes
    rules: Sequence[CoalesceRule] = ()

    def require_a_sink(self) -> None:
        if not self.routes.by_sink:
            raise NoRoom("There is no sink yet; add one under `sinks`.", Room())

    def commit(self, page: Page, fields: Fields, *, counted: bool = True) -> Committed:
        """Store the page and the `fields` of its job, or raise `NoRoom` or `LeaseLost`."""
        created_at = datetime.now(UTC).isoformat()
        bodies = [encode_event(event, self.origin, created_at) for event in page.events]
        compressed = list(map(compress, bodies))
        cursor = msgspec.json.encode(page.cursor).decode()
        saved = {key: value for key, value in page.snapshots.items() if value is not None}
        while True:
            self.require_a_sink()
            routing = Routing(self.routes, self.origin.name)
            for event, body in zip(page.events, bodies, strict=True):
                group = self.rules and group_for(event, self.origin.name, self.rules)
                routing.add(event, body, group or False)
            result = self._run_commit(
                *compressed,
                *saved.values(),
                source=self.origin.name,
                lease=self.lease,
                queue=self.queue,
                account=self.account,
                expected_cursor=self.cursor,
                cursor=cursor,
                **routing.arguments(),
                flow="backfill" if page.progress else "new",
                progress=page.progress,
                snapshots=list(saved),
                deleted_snapshots=list(page.snapshots.keys() - saved.keys()),
                receipts_done=list(page.receipts_done),
                fields=fields,
                counted=counted,
            )
            match result.get("refused"):
                case None:
                    self.cursor = cursor
                    return Committed(result["stored"], result["others_wait"])
                case "routes":
                    self.routes = load_routes(self.store)
                case "full":
                    raise NoRoom(
                        f"The store is at max_backlog; polling goes on once sink {result['sink']} "
                        "has delivered its backlog or its dead letters are dropped.",
                        Room(**result["room"]),
                    )
                case check:
                    raise LeaseLost(f"The commit was refused: its {check} is out of date.")

    def _run_commit(self, *values: bytes, **args: object) -> dict[str, Any]:
        while True:
            try:
                return self.store.run("commit_page", *values, **args)
            except redis.OutOfMemoryError:
                if not shed_history(self.store):
                    raise Unavailable("Redis is at its maxmemory; raise that setting.") from None


class StoredSnapshots:
    def __init__(self, store: Store, source: str, account: str) -> None:
        self._redis = store.redis
        self._key = f"{keys.SNAPSHOTS}{account}:{source}"

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(self._redis.hmget(self._key, keys)) if keys else []

    def scan(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        """In no order; a key may come twice."""
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
        for key, value in self._redis.hscan_iter(self._key, match=pattern, count=2000):
            yield key.decode(), value
