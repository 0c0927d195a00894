"""Serves the endpoints that services push to. Each checks its sender itself."""

import asyncio
import math
from collections import ChainMap
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import Any

import redis
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from postbell.api.body import MOST_BODY_BYTES, Body, too_large
from postbell.api.wire import json_reply
from postbell.connectors import build_gateways
from postbell.engine.accounts import MOST_BUILT
from postbell.engine.inlet import StoreInlet
from postbell.engine.node import Node
from postbell.errors import Unavailable
from postbell.sources.base import Source
from postbell.sources.gateway import Endpoint, Request

MOST_INBOUND_BYTES = 50_000_000
"""Enough for another Postbell's event with the largest attachment that mail servers take."""
_LARGE_AT_ONCE = 4
_LARGE_SECONDS = 120
_RETRY_SECONDS = 5


@lru_cache(MOST_BUILT)
def _endpoints_of(source: Source[Any]) -> Mapping[str, Endpoint]:
    """They are kept, as one may cache the keys that it checks senders with."""
    return {path: it for way in build_gateways([source]) for path, it in way.endpoints().items()}


class Inbound:
    """An ASGI app for the paths in `endpoints`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._inlet = StoreInlet(node)
        # A signature is checked only after the body is read, so anyone can send large ones.
        self._room_for_large = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._in_file = {
            path: endpoint
            for gateway in node.gateways
            for path, endpoint in gateway.endpoints().items()
        }
        self.endpoints: Container[str] = ChainMap[str, Any](self._in_file, node.accounts.paths)
        """It follows the accounts."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(scope, receive)
        except ClientDisconnect:
            return
        except Unavailable as error:
            response = json_reply({"detail": self._node.explain(error)}, 503)
            response.headers["Retry-After"] = str(math.ceil(error.retry_after or _RETRY_SECONDS))
        await response(scope, receive, send)

    async def _respond(self, scope: Scope, receive: Receive) -> Response:
        if scope["method"] != "POST":
            response = json_reply({"detail": "Send events here with POST."}, 405)
            response.headers["Allow"] = "POST"
            return response
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        body = Body(receive, headers.get("content-length"))
        if (content := await body.read(MOST_BODY_BYTES)) is not None:
            return await self._answer(scope["path"], headers, content)
        if body.announced_size <= MOST_INBOUND_BYTES:
            try:
                async with asyncio.timeout(_LARGE_SECONDS), self._room_for_large:
                    if (content := await body.read(MOST_INBOUND_BYTES)) is not None:
                        return await self._answer(scope["path"], headers, content)
            except TimeoutError:
                raise Unavailable(f"The request took longer than {_LARGE_SECONDS} s.") from None
        return json_reply(too_large(MOST_INBOUND_BYTES), 413)

    def _account_endpoint(self, path: str) -> Endpoint | None:
        """Redis is asked each time, so that a replaced token opens nothing from then on."""
        accounts = self._node.accounts
        try:
            source = accounts.current(accounts.paths.get(path, ""))
        except redis.RedisError as error:
            raise Unavailable(self._node.explain(error)) from None
        return _endpoints_of(source).get(path) if source else None

    async def _answer(self, path: str, headers: Mapping[str, str], body: bytes) -> Response:
        endpoint = self._in_file.get(path) or await asyncio.to_thread(self._account_endpoint, path)
        if not endpoint:
            raise Unavailable("The source at this URL has just changed, or cannot run here.")
        reply = await endpoint(Request(headers, body), self._inlet)
        if reply.body is None:
            return Response(status_code=reply.status, headers=reply.headers)
        response = json_reply(reply.body, reply.status)
        response.headers.update(reply.headers)
        return response
