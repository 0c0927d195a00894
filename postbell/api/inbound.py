"""Serves the endpoints that services push to. Each checks its sender itself."""

from collections.abc import Mapping

from starlette.responses import Response

from postbell.api.wire import json_reply
from postbell.engine.inlet import StoreInlet
from postbell.engine.node import Node
from postbell.errors import Unavailable
from postbell.sources.gateway import Request

_RETRY_SECONDS = 5


class Inbound:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._inlet = StoreInlet(node)
        self.endpoints = {
            path: endpoint
            for gateway in node.gateways
            for path, endpoint in gateway.endpoints().items()
        }

    async def answer(self, path: str, headers: Mapping[str, str], body: bytes) -> Response:
        try:
            reply = await self.endpoints[path](Request(headers, body), self._inlet)
        except Unavailable as error:
            response = json_reply({"detail": self._node.explain(error)}, 503)
            response.headers["Retry-After"] = str(_RETRY_SECONDS)
            return response
        if reply.body is None:
            return Response(status_code=reply.status)
        return json_reply(reply.body, reply.status)
