"""The command sink: runs a program for each event, or for a batch of them."""

import shutil
import threading
from collections.abc import Iterator
from concurrent import futures
from typing import Annotated

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema

from postbell.errors import PostbellError, Unavailable, Undeliverable
from postbell.events import Delivery, decode_json
from postbell.settings import Duration, setting
from postbell.sinks import command_process
from postbell.sinks.base import Batch, Outcome, Sink
from postbell.sinks.command_line import CommandLine, Invocation
from postbell.sinks.json_array import json_array
from postbell.sinks.settings import PushSinkSettings
from postbell.templates import BatchTemplate, Template

MAX_BATCH_SIZE = 100


def _command(given: object) -> str | tuple[str, ...]:
    if isinstance(given, str):
        command: str | tuple[str, ...] = Template(given)
    elif isinstance(given, list | tuple) and all(isinstance(item, str) for item in given):
        command = tuple(map(Template, given))
    else:
        raise ValueError("must be text or a list of texts; text with `: ` needs 'single quotes'")
    CommandLine(command)
    return command


def _for_batches(command: str | tuple[str, ...]) -> str | tuple[str, ...]:
    if isinstance(command, str):
        return BatchTemplate(command)
    return tuple(map(BatchTemplate, command))


Command = Annotated[
    str | tuple[str, ...],
    PlainValidator(_command),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}}),
]


class CommandSettings(PushSinkSettings):
    """Runs a program with each event on its standard input. Exit code 0 means delivered."""

    command: Command = Field(
        description="A list of the program and its arguments, or a line for `/bin/sh`. "
        "Both take `#root` templates."
    )
    batch_command: Annotated[Command, AfterValidator(_for_batches)] | None = setting(
        None, "Run in place of `command` for up to 100 waiting events. `root` is their list."
    )
    batch_threshold: int = setting(
        10, "How many events must wait before `batch_command` is used.", ge=1
    )
    concurrency: Annotated[int, Field(ge=1, le=64)] | None = setting(
        None,
        "Most processes at once, from 1 to 64. With 1, all events are in order. "
        "Absent: one process, and a failing event is set aside.",
    )
    timeout: Duration = setting("5m", "A run that takes longer is killed, and counts as failed.")


class CommandSink(Sink[CommandSettings]):
    settings_class = CommandSettings

    def __init__(self, name: str, settings: CommandSettings) -> None:
        super().__init__(name, settings)
        self._single = CommandLine(settings.command)
        self._batched = CommandLine(settings.batch_command) if settings.batch_command else None
        self._pool: futures.ThreadPoolExecutor | None = None
        self._running: set[futures.Future[Outcome]] = set()
        self._abandoned = threading.Event()

    @property
    def concurrency(self) -> int:
        return self.settings.concurrency or 1

    @property
    def ordered(self) -> bool:
        return self.settings.concurrency == 1

    @property
    def batch_size(self) -> int:
        return MAX_BATCH_SIZE if self._batched else 1

    @property
    def batch_threshold(self) -> int:
        return self.settings.batch_threshold

    def prepare(self, delivery: Delivery) -> None:
        self._alone(delivery)

    def start(self, batch: Batch) -> None:
        self._pool = self._pool or futures.ThreadPoolExecutor(self.concurrency)
        self._running.add(self._pool.submit(self._deliver, batch))

    def finished(self, wait: float) -> list[Outcome]:
        done, self._running = futures.wait(self._running, wait, futures.FIRST_COMPLETED)
        return [future.result() for future in done]

    def close(self) -> None:
        if self._pool:
            self._abandoned.set()
            self._pool.shutdown(cancel_futures=True)
            self._abandoned.clear()
        self._pool, self._running = None, set()

    def check(self) -> None:
        for line in filter(None, [self._single, self._batched]):
            if not shutil.which(line.program):
                raise Unavailable(f"{line.program} is not found, or is not executable.")

    def _deliver(self, batch: Batch) -> Outcome:
        try:
            for invocation, stdin in self._runs(batch):
                command_process.run(invocation, stdin, self.settings.timeout, self._abandoned)
        except PostbellError as error:
            return batch, error
        return batch, None

    def _runs(self, batch: Batch) -> Iterator[tuple[Invocation, bytes]]:
        if self._batched and (len(batch) > 1 or self.batch_threshold == 1):
            yield from self._together(self._batched, batch)
        else:
            yield from map(self._alone, batch)

    def _alone(self, delivery: Delivery) -> tuple[Invocation, bytes]:
        return _run_for(self._single, delivery.body)

    def _together(self, line: CommandLine, batch: Batch) -> list[tuple[Invocation, bytes]]:
        """One run, or as many as it takes for the values to fit into a command's arguments."""
        try:
            return [_run_for(line, json_array(batch))]
        except Undeliverable:
            if len(batch) == 1:
                return [self._alone(batch[0])]
        half = len(batch) // 2
        return self._together(line, batch[:half]) + self._together(line, batch[half:])


def _run_for(line: CommandLine, body: bytes) -> tuple[Invocation, bytes]:
    return line.fill(decode_json(body) if line.placeholders else None), body + b"\n"
