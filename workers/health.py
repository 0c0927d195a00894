"""A container's health check, `python -m postbell.workers.health`.

It passes while a process that runs this config on this host keeps reporting to Redis.
"""

import sys
from contextlib import closing

from postbell.config.loader import load_node_config
from postbell.engine.current import config_path
from postbell.store.access import redis_url
from postbell.store.client import Store
from postbell.store.nodes import NODE_SECONDS, node_id

from .celery_app import exit_on_error

with exit_on_error():
    config = load_node_config(config_path())
    with closing(Store(redis_url(config), timeout=5)) as store:
        running = store.run("list_nodes")["nodes"]
place = node_id(config.path).rpartition(":")[0]
if not any(node.rpartition(":")[0] == place for node in running):
    sys.exit(f"No process here has reported to Redis within {NODE_SECONDS} seconds.")
