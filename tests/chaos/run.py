"""A chaos run: mail arrives while faults strike, and afterwards all of it must have come through.

The seed fixes the mail, the faults, their order for each target and their lengths. Where a
fault meets the program depends on timing as well.
"""

import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from random import Random

from tests.chaos.fleet import Fleet
from tests.chaos.ledger import Verdict, compare

_ROUND_SECONDS = 0.25
_PATIENCE = 90
"""How long nothing may arrive, after the last fault, before the rest counts as lost."""


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    faults: Counter
    arrived_amid_faults: int
    seconds_of_faults: int
    seconds_to_catch_up: int
    commands_that_gave_up: int

    def __str__(self):
        figures = asdict(self.verdict) | vars(self)
        del figures["verdict"], figures["faults"]
        rows = [(name.replace("_", " "), value) for name, value in figures.items()]
        rows.append(("faults", self.faults.total()))
        rows += [(f"  {name}", count) for name, count in sorted(self.faults.items())]
        return "\n".join(f"{name:<32}{value:>9,}" for name, value in rows)


def draw(faults, count, seed):
    """Every kind of fault once, and the rest by weight."""
    random = Random(seed)
    kinds = list({fault.name: fault for fault in random.sample(faults, len(faults))}.values())
    more = random.choices(faults, [it.weight for it in faults], k=max(count - len(kinds), 0))
    return random.sample(kinds + more, count)


class Chaos:
    def __init__(self, fleet: Fleet, plan, mails, seconds, seed):
        """The `plan`'s faults are spread over `seconds`, or longer if a target is still busy."""
        self.fleet = fleet
        self.plan = plan
        self.mails = mails
        self.seconds = seconds
        self.seed = seed
        self.sent = {}
        self.injected = []
        self._random = Random(seed)

    def run(self):
        by_target = defaultdict(list)
        for place, fault in enumerate(self.plan):
            by_target[fault.target].append((place, fault))
        started = time.monotonic()
        with ThreadPoolExecutor(len(by_target)) as threads:
            strikes = [threads.submit(self._strike, it, started) for it in by_target.values()]
            while not all(strike.done() for strike in strikes):
                # Mail keeps pace with the faults, so that the last of them still meets some.
                elapsed = (time.monotonic() - started) / self.seconds
                share = min(elapsed, (len(self.injected) + 1) / (len(self.plan) + 1))
                self._send_up_to(round(share * self.mails))
                self._pause()
            for strike in strikes:
                strike.result()
        self._send_up_to(self.mails)
        calm, amid_faults = time.monotonic(), self._count_arrived()
        self._wait_for_the_rest()
        return Report(
            compare(self.sent, list(self.fleet.arrivals)),
            Counter(self.injected),
            amid_faults,
            round(calm - started),
            round(time.monotonic() - calm),
            self.fleet.exits,
        )

    def _strike(self, faults, started):
        for place, fault in faults:
            due = started + self.seconds * (place + 1) / (len(self.plan) + 1)
            time.sleep(max(due - time.monotonic(), 0))
            fault.inject(self.fleet, Random(f"{self.seed} {place}"))
            self.injected.append(fault.name)

    def _send_up_to(self, total):
        by_source = defaultdict(list)
        for number in range(len(self.sent), total):
            source = self._random.choice(self.fleet.sources)
            text = self.sent[source, f"mail {number}"] = self._random.randbytes(30).hex()
            head = f"From: ada@example.org\r\nSubject: mail {number}\r\n"
            by_source[source].append(f"{head}\r\n{text}\r\n".encode())
        for source, raws in by_source.items():
            self.fleet.dovecot.deliver(source, raws)

    def _pause(self):
        self.fleet.restart_exited()
        time.sleep(_ROUND_SECONDS)

    def _count_arrived(self):
        return len({(it.source, it.subject) for it in list(self.fleet.arrivals)})

    def _wait_for_the_rest(self):
        seen, deadline = 0, time.monotonic() + _PATIENCE
        while (arrived := self._count_arrived()) < self.mails and time.monotonic() < deadline:
            if arrived > seen:
                seen, deadline = arrived, time.monotonic() + _PATIENCE
            self._pause()
        if arrived >= self.mails:  # Repeats that are still queued belong in the comparison.
            self.fleet.postbell.wait_for("sink", "app", timeout=_PATIENCE, backlog=0, dead=0)
