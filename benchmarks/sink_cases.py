"""For each sink that is measured: its settings, its receiver, and a bare loop to compare it with.

A case is a context manager that takes the number of events. `receive` returns the numbers that
arrived and the time of the last; `peer` sends the same bodies with nothing stored.
"""

import contextlib
import http.client
import json
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import kombu

from benchmarks.receiver import Receiver
from benchmarks.workload import MAIL_NUMBER
from tests.servers.deployment import WEBHOOK_SECRET
from tests.servers.rabbitmq import RabbitMQ
from tests.servers.support import wait_until

TOKEN = "opens-only-this-benchmark"
LANES = 16


@dataclass
class Case:
    sink: dict
    receive: Callable
    peer: Callable | None = None


def numbers_in(data):
    return [int(number) for number in MAIL_NUMBER.findall(data)]


def chunks(bodies, size):
    return [bodies[start : start + size] for start in range(0, len(bodies), size)]


def post_all(url, size, bodies):
    def lane(own):
        address = urlsplit(url)
        with contextlib.closing(http.client.HTTPConnection(address.netloc)) as connection:
            for batch in own:
                body = b"[%b]" % b",".join(batch) if size else batch[0]
                connection.request("POST", address.path, body)
                connection.getresponse().read()

    batches = chunks(bodies, size or 1)
    with ThreadPoolExecutor(LANES) as pool:
        list(pool.map(lane, (batches[number::LANES] for number in range(LANES))))


@contextlib.contextmanager
def webhook(count, batch_size=None, delay=0):
    with Receiver(delay) as receiver, Receiver(delay) as peers_receiver:

        def receive(_port):
            wait_until(lambda: receiver.count >= count, timeout=120)
            arrived_at = receiver.finish().arrived_at
            return list(arrived_at), max(arrived_at.values())

        sink = {"type": "webhook", "url": receiver.url, "secret": WEBHOOK_SECRET}
        peer = partial(post_all, peers_receiver.url, batch_size)
        yield Case(sink | {"batch_size": batch_size}, receive, peer)


@contextlib.contextmanager
def file(count):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        path = Path(folder) / "events.jsonl"

        def receive(_port):
            wait_until(path.exists, interval=0.002)
            data, lines = bytearray(), 0
            with path.open("rb") as growing:
                while lines < count:
                    data += (more := wait_until(growing.read, interval=0.005))
                    lines += more.count(b"\n")
            ended = time.monotonic()
            return numbers_in(data), ended

        def peer(bodies):
            with path.with_name("peer.jsonl").open("ab", buffering=0) as output:
                for batch in chunks(bodies, 200):
                    output.write(b"\n".join(batch) + b"\n")
                    os.fsync(output.fileno())

        yield Case({"type": "file", "path": str(path)}, receive, peer)


@contextlib.contextmanager
def queue(count):
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        RabbitMQ(Path(folder) / "rabbitmq") as broker,
        kombu.Connection(broker.url, transport_options={"confirm_publish": True}) as connection,
    ):
        ours, theirs = (kombu.Queue(name).bind(connection) for name in ("events", "peer"))
        ours.declare()
        theirs.declare()

        def receive(_port):
            wait_until(lambda: ours.queue_declare().message_count >= count, timeout=120)
            ended, bodies = time.monotonic(), []
            with connection.Consumer(ours, on_message=bodies.append, no_ack=True):
                while len(bodies) < count:
                    connection.drain_events(timeout=30)
            texts = (it.body if isinstance(it.body, bytes) else it.body.encode() for it in bodies)
            return numbers_in(b"".join(texts)), ended

        def peer(bodies):
            producer = connection.Producer(routing_key="peer")
            for body in bodies:
                producer.publish(body, content_type="application/json", delivery_mode=2)

        yield Case({"type": "queue", "url": broker.url, "queue": "events"}, receive, peer)


def ask(connection, method, path, headers=None):
    connection.request(
        method, path, headers={"Authorization": f"Bearer {TOKEN}", **(headers or {})}
    )
    return connection.getresponse()


@contextlib.contextmanager
def http_pull(count):
    def receive(port):
        events = []
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as api:
            while len(events) < count:
                reply = json.load(ask(api, "GET", "/out/extract"))
                if reply["events"]:
                    events += [event["data"]["message_id"] for event in reply["events"]]
                    ask(api, "POST", f"/out/mark-processed?batch_id={reply['batch_id']}").read()
                else:
                    time.sleep(0.005)
        return numbers_in("".join(events).encode()), time.monotonic()

    yield Case({"type": "http_pull"}, receive)


@contextlib.contextmanager
def sse(count):
    def receive(port):
        numbers = []
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as api:
            stream, rest = ask(api, "GET", "/out/", {"Last-Event-ID": "0"}), b""
            while len(numbers) < count:
                frames, _, rest = (rest + stream.read1(2**20)).rpartition(b"\n")
                numbers += numbers_in(frames)
        return numbers, time.monotonic()

    yield Case({"type": "sse"}, receive)


CASES = {
    "webhook": webhook,
    "webhook-batches": partial(webhook, batch_size=100),
    "webhook-100ms": partial(webhook, delay=0.1),
    "file": file,
    "http_pull": http_pull,
    "sse": sse,
    "queue": queue,
}
