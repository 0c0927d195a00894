"""The long chaos run: mail arrives in Dovecot while workers, Redis and the rest are broken."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from postbell.processes import allow_many_open_files
from tests.chaos.faults import faults_of
from tests.chaos.fleet import Fleet
from tests.chaos.run import Chaos, draw


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mails", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=360, help="over which the faults start")
    parser.add_argument("--accounts", type=int, default=20)
    parser.add_argument("--broker", choices=["rabbitmq", "redis"], default="rabbitmq")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    options = parser.parse_args()

    allow_many_open_files()
    folder = Path(tempfile.mkdtemp(prefix="postbell-chaos-"))
    print(f"Seed {options.seed}; the logs are in {folder}", flush=True)
    plan = draw(faults_of(options.broker), options.faults, options.seed)
    with Fleet(folder, options.accounts, options.broker) as fleet:
        report = Chaos(fleet, plan, options.mails, options.seconds, options.seed).run()
    print(report)
    if not report.verdict.passed:
        sys.exit("FAILED")
    if not options.keep:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
