"""Whether the disk of a Redis on this machine is filling up."""

import shutil
from contextlib import suppress
from pathlib import Path

import redis

from postbell.store.client import Store

_LEAST_FREE_BYTES = 100_000_000


def shortage_in(folder: Path) -> str | None:
    free = shutil.disk_usage(folder).free
    if free >= _LEAST_FREE_BYTES:
        return None
    return (
        f"The disk of {folder} has {free // 10**6} MB free. While it is full, Redis stops, and "
        "nothing is polled or delivered; free some space."
    )


def disk_warning(store: Store) -> str | None:
    """Redis cannot record that its disk is full, so the reader of the status has to look."""
    connection = store.redis.get_connection_kwargs()
    if "path" in connection and not connection.get("username"):  # As the private one is reached.
        with suppress(redis.ResponseError, OSError):
            return shortage_in(Path(store.redis.config_get("dir")["dir"]))
    return None
