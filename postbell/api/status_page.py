"""The status page: the files in page/, joined into one document that may run nothing else."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from string import Template

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

_SCRIPTS = ("elements.js", "plot.js", "tables.js", "app.js")


def asks_for_page(request: Request) -> bool:
    """To other clients than browsers, `/` is a health check."""
    is_root = request.method == "GET" and request.scope["path"] == "/"
    return is_root and "text/html" in request.headers.get("accept", "")


def page_reply() -> Response:
    document, policy = _assemble()
    headers = {
        "Content-Security-Policy": policy,
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }
    return HTMLResponse(document, headers=headers)


def _read(name: str) -> str:
    return (files("postbell.api") / "page" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


@cache
def _assemble() -> tuple[str, str]:
    style, script = _read("style.css"), "\n".join(map(_read, _SCRIPTS))
    policy = [
        "default-src 'none'",
        f"script-src {_hash(script)}",
        f"style-src {_hash(style)}",
        "connect-src 'self'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
    ]
    return Template(_read("index.html")).substitute(style=style, script=script), "; ".join(policy)
