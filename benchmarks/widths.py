"""Race Postbell and the two scripts on jobs unlike the usual one."""

import os
from contextlib import nullcontext
from dataclasses import dataclass
from statistics import median

import click

from benchmarks.distant_relay import DistantRelay
from benchmarks.measure import Course, describe_python, fill_mailboxes, measure_backfill, take_turns
from benchmarks.programs import PROGRAMS, SCRIPTS
from benchmarks.unusual_mail import BrokenMail, HugeMail, NonLatinMail, TinyMail
from benchmarks.workload import Workload
from tests.servers.dovecot import Dovecot


@dataclass
class Row:
    title: str
    mails: int
    workload: type[Workload] = Workload
    accounts: int = 1
    sinks: int = 1
    round_trip: float = 0
    target: float = 1
    """Postbell's rate over the faster script's."""


ROWS = {
    "tiny": Row("2 KB mails", 4000, TinyMail),
    "huge": Row("5 MB attachments", 20, HugeMail),
    "non-latin": Row("Non-Latin mail", 1500, NonLatinMail),
    "broken": Row("Mail that needs corrections", 1500, BrokenMail),
    "accounts": Row("200 accounts at once", 2000, accounts=200),
    "sinks": Row("10 sinks on one source", 800, sinks=10),
    "distant": Row("A server 50 ms away", 2000, round_trip=0.05, target=2),
}


def race(row, mails, commands, runs, seed):
    """The mails per second of each run, by program."""
    rates = {name: [] for name in commands}
    users = [f"user{number}" for number in range(row.accounts)]
    with (
        Dovecot() as dovecot,
        DistantRelay(dovecot, row.round_trip) if row.round_trip else nullcontext() as relay,
    ):
        course = Course(dovecot, users, row.workload(seed), mails, row.sinks, relay)
        fill_mailboxes(course)
        for name in take_turns(commands, runs):
            # Only Postbell promises to read broken mail as it was meant.
            may_misread = row.workload is BrokenMail and name != "postbell"
            run = measure_backfill(commands[name], course, may_misread=may_misread)
            rates[name].append(mails / run.seconds)
    return rates


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--runs", type=click.IntRange(1), default=3, help="Runs of each program in a row.")
@click.option("--scale", type=click.FloatRange(0), default=1.0, help="Factor on the mail count.")
@click.option("--seed", default=1, help="Seed of the generated mail.")
@click.option(
    "--row",
    "names",
    type=click.Choice(list(ROWS)),
    multiple=True,
    default=list(ROWS),
    help="A row to run; may be repeated.",
)
def main(runs, scale, seed, names):
    commands = {name: PROGRAMS[name]() for name in ("postbell", *SCRIPTS)}
    print(f"{os.cpu_count()} cores; {describe_python()}")
    print(f"Mails per second, median of {runs} (slowest to fastest)\n")
    print(f"| Job | Mails | {' | '.join(commands)} | Postbell ÷ faster script | Target |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for row in map(ROWS.get, names):
        mails = max(row.accounts, round(row.mails * scale))
        rates = race(row, mails, commands, runs, seed)
        cells = (f"{median(it):,.0f} ({min(it):,.0f} to {max(it):,.0f})" for it in rates.values())
        ratio = median(rates["postbell"]) / max(median(rates[name]) for name in SCRIPTS)
        print(
            f"| {row.title} | {mails:,} | {' | '.join(cells)} | {ratio:.2f}x "
            f"| {row.target}x{'' if ratio >= row.target else ', missed'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
