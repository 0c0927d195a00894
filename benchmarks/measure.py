"""Run one program against a mailbox, measure it, and check what it delivered."""

import contextlib
import email.policy
import hashlib
import json
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from benchmarks.receiver import Receiver
from tests.servers.deployment import WEBHOOK_SECRET, imap_account
from tests.servers.support import running, wait_until

MEMORY_INTERVAL = 1
"""Reading a process's pages takes CPU from the race, the more so the more processes there are."""
STALL_TIMEOUT = 60


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    peak_bytes_without_redis: int


class ProcessTree:
    """A process and all its descendants, such as Postbell's workers and its Redis."""

    def __init__(self, pid):
        self._root = psutil.Process(pid)
        self._next_sample = 0
        self.peak_bytes = self.peak_bytes_without_redis = 0

    def cpu_seconds(self):
        # The first four: user and system time, of the process and of its ended children.
        return sum(self._each(lambda process: sum(process.cpu_times()[:4])))

    def sample_memory(self):
        """Raise the peaks to the summed PSS, which counts shared pages once."""
        if time.monotonic() >= self._next_sample:
            used = self._each(lambda process: (process.name(), process.memory_full_info().pss))
            self.peak_bytes = max(self.peak_bytes, sum(size for _, size in used))
            own = sum(size for name, size in used if not name.startswith("redis"))
            self.peak_bytes_without_redis = max(self.peak_bytes_without_redis, own)
            self._next_sample = time.monotonic() + MEMORY_INTERVAL

    def has_ended(self):
        # Not Popen.poll(): reaping the process would take its CPU times away.
        return self._root.status() == psutil.STATUS_ZOMBIE

    def child(self, title):
        return next(child for child in self._root.children() if title in " ".join(child.cmdline()))

    def _each(self, read):
        values = []
        for process in [self._root, *self._root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                values.append(read(process))
        return values


def started(command, accounts, url):
    """Start a program that reads these IMAP accounts and POSTs to `url`."""
    config = {
        "sources": {account["username"]: {"type": "imap", **account} for account in accounts},
        "sinks": {"app": {"type": "webhook", "url": url, "secret": WEBHOOK_SECRET}},
    }
    return started_with(command, config, {"accounts": accounts, "url": url})


@contextlib.contextmanager
def started_with(command, config, job=None):
    """Start a program with no state from earlier runs; yield its `ProcessTree` and its folder."""
    environment = dict(os.environ)
    environment.pop("POSTBELL_CONFIG", None)
    # /tmp may be held in memory, where Redis's syncs would cost nothing.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        (folder / "job.json").write_text(json.dumps(job))
        with running(command, folder / "output.log", cwd=folder, env=environment) as process:
            yield ProcessTree(process.pid), folder


def wait_for_mails(receiver, count, tree):
    arrived, progressed_at = 0, time.monotonic()
    while receiver.count < count:
        if receiver.count > arrived:
            arrived, progressed_at = receiver.count, time.monotonic()
        elif time.monotonic() - progressed_at > (1 if tree.has_ended() else STALL_TIMEOUT):
            raise RuntimeError(f"Only {arrived} of {count} mails arrived.")
        tree.sample_memory()
        time.sleep(0.02)


def verify(deliveries, workload, count):
    """Check that each mail came once, and compare the samples with Python's own parser."""
    if deliveries.arrived_at.keys() != set(range(count)) or deliveries.requests != count:
        raise RuntimeError(
            f"{deliveries.requests} requests did not hold each of {count} mails once."
        )
    for number, body in deliveries.samples.items():
        data = json.loads(body)["data"]
        mail = email.message_from_bytes(workload.mail(number), policy=email.policy.default)
        html = mail.get_body(["html"])
        files = [part.get_content() for part in mail.iter_attachments()]
        pairs = {
            "subject": (data["subject"], mail["subject"]),
            "from": (data["from"][0]["name"], mail["from"].addresses[0].display_name),
            "text": (data["text"], mail.get_body(["plain"]).get_content()),
            "html": (data["html"] or "", html.get_content() if html else ""),
            "attachments": (
                " ".join(attachment["sha256"] for attachment in data["attachments"]),
                " ".join(hashlib.sha256(content).hexdigest() for content in files),
            ),
        }
        for key, (delivered, expected) in pairs.items():
            # Parsers differ in their line ends.
            if delivered.split() != expected.split():
                raise RuntimeError(f"Mail {number} arrived with a wrong `{key}`.")


def measure_backfill(command, dovecot, user, workload, count):
    """Time a program from its IMAP login to its delivery of the mailbox's last mail."""
    logins = dovecot.logins(user)
    with Receiver() as receiver:
        with started(command, [imap_account(dovecot, user)], receiver.url) as (tree, _):
            wait_until(lambda: dovecot.logins(user) > logins or tree.has_ended(), interval=0.002)
            logged_in_at = time.monotonic()
            cpu_at_login = tree.cpu_seconds()
            wait_for_mails(receiver, count, tree)
            cpu_seconds = tree.cpu_seconds() - cpu_at_login
        deliveries = receiver.finish()
    verify(deliveries, workload, count)
    seconds = max(deliveries.arrived_at.values()) - logged_in_at
    return Run(seconds, cpu_seconds, tree.peak_bytes, tree.peak_bytes_without_redis)


def fill_mailbox(dovecot, user, workload, count):
    """Store the mails and read them once, so that no program pays for Dovecot's indexing.

    Returns their average size.
    """
    dovecot.deliver(user, map(workload.mail, range(count)))
    with dovecot.client(user) as client:
        client.select_folder("INBOX")
        total = 0
        for first in range(1, count + 1, 500):
            uids = range(first, min(first + 500, count + 1))
            mails = client.fetch(uids, ["BODY.PEEK[]", "RFC822.SIZE", "INTERNALDATE"])
            total += sum(mail[b"RFC822.SIZE"] for mail in mails.values())
    # Otherwise the first program to sync a file would wait for the mailbox to be written too.
    os.sync()
    return total / count
