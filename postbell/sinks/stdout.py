"""A sink that prints events."""

import os
import select
import threading

from postbell.sinks.base import MAX_IN_FLIGHT, Batch, BlockingSink, Unreachable
from postbell.sinks.settings import PushSinkSettings

# The descriptor itself: Celery replaces sys.stdout with a logger.
_STDOUT = 1
_one_line_at_a_time = threading.Lock()


class StdoutSettings(PushSinkSettings):
    """Prints each event as one line of JSON on the worker's standard output."""


class StdoutSink(BlockingSink[StdoutSettings]):
    settings_class = StdoutSettings
    durable = False
    ordered = True
    batch_size = MAX_IN_FLIGHT

    def deliver(self, batch: Batch) -> None:
        rest = memoryview(b"".join(delivery.body + b"\n" for delivery in batch))
        with _one_line_at_a_time:
            while rest:
                try:
                    rest = rest[os.write(_STDOUT, rest) :]
                except BlockingIOError:  # A parent such as Node.js shares a non-blocking pipe.
                    select.select([], [_STDOUT], [])
                except OSError as error:
                    raise Unreachable(f"Cannot write to stdout: {error.strerror}.") from error
