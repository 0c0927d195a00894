"""What every request passes before it is routed: the token, then the limit on its size."""

import hmac
from collections.abc import Mapping
from urllib.parse import quote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from postbell.api.body import MOST_BODY_BYTES, Body, too_large
from postbell.api.inbound import Inbound
from postbell.api.paths import SinkEndpoint
from postbell.api.status_page import asks_for_page, page_reply
from postbell.http.authorization import token_in

_OPEN = ("/healthcheck", "/ready")
_DOCS = ("/docs", "/openapi.json")
_BODY_LIMITS = {("POST", "/sources/import"): 32_000_000}


def _unauthorized(path: str) -> Response:
    if path in _DOCS:
        challenge, fix = 'Basic realm="Postbell"', "Give the server token as the password."
    else:
        challenge, fix = "Bearer", "Send the token as `Authorization: Bearer TOKEN`."
    return JSONResponse({"detail": fix}, 401, {"WWW-Authenticate": challenge})


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        token: str,
        endpoints: Mapping[tuple[str, str], SinkEndpoint],
        inbound: Inbound,
    ) -> None:
        self._inbound = inbound
        self._app = app
        self._token = token
        self._endpoints = endpoints

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in self._inbound.endpoints:
            return await self._inbound(scope, receive, send)
        request, path = Request(scope, receive), scope["path"]
        if asks_for_page(request):  # It holds no data, and asks for the token itself.
            return await page_reply()(scope, receive, send)
        endpoint = self._endpoints.get((request.method, path))
        # A browser adds a password by itself, also to requests that another site makes it send.
        # So a password opens only the docs, which change nothing and hold no event.
        given = token_in(request.headers.get("authorization", ""), allow_password=path in _DOCS)
        if path not in _OPEN and not self._opens(given, endpoint):
            return await _unauthorized(path)(scope, receive, send)
        most = _BODY_LIMITS.get((request.method, path), MOST_BODY_BYTES)
        try:
            body = await Body(receive, request.headers.get("content-length")).read(most)
        except ClientDisconnect:
            return None
        if body is None:
            return await JSONResponse(too_large(most), 413)(scope, receive, send)
        if endpoint:
            # Sinks' routes are percent-encoded, or braces in a name would make a parameter.
            scope = {**scope, "path": quote(path)}
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, receive_again, send)

    def _opens(self, given: bytes, endpoint: SinkEndpoint | None) -> bool:
        tokens = [self._token]
        if endpoint and endpoint.settings.token:
            tokens.append(endpoint.settings.token.get_secret_value())
        return any(hmac.compare_digest(given, token.encode()) for token in tokens)
