"""A real `postbell run` with one source, whose events go to a file."""

import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import psutil
import yaml

from postbell.broker import new_celery_app, send_wakeups
from postbell.config.loader import load_node_config
from postbell.events import decode_json
from postbell.store import jobs, keys
from postbell.store.access import redis_url
from postbell.store.client import Store
from postbell.store.private_server import is_answering
from postbell.store.status import read_status
from postbell.testing.waiting import wait_until

SOURCE = "tested"
_SINK = "record"


class Running:
    """Runs inside a `with` block, which begins once the source's first poll is over."""

    def __init__(self, folder: Path, source: Mapping[str, object]) -> None:
        self.folder = folder
        self._turns_before = 0
        self._events_file = folder / "events.jsonl"
        self._log_file = folder / "postbell.log"
        config = {
            "sources": {SOURCE: {"freq": "1d", **source}},
            "sinks": {_SINK: {"type": "file", "path": str(self._events_file)}},
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        self._config = load_node_config(folder / "config.yaml")

    def __enter__(self) -> Self:
        with self._log_file.open("ab") as log:
            command = [sys.executable, "-m", "postbell", "run"]
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        url = redis_url(self._config)
        self._app = new_celery_app(lambda: self._config)
        self.store = Store(url, partial(send_wakeups, self._app))
        try:
            wait_until(lambda: self._is_alive() and is_answering(url), 60)
            wait_until(self.has_polled, 60)
        except BaseException as error:
            self.__exit__()
            error.add_note(self.logs())
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()
        self._app.close()
        self._process.terminate()
        self._process.wait()

    def poll(self) -> dict[str, Any]:
        """Have a worker poll, with every wait skipped. Returns the source's status."""
        self.start_poll()
        wait_until(self.has_polled, 60, interval=0.01)
        return self.status()

    def start_poll(self) -> None:
        self._turns_before = self.turns()
        self.skip_waits()
        jobs.request_poll(self.store, SOURCE)

    def has_polled(self) -> bool:
        """Whether the poll that was last started is over. If it waits for a quota, it goes on."""
        last_turn, hold_until = jobs.read_job(
            self.store, "source", SOURCE, "last_turn", "hold_until"
        ).values()
        if self._is_alive() and int(last_turn or 0) > self._turns_before:
            return True
        if int(hold_until or 0) / 1000 > time.time():
            self.skip_waits()
            jobs.request_poll(self.store, SOURCE)
        return False

    def skip_waits(self) -> None:
        """As if so much time had passed that no quota or `Retry-After` held the source back."""
        quotas = self.store.redis.keys(f"{keys.QUOTA}*")
        if quotas:
            self.store.redis.delete(*quotas)
        self.store.redis.hdel(keys.SOURCE + SOURCE, "hold_until")

    def held_for(self) -> float:
        """Seconds until the source may be polled."""
        return int(self._field("hold_until") or 0) / 1000 - time.time()

    def turns(self) -> int:
        return int(self._field("turns") or 0)

    def is_polling(self) -> bool:
        return bool(self.store.redis.exists(f"{keys.LEASE}source:{SOURCE}"))

    def is_enqueued(self) -> bool:
        waiting = (keys.WAITING + queue for queue in ("poll", "slow"))
        return any(self.store.redis.zscore(key, SOURCE) for key in waiting)

    def end_lease(self) -> None:
        """The poll under way can store nothing more, just as if its worker had died."""
        self.store.redis.delete(f"{keys.LEASE}source:{SOURCE}")

    def kill_poll_workers(self) -> None:
        """With SIGKILL. The supervisor starts new ones; the lease is not waited out."""
        workers = [
            child
            for child in psutil.Process(self._process.pid).children()
            if " ".join(child.cmdline()).split()[1:] in (["worker", "poll"], ["worker", "slow"])
        ]
        assert workers
        for worker in workers:
            worker.kill()
        self.end_lease()

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = read_status(self.store, (), ())["sources"][SOURCE]
        return status

    def events(self) -> list[Any]:
        """All that the sink has received, once it is owed nothing."""
        wait_until(lambda: not read_status(self.store, (), ())["sinks"][_SINK]["backlog"])
        with suppress(FileNotFoundError):
            return [decode_json(line) for line in self._events_file.read_bytes().splitlines()]
        return []

    def logs(self) -> str:
        return self._log_file.read_text(errors="replace")

    def _is_alive(self) -> bool:
        assert self._process.poll() is None, self.logs()
        return True

    def _field(self, name: str) -> str | None:
        value: str | None = jobs.read_job(self.store, "source", SOURCE, name)[name]
        return value
