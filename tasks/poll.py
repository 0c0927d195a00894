"""The `postbell.poll` task."""

from typing import Any

from celery import shared_task

from postbell.broker import POLL_TASK, QUEUES
from postbell.engine.current import node_of
from postbell.engine.homes import HOME_QUEUE, pass_home
from postbell.engine.polling import poll_source
from postbell.store.jobs import BelongsElsewhere

from .turns import run_turn


@shared_task(name=POLL_TASK, bind=True)
def poll(task: Any, source: str) -> int:
    """Poll a source for one turn. Returns the number of events stored."""
    node = node_of(task.app)
    came_by = (task.request.delivery_info or {}).get("routing_key") or ""
    queue = "slow" if came_by == QUEUES["slow"] else "poll"

    def turn() -> int:
        try:
            return poll_source(node, source, queue, passed=came_by.startswith(HOME_QUEUE))
        except BelongsElsewhere as elsewhere:
            pass_home(task.app, [(source, elsewhere.home)])
            return 0

    return run_turn(node, source, node.sources, turn)
