"""The `postbell.poll` task."""

from typing import Any

from celery import shared_task

from postbell.broker import POLL_TASK, QUEUES
from postbell.engine.current import node_of
from postbell.engine.polling import poll_source

from .turns import run_turn


@shared_task(name=POLL_TASK, bind=True)
def poll(task: Any, source: str) -> int:
    """Poll a source for one turn. Returns the number of events stored."""
    node = node_of(task.app)
    is_slow = (task.request.delivery_info or {}).get("routing_key") == QUEUES["slow"]
    queue = "slow" if is_slow else "poll"
    return run_turn(node, source, node.sources, lambda: poll_source(node, source, queue))
