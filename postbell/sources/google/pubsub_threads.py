"""Waits for a blocking request without taking one of the event loop's threads."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_own_thread(call: Callable[[], T]) -> T:
    """Not a pool's thread: a process would wait for a long poll in that one before it exits."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="pubsub", daemon=True).start()
    return await asyncio.wrap_future(result)
