"""A process that a test starts, with its output in a file."""

import contextlib
import os
import signal as signals
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import psutil

from postbell.testing.waiting import wait_until


class Process:
    process: subprocess.Popen[bytes]

    def __init__(self, command: Iterable[object], log: Path, **options: Any) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        self.options = options

    def start(self) -> Self:
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                **{"stdout": output, "stderr": output, **self.options},
            )
        return self

    @property
    def status(self) -> str:
        process = getattr(self, "process", None)  # Absent before the start.
        return "running" if process and process.poll() is None else "exited"

    def logs(self) -> str:
        return self.log.read_text(errors="replace")

    def children(self) -> dict[str, psutil.Process]:
        """The living children, by title."""
        found = {}
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                found[" ".join(child.cmdline()).strip()] = child
        return found

    def child(self, word: str) -> psutil.Process:
        return wait_until(
            lambda: next((it for title, it in self.children().items() if word in title), None)
        )

    def kill(self, signal: str = "SIGKILL") -> None:
        """Signal the whole process group."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signals.Signals[signal])
        if signal == "SIGKILL":
            self.process.wait()

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(30)

    def teardown(self) -> None:
        if self.status == "running":
            self.kill()
