"""A webhook receiver, in a process of its own, that spends as little CPU as it can."""

import asyncio
import multiprocessing
import re
import time
from dataclasses import dataclass, field

from benchmarks.workload import MAIL_NUMBER
from tests.servers.support import free_port

CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
# A prime, so that the samples cover each kind of mail in the workload's cycle.
SAMPLE_EVERY = 37


@dataclass
class Deliveries:
    arrived_at: dict[int, float] = field(default_factory=dict)
    """The `time.monotonic()` of each mail's first delivery, by the mail's number."""
    samples: dict[int, bytes] = field(default_factory=dict)
    """Some whole bodies, to be checked after the clock has stopped."""
    requests: int = 0

    def add(self, body):
        self.requests += 1
        if body.startswith(b"["):
            self.arrived_at |= dict.fromkeys(map(int, MAIL_NUMBER.findall(body)), time.monotonic())
        elif found := MAIL_NUMBER.search(body):
            number = int(found[1])
            self.arrived_at.setdefault(number, time.monotonic())
            if number % SAMPLE_EVERY == 0:
                self.samples[number] = bytes(body)


class _Connection(asyncio.Protocol):
    def __init__(self, on_body, delay):
        self._delay = delay
        self._on_body = on_body
        self._buffer = bytearray()

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._buffer += data
        while (head_end := self._buffer.find(b"\r\n\r\n")) >= 0:
            start = head_end + 4
            end = start + int(CONTENT_LENGTH.search(self._buffer, 0, head_end)[1])
            if len(self._buffer) < end:
                return
            if self._delay:
                asyncio.get_running_loop().call_later(
                    self._delay, self._answer, self._buffer[start:end]
                )
            else:
                self._answer(self._buffer[start:end])
            del self._buffer[:end]

    def _answer(self, body):
        self._transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        self._on_body(body)


async def _listen(port, delay, count, pipe):
    deliveries = Deliveries()

    def on_body(body):
        deliveries.add(body)
        count.value = len(deliveries.arrived_at)

    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: _Connection(on_body, delay), "127.0.0.1", port):
        pipe.send("listening")
        await asyncio.to_thread(pipe.recv)
        pipe.send(deliveries)


def _serve(*arguments):
    asyncio.run(_listen(*arguments))


class Receiver:
    """Answers each request after `delay` seconds."""

    def __init__(self, delay=0):
        self._delay = delay

    def __enter__(self):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/hook"
        context = multiprocessing.get_context("spawn")
        self._count = context.RawValue("q")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(port, self._delay, self._count, far_end)
        )
        self._process.start()
        far_end.close()
        self._pipe.recv()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()
        self._pipe.close()

    @property
    def count(self):
        """How many different mails have arrived."""
        return self._count.value

    def finish(self):
        """Stop listening and return the `Deliveries`."""
        self._pipe.send("finish")
        return self._pipe.recv()
