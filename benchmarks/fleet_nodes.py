"""Postbell's commands on one config, and what its store says about each account's polls."""

import contextlib
import csv
import itertools
import math
import os
import secrets
import subprocess
import tempfile
from pathlib import Path

import redis
import yaml

from benchmarks.measure import ProcessTree
from postbell.config.loader import load_node_config
from postbell.store import keys
from postbell.store.access import redis_url
from tests.servers.deployment import POSTBELL
from tests.servers.redis_server import RedisServer
from tests.servers.support import free_port, running


class Fleet(contextlib.ExitStack):
    def __init__(self, accounts, freq, *, outside_redis=False, added=False):
        super().__init__()
        # /tmp may be held in memory, where Redis's syncs would cost nothing.
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        config = {"sinks": {"out": {"type": "file", "path": "events.jsonl"}}}
        if outside_redis:
            server = self.enter_context(RedisServer(self._folder / "redis"))
            config |= {"redis": server.url, "secret_key": secrets.token_hex()}
        else:
            config["server"] = {"port": free_port()}
        file = self._folder / "config.yaml"
        file.write_text(yaml.safe_dump(config))
        self.redis = self.enter_context(redis.from_url(redis_url(load_node_config(file))))
        polled = {"type": "imap", "idle": False, "freq": freq}
        sources = {account["username"]: polled | account for account in accounts}
        self._environment = {**os.environ, "POSTBELL_CONFIG": str(file)}
        self._numbers = itertools.count()
        if added:
            self._add(sources)
        else:
            file.write_text(yaml.safe_dump(config | {"sources": sources}, sort_keys=False))

    def _add(self, sources):
        rows = [{"name": name} | settings for name, settings in sources.items()]
        for row in rows:  # An added account cannot name a file.
            self._environment["SSL_CERT_FILE"] = str(row.pop("ca_file"))
        with (self._folder / "accounts.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        command = [POSTBELL, "sources", "import", file.name]
        subprocess.run(command, env=self._environment, check=True, stdout=subprocess.DEVNULL)

    def start(self, *arguments):
        """Returns the command's process id, which is also that of its group, and its tree."""
        log = self._folder / f"output-{next(self._numbers)}.log"
        command = running([POSTBELL, *arguments], log, cwd=self._folder, env=self._environment)
        pid = self.enter_context(command).pid
        return pid, ProcessTree(pid)

    def redis_tree(self):
        return ProcessTree(self.redis.info("server")["process_id"])

    def times(self, names):
        """For each source, when its next poll is due and when its last good one ended, or 0."""
        found = {}
        for first in range(0, len(names), 500):
            some, pipeline = names[first : first + 500], self.redis.pipeline(transaction=False)
            for name in some:
                pipeline.hmget(keys.SOURCE + name, "planned", "last_success")
            for name, (due, ended) in zip(some, pipeline.execute(), strict=True):
                found[name] = float(due or 0) / 1000, float(ended or 0)
        return found

    def ends(self, names):
        """When each source's last good poll ended. Empty until Redis answers."""
        try:
            return [ended for _, ended in self.times(names).values()]
        except redis.ConnectionError:
            return []


class Punctuality:
    """Collects, from samples of `Fleet.times`, how long after its due time each poll ended."""

    def __init__(self, names):
        self._delays = {name: {} for name in names}

    def add(self, times):
        for name, (due, ended) in times.items():
            delays = self._delays[name]
            for earlier, delay in delays.items():
                if delay == math.inf and ended >= earlier:
                    delays[earlier] = ended - earlier
            delays.setdefault(due, math.inf)

    def delays(self, since, until):
        """Sorted. A poll that never ended, or an account with none due, is infinitely late."""
        found = []
        for delays in self._delays.values():
            found += [it for due, it in delays.items() if since <= due < until] or [math.inf]
        return sorted(found)
