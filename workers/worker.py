"""A Celery worker for one queue, which stops promptly and leaves standard output to the sinks."""

import os
import signal
import socket
import threading
import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import redis
from celery.apps.worker import Worker
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning
from celery.worker import state

from postbell.broker import QUEUES
from postbell.engine.current import node_of
from postbell.engine.homes import home_queue, keep_home
from postbell.processes import share_one_heap

from .celery_app import app
from .pool import LendingPool, LendSlots
from .task_events import let_task_events_lapse

GRACE_SECONDS = {"poll": 1, "slow": 1, "deliver": 8}
"""How long a stop waits for work under way. A poll that is cut off costs nothing; a delivery
is repeated. Docker kills after 10 seconds."""


class _Worker(Worker):
    grace: float

    def install_platform_tweaks(self, worker: Any) -> None:
        signal.signal(signal.SIGTERM, self._stop)

    def set_process_status(self, info: str) -> None:
        """Keep the title that the supervisor gave the process."""

    def _stop(self, *_: object) -> None:
        node_of(app).stopping.set()
        state.should_stop = 0  # type: ignore[assignment]  # The exit code.
        threading.Thread(target=self._hand_back_and_exit).start()

    def _hand_back_and_exit(self) -> None:
        threading.Timer(self.grace + 0.5, os._exit, [0]).start()  # Redis itself may hang.
        with suppress(redis.RedisError):
            node_of(app).leases.hand_back(self.grace)
        os._exit(0)  # Celery would wait for threads that hang on a dead host.


def run_worker(queue: str, concurrency: int | None) -> None:
    queues = [QUEUES[queue]]
    if queue != "deliver":
        share_one_heap()
        app.steps["consumer"].add(LendSlots)
        node = node_of(app)
        if queue == "poll":
            own = home_queue(node.leases.home)
            app.amqp.queues.add(own)
            queues.append(own.name)
        keep = partial(keep_home, node, takes_polls=queue == "poll")
        threading.Thread(target=keep, name="home", daemon=True).start()
    let_task_events_lapse()
    # Celery warns against root because of pickled messages, which this app refuses.
    warnings.simplefilter("ignore", SecurityWarning)
    worker = _Worker(
        app=app,
        hostname=f"{queue}.{os.getpid()}@{socket.gethostname()}",
        queues=queues,
        pool_cls="threads" if queue == "deliver" else LendingPool,
        concurrency=concurrency,
        quiet=True,
        without_mingle=True,
        without_gossip=True,
    )
    worker.grace = GRACE_SECONDS[queue]
    warnings.simplefilter("ignore", CPendingDeprecationWarning)  # Making a worker turns it on.
    worker.start()
