"""A process of our own, with the interface that pytest-celery expects of a container."""

import contextlib
import os
import signal as signals
import subprocess

import psutil

from tests.servers.support import wait_until


class LocalProcess:
    def __init__(self, command, log, **options):
        self.command = [str(word) for word in command]
        self.log = log
        self.options = options
        self.name = self.id = log.stem
        self.process = None

    def start(self):
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                **{"stdout": output, "stderr": output, **self.options},
            )
        return self

    @property
    def status(self):
        return "running" if self.process and self.process.poll() is None else "exited"

    def ready(self):
        return self.status == "running"

    def logs(self):
        return self.log.read_text(errors="replace")

    def children(self):
        """The living children, by title."""
        found = {}
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                found[" ".join(child.cmdline()).strip()] = child
        return found

    def child(self, word):
        return wait_until(
            lambda: next((it for title, it in self.children().items() if word in title), None)
        )

    def kill(self, signal="SIGKILL"):
        """Signal the whole process group."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signals.Signals[signal])
        if signal == "SIGKILL":
            self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def reload(self):
        self.process.poll()

    def restart(self, timeout=None):
        self.teardown()
        self.start()

    def teardown(self):
        if self.status == "running":
            self.kill()
