"""The routes for the status page, for Prometheus and for readiness probes."""

import asyncio
import time
from typing import Annotated

import redis
from fastapi import APIRouter, Query, Response
from prometheus_client import generate_latest

from postbell.api.census import Census
from postbell.api.metrics import StoreCollector
from postbell.api.overview import Overview, OverviewQuery
from postbell.api.wire import json_reply
from postbell.store.client import Store
from postbell.store.lag import polling_has_stalled

_VERDICT_SECONDS = 0.5
_PATIENCE_SECONDS = 2


def monitoring_routes(store: Store) -> APIRouter:
    router = APIRouter(tags=["monitoring"])
    census = Census(store)
    page, collector = Overview(store, census), StoreCollector(store, census)

    @router.get("/overview")
    def overview(query: Annotated[OverviewQuery, Query()]) -> Response:
        """What the status page shows. Its form follows the page; programs should use /status."""
        reply = json_reply(page.read(query))
        reply.headers["Cache-Control"] = "no-store"
        return reply

    @router.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """Metrics in Prometheus's text format."""
        return Response(generate_latest(collector), media_type="text/plain; version=0.0.4")

    return router


class _Readiness:
    """Anyone may ask, so all callers share one look at Redis."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._look: asyncio.Task[str] | None = None
        self._looked_at = 0.0

    async def verdict(self) -> str:
        is_old = time.monotonic() - self._looked_at > _VERDICT_SECONDS
        if not self._look or (self._look.done() and is_old):
            self._look = asyncio.create_task(asyncio.to_thread(self._judge))
            self._looked_at = time.monotonic()
        look = self._look
        await asyncio.wait([look], timeout=_PATIENCE_SECONDS)
        return look.result() if look.done() else "unavailable"

    def _judge(self) -> str:
        try:
            return "stalled" if polling_has_stalled(self._store) else "ok"
        except redis.RedisError:
            return "unavailable"


def readiness_routes(store: Store) -> APIRouter:
    router = APIRouter(tags=["monitoring"])
    readiness = _Readiness(store)

    @router.get("/ready")
    @router.head("/ready", include_in_schema=False)
    async def ready() -> Response:
        """503 if polling has stalled or Redis is away. It needs no token."""
        verdict = await readiness.verdict()
        return json_reply({"status": verdict}, 200 if verdict == "ok" else 503)

    return router
