"""Flower, with every page but its health check behind the token."""

import asyncio
import base64
import hmac
import logging
import os
import signal
import threading
from contextlib import suppress
from typing import Any

from flower.api.tasks import GetQueueLengths
from flower.app import Flower
from flower.events import Events
from flower.options import options
from flower.urls import settings
from flower.views.broker import BrokerView
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.web import RequestHandler

from postbell.broker import QUEUES, queue_length
from postbell.config.model import FlowerSettings
from postbell.http.authorization import token_in

from .celery_app import app

USER = "postbell"
MOST_TASKS = 5000
_MOST_WORKERS = 1000
_MOST_UNREAD_EVENTS = 5000
_STOP_SECONDS = 2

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


class _QueuesFromCelery:
    """Flower's own clients miss a socket's database and login, and need a RabbitMQ plug-in."""

    def get_broker(self) -> "_QueuesFromCelery":
        return self

    def get_active_queue_names(self) -> list[str]:
        """Also those that have lost their workers, which are the ones that fill."""
        return list(QUEUES)

    async def queues(self, queues: list[str]) -> list[dict[str, Any]]:
        found = []
        for queue in queues:
            length = await asyncio.to_thread(queue_length, app, queue)
            found.append({"name": QUEUES[queue], "messages": length, "messages_ready": length})
        return found


class _BrokerView(_QueuesFromCelery, BrokerView):  # type: ignore[misc]
    pass


class _QueueLengths(_QueuesFromCelery, GetQueueLengths):  # type: ignore[misc]
    pass


class _BoundedEvents(Events):  # type: ignore[misc]
    """Skips events while Flower is behind, where Flower itself would pile them up."""

    _room = threading.Semaphore(_MOST_UNREAD_EVENTS)

    def on_event(self, event: dict[str, Any]) -> None:
        if self._room.acquire(blocking=False):
            super().on_event(event)
            self.io_loop.add_callback(self._room.release)


def _stop() -> None:
    """Workers would go on sending task events. Another Flower asks for them again within 5 s."""
    threading.Timer(_STOP_SECONDS, os._exit, [0]).start()  # The broker may hang.
    with suppress(Exception):  # Each of kombu's transports has errors of its own.
        app.control.disable_events()
    os._exit(0)


def run_flower(address: FlowerSettings, token: str) -> None:
    options.address, options.port = address.host, address.port
    options.basic_auth = [f"{USER}:{token}"]
    options.purge_offline_workers = 300  # A restarted worker has a new name.
    # A task's argument is its source or sink, and its result the number of events.
    options.tasks_columns = "name,args,state,result,received,runtime,worker,uuid"
    logging.getLogger("tornado.access").setLevel(logging.ERROR)
    loop = IOLoop.current()
    events = _BoundedEvents(
        app, loop, max_tasks_in_memory=MOST_TASKS, max_workers_in_memory=_MOST_WORKERS
    )
    flower = _GuardedFlower(capp=app, options=options, events=events, io_loop=loop, **settings)
    flower.token = token.encode()
    flower.add_handlers(".*", [("/broker", _BrokerView), ("/api/queues/length", _QueueLengths)])
    flower.start_http_server()
    loop.add_callback(lambda: asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, _stop))
    loop.add_callback(events.on_enable_events)  # Flower's timer would first wait for 5 s.
    log.info("flower.started http://%s:%d (user %s)", address.host, address.port, USER)
    flower.start()
