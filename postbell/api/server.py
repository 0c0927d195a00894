"""uvicorn, set up for the API and for a prompt stop."""

import asyncio
import socket

import uvicorn

from postbell.api.app import build_app
from postbell.engine.node import Node

_GRACE_SECONDS = 1


class ApiServer(uvicorn.Server):
    def __init__(self, node: Node, token: str) -> None:
        app, self._feed = build_app(node, token)
        super().__init__(
            uvicorn.Config(
                app,
                http="h11",  # Unlike httptools, it limits the size of a request's head.
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                server_header=False,
            )
        )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._feed.close()
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._cut_off_clients)
        await super().shutdown(sockets)

    def _cut_off_clients(self) -> None:
        """Those that have stopped reading, or sending, would hold the stop up for ever."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        self.force_exit = True
