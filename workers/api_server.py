"""The process that serves the HTTP API."""

import logging
import socket

from postbell.api.server import ApiServer
from postbell.engine.node import Node

log = logging.getLogger("postbell.api")


def run_api(node: Node, token: str, listener: socket.socket) -> None:
    node.stay_alive()
    server = ApiServer(node, token)
    log.info("api.started on %s, port %d", *listener.getsockname()[:2])
    server.run([listener])
