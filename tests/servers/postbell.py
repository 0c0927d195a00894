"""Postbell as a user runs it: a config file in a folder, and the installed command."""

import json
import subprocess
from contextlib import closing

import redis
import yaml

from postbell.config.loader import load_node_config
from postbell.store.access import redis_url
from postbell.store.client import Store
from postbell.store.status import read_status
from tests.servers.deployment import POSTBELL, imap_account
from tests.servers.local_process import LocalProcess
from tests.servers.support import wait_until

BIN = POSTBELL.parent


class Postbell:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.config = {}
        self.processes = []

    def configure(self, **keys):
        self.config |= keys
        (self.folder / "config.yaml").write_text(yaml.safe_dump(self.config))
        self.node_config = load_node_config(self.folder / "config.yaml")

    def start(self, *arguments, program="postbell", **options):
        log = self.folder / f"process-{len(self.processes)}.log"
        process = LocalProcess([BIN / program, *arguments], log, cwd=self.folder, **options)
        self.processes.append(process)
        return process.start()

    def call(self, *arguments, program="postbell", exit_code=0, **options):
        """Returns standard output, and after it standard error if a failure is expected."""
        done = subprocess.run(
            [BIN / program, *map(str, arguments)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=90,
            **options,
        )
        assert done.returncode == exit_code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr if exit_code else done.stdout

    def json(self, *arguments):
        return json.loads(self.call(*arguments, "--json"))

    def wait_for(self, kind, name, timeout=30, **expected):
        """Wait until a source's or sink's status has these values, and return all of it."""
        latest = {}

        def has_values():
            # Read here, since a new `postbell status` for each look would load the machine.
            with closing(Store(redis_url(self.node_config))) as store:
                try:
                    latest.update(read_status(store, (), ())[f"{kind}s"].get(name, {}))
                except redis.ConnectionError:
                    return False
            return expected.items() <= latest.items()

        try:
            wait_until(has_values, timeout, interval=0.05)
        except AssertionError:
            raise AssertionError(f"{kind} {name} is {latest}, not {expected}") from None
        return latest

    def logs(self):
        return "".join(process.logs() for process in self.processes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.teardown()
        print(self.logs()[-10_000:])  # pytest shows this for a test that failed.


def imap_source(dovecot, user, **settings):
    return {"type": "imap", **imap_account(dovecot, user), **settings}


def webhook_sink(receiver, **settings):
    return {"type": "webhook", "url": receiver.url, **settings}


def subjects(receiver):
    return [event["data"]["subject"] for event in receiver.events]
