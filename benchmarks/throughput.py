"""Race Postbell and its peers through one mailbox."""

import os
from statistics import median

import click

from benchmarks.measure import fill_mailbox, measure_backfill
from benchmarks.programs import PROGRAMS
from benchmarks.workload import Workload
from tests.servers.dovecot import Dovecot

USER = "benchmark"


def report(results, mails):
    rates = {name: [mails / run.seconds for run in runs] for name, runs in results.items()}
    print("\n| Program | Mails/s, median | Slowest to fastest | CPU per mail | Peak memory |")
    print("|---|--:|--:|--:|--:|")
    for name, runs in results.items():
        print(
            f"| {name} | {median(rates[name]):,.0f} "
            f"| {min(rates[name]):,.0f} to {max(rates[name]):,.0f} "
            f"| {median(run.cpu_seconds for run in runs) / mails * 1e6:,.0f} µs "
            f"| {max(run.peak_bytes for run in runs) / 1e6:,.0f} MB |"
        )
    peers = {name: median(rates[name]) for name in rates if name != "postbell"}
    if peers and "postbell" in rates:
        fastest = max(peers, key=peers.get)
        ratio = median(rates["postbell"]) / peers[fastest]
        print(f"\nPostbell runs at {ratio:.2f}x the rate of the fastest peer, {fastest}.")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--mails", type=click.IntRange(1), default=10_000, help="Mails in the mailbox.")
@click.option("--runs", type=click.IntRange(1), default=5, help="Runs of each program.")
@click.option("--seed", default=1, help="Seed of the generated mail.")
@click.option(
    "--program",
    "names",
    type=click.Choice(list(PROGRAMS)),
    multiple=True,
    default=list(PROGRAMS),
    help="A program to run; may be repeated.",
)
def main(mails, runs, seed, names):
    commands = {name: PROGRAMS[name]() for name in names}
    results = {name: [] for name in commands}
    workload = Workload(seed)
    with Dovecot() as dovecot:
        size = fill_mailbox(dovecot, USER, workload, mails)
        print(f"{mails:,} mails of {size / 1000:.1f} KB on average, {os.cpu_count()} cores")
        order = list(commands)
        for number in range(1, runs + 1):
            for name in order:
                run = measure_backfill(commands[name], dovecot, USER, workload, mails)
                results[name].append(run)
                print(f"Run {number}, {name}: {mails / run.seconds:,.0f} mails/s", flush=True)
            # Each program takes each place in turn, in case the machine's speed drifts.
            order.append(order.pop(0))
    report(results, mails)


if __name__ == "__main__":
    main()
