"""The URLs of pull and SSE sinks."""

from collections.abc import Callable, Iterable
from typing import Annotated
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import RedirectResponse, StreamingResponse
from pydantic import Field

from postbell.api.feed import Feed
from postbell.api.names import NotFound
from postbell.api.operations import EventFilter
from postbell.api.paths import POSITION_HEADER, SinkEndpoint
from postbell.api.puller import Puller
from postbell.api.wire import EventId, Parameters, TypeGlob, json_reply
from postbell.sinks.http_pull import HttpPullSettings
from postbell.sinks.sse import SseSettings
from postbell.store.client import Store
from postbell.store.pulls import confirm_batch

Handler = Callable[..., Response]


class WhichBatch(Parameters):
    batch_id: int


class WhichEvents(Parameters):
    ids: list[EventId] = Field([], description="Confirm only the events with these `id`s.")


def sink_routes(store: Store, feed: Feed, endpoints: Iterable[SinkEndpoint]) -> APIRouter:
    router = APIRouter()
    for number, endpoint in enumerate(endpoints):
        sink, settings = endpoint.sink, endpoint.settings
        if isinstance(settings, SseSettings):
            is_stream = endpoint.action == "stream"
            handler = _streaming(feed, sink, settings) if is_stream else _redirecting(sink)
        else:
            is_fetch = endpoint.action == "fetch"
            handler = _fetching(store, sink, settings) if is_fetch else _confirming(store, sink)
        router.add_api_route(
            quote(endpoint.path),
            handler,
            methods=[endpoint.method],
            tags=[f"sink {sink}"],
            operation_id=f"{endpoint.action}_{number}",
            include_in_schema=endpoint.action != "redirect",
        )
    return router


def _fetching(store: Store, sink: str, settings: HttpPullSettings) -> Handler:
    puller = Puller(store, sink, settings)

    def extract(
        event_type: TypeGlob = "", batch_size: Annotated[int | None, Query(ge=1)] = None
    ) -> Response:
        """Fetch unconfirmed events, by `id` ascending, as a new batch."""
        batch = puller.fetch(EventFilter(event_type=event_type), batch_size)
        events = [msgspec.Raw(event.body) for event in batch.events]
        return json_reply(
            {"batch_id": batch.id, "events": events, "remaining_events": batch.remaining}
        )

    return extract


def _confirming(store: Store, sink: str) -> Handler:
    def mark_processed(
        batch: Annotated[WhichBatch, Query()], only: WhichEvents | None = None
    ) -> Response:
        """Confirm a batch's events. Without a body, all of them."""
        ids = only.ids if only and only.model_fields_set else None
        confirmed = confirm_batch(store, sink, batch.batch_id, ids)
        if confirmed is None:
            raise NotFound(f"Batch {batch.batch_id} not found")
        return json_reply({"status": "success", "marked_count": confirmed})

    return mark_processed


def _streaming(feed: Feed, sink: str, settings: SseSettings) -> Handler:
    def stream(
        event_type: TypeGlob = "",
        last_event_id: Annotated[str, Header(pattern=r"^[0-9]{0,15}$")] = "",
    ) -> Response:
        """Server-Sent Events: those stored from now on, or after `Last-Event-ID`."""
        newest = feed.newest_id()
        position, wanted = int(last_event_id or newest), EventFilter(event_type=event_type)
        return StreamingResponse(
            feed.frames(sink, wanted, position, newest, settings.heartbeat_timeout),
            media_type="text/event-stream",
            headers={
                "Cache-Control": "no-store",
                "X-Accel-Buffering": "no",  # Or nginx holds frames back.
                POSITION_HEADER: str(min(position, newest)),
            },
        )

    return stream


def _redirecting(sink: str) -> Handler:
    def redirect(request: Request) -> Response:
        query = request.scope["query_string"].decode("latin-1")
        # Encoded whole, since a name that starts with a slash would read as a host.
        return RedirectResponse(f"/{quote(sink, safe='')}/" + f"?{query}" * bool(query))

    return redirect
