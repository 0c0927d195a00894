"""The `postbell.deliver` task."""

from typing import Any

from celery import shared_task

from postbell.broker import DELIVER_TASK
from postbell.engine.current import node_of
from postbell.engine.delivery import drain_sink

from .turns import run_turn


@shared_task(name=DELIVER_TASK, bind=True)
def deliver(task: Any, sink: str) -> int:
    """Drain a sink's queue for one turn. Returns the number of events delivered."""
    node = node_of(task.app)
    return run_turn(node, sink, node.sinks, lambda: drain_sink(node, sink))
