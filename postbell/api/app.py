"""The HTTP API as an ASGI app."""

from collections.abc import Callable
from importlib.metadata import version

import redis
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp

from postbell.api.account_routes import account_routes
from postbell.api.control_routes import control_routes
from postbell.api.feed import Feed
from postbell.api.guard import Guard
from postbell.api.inbound import Inbound
from postbell.api.monitoring_routes import monitoring_routes, readiness_routes
from postbell.api.names import NotFound
from postbell.api.paths import sink_endpoints
from postbell.api.sink_routes import sink_routes
from postbell.api.wire import json_reply
from postbell.engine.node import Node
from postbell.errors import PostbellError
from postbell.store.pulls import TooManyLeases
from postbell.store.routes import Route

_STATUS_CODES = {NotFound: 404, TooManyLeases: 429, PostbellError: 409, redis.RedisError: 503}


def build_app(node: Node, token: str) -> tuple[ASGIApp, Feed]:
    """Close the feed to end the streams."""
    endpoints = sink_endpoints(node.config)
    streams = {name: Route.of(sink) for name, sink in node.sinks.items() if sink.mode == "stream"}
    feed = Feed(node.store, streams)
    app = FastAPI(
        title="Postbell",
        version=version("postbell"),
        docs_url=None,  # Swagger UI and ReDoc would run code from a CDN.
        redoc_url=None,
        redirect_slashes=False,
    )

    @app.get("/healthcheck", tags=["control"])
    @app.head("/healthcheck", include_in_schema=False)
    @app.get("/", include_in_schema=False)
    async def healthcheck() -> dict[str, str]:
        """Whether this server answers. It needs no token and does not ask Redis."""
        return {"status": "ok"}

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return RedirectResponse("openapi.json")

    app.include_router(readiness_routes(node.store))
    # The guard checks the token; this only declares it in the docs.
    bearer = [Depends(HTTPBearer(auto_error=False))]
    app.include_router(sink_routes(node.store, feed, endpoints.values()), dependencies=bearer)
    app.include_router(control_routes(node.config, node.store), dependencies=bearer)
    app.include_router(account_routes(node), dependencies=bearer)
    app.include_router(monitoring_routes(node.store), dependencies=bearer)
    app.exception_handler(RequestValidationError)(_explain_parameters)
    for error_class, status in _STATUS_CODES.items():
        app.exception_handler(error_class)(_explaining(node, status))
    return Guard(app, token, endpoints, Inbound(node)), feed


def _explaining(node: Node, status: int) -> Callable[[Request, Exception], Response]:
    def explain(_request: Request, error: Exception) -> Response:
        cause = "Redis failed: " if isinstance(error, redis.RedisError) else ""
        return json_reply({"detail": cause + node.explain(error)}, status)

    return explain


def _explain_parameters(_request: Request, error: RequestValidationError) -> Response:
    """Unlike FastAPI's reply, this does not repeat the input, which may not be valid JSON."""
    faults = [{key: fault[key] for key in ("type", "loc", "msg")} for fault in error.errors()]
    return json_reply({"detail": faults}, 422)
