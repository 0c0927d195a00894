"""The routes that look at and repair the flow, as the commands of the same names do."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Annotated, Self

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from postbell.api import operations
from postbell.api.wire import EventId, Name, Parameters, TypeGlob, json_reply
from postbell.config.model import NodeConfig
from postbell.events import encode_json
from postbell.store import jobs
from postbell.store.client import Store
from postbell.store.encoding import decode_event
from postbell.store.history import search_log
from postbell.store.jobs import Kind
from postbell.store.replay import Selection
from postbell.store.status import read_status
from postbell.store.tailing import with_bodies

MOST_PAGE_BYTES = 10_000_000

Limit = Annotated[int, Field(ge=1, le=1000, description="Most entries in the reply.")]
Moment = Annotated[
    datetime,
    BeforeValidator(lambda value: operations.parse_moment(str(value))),
    WithJsonSchema({"type": "string", "description": "An ISO 8601 time, or an age such as 2h."}),
]


class EventQuery(Parameters):
    limit: Limit = 100
    before: EventId | None = Field(None, description="The `next` of the previous page.")
    source: Name | None = None
    event_type: TypeGlob = ""


class DeadQuery(Parameters):
    limit: Limit = 100
    after: EventId | None = Field(None, description="The `next` of the previous page.")
    sink: Name | None = None
    failing: bool = Field(False, description="Also events that are still being tried.")


class DeadChoice(Parameters):
    ids: list[EventId] = Field([], description="Failed events, dead or not.")
    all: bool = Field(False, description="Every dead letter.")
    sink: Name | None = None

    @model_validator(mode="after")
    def _names_events(self) -> Self:
        if self.all == bool(self.ids):
            raise ValueError("give either `ids` or `all`")
        return self


class ReplayChoice(Parameters):
    first_id: EventId | None = None
    last_id: EventId | None = None
    since: Moment | None = None
    until: Moment | None = None
    source: Name | None = None
    all: bool = Field(False, description="Every stored event.")
    from_sink: Name | None = Field(None, description="Move this removed sink's queue instead.")

    @model_validator(mode="after")
    def _names_events(self) -> Self:
        if any(value for key, value in self if key != "from_sink") == bool(self.from_sink):
            raise ValueError("choose events by id, time, `source` or `all`; or give `from_sink`")
        if self.first_id and self.last_id and self.first_id > self.last_id:
            raise ValueError("`first_id` is above `last_id`")
        return self


def _page(
    key: str, entries: Iterable[tuple[int, bytes]], limit: int, rest: int | None = None
) -> Response:
    """Entries with one id stay together, since the next page starts past that id.

    `rest` is where the next page starts if all the entries fit.
    """
    page: list[msgspec.Raw] = []
    size, last = 0, None
    for number, entry in entries:
        if number != last and (len(page) >= limit or size >= MOST_PAGE_BYTES):
            return json_reply({key: page, "next": last})
        page.append(msgspec.Raw(entry))
        size, last = size + len(entry), number
    return json_reply({key: page, "next": rest})


def control_routes(config: NodeConfig, store: Store) -> APIRouter:
    router = APIRouter(tags=["control"])

    @router.get("/status")
    def status() -> Response:
        """The state of every source and sink."""
        return json_reply(read_status(store, config.source_names, config.sink_names))

    @router.get("/events")
    def events(query: Annotated[EventQuery, Query()]) -> Response:
        """Stored events, newest first. With a filter, go on until `next` is null."""
        wanted = operations.event_filter(config, store, query.source, query.event_type)
        entries, rest = search_log(store, wanted.takes_entry, query.before, query.limit + 1)
        found = with_bodies(store, entries, lambda entry: entry.id)
        bodies = ((it.id, decode_event(it.id, stored).body) for it, stored in found if stored)
        return _page("events", bodies, query.limit, rest)

    @router.get("/dead")
    def dead_letters(query: Annotated[DeadQuery, Query()]) -> Response:
        """Dead letters, and events that hold up a sink in strict order; oldest first."""
        after = query.after or 0
        failed = operations.list_failed(config, store, query.sink, after, failing=query.failing)
        letters = (
            (it.ref.event_number, encode_json(operations.describe_failed(store, it, whole=True)))
            for it in failed
        )
        return _page("dead", letters, query.limit)

    @router.post("/dead/retry")
    def retry_dead_letters(choice: DeadChoice) -> dict[str, int]:
        """Queue failed events again."""
        count = operations.resolve_failed(config, store, choice.sink, choice.ids, retry=True)
        return {"queued": count}

    @router.post("/dead/drop")
    def drop_dead_letters(choice: DeadChoice) -> dict[str, int]:
        """Give failed events up."""
        count = operations.resolve_failed(config, store, choice.sink, choice.ids, retry=False)
        return {"dropped": count}

    @router.post("/sources/{name:path}/poll", status_code=202)
    def poll(name: Name) -> dict[str, str]:
        """Enqueue a poll now."""
        operations.require_job(store, "source", name)
        operations.require_pollable(store, name)
        jobs.request_poll(store, name)
        return {"status": "enqueued"}

    @router.post("/sinks/{name:path}/replay")
    def replay(name: Name, choice: ReplayChoice) -> dict[str, int]:
        """Send stored events to a sink again, as far as its filters take them."""
        if choice.from_sink:
            return {"queued": operations.move_queue(config, store, choice.from_sink, name)}
        selection = Selection(
            choice.first_id or 1, choice.last_id, choice.since, choice.until, choice.source
        )
        return {"queued": operations.replay_events(config, store, name, selection)}

    for kind in jobs.KINDS:
        for verb in ("pause", "resume"):
            router.post(f"/{kind}s/{{name:path}}/{verb}", name=f"{verb}_{kind}")(
                _pausing(store, kind, paused=verb == "pause")
            )
    return router


def _pausing(store: Store, kind: Kind, *, paused: bool) -> Callable[[str], dict[str, bool]]:
    def set_paused(name: Name) -> dict[str, bool]:
        operations.require_job(store, kind, name)
        operations.set_paused(store, kind, name, paused=paused)
        return {"paused": paused}

    return set_paused
