"""The pool of a poll worker."""

import threading
import time
from unittest.mock import Mock

from postbell.workers.pool import LendingPool

from tests.servers.support import wait_until


def test_the_threads_of_silent_polls_end_after_them():
    pool, answered, threads = LendingPool(2), threading.Event(), set()

    def poll():
        threads.add(threading.current_thread())
        answered.wait()

    polls = [pool.on_apply(poll, (), {}, lambda _: None) for _ in range(10)]
    wait_until(lambda: len(threads) == len(polls))
    pool.end_spare_threads(lent=10)
    answered.set()
    pool.end_spare_threads(lent=0)
    wait_until(lambda: not any(thread.is_alive() for thread in threads))
    later = pool.on_apply(poll, (), {}, lambda _: None)
    later.get(10)
    pool.on_stop()
    assert len(threads) == len(polls) + 1


def test_polls_that_have_just_fallen_silent_count_twice_up_to_the_slots(monkeypatch):
    clock = Mock(wraps=time)
    monkeypatch.setattr("postbell.workers.pool.time", clock)
    monkeypatch.setattr("postbell.workers.pool.patience", Mock(seconds=1))
    clock.clock_gettime_ns.return_value = 0
    pool, begun, answered = LendingPool(2), threading.Barrier(4), threading.Event()
    for _ in range(3):
        pool.on_apply(lambda: (begun.wait(), answered.wait()), (), {}, lambda _: None)
    begun.wait(10)
    clock.monotonic.side_effect = [0, 0.9, 1, 2]
    lent = [pool.slots_to_lend() for _ in range(4)]
    answered.set()
    pool.on_stop()
    assert lent == [0, 0, 5, 3]
