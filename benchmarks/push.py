"""Time new mail from the server's IDLE notice to the webhook."""

import os
import subprocess
import time
from statistics import median_high

import click

from benchmarks.measure import delay_columns, started, verify, wait_for_mails
from benchmarks.programs import imap_tools, postbell
from benchmarks.receiver import Receiver
from benchmarks.tls_servers import EmptyMailboxes, Relay
from benchmarks.workload import Workload
from postbell.processes import allow_many_open_files
from tests.servers.deployment import POSTBELL, imap_account
from tests.servers.dovecot import Dovecot
from tests.servers.support import wait_until

ACCOUNTS = 20
MAILS_PER_SECOND = 15
"""So that an account's notice, which Dovecot holds for half a second, is for a single mail."""


def wait_for_idle(server, count, tree):
    wait_until(lambda: len(server.idling) == count or tree.has_ended(), timeout=30 + count / 20)
    if tree.has_ended():
        raise RuntimeError("The program has ended.")


def send_mail(dovecot, users, mails):
    """Give the users one mail each in turn. Returns each mail's user and time."""
    sent = []
    for number, mail in enumerate(mails):
        user = users[number % len(users)]
        sent.append((user, time.monotonic()))
        dovecot.deliver(user, [mail])
        time.sleep(1 / MAILS_PER_SECOND)
    return sent


def delays(sent, notices, arrived_at):
    """Milliseconds from each mail's notice. Leaves out mail that a timed poll found before it."""
    for number, (user, sent_at) in enumerate(sent):
        noticed_at = next((moment for moment in notices[user] if moment > sent_at), None)
        if noticed_at and noticed_at < arrived_at[number]:
            yield (arrived_at[number] - noticed_at) * 1000


def quiet_round_trips(relay, user, folder):
    before = relay.round_trips[user]
    subprocess.run([POSTBELL, "poll", user, "--wait"], cwd=folder, check=True, capture_output=True)
    return relay.round_trips[user] - before


def measure_push(name, command, workload, count):
    """Returns the delays, and for Postbell the round trips of a poll that finds nothing."""
    users = [f"user{number}" for number in range(ACCOUNTS)]
    mails = [workload.mail(number) for number in range(count)]
    round_trips = None
    with Dovecot() as dovecot, Relay(dovecot) as relay, Receiver() as receiver:
        accounts = [imap_account(relay, user) for user in users]
        with started(command, accounts, receiver.url) as (tree, folder):
            wait_for_idle(relay, ACCOUNTS, tree)
            sent = send_mail(dovecot, users, mails)
            time.sleep(1)  # Sampling memory, as the wait does, would delay the last mails.
            wait_for_mails(receiver, count, tree)
            if name == "postbell":
                # Of three, since a timed poll may fall into one.
                round_trips = median_high(quiet_round_trips(relay, it, folder) for it in users[:3])
        deliveries = receiver.finish()
    verify(deliveries, workload, count)
    return list(delays(sent, relay.notices, deliveries.arrived_at)), round_trips


def report_delays(mails, seed):
    commands = {"postbell": postbell(), "imap-tools": imap_tools("imap_tools_idle.py")}
    print(f"{mails:,} mails to {ACCOUNTS} accounts, {os.cpu_count()} cores\n")
    print("| Program | Samples | Median | p99 | Slowest | Round trips, nothing new |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, command in commands.items():
        found, round_trips = measure_push(name, command, Workload(seed), mails)
        trips = "" if round_trips is None else round_trips
        print(f"| {name} | {len(found)} | {delay_columns(found)} | {trips} |", flush=True)
    print("| Target | | 50 ms | 200 ms | | 2 |")


def report_memory(connections):
    allow_many_open_files()
    with EmptyMailboxes() as server, Receiver() as receiver:
        accounts = [imap_account(server, f"user{number}") for number in range(connections)]
        with started(postbell(), accounts, receiver.url) as (tree, _):
            wait_for_idle(server, connections, tree)
            watcher = tree.child("postbell watch")
            print(
                f"The watcher holds {connections:,} TLS connections in "
                f"{watcher.memory_info().rss / 1e6:,.0f} MB (resident set), "
                f"with {watcher.num_threads()} threads. Target: 5,000 in 500 MB."
            )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--mails", type=click.IntRange(10), default=600, help="Mails for each program.")
@click.option("--seed", default=1, help="Seed of the generated mail.")
@click.option(
    "--connections",
    type=click.IntRange(1),
    help="Instead, measure the watcher's memory with this many idle connections.",
)
def main(mails, seed, connections):
    if connections:
        report_memory(connections)
    else:
        report_delays(mails, seed)


if __name__ == "__main__":
    main()
