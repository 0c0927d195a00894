"""The Celery app, and what ties its workers and beat to the node."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from celery import signals

from postbell.broker import new_celery_app
from postbell.config.loader import load_node_config
from postbell.config.model import NodeConfig
from postbell.engine.current import config_path, node_of
from postbell.errors import PostbellError
from postbell.logs import set_up_logs


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except PostbellError as error:
        sys.exit(f"Error: {error}")
    except redis.RedisError as error:
        sys.exit(f"Error: Redis failed: {error}")


@exit_on_error()
def _node_config() -> NodeConfig:
    return load_node_config(config_path())


app = new_celery_app(_node_config)


@signals.setup_logging.connect
def _set_up_logs(**_: Any) -> None:
    with exit_on_error():
        node = node_of(app)
        set_up_logs(node.redact, node.config.log_format)


@signals.beat_init.connect
@signals.worker_init.connect
def _stay_alive(**_: Any) -> None:
    with exit_on_error():
        node_of(app).stay_alive()


@signals.worker_shutting_down.connect
def _end_turns(**_: Any) -> None:
    node_of(app).stopping.set()
