"""The node of this process. Celery's own commands take no `-c`, so the environment names it."""

import os
from functools import cache, partial
from pathlib import Path

from celery import Celery

from postbell import CONFIG_VARIABLE, DEFAULT_CONFIG
from postbell.broker import send_wakeups
from postbell.config.loader import load_config
from postbell.engine.node import Node


def config_path() -> Path:
    return Path(os.environ.get(CONFIG_VARIABLE) or DEFAULT_CONFIG)


@cache
def node_of(app: Celery) -> Node:
    return Node(load_config(config_path()), partial(send_wakeups, app))
