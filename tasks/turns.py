"""What the poll and deliver tasks have in common."""

import logging
from collections.abc import Callable, Container
from functools import lru_cache

import redis

from postbell.engine.node import Node
from postbell.store.jobs import LeaseLost

log = logging.getLogger("postbell.tasks")


def run_turn(node: Node, name: object, known: Container[str], turn: Callable[[], int]) -> int:
    """A turn that does not run or end here is still on record, and beat issues it again."""
    try:
        if not isinstance(name, str) or name not in known:  # For a source, this asks Redis.
            _report_unknown(repr(name)[:200])
            return 0
        return 0 if node.stopping.is_set() else turn()
    except (LeaseLost, redis.RedisError) as error:
        log.warning("turn.abandoned %s: %s", name, error)
        return 0
    except Exception as error:
        log.exception("turn.crashed %s", name)
        # Flower shows the text of a task's exception.
        raise RuntimeError(node.explain(error)) from None


@lru_cache(maxsize=1000)
def _report_unknown(name: str) -> None:
    log.warning("turn.unknown_name %s is not in this worker's config; it is left to others", name)
