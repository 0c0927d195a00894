"""Time the commands, the start, the API and an idle Postbell, at a usual size and ten times it."""

import compileall
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click

from benchmarks.api_reads import time_bare_route, time_reads
from benchmarks.fleet_server import FleetServer
from benchmarks.measure import mail_config, started, started_with, take_turns, wait_for_mails
from benchmarks.programs import imap_tools, postbell
from benchmarks.push import wait_for_idle
from benchmarks.receiver import Receiver
from benchmarks.tls_servers import EmptyMailboxes
from benchmarks.workload import Workload
from postbell.config.loader import load_config
from postbell.data_dir import DataDir
from postbell.engine.node import Node
from postbell.store import keys
from postbell.store.access import SHARED_SOCKET
from postbell.store.private_server import PrivateServer
from tests.servers.deployment import POSTBELL, imap_account
from tests.servers.dovecot import Dovecot
from tests.servers.support import free_port, wait_until

RUNS = 3
IDLE_SECONDS = 60
"""The default time between polls, so that each account's poll is counted once."""


@dataclass
class Figure:
    interface: str
    size: str
    value: float
    unit: str
    target: float
    peer: str = ""


def accounts_at(server, count):
    return [imap_account(server, f"user{number}") for number in range(count)]


def time_command(*command, folder=None, runs=RUNS):
    """The median, in milliseconds."""
    taken = []
    for _ in range(runs):
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        taken.append(time.perf_counter() - began)
    return median(taken) * 1000


def bare_interpreter():
    return f"{time_command(sys.executable, '-c', '', runs=9):.0f} ms, bare Python"


def measure_help(_):
    taken = time_command(POSTBELL, "--help", runs=9)
    yield Figure("`--help`", "any", taken, "ms", 150, bare_interpreter())


@contextmanager
def at_rest(config):
    """Yields the config with a store in which each source has been polled, and is due in a day.

    That is written directly, since 10,000 real logins take a minute or two.
    """
    with TemporaryDirectory(dir="/var/tmp") as folder:
        config, path = config | {"data_dir": folder}, Path(folder) / "config.yaml"
        path.write_text(json.dumps(config))
        node, now = Node(load_config(path), lambda _: None), time.time()
        with closing(PrivateServer(DataDir(Path(folder)), SHARED_SOCKET)) as redis:
            redis.start()
            node.join()
            with closing(node.store), node.store.redis.pipeline() as writes:
                for name in config["sources"]:
                    writes.hset(keys.SOURCE + name, mapping={"state": "ok", "last_success": now})
                    writes.zadd(keys.DUE + "source", {name: int((now + 86400) * 1000)})
                writes.execute()
            node.leave()
        yield config


def measure_commands(scale):
    for size, target in [(10, 500), (100, 500), (10_000, 1000)]:
        count = min(size, scale(10_000))
        with FleetServer() as server, Receiver() as receiver:
            accounts = [it | {"idle": False, "freq": "1d"} for it in accounts_at(server, count)]
            config = mail_config(accounts, receiver.url) | {"server": {"port": free_port()}}
            with at_rest(config) as config, started_with(postbell(), config) as (_, folder):
                log = folder / "output.log"
                wait_until(lambda log=log: "postbell.started" in log.read_text(), timeout=120)
                time_command(POSTBELL, "poll", "user0", "--wait", folder=folder, runs=1)
                peer = bare_interpreter()
                for name, *arguments in [("status",), ("poll", "user0")]:
                    taken = time_command(POSTBELL, name, *arguments, folder=folder)
                    yield Figure(f"`{name}`", f"{count:,} sources", taken, "ms", target, peer)
                if server.logins != 1:
                    raise RuntimeError(f"{server.logins} logins, where one source was polled.")


def time_first_delivery(command, accounts):
    with Receiver() as receiver:
        began = time.monotonic()
        with started(command, accounts, receiver.url) as (tree, _):
            wait_for_mails(receiver, 1, tree)
        return (min(receiver.finish().arrived_at.values()) - began) * 1000


def measure_start(_):
    commands, workload = {"postbell": postbell(), "imap-tools": imap_tools()}, Workload()
    with Dovecot() as dovecot:
        accounts = accounts_at(dovecot, 100)
        for number, account in enumerate(accounts):
            dovecot.deliver(account["username"], [workload.mail(number)])
        for count in (10, 100):
            taken = {name: [] for name in commands}
            for name in take_turns(commands, RUNS):
                taken[name].append(time_first_delivery(commands[name], accounts[:count]))
            own, peer = (
                median(taken["postbell"]),
                f"{median(taken['imap-tools']):,.0f} ms, imap-tools",
            )
            yield Figure("Start to first delivery", f"{count} sources", own, "ms", 3000, peer)


def measure_api(scale):
    peer = f"{time_bare_route():.1f} ms, bare uvicorn"
    for events, path, p99 in time_reads([scale(100_000), scale(1_000_000)]):
        yield Figure(f"`GET {path}`, p99", f"{events:,} events", p99, "ms", 20, peer)


def measure_idle(scale):
    """Both sizes at once, since neither is busy."""
    with ExitStack() as stack:
        url, trees = stack.enter_context(Receiver()).url, {}
        for count in (10, 100):
            server = stack.enter_context(EmptyMailboxes())
            tree, _ = stack.enter_context(started(postbell(), accounts_at(server, count), url))
            wait_for_idle(server, count, tree)
            trees[f"{count} sources"] = tree
        time.sleep(2)  # For the polls that the new connections asked for.
        before = {size: tree.cpu_seconds() for size, tree in trees.items()}
        time.sleep(seconds := scale(IDLE_SECONDS))
        for size, tree in trees.items():
            share = (tree.cpu_seconds() - before[size]) / seconds
            yield Figure("Idle `run`, CPU", size, share * 100, "% of a core", 1)
            yield Figure("Idle `run`, memory", size, tree.sample_memory() / 1e6, "MB", 250)


PARTS = {
    "help": measure_help,
    "commands": measure_commands,
    "start": measure_start,
    "api": measure_api,
    "idle": measure_idle,
}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--scale",
    "factor",
    type=click.FloatRange(0),
    default=1.0,
    help="Factor on the 10,000 sources, the stored events and the idle minute.",
)
@click.option(
    "--part",
    "names",
    type=click.Choice(list(PARTS)),
    multiple=True,
    default=list(PARTS),
    help="A part to run; may be repeated.",
)
def main(factor, names):
    for folder in ("postbell", "tasks", "workers"):  # As pip does when it installs them.
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)
    print(f"{os.cpu_count()} cores\n")
    print("| Interface | Size | Postbell | Target | Peer |")
    print("|---|--:|--:|--:|---|")
    for name in names:
        for it in PARTS[name](lambda size: max(1, round(size * factor))):
            verdict = "" if it.value <= it.target else ", missed"
            print(
                f"| {it.interface} | {it.size} | {it.value:,.1f} {it.unit} "
                f"| {it.target:,} {it.unit}{verdict} | {it.peer} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
