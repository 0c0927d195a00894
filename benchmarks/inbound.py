"""Time signed POSTs to the webhook source, beside a bare uvicorn app that stores nothing."""

import asyncio
import json
import os
import sys
import time
from datetime import UTC, datetime
from statistics import median

import click
from standardwebhooks import Webhook

from benchmarks.measure import started_with
from benchmarks.programs import PEERS, postbell
from benchmarks.receiver import CONTENT_LENGTH
from benchmarks.sinks import make_events
from tests.servers.deployment import WEBHOOK_SECRET
from tests.servers.support import free_port, is_listening, wait_until

TARGET = 1000


def signed_requests(count):
    """Made before the clock starts, as the sender shares the machine."""
    signer, now = Webhook(WEBHOOK_SECRET), datetime.now(UTC)
    for event in make_events(count):
        body = json.dumps({"type": event.event_type, "data": event.data})
        yield (
            "POST /hooks/in HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
            f"webhook-id: {event.event_id}\r\nwebhook-timestamp: {int(now.timestamp())}\r\n"
            f"webhook-signature: {signer.sign(event.event_id, now, body)}\r\n"
            f"content-length: {len(body)}\r\n\r\n{body}"
        ).encode()


async def send_all(port, requests, connections):
    """Each connection waits for an answer before its next request."""
    unsent = iter(requests)

    async def send():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in unsent:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(CONTENT_LENGTH.search(head)[1]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"A request was refused: {head + body}")
        writer.close()

    await asyncio.gather(*(send() for _ in range(connections)))


def verify(path, count):
    wait_until(lambda: path.exists() and path.read_bytes().count(b"\n") >= count, 60, 0.1)
    numbers = [int(json.loads(line)["event_id"]) for line in path.read_bytes().splitlines()]
    if sorted(numbers) != list(range(count)):
        raise RuntimeError("Not every event arrived exactly once.")


def measure(count, connections, *, is_bare):
    """Events per second, and the microseconds of CPU for each in all of the server's processes."""
    port = free_port()
    config = {
        "server": {"port": port},
        "sources": {"in": {"type": "webhook", "secret": WEBHOOK_SECRET}},
        "sinks": {"file": {"path": "events.jsonl"}},
    }
    command = [sys.executable, PEERS / "bare_uvicorn.py", str(port)] if is_bare else postbell()
    first, *requests = signed_requests(count + 1)
    with started_with(command, config) as (tree, folder):
        wait_until(lambda: is_listening(port))
        asyncio.run(send_all(port, [first], 1))
        if not is_bare:
            verify(folder / "events.jsonl", 1)  # Start-up is over.
        started, cpu_before = time.monotonic(), tree.cpu_seconds()
        asyncio.run(send_all(port, requests, connections))
        seconds, cpu_seconds = time.monotonic() - started, tree.cpu_seconds() - cpu_before
        if not is_bare:
            verify(folder / "events.jsonl", count + 1)
    return count / seconds, cpu_seconds / count * 1e6


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--events", type=click.IntRange(1), default=20_000, help="Events in a run.")
@click.option("--runs", type=click.IntRange(1), default=3, help="Runs of each case.")
@click.option(
    "--connections",
    type=click.IntRange(1),
    multiple=True,
    default=[64, 1],
    help="Senders at once; may be repeated.",
)
def main(events, runs, connections):
    print(f"{events:,} events of 1 KB, {os.cpu_count()} cores; median of {runs}\n")
    print("| Program | Connections | Events/s | CPU per event |")
    print("|---|--:|--:|--:|")
    for senders in connections:
        for name, is_bare in {"postbell": False, "bare uvicorn": True}.items():
            results = [measure(events, senders, is_bare=is_bare) for _ in range(runs)]
            rate, cpu = map(median, zip(*results, strict=True))
            print(f"| {name} | {senders} | {rate:,.0f} | {cpu:,.0f} µs |", flush=True)
    print(f"| Target | | {TARGET:,} | |")


if __name__ == "__main__":
    main()
