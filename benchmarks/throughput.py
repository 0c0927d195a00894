"""Race Postbell and its peers through one mailbox."""

import os
from pathlib import Path
from statistics import median

import click

from benchmarks.chart import draw_chart
from benchmarks.measure import Course, describe_python, fill_mailboxes, measure_backfill, take_turns
from benchmarks.programs import PROGRAMS, SCRIPTS
from benchmarks.workload import Workload
from tests.servers.dovecot import Dovecot


def report(results, rates, mails):
    def per_mail(seconds):
        return f"{median(seconds) / mails * 1e6:,.0f} µs"

    print(
        "\n| Program | Mails/s, median | Slowest to fastest | CPU per mail | Peak memory "
        "| Dovecot's CPU | Receiver's CPU |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, runs in results.items():
        print(
            f"| {name} | {median(rates[name]):,.0f} "
            f"| {min(rates[name]):,.0f} to {max(rates[name]):,.0f} "
            f"| {per_mail(run.cpu_seconds for run in runs)} "
            f"| {max(run.peak_bytes for run in runs) / 1e6:,.0f} MB "
            f"| {per_mail(run.dovecot_cpu_seconds for run in runs)} "
            f"| {per_mail(run.receiver_cpu_seconds for run in runs)} |"
        )


def report_ratios(medians):
    faster_script = max(medians.keys() & SCRIPTS, key=medians.get, default=None)
    print()
    for peer, target in [(faster_script, "3.5x, aim 5x"), ("go-imap", "1x"), ("limit", "none")]:
        if peer in medians:
            print(
                f"Postbell ÷ {peer}: {medians['postbell'] / medians[peer]:.2f}x (target: {target})"
            )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--mails", type=click.IntRange(1), default=10_000, help="Mails in the mailbox.")
@click.option("--runs", type=click.IntRange(1), default=3, help="Runs of each program.")
@click.option("--seed", default=1, help="Seed of the generated mail.")
@click.option(
    "--program",
    "names",
    type=click.Choice(list(PROGRAMS)),
    multiple=True,
    default=list(PROGRAMS),
    help="A program to run; may be repeated.",
)
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="SVG file to write.")
def main(mails, runs, seed, names, chart):
    commands = {name: PROGRAMS[name]() for name in names}
    results = {name: [] for name in commands}
    with Dovecot() as dovecot:
        course = Course(dovecot, ["benchmark"], Workload(seed), mails)
        size = fill_mailboxes(course)
        setting = f"{mails:,} mails of {size / 1000:.0f} KB on average, {os.cpu_count()} cores"
        print(f"{setting}; {describe_python()}")
        for name in take_turns(commands, runs):
            run = measure_backfill(commands[name], course)
            results[name].append(run)
            print(f"{name}: {mails / run.seconds:,.0f} mails/s", flush=True)
    rates = {name: [mails / run.seconds for run in results[name]] for name in results}
    report(results, rates, mails)
    if "postbell" in rates:
        report_ratios({name: median(rates[name]) for name in rates})
    if chart:
        chart.write_text(draw_chart(rates, setting), encoding="utf-8")


if __name__ == "__main__":
    main()
