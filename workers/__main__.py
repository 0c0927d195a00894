"""What the CLI's long-running commands turn into: `python -m postbell.workers COMMAND ...`."""

import argparse
import signal
import sys

from setproctitle import setproctitle

from .celery_app import exit_on_error
from .roles import run_command

parser = argparse.ArgumentParser()
parser.add_argument("command")
parser.add_argument("--queue", action="append", default=[])
parser.add_argument("--concurrency", type=int)
arguments = parser.parse_args()

setproctitle(f"postbell {arguments.command}")
# The CLI blocked these, so that a stop during start-up is a clean one too.
for number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda *_: sys.exit(0))
with exit_on_error():
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM, signal.SIGINT})
    run_command(arguments.command, arguments.queue, arguments.concurrency)
