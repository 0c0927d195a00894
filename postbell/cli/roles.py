"""The long-running commands. Each replaces this process with `python -m postbell.workers`."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

import click

from postbell import CONFIG_VARIABLE
from postbell.cli.options import config_option


def _become(config_path: Path, *arguments: str) -> NoReturn:
    os.environ[CONFIG_VARIABLE] = str(config_path.absolute())
    os.environ["SPT_NOENV"] = "1"  # Process titles leave the environment's memory alone.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT})
    # -P: a module in the current folder must not stand in for one that we import.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "postbell.workers", *arguments])


def _role(name: str, description: str, *, runs: str = "", hidden: bool = False) -> click.Command:
    @click.command(name, help=description, hidden=hidden)
    @config_option
    def command(config_path: Path) -> None:
        _become(config_path, runs or name)

    return command


@click.command()
@config_option
@click.option(
    "--queue",
    "queues",
    type=click.Choice(["poll", "slow", "deliver"]),
    multiple=True,
    help="Serve only this queue; may be repeated.  [default: all]",
)
@click.option("--concurrency", type=click.IntRange(1, 1000), help="Slots per queue.  [default: 32]")
def worker(config_path: Path, queues: tuple[str, ...], concurrency: int | None) -> None:
    """Run Celery workers that poll and deliver."""
    options = [f"--queue={queue}" for queue in queues]
    if concurrency:
        options.append(f"--concurrency={concurrency}")
    _become(config_path, "worker", *options)


COMMANDS = [
    _role("run", "Run everything on this machine, supervised."),
    _role("listen", "The same as `run`.", runs="run", hidden=True),
    worker,
    _role("beat", "Run the scheduler that sends due polls to the workers."),
    _role("watch", "Hold push connections, such as IMAP IDLE, and enqueue polls."),
    _role("api", "Serve the HTTP API, and the pull and SSE sinks."),
    _role("flower", "Run Celery's dashboard, behind the server token."),
]
