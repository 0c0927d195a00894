"""The base of a loopback stand-in for a service's HTTP API."""

import socket
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

from postbell.events import decode_json, encode_json


@dataclass
class Request:
    method: str
    path: str
    """Still percent-encoded."""
    queries: Mapping[str, list[str]] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    """Names are in lower case."""
    body: bytes = b""

    @property
    def query(self) -> dict[str, str]:
        return {key: values[-1] for key, values in self.queries.items()}

    @property
    def json(self) -> Any:
        return decode_json(self.body)


@dataclass
class Reply:
    body: object
    """Bytes are sent as they are, anything else as JSON."""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    """A value of several lines repeats its header."""


Interceptor = Callable[[Request, Callable[[], Reply | None]], Reply | None]
"""Is given a request, and a function that gives the right reply. None cuts the connection."""


def pass_through(_request: Request, right_reply: Callable[[], Reply | None]) -> Reply | None:
    return right_reply()


class Faulty:
    """What a suite needs of a stand-in, whatever its protocol, to make it fail."""

    def __init__(self) -> None:
        self.intercept: Interceptor = pass_through
        self.requests: list[Request] = []
        self.faults: list[str] = []
        """What went wrong in the stand-in, such as a failed assertion about a request."""
        self.pads_pages = False
        """While true, a listing has an empty page that leads on, if the real service's may."""

    def answer(self, request: Request, right_reply: Callable[[], Reply | None]) -> Reply | None:
        self.requests.append(request)
        try:
            return self.intercept(request, right_reply)
        except Exception:
            self.faults.append(f"{request.method} {request.path}\n{traceback.format_exc()}")
            return None


class StandIn(Faulty):
    """Implement `handle`. It serves `url` inside a `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self.lock = threading.Condition()
        """Held during `handle`. Hold it to change the service's state; wait on it to block."""

    def handle(self, request: Request) -> Reply | None:
        raise NotImplementedError

    def _handle_alone(self, request: Request) -> Reply | None:
        with self.lock:
            return self.handle(request)

    def __enter__(self) -> Self:
        self._server = _Server(lambda it: self.answer(it, partial(self._handle_alone, it)))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        assert not self.faults, self.faults[0]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, answer: Callable[[Request], Reply | None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.connections: set[socket.socket] = set()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(OSError):  # Clients get killed.
            super().handle()
        self.server.connections.discard(self.connection)

    def _answer(self) -> None:
        url = urlsplit(self.path)
        reply = self.server.answer(
            Request(
                self.command,
                url.path,
                parse_qs(url.query, keep_blank_values=True),
                {name.lower(): value for name, value in self.headers.items()},
                self.rfile.read(int(self.headers.get("Content-Length", 0))),
            )
        )
        if reply is None:
            self.close_connection = True
            return
        body = reply.body if isinstance(reply.body, bytes) else encode_json(reply.body)
        self.send_response_only(reply.status)
        usual = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        for name, value in {**usual, **reply.headers}.items():
            for line in str(value).split("\n"):
                self.send_header(name, line)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _answer
