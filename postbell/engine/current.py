"""The node of this process. Celery's own commands take no `-c`, so the environment names it."""

import os
from functools import partial
from pathlib import Path

from celery import Celery

from postbell import CONFIG_VARIABLE, DEFAULT_CONFIG
from postbell.broker import send_wakeups
from postbell.config.loader import load_config
from postbell.engine.node import Node


def config_path() -> Path:
    return Path(os.environ.get(CONFIG_VARIABLE) or DEFAULT_CONFIG)


_nodes: dict[Celery, Node] = {}


def node_of(app: Celery) -> Node:
    if app not in _nodes:
        _nodes[app] = Node(load_config(config_path()), partial(send_wakeups, app))
    return _nodes[app]


def replace_node(app: Celery, node: Node) -> None:
    """For the processes that are forked from now on."""
    _nodes[app] = node
