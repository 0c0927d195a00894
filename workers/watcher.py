"""The process that holds push connections, such as IMAP's IDLE."""

import asyncio
import os
import resource
import signal
from contextlib import suppress

from postbell.engine.current import node_of
from postbell.engine.watching import Watcher

from .celery_app import app

_SPARE_FILES = 100


def run_watcher() -> None:
    node_of(app).stay_alive()
    asyncio.run(_watch_until_stopped())


async def _watch_until_stopped() -> None:
    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    watcher = Watcher(node_of(app), max(open_files - _SPARE_FILES, 1))
    watching = asyncio.create_task(watcher.run())
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, watching.cancel)
    with suppress(asyncio.CancelledError):
        await watching
    os._exit(0)  # asyncio would wait for logins that hang.
