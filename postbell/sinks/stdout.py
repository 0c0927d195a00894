"""A sink that prints events."""

import os
import select
import threading

from postbell.errors import Unavailable
from postbell.events import Delivery
from postbell.settings import SinkSettings
from postbell.sinks.base import BlockingSink

# The descriptor itself: Celery replaces sys.stdout with a logger.
_STDOUT = 1
_one_line_at_a_time = threading.Lock()


class StdoutSettings(SinkSettings):
    """Prints each event as one line of JSON on the worker's standard output."""


class StdoutSink(BlockingSink[StdoutSettings]):
    settings_class = StdoutSettings
    durable = False

    def deliver(self, delivery: Delivery) -> None:
        rest = memoryview(delivery.body + b"\n")
        with _one_line_at_a_time:
            while rest:
                try:
                    rest = rest[os.write(_STDOUT, rest) :]
                except BlockingIOError:  # A parent such as Node.js shares a non-blocking pipe.
                    select.select([], [_STDOUT], [])
                except OSError as error:
                    raise Unavailable(f"Cannot write to stdout: {error.strerror}.") from error
