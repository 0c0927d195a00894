"""A source's home is the worker that polled it last, and keeps its connection.

Beat, or any other worker that gets the wake-up, passes it to the home's own queue.
"""

import logging
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from kombu import Queue

from postbell.broker import POLL_TASK, QUEUES
from postbell.engine.node import Node
from postbell.store import jobs

HOME_QUEUE = f"{QUEUES['poll']}.home."
_REPORT_SECONDS = 1

log = logging.getLogger(__name__)


def home_queue(home: str) -> Queue:
    """The broker deletes it a minute after its worker has gone."""
    return Queue(HOME_QUEUE + home, routing_key=HOME_QUEUE + home, expires=60)


def pass_home(app: Any, wakeups: Sequence[tuple[str, str]]) -> None:
    """Each wake-up is a source and its home."""
    try:
        with app.producer_or_acquire() as producer, producer.batch():
            for source, home in wakeups:
                queue = home_queue(home)  # On Redis, it is the sender that sets the expiry.
                app.send_task(
                    POLL_TASK, [source], queue=queue, producer=producer, ignore_result=True
                )
    except Exception as error:  # Each transport has errors of its own. Beat wakes it again.
        log.debug("broker.unavailable %s", type(error).__name__)


def keep_home(node: Node, *, takes_polls: bool) -> NoReturn:
    """Report this worker alive, and close the connections of sources that have moved away."""
    while True:
        try:
            takes_polls &= not node.stopping.is_set()
            for name in jobs.report_home(node.store, node.leases.home, takes_polls=takes_polls):
                if source := node.sources.get(name):
                    source.disconnect()
        except Exception as error:  # The node's heartbeat reports an outage.
            log.debug("store.unavailable %s", type(error).__name__)
        time.sleep(_REPORT_SECONDS)
