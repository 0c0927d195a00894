"""Time the HTTP API's reads while the store holds many events."""

import json
import random
import sys
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from benchmarks.measure import started_with
from benchmarks.programs import PEERS, postbell
from benchmarks.sink_cases import TOKEN
from benchmarks.sinks import store_events, store_of
from postbell.events import Event
from tests.servers.support import free_port, is_listening, wait_until

READS = [
    "/status",
    "/events",
    "/events?before={id}",
    "/events?event_type=mock.rare",
    "/dead",
]
MOST_REQUESTS = 500
SECONDS_PER_READ = 1.5


@contextmanager
def api_client(port):
    """Yields a function that GETs a path on a kept connection."""

    def get(path):
        connection.request("GET", path, headers={"Authorization": f"Bearer {TOKEN}"})
        response = connection.getresponse()
        body = response.read()
        if response.status != 200:
            raise RuntimeError(f"{path} answered {response.status}.")
        return body

    wait_until(lambda: is_listening(port), timeout=120)
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        yield get


def time_read(port, path, events=0):
    """The 99th percentile in milliseconds; below 100 requests, that is the slowest."""
    dice, taken = random.Random(1), []
    with api_client(port) as get:
        get("/healthcheck")
        while len(taken) < MOST_REQUESTS and sum(taken) < SECONDS_PER_READ:
            started = time.perf_counter()
            get(path.format(id=dice.randint(2, events + 2)))
            taken.append(time.perf_counter() - started)
    return sorted(taken)[len(taken) * 99 // 100] * 1000


def time_bare_route():
    port = free_port()
    with started_with([sys.executable, PEERS / "bare_route.py"], {}, {"port": port}):
        return time_read(port, "/")


def make_event(number):
    event_type = "mock.common" if number % 10_000 else "mock.rare"
    data = {"text": f"Event number {number}. " * 10}
    return Event(event_id=str(number), event_type=event_type, entity_id=str(number), data=data)


def time_reads(sizes):
    """Yield the number of stored events, a path and its p99, as the store grows to each size."""
    port = free_port()
    config = {
        "server": {"port": port, "token": TOKEN},
        "sources": {"mock": {"freq": "1d"}},
        "sinks": {"out": {"type": "sse"}},
    }
    with started_with(postbell(), config) as (_, folder), store_of(folder, port) as store:
        for stored, size in zip([0, *sizes], sizes, strict=False):
            store_events(store, map(make_event, range(stored, size)))
            with api_client(port) as get:
                if not json.loads(get("/events?before=2"))["events"]:
                    raise RuntimeError(f"The store did not keep all {size:,} events.")
            for path in READS:
                yield size, path, time_read(port, path, size)
