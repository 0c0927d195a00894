"""Run one program against a mailbox, measure it, and check what it delivered."""

import contextlib
import email.policy
import hashlib
import json
import os
import platform
import re
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

import psutil
import yaml

from benchmarks.receiver import Receiver
from benchmarks.workload import Workload
from tests.servers.deployment import WEBHOOK_SECRET, imap_account
from tests.servers.dovecot import Dovecot
from tests.servers.support import free_port, running, wait_until

MEMORY_INTERVAL = 1
"""Reading a process's pages takes CPU from the race, the more so the more processes there are."""
STALL_TIMEOUT = 60
LOGIN = re.compile(rb"(?:Login|Logged in): user=")


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    dovecot_cpu_seconds: float
    receiver_cpu_seconds: float
    peak_bytes: int
    peak_bytes_without_redis: int


@dataclass
class Course:
    """What each program in a race has to do: bring `mails`, spread over `users`, to each sink."""

    dovecot: Dovecot
    users: list[str]
    workload: Workload
    mails: int
    sinks: int = 1
    relay: object = None
    """Where the programs connect, if not to Dovecot itself."""


class ProcessTree:
    """A process and all its descendants, such as Postbell's workers and its Redis."""

    def __init__(self, pid):
        self._root = psutil.Process(pid)
        self.peak_bytes = self.peak_bytes_without_redis = 0

    def cpu_seconds(self):
        # The first four: user and system time, of the process and of its ended children.
        return sum(self._each(lambda process: sum(process.cpu_times()[:4])))

    def sample_memory(self):
        """Return the summed PSS, which counts shared pages once, and raise the peaks to it."""
        used = self._each(lambda process: (process.name(), process.memory_full_info().pss))
        total = sum(size for _, size in used)
        own = sum(size for name, size in used if not name.startswith("redis"))
        self.peak_bytes = max(self.peak_bytes, total)
        self.peak_bytes_without_redis = max(self.peak_bytes_without_redis, own)
        return total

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


def describe_python():
    """A build without profile-guided optimization, such as pyenv's by default, is slower."""
    return f"Python {platform.python_version()} from {sys.base_prefix}"


def mail_config(accounts, *urls):
    """Postbell's config for reading these IMAP accounts and POSTing each mail to each URL."""
    return {
        "sources": {account["username"]: {"type": "imap", **account} for account in accounts},
        "sinks": {
            f"app{number}": {"type": "webhook", "url": url, "secret": WEBHOOK_SECRET}
            for number, url in enumerate(urls)
        },
    }


def started(command, accounts, *urls):
    config = mail_config(accounts, *urls) | {"server": {"port": free_port()}}
    return started_with(command, config, {"accounts": accounts, "urls": urls})


@contextlib.contextmanager
def started_with(command, config, job=None):
    """Start a program with no state from earlier runs; yield its `ProcessTree` and its folder."""
    environment = dict(os.environ)
    environment.pop("POSTBELL_CONFIG", None)
    # /tmp may be held in memory, where Redis's syncs would cost nothing.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        (folder / "config.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper))
        (folder / "job.json").write_text(json.dumps(job))
        with running(command, folder / "output.log", cwd=folder, env=environment) as process:
            yield ProcessTree(process.pid), folder


def wait_for_mails(receiver, count, tree):
    arrived, progressed_at = 0, time.monotonic()
    sample_at = time.monotonic() + MEMORY_INTERVAL / 4
    while receiver.count < count:
        if receiver.count > arrived:
            arrived, progressed_at = receiver.count, time.monotonic()
        elif time.monotonic() - progressed_at > (1 if tree.has_ended() else STALL_TIMEOUT):
            raise RuntimeError(f"Only {arrived} of {count} mails arrived.")
        if time.monotonic() >= sample_at:
            tree.sample_memory()
            sample_at = time.monotonic() + MEMORY_INTERVAL
        time.sleep(0.02)


def verify(deliveries, workload, count, sinks=1):
    """Check that each mail came once to each sink, and compare samples with Python's own parser."""
    if (
        deliveries.arrived_at.keys() != set(range(count))
        or not len(deliveries.copies) == deliveries.copies.total() == count * sinks
        or deliveries.requests > count * sinks
    ):
        raise RuntimeError(
            f"{deliveries.requests} requests did not hold each of {count} mails once for each sink."
        )
    for number, body in deliveries.samples.items():
        data = json.loads(body)["data"]
        mail = email.message_from_bytes(workload.intended(number), policy=email.policy.default)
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


def measure_backfill(command, course, *, may_misread=False):
    """Time a program from its first IMAP login to its last delivery."""
    dovecot = course.dovecot
    accounts = [imap_account(course.relay or dovecot, user) for user in course.users]
    server = ProcessTree(int((dovecot.root / "run" / "master.pid").read_text()))
    with Receiver() as receiver, (dovecot.root / "dovecot.log").open("rb") as log:
        log.seek(0, os.SEEK_END)
        urls = [f"{receiver.url}/{number}" for number in range(course.sinks)]
        with started(command, accounts, *urls) as (tree, _):
            trees = [tree, server, ProcessTree(receiver.pid)]
            # Those two are idle until the login, and to read them takes time.
            others_before = [each.cpu_seconds() for each in trees[1:]]
            wait_until(lambda: LOGIN.search(log.read()) or tree.has_ended(), interval=0.002)
            logged_in_at = time.monotonic()
            before = [tree.cpu_seconds(), *others_before]
            wait_for_mails(receiver, course.mails * course.sinks, tree)
            used = [each.cpu_seconds() - start for each, start in zip(trees, before, strict=True)]
            tree.sample_memory()
        deliveries = receiver.finish()
    if may_misread:
        deliveries.samples.clear()
    verify(deliveries, course.workload, course.mails, course.sinks)
    seconds = deliveries.ended_at - logged_in_at
    return Run(seconds, *used, tree.peak_bytes, tree.peak_bytes_without_redis)


def delay_columns(milliseconds):
    """The median, the p99 and the slowest, as cells of a table."""
    p99 = quantiles(milliseconds, n=100, method="inclusive")[98]
    return f"{median(milliseconds):.1f} ms | {p99:.1f} ms | {max(milliseconds):.1f} ms"


def take_turns(names, runs):
    """Yield each name `runs` times, in each place in turn, in case the machine's speed drifts."""
    names = list(names)
    for _ in range(runs):
        yield from names
        names.append(names.pop(0))


def fill_mailboxes(course):
    """Store the mails and read them once, so that no program pays for Dovecot's indexing.

    Returns their average size.
    """
    total = 0
    for place, user in enumerate(course.users):
        numbers = range(place, course.mails, len(course.users))
        course.dovecot.deliver(user, map(course.workload.mail, numbers))
        with course.dovecot.client(user) as client:
            client.select_folder("INBOX")
            uids = range(1, len(numbers) + 1)
            for start in range(0, len(uids), 500):
                wanted = ["BODY.PEEK[]", "RFC822.SIZE", "INTERNALDATE"]
                mails = client.fetch(uids[start : start + 500], wanted)
                total += sum(mail[b"RFC822.SIZE"] for mail in mails.values())
    # Otherwise the first program to sync a file would wait for the mailbox to be written too.
    os.sync()
    return total / course.mails
