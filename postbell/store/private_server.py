"""The redis-server that Postbell runs for itself when the config names none."""

import fcntl
import os
import shutil
import signal
import subprocess
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import IO
from urllib.parse import quote

import redis

from postbell.data_dir import DataDir
from postbell.errors import ConfigError
from postbell.processes import FreezeWatch, die_with_parent
from postbell.store.client import Store

_SETTINGS = {
    "port": "0",
    "unixsocketperm": "700",
    "appendonly": "yes",
    "appendfsync": "always",
    "save": "",
    "maxmemory-policy": "noeviction",
    "auto-aof-rewrite-min-size": "256mb",
    "rdbcompression": "no",  # Events are compressed already.
    "repl-diskless-sync-delay": "0",  # A backup with `redis-cli --rdb` starts at once.
    "hz": "2",  # Its own housekeeping, which is much of what an idle Redis does.
    "loglevel": "warning",
}


def find_redis_server() -> str:
    found = shutil.which("redis-server") or shutil.which("valkey-server")
    if not found:
        raise ConfigError(
            "redis-server is not installed. Run `sudo apt-get install redis-server` (Debian, "
            "Ubuntu) or `brew install redis` (macOS), or set `redis` to a server's URL."
        )
    return found


def socket_url(socket: Path) -> str:
    return f"unix://{quote(str(socket))}"


def is_answering(url: str) -> bool:
    with closing(Store(url, timeout=2)) as store:
        try:
            return bool(store.redis.ping())
        except redis.RedisError as error:
            return isinstance(error, redis.BusyLoadingError)


class PrivateServer:
    """The caller holds data_dir's "redis" lock, so any other server there is an orphan."""

    def __init__(self, data_dir: DataDir, socket_name: str) -> None:
        self._program = find_redis_server()
        self._folder = data_dir.path
        self._log = data_dir.path / "redis.log"
        self._socket = data_dir.socket(socket_name)
        self.url = socket_url(self._socket)
        self._process: subprocess.Popen[bytes] | None = None
        self._watch = FreezeWatch()

    def start(self) -> None:
        """Returns once the server answers; it may still be loading its data."""
        settings = _SETTINGS | {"dir": str(self._folder), "unixsocket": str(self._socket)}
        arguments = [word for name, value in settings.items() for word in (f"--{name}", value)]
        with (self._folder / "redis.pid").open("a+") as pid_file, self._log.open("w") as log:
            _lock_or_end_orphan(pid_file)
            self._process = subprocess.Popen(
                [self._program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[pid_file.fileno()],  # The lock lasts for as long as the server lives.
                start_new_session=True,  # Ctrl-C must not end it before the workers are done.
                preexec_fn=partial(die_with_parent, os.getpid()),
                umask=0o077,
            )
            pid_file.truncate(0)
            pid_file.write(str(self._process.pid))
        while not is_answering(self.url):
            if not self.is_running():
                raise ConfigError(f"redis-server (7.0 or newer) did not start. {self.last_words()}")
            time.sleep(0.01)

    def last_words(self) -> str:
        lines = self._log.read_text(errors="replace").splitlines()
        free = shutil.disk_usage(self._folder).free // 10**6
        return "\n".join([f"Its disk has {free:,} MB free, and its log ends:", *lines[-3:]])

    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def kill_if_frozen(self) -> None:
        if self._process and self.is_running() and self._watch.is_frozen(self._process.pid):
            self._process.kill()

    def close(self) -> None:
        if self._process:
            self._process.terminate()
            try:
                self._process.wait(2)
            except subprocess.TimeoutExpired:
                self._process.kill()  # Safe: every write is on disk already.
                self._process.wait()


def _lock_or_end_orphan(pid_file: IO[str]) -> None:
    try:
        fcntl.flock(pid_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        pid_file.seek(0)
        with suppress(ProcessLookupError, ValueError):
            os.killpg(int(pid_file.read()), signal.SIGKILL)  # With its log-rewriting child.
        fcntl.flock(pid_file, fcntl.LOCK_EX)
