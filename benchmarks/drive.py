"""Compare the cost of a Drive poll in a small and a large account with the same changes."""

import os
import random
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import click

from postbell.testing.running import Running
from postbell.testing.waiting import wait_until
from tests.servers.google_drive import open_drive_account


class WatchedDrive:
    """A stand-in with so many files, and a `postbell run` that has noted them all."""

    def __init__(self, stack, files):
        # /tmp may be held in memory, where Redis's syncs would cost nothing.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        account = stack.enter_context(open_drive_account(folder))
        self.service, self.api = account.service, account.api
        self.api.page_size = 1000
        self.ids = [self.api.add(f"File {number}") for number in range(files)]
        self.running = stack.enter_context(Running(folder, account.settings()))
        self.edited = []

    def measure_poll(self, changes, chance):
        """The requests and seconds of one poll, from asking for it to the end of its turn."""
        for file_id in chance.sample(self.ids, changes):
            self.api.edit(file_id)
            self.edited.append(file_id)
        self.service.requests.clear()
        began = time.perf_counter()
        self.running.start_poll()
        wait_until(self.running.has_polled, 60, interval=0.001)
        seconds = time.perf_counter() - began
        if [event["entity_id"] for event in self.running.events()] != self.edited:
            raise RuntimeError("The sink did not get exactly one event for each change.")
        return len(self.service.requests), seconds


def report(results, small, large, changes):
    print(f"\n| Changes | Figure, median | {small:,} files | {large:,} files | Ratio |")
    print("|--:|---|--:|--:|--:|")
    for count in (0, changes):
        for column, (name, scale) in enumerate([("Requests", 1), ("Time, ms", 1000)]):
            few, many = (
                scale * median(poll[column] for poll in results[size, count])
                for size in ("small", "large")
            )
            print(f"| {count} | {name} | {few:.3g} | {many:.3g} | {many / few:.2f} |")
    print(f"\nA cost that followed the files would have a ratio of {large / small:,.0f}.")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--small", type=click.IntRange(1), default=1_000, help="Files in the small account.")
@click.option("--large", type=click.IntRange(1), default=100_000, help="Files in the large one.")
@click.option("--changes", type=click.IntRange(1), default=100, help="Files edited before a poll.")
@click.option("--runs", type=click.IntRange(1), default=20, help="Polls of each kind and account.")
@click.option("--seed", default=1, help="Seed for the choice of files.")
def main(small, large, changes, runs, seed):
    if changes > min(small, large):
        raise click.UsageError("--changes must not be more than the files of an account.")
    chance, results = random.Random(seed), defaultdict(list)
    print(f"{os.cpu_count()} cores")
    with ExitStack() as stack:
        drives = {"small": WatchedDrive(stack, small), "large": WatchedDrive(stack, large)}
        for _ in range(runs):
            for count in (0, changes):
                for size, drive in drives.items():
                    results[size, count].append(drive.measure_poll(count, chance))
    report(results, small, large, changes)


if __name__ == "__main__":
    main()
