"""Flower, with every page but its health check behind the token."""

import base64
import hmac
import logging
from typing import Any

from flower.app import Flower
from flower.options import options
from flower.urls import settings
from tornado.httputil import HTTPServerRequest
from tornado.web import RequestHandler

from postbell.api.authorization import token_in
from postbell.config.model import FlowerSettings

from .celery_app import app

USER = "postbell"

log = logging.getLogger("postbell.flower")


class _Refusal(RequestHandler):
    def check_xsrf_cookie(self) -> None:
        """Nothing is changed here."""

    def prepare(self) -> None:
        self.set_status(401)
        self.set_header("WWW-Authenticate", 'Basic realm="Postbell"')
        self.finish("Give the server token as the password.")


class _GuardedFlower(Flower):  # type: ignore[misc]
    """Flower's own check leaves /metrics open, and knows no bearer tokens."""

    token: bytes

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        given = token_in(request.headers.get("Authorization", ""), allow_password=True)
        if request.path != "/healthcheck" and not hmac.compare_digest(given, self.token):
            return self.get_handler_delegate(request, _Refusal)
        credentials = base64.b64encode(f"{USER}:".encode() + given).decode()
        request.headers["Authorization"] = f"Basic {credentials}"
        return super().find_handler(request, **kwargs)


def run_flower(address: FlowerSettings, token: str) -> None:
    options.address, options.port = address.host, address.port
    options.basic_auth = [f"{USER}:{token}"]
    options.max_tasks = 10_000  # Each takes some 4 KB.
    options.purge_offline_workers = 300  # A restarted worker has a new name.
    logging.getLogger("tornado.access").setLevel(logging.ERROR)
    flower = _GuardedFlower(capp=app, options=options, **settings)
    flower.token = token.encode()
    flower.start_http_server()
    log.info("flower.started http://%s:%d (user %s)", address.host, address.port, USER)
    flower.start()
