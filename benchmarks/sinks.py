"""Time each sink of `postbell run` on events of 1 KB, beside a bare loop that stores nothing."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from statistics import median

import click

from benchmarks.measure import started_with
from benchmarks.programs import postbell
from benchmarks.sink_cases import CASES, TOKEN
from postbell.broker import new_celery_app, send_wakeups
from postbell.config.loader import load_node_config
from postbell.events import Event
from postbell.sources.base import Page
from postbell.store import history, jobs
from postbell.store.access import redis_url
from postbell.store.client import Store
from postbell.store.encoding import Origin, encode_event
from postbell.store.pages import PageWriter
from postbell.store.routes import load_routes
from tests.servers.support import free_port, is_listening, wait_until

ORIGIN = Origin(1, "mock", "mock")
EVENTS = {"webhook-100ms": 1600, "queue": 20_000}


def make_events(count):
    dice = random.Random(1)
    words = ["".join(dice.choices("etaoinshrdlucmfw", k=dice.randint(2, 9))) for _ in range(3000)]
    return [
        Event(
            event_id=str(number),
            event_type="mock.text",
            entity_id=str(number),
            data={
                "message_id": f"<workload.{number}@",
                "text": " ".join(dice.choices(words, k=108)),
            },
        )
        for number in range(count)
    ]


@contextmanager
def store_of(folder, port):
    """The store of the `postbell run` in this folder, once its mock source has been polled."""
    wait_until(lambda: is_listening(port))
    node = load_node_config(folder / "config.yaml")
    send = partial(send_wakeups, new_celery_app(lambda: node))
    with closing(Store(redis_url(node), send)) as store:
        wait_until(lambda: history.last_id(store))
        yield store


def store_events(store, events):
    """Commit pages as a poll does. No source makes events this fast, so this stands in for one."""
    lease = jobs.Lease("source", "mock")
    turn = wait_until(lambda: jobs.begin_turn(store, lease, "poll", "benchmark"))
    writer = PageWriter(store, lease, "poll", ORIGIN, "benchmark", turn.cursor, load_routes(store))
    remaining = iter(events)
    while page := list(islice(remaining, 200)):
        writer.commit(Page(page, None), {})
        jobs.renew_leases(store, [lease])
    jobs.end_turn(store, lease, delay=None)


def measure(make_case, events, *, is_queued):
    """Events per second of Postbell and of the peer."""
    port = free_port()
    with make_case(len(events)) as case:
        config = {
            "server": {"port": port, "token": TOKEN},
            "sources": {"mock": {"freq": "1d"}},
            "sinks": {"out": case.sink | {"match": "mock.text"}},
        }
        with (
            started_with(postbell(), config) as (_, folder),
            store_of(folder, port) as store,
            ThreadPoolExecutor() as pool,
        ):
            jobs.set_paused(store, "sink", "out", paused=is_queued)
            storing = pool.submit(store_events, store, events)
            if is_queued:
                storing.result()
            started = time.monotonic()
            jobs.set_paused(store, "sink", "out", paused=False)
            numbers, ended = case.receive(port)
            storing.result()
        if sorted(numbers) != list(range(len(events))):
            raise RuntimeError("Not every event arrived exactly once.")
        if not case.peer or not is_queued:
            return len(events) / (ended - started), None
        now = datetime.now(UTC).isoformat()
        bodies = [encode_event(event, ORIGIN, now) for event in events]
        peer_started = time.monotonic()
        case.peer(bodies)
        return len(events) / (ended - started), len(events) / (time.monotonic() - peer_started)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--events", "most", type=click.IntRange(1), default=50_000, help="Events in a run.")
@click.option("--runs", type=click.IntRange(1), default=3, help="Runs of each case.")
@click.option(
    "--case",
    "names",
    type=click.Choice(list(CASES)),
    multiple=True,
    default=list(CASES),
    help="A case to run; may be repeated.",
)
def main(most, runs, names):
    events = make_events(most)
    print(f"{os.cpu_count()} cores; events per second, median of {runs}\n")
    print("| Sink | From a queue | While storing | Bare loop | Queue ÷ bare loop |")
    print("|---|--:|--:|--:|--:|")
    for name in names:
        own = events[: EVENTS.get(name, most)]
        queued = [measure(CASES[name], own, is_queued=True) for _ in range(runs)]
        live = median(measure(CASES[name], own, is_queued=False)[0] for _ in range(runs))
        rate = median(rate for rate, _ in queued)
        peer = queued[0][1] and median(peer for _, peer in queued)
        versus = f"{peer:,.0f} | {rate / peer:.2f}" if peer else "– | –"
        print(f"| {name} | {rate:,.0f} | {live:,.0f} | {versus} |", flush=True)


if __name__ == "__main__":
    main()
