"""Time the commands, the start, the API and an idle Postbell, at a usual size and ten times it."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

import click

from benchmarks.api_reads import api_client, time_bare_route, time_reads
from benchmarks.measure import mail_config, started, started_with, take_turns, wait_for_mails
from benchmarks.programs import imap_tools, postbell
from benchmarks.push import wait_for_idle
from benchmarks.receiver import Receiver
from benchmarks.sink_cases import TOKEN
from benchmarks.tls_servers import EmptyMailboxes
from benchmarks.workload import Workload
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


def wait_for_first_polls(port, count):
    def all_polled():
        with api_client(port) as get:
            sources = json.loads(get("/status"))["sources"].values()
        return sum(source["state"] == "ok" for source in sources) == count

    wait_until(all_polled, timeout=30 + count / 20, interval=0.2 + count / 3000)


def measure_commands(scale):
    for size, target in [(10, 500), (100, 500), (10_000, 1000)]:
        count, port = min(size, scale(10_000)), free_port()
        with EmptyMailboxes() as server, Receiver() as receiver:
            # At rest after one poll, so that the command has the machine to itself.
            accounts = [it | {"idle": False, "freq": "1d"} for it in accounts_at(server, count)]
            config = mail_config(accounts, receiver.url)
            config["server"] = {"port": port, "token": TOKEN}
            with started_with(postbell(), config) as (_, folder):
                wait_for_first_polls(port, count)
                peer = bare_interpreter()
                for name, *arguments in [("status",), ("poll", "user0")]:
                    taken = time_command(POSTBELL, name, *arguments, folder=folder)
                    yield Figure(f"`{name}`", f"{count:,} sources", taken, "ms", target, peer)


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
