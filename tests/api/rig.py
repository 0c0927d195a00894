"""The real server on a real Redis, in the test's process, with a source that follows a script."""

import json
import socket
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import yaml

from postbell.api.server import ApiServer
from postbell.config.loader import load_config
from postbell.engine.delivery import drain_sink
from postbell.engine.node import Node
from postbell.engine.polling import poll_source
from postbell.sources.base import Page
from tests.engine.rig import ScriptedSink, ScriptedSource

TOKEN = "the-token-of-the-server"


class Client:
    def __init__(self, port):
        self.port = port

    @contextmanager
    def open(self, method, path, body=None, token=TOKEN, headers=()):
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | dict(headers)
        if isinstance(body, dict):
            body = json.dumps(body)
        if body is not None:
            headers["Content-Type"] = "application/json"
        with closing(HTTPConnection("127.0.0.1", self.port, 30)) as connection:
            connection.request(method, path, body, headers)
            with connection.getresponse() as response:
                yield response

    def code(self, *request, **options):
        with self.open(*request, **options) as response:
            return response.status

    def call(self, *request, status=200, **options):
        with self.open(*request, **options) as response:
            text = response.read()
            assert response.status == status, text
            return json.loads(text)

    def get(self, path, **options):
        return self.call("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.call("POST", path, body, **options)

    @contextmanager
    def stream(self, path, after=None, **options):
        """Yields the frames that follow the first."""
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        with self.open("GET", path, headers=headers, **options) as response:
            assert response.headers.get_content_type() == "text/event-stream"
            frames = _frames(response)
            assert next(frames) == {"event": "info", "data": "connected"}
            yield frames


def _frames(response):
    frame = {}
    for line in map(bytes.decode, response):
        if line == "\n":
            yield frame
            frame = {}
        else:
            field, value = line[:-1].split(": ", 1)
            frame[field] = value


class Api(Client):
    def __init__(self, url, path, sinks, sources=("in",), **keys):
        sources = {name: {"type": "mock", "freq": "1h"} for name in sources}
        path.write_text(yaml.safe_dump({"redis": url, "sources": sources, "sinks": sinks, **keys}))
        self.wakeups = []
        self.node = node = Node(load_config(path), self.wakeups.extend)
        node.sources = {name: ScriptedSource(name, it) for name, it in node.config.sources.items()}
        node.join()
        self.store = node.store
        self._server = ApiServer(node, TOKEN)
        listener = socket.create_server(("127.0.0.1", 0))
        super().__init__(listener.getsockname()[1])
        self._thread = threading.Thread(target=self._server.run, args=[[listener]])
        self._thread.start()
        self.get("/healthcheck")

    def add(self, *events, source="in"):
        self.node.sources[source].script = [Page(events, None)]
        poll_source(self.node, source, "poll")

    def fail(self, error, source="in"):
        self.node.sources[source].script = [error]
        poll_source(self.node, source, "slow")

    def deliver(self, sink, respond=lambda event: None):
        """`respond` returns an event's error, or None."""
        self.node.sinks[sink] = ScriptedSink(sink, self.node.config.sinks[sink])
        self.node.sinks[sink].respond = respond
        drain_sink(self.node, sink)

    def sink(self, name):
        return self.get("/status")["sinks"][name]

    def stop(self):
        """Returns whether the server has ended."""
        self._server.should_exit = True
        self._thread.join(15)
        return not self._thread.is_alive()

    def close(self):
        self.stop()
        self.store.close()
