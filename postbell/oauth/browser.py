"""Sends a person's browser to a sign-in page, and receives the answer on loopback (RFC 8252)."""

import io
import os
import select
import sys
import threading
import time
import webbrowser
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from urllib.parse import parse_qsl

from postbell.errors import PostbellError

_PATIENCE_SECONDS = 900
_LARGEST_FORM = 100_000


class Browser:
    """Listens for the length of a `with` block."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._state: str | None = None
        self._answer: dict[str, str] = {}

    def __enter__(self) -> Self:
        self._server = _Server(self._accept)
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def visit(self, url: str, state: str, *, may_paste: bool) -> dict[str, str]:
        """The answer's fields, with `code` or `error` among them."""
        self._state = state
        self._tell(f"Open this page and sign in:\n\n{url}\n")
        if may_paste:
            self._tell(
                "If your browser is on another machine, it ends at a page that does not load. "
                "Paste that page's address here."
            )
        # Without a desktop, a text browser would take over the terminal.
        if sys.platform == "darwin" or {"BROWSER", "DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        typed = [io.FileIO(0, closefd=False)] if may_paste and sys.stdin else []
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._answer:
            if time.monotonic() > deadline:
                raise PostbellError("Nobody signed in within 15 minutes.")
            if select.select(typed, [], [], 0.05)[0]:
                line = typed[0].readline().decode(errors="replace")
                if not line:
                    typed = []
                elif line.strip() and not self._accept(line.strip().partition("?")[2]):
                    self._tell("That is not the address that this sign-in ended at; try again.")
        return self._answer

    def _accept(self, query: str) -> bool:
        """Any web page can call a loopback port, so only the right `state` counts."""
        fields = dict(parse_qsl(query))
        is_ours = "state" in fields and fields["state"] == self._state
        if is_ours and ("code" in fields or "error" in fields):
            self._answer = fields
            return True
        return False


class _Server(ThreadingHTTPServer):
    def __init__(self, accept: Callable[[str], bool]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.accept = accept


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        self._reply(self.path.partition("?")[2])

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        form = self.rfile.read(min(int(length), _LARGEST_FORM)) if length.isdecimal() else b""
        self._reply(form.decode(errors="replace"))

    def _reply(self, query: str) -> None:
        if not self.server.accept(query):
            self.send_error(400, "This is not the sign-in that Postbell waits for")
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"Postbell has the answer. Close this page and return to the terminal.")

    def log_message(self, format: str, *args: object) -> None:
        """The request line holds the code."""
