"""A progress bar for the backfills under way."""

from contextlib import suppress
from typing import NoReturn

import redis
from tqdm import tqdm

from postbell.store.client import Store
from postbell.store.status import backfill_progress

tqdm.monitor_interval = 0  # No thread: the supervisor forks.


class BackfillBar:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._bar: tqdm[NoReturn] | None = None

    def update(self) -> None:
        with suppress(redis.RedisError):
            self._show(backfill_progress(self._store))

    def _show(self, backfills: dict[str, tuple[int, int]]) -> None:
        if not backfills:
            if self._bar is not None:
                self._bar.close()
            self._bar = None
            return
        done, total = map(sum, zip(*backfills.values(), strict=True))
        names = f"{len(backfills)} sources" if len(backfills) > 1 else next(iter(backfills))
        title = f"Backfill of {names}"
        if self._bar is None:
            self._bar = tqdm(desc=title, initial=done, total=total, unit="", leave=False)
        self._bar.total, self._bar.n = total, done
        self._bar.set_description(title)
