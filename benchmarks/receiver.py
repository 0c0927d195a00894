"""A webhook receiver, in a process of its own, that spends as little CPU as it can."""

import asyncio
import multiprocessing
import re
import time
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.workload import MAIL_NUMBER
from tests.servers.support import free_port

CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
PATH = re.compile(rb"/\S*")
# A prime, so that the samples cover each kind of mail in the workload's cycle.
SAMPLE_EVERY = 37


@dataclass
class Deliveries:
    arrived_at: dict[int, float] = field(default_factory=dict)
    """The `time.monotonic()` of each mail's first delivery, by the mail's number."""
    samples: dict[int, bytes] = field(default_factory=dict)
    """Some whole bodies, to be checked after the clock has stopped."""
    copies: Counter[tuple[bytes, int]] = field(default_factory=Counter)
    """How often each mail came, by the request's path and the mail's number."""
    ended_at: float = 0
    requests: int = 0

    def add(self, body, path=b""):
        self.requests += 1
        self.ended_at = time.monotonic()
        if body.startswith(b"["):
            for number in MAIL_NUMBER.findall(body):
                self._note(path, int(number))
        elif found := MAIL_NUMBER.search(body):
            number = int(found[1])
            self._note(path, number)
            if number % SAMPLE_EVERY == 0:
                self.samples[number] = bytes(body)

    def _note(self, path, number):
        self.copies[path, number] += 1
        self.arrived_at.setdefault(number, self.ended_at)


class _Connection(asyncio.BufferedProtocol):
    # Shared, since a plain `Protocol` allocates 256 KB for every read.
    _landing = memoryview(bytearray(2**20))

    def __init__(self, on_body, delay):
        self._delay = delay
        self._on_body = on_body
        self._buffer = bytearray()

    def connection_made(self, transport):
        self._transport = transport

    def get_buffer(self, sizehint):
        return self._landing

    def buffer_updated(self, nbytes):
        self._buffer += self._landing[:nbytes]
        while (head_end := self._buffer.find(b"\r\n\r\n")) >= 0:
            start = head_end + 4
            end = start + int(CONTENT_LENGTH.search(self._buffer, 0, head_end)[1])
            if len(self._buffer) < end:
                return
            request = self._buffer[start:end], bytes(PATH.search(self._buffer)[0])
            if self._delay:
                asyncio.get_running_loop().call_later(self._delay, self._answer, *request)
            else:
                self._answer(*request)
            del self._buffer[:end]

    def _answer(self, body, path):
        self._transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        self._on_body(body, path)


async def _listen(port, delay, count, pipe):
    deliveries = Deliveries()

    def on_body(body, path):
        deliveries.add(body, path)
        count.value = len(deliveries.copies)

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
        self.pid = self._process.pid
        far_end.close()
        self._pipe.recv()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()
        self._pipe.close()

    @property
    def count(self):
        """How many different mails have arrived, summed over the paths."""
        return self._count.value

    def finish(self):
        """Stop listening and return the `Deliveries`."""
        self._pipe.send("finish")
        return self._pipe.recv()
