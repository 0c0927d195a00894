"""Compare Postbell's memory and time per mail in a small and a large backfill."""

import os
from statistics import median

import click

from benchmarks.measure import Course, fill_mailboxes, measure_backfill
from benchmarks.programs import postbell
from benchmarks.workload import SmallMail
from tests.servers.dovecot import Dovecot


def report(results):
    print("\n| Mails | Time per mail, median | CPU per mail | Peak memory, Redis apart |")
    print("|--:|--:|--:|--:|")
    figures = []
    for mails, runs in results:
        seconds = median(run.seconds for run in runs) / mails
        cpu_seconds = median(run.cpu_seconds for run in runs) / mails
        peak = max(run.peak_bytes_without_redis for run in runs)
        figures.append((seconds, peak))
        print(
            f"| {mails:,} | {seconds * 1e6:,.0f} µs | {cpu_seconds * 1e6:,.0f} µs "
            f"| {peak / 1e6:,.0f} MB |"
        )
    slowdown, growth = (large / small - 1 for small, large in zip(*figures, strict=True))
    print(f"\nTime per mail: {slowdown:+.0%} (target: no slower).")
    print(f"Memory: {growth:+.0%} (target: within 20%).")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--small", type=click.IntRange(1), default=20_000, help="Mails in the small mailbox.")
@click.option("--large", type=click.IntRange(1), default=200_000, help="Mails in the large one.")
@click.option("--runs", type=click.IntRange(1), default=1, help="Runs for each mailbox.")
@click.option("--seed", default=1, help="Seed of the generated mail.")
def main(small, large, runs, seed):
    workload = SmallMail(seed)
    counts = {"small": small, "large": large}
    results = {user: [] for user in counts}
    print(f"{os.cpu_count()} cores")
    with Dovecot() as dovecot:
        courses = {user: Course(dovecot, [user], workload, counts[user]) for user in counts}
        for user, mails in counts.items():
            size = fill_mailboxes(courses[user])
            print(f"Stored {mails:,} mails of {size / 1000:.1f} KB on average", flush=True)
        for number in range(1, runs + 1):
            for user, mails in counts.items():
                run = measure_backfill(postbell(), courses[user])
                results[user].append(run)
                print(f"Run {number}, {user}: {mails / run.seconds:,.0f} mails/s", flush=True)
    report([(counts[user], results[user]) for user in counts])


if __name__ == "__main__":
    main()
