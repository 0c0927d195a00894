"""Runs roles as child processes, replaces any that dies or freezes, and stops all on a signal.

Children are forked, so they share the imported code and the config that was in force then.
"""

import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from setproctitle import setproctitle

from postbell.errors import PostbellError
from postbell.processes import FreezeWatch, die_with_parent

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
    _STOP_SIGNALS.add(signal.SIGHUP)
_KILL_AFTER_SECONDS = 9
_STEADY_AFTER_SECONDS = 10

log = logging.getLogger("postbell.supervisor")


@dataclass
class _Child:
    name: str
    run: Callable[[], None]
    pid: int | None = None
    started: float = 0
    start_at: float = 0
    quick_deaths: int = 0
    watch: FreezeWatch = field(default_factory=FreezeWatch)

    def start(self) -> None:
        parent = os.getpid()
        gc.freeze()  # Collections would otherwise copy the shared pages into the child.
        # A signal that came right after the fork would run the supervisor's handler in the child.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        self.pid, self.started = os.fork(), time.monotonic()
        if self.pid == 0:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for number in (signal.SIGINT, signal.SIGHUP):  # The terminal's are for the supervisor.
                signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        if self.pid == 0:
            self._live(parent)

    def _live(self, parent: int) -> None:
        status = 1
        try:
            die_with_parent(parent)
            setproctitle(f"postbell {self.name}")
            self.run()
            status = 0
        except SystemExit as exit_:
            if isinstance(exit_.code, str):
                print(exit_.code, file=sys.stderr)
        except BaseException:
            log.exception("process.crashed %s", self.name)
        finally:
            os._exit(status)

    def exit_code(self) -> int | None:
        """None while the child lives. Returns each code once."""
        pid, status = os.waitpid(self.pid, os.WNOHANG) if self.pid else (0, 0)
        if not pid:
            return None
        self.pid = None
        return os.waitstatus_to_exitcode(status)

    def keep_running(self) -> None:
        now = time.monotonic()
        if (code := self.exit_code()) is not None:
            log.warning("process.died %s (exit %d); starting it again", self.name, code)
            is_quick = now - self.started < _STEADY_AFTER_SECONDS
            self.quick_deaths = self.quick_deaths + 1 if is_quick else 0
            self.start_at = now + min(self.quick_deaths / 2, 5)
        elif self.pid and self.watch.is_frozen(self.pid):
            log.warning("process.frozen %s; killing it", self.name)
            self.send(signal.SIGKILL)
        if self.pid is None and now >= self.start_at:
            self.start()

    def send(self, number: signal.Signals) -> None:
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


class Supervisor:
    def __init__(self) -> None:
        self._children: dict[str, _Child] = {}
        self._signals: list[int] = []

    def __contains__(self, name: str) -> bool:
        return name in self._children

    def add(self, name: str, run: Callable[[], None]) -> None:
        self._children[name] = _Child(name, run)

    def run(self, chores: Sequence[Callable[[], None]]) -> None:
        """Returns after SIGTERM or SIGINT. The `chores` run a few times a second meanwhile."""
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda number, _frame: self._signals.append(number))
        gc.set_threshold(20_000)  # A page makes thousands of objects that live until it is stored.
        try:
            while not self._signals:
                for child in self._children.values():
                    child.keep_running()
                time.sleep(0.2)
                for chore in chores:
                    try:
                        chore()
                    except PostbellError as error:
                        log.error("supervisor.chore_failed %s", error)
                        time.sleep(1)
        finally:
            self.stop_children()

    def stop_children(self) -> None:
        """If a chore calls this, they are started again after it."""
        children = self._children.values()
        deadline = time.monotonic() + _KILL_AFTER_SECONDS
        for child in children:
            child.send(signal.SIGTERM)
        while any(child.pid for child in children):
            time.sleep(0.02)
            hurry = len(self._signals) > 1 and self._signals[-1] == signal.SIGINT
            for child in children:
                if child.exit_code() is None and (time.monotonic() > deadline or hurry):
                    child.send(signal.SIGKILL)
