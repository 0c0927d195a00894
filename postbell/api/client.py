"""A client of the pull and SSE sinks that a config names."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse
from urllib.parse import quote, urlencode

from postbell.api.names import require_name
from postbell.api.paths import POSITION_HEADER, SinkEndpoint, sink_endpoints
from postbell.config.model import Config
from postbell.data_dir import server_token
from postbell.errors import PostbellError, Unavailable
from postbell.redaction import printable
from postbell.sinks.sse import SseSettings

_TIMEOUT_SECONDS = 60
_RECONNECT_SECONDS = 0.5
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class SinkClient:
    def __init__(self, config: Config, action: str, name: str | None) -> None:
        """Without a `name`: the only pull sink, or the first SSE sink."""
        kind = "sse" if action == "stream" else "http_pull"
        found = {it.sink: it for it in sink_endpoints(config).values() if it.action == action}
        if not found:
            raise PostbellError(f"{config.path} has no sink of type {kind}.")
        if name is None and len(found) > 1 and kind == "http_pull":
            raise PostbellError(f"Choose a sink with --name: {', '.join(found)}.")
        name = next(iter(found)) if name is None else name
        require_name(f"{kind} sink", name, found)
        self._endpoint: SinkEndpoint = found[name]
        own = self._endpoint.settings.token
        self._token = own.get_secret_value() if own else server_token(config, "the HTTP API")
        self._host = _LOOPBACK.get(config.server.host, config.server.host)
        self._port = config.server.port

    def call(self, **query: object) -> bytes:
        with self._request(query, {}) as response:
            return response.read()

    def follow(self, report: Callable[[str], None]) -> Iterator[bytes]:
        """Each event's JSON. Once connected, it resumes after every break."""
        position, is_connected = "", False
        while True:
            try:
                with self._request({}, {"Last-Event-ID": position}) as response:
                    position, is_connected = response.headers[POSITION_HEADER], True
                    for frame in _frames(response):
                        if frame[b"event"] == b"message":
                            position = frame[b"id"].decode()
                            yield frame[b"data"]
                        elif frame[b"event"] == b"info":
                            report(frame[b"data"].decode())
            except Unavailable:
                if not position:
                    raise
            if is_connected:
                report("The stream ended; connecting again.")
            is_connected = False
            time.sleep(_RECONNECT_SECONDS)

    @contextmanager
    def _request(self, query: dict[str, object], headers: dict[str, str]) -> Iterator[HTTPResponse]:
        endpoint, timeout = self._endpoint, float(_TIMEOUT_SECONDS)
        if isinstance(endpoint.settings, SseSettings):
            timeout += endpoint.settings.heartbeat_timeout
        given = urlencode({key: value for key, value in query.items() if value is not None})
        try:
            with closing(HTTPConnection(self._host, self._port, timeout)) as connection:
                connection.request(
                    endpoint.method,
                    f"{quote(endpoint.path)}?{given}",
                    headers=headers | {"Authorization": f"Bearer {self._token}"},
                )
                with connection.getresponse() as response:
                    if response.status != 200:
                        text = printable(response.read(1000).decode(errors="replace"))
                        failure = Unavailable if response.status >= 500 else PostbellError
                        raise failure(f"The API answered {response.status}: {text}")
                    yield response
        except (OSError, HTTPException) as error:
            raise Unavailable(
                f"Cannot reach the API at {self._host}, port {self._port}; "
                f"is `postbell run` running? {error}"
            ) from None


def _frames(response: HTTPResponse) -> Iterator[dict[bytes, bytes]]:
    """As our own server writes them. One that is cut off is left out."""
    frame: dict[bytes, bytes] = {}
    for line in response:
        if line == b"\n":
            yield frame
            frame = {}
        else:
            field, _, value = line[:-1].partition(b": ")
            frame[field] = value
