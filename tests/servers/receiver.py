"""A webhook receiver on loopback that records what it is sent."""

import contextlib
import json
import socket
import socketserver
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler


@dataclass
class Request:
    path: str
    headers: Message
    body: bytes
    event: dict
    status: int | None = None
    """None until `respond` has returned."""


class Receiver:
    """Use as a context manager. `tls` is a server-side `ssl.SSLContext`.

    Replace `respond` to choose the answer to an event: a status, `(status, headers)` or
    `(status, headers, body)`. None cuts the connection instead.
    """

    def __init__(self, tls=None):
        self.tls = tls
        self.port = 0
        self.respond = lambda event: 200
        self.requests = []
        self.events = []
        """Those answered with 2xx, in the order of the answers."""
        self.connections = 0
        self._server = None

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}/hook"

    def start(self):
        """Listen, on the same port as before."""
        self._server = _Server(self)
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        """Stop listening and cut the open connections."""
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()
            for connection in list(server.open_connections):
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, receiver):
        super().__init__(("127.0.0.1", receiver.port), _Handler)
        self.receiver = receiver
        self.open_connections = set()

    def get_request(self):
        connection, address = super().get_request()
        if tls := self.receiver.tls:
            connection = tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        self.receiver.connections += 1
        self.open_connections.add(connection)
        return connection, address

    def close_request(self, request):
        self.open_connections.discard(request)
        super().close_request(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):  # Senders get killed, and reject certificates.
            super().handle()

    def do_POST(self):
        receiver = self.server.receiver
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:
            self.close_connection = True
            return
        request = Request(self.path, self.headers, body, json.loads(body))
        receiver.requests.append(request)
        answer = receiver.respond(request.event)
        if answer is None:
            self.close_connection = True
        else:
            self._answer(request, *(answer if isinstance(answer, tuple) else [answer]))

    def _answer(self, request, status, headers=(), body=b""):
        request.status = status
        if 200 <= status < 300:
            self.server.receiver.events.append(request.event)
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if body:
            self.wfile.write(body)
