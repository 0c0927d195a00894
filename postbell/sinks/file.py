"""A sink that appends events to a JSON Lines file."""

import fcntl
import os
import stat
import time
from contextlib import suppress

import msgspec
from pydantic import Field

from postbell.folders import make_folder, sync_folder
from postbell.settings import ConfigPath
from postbell.sinks.base import MAX_IN_FLIGHT, Batch, BlockingSink, Unreachable
from postbell.sinks.settings import PushSinkSettings

_LOCK_SECONDS = 5
_BLOCK = 65536


class FileSettings(PushSinkSettings):
    """Appends each event to a file as one line of JSON, and syncs it to disk."""

    path: ConfigPath = Field(description="The file. It and its folders are created if missing.")


class FileSink(BlockingSink[FileSettings]):
    settings_class = FileSettings
    ordered = True
    batch_size = MAX_IN_FLIGHT

    _synced_inode: int | None = None
    """The file whose name is known to be on disk."""

    def deliver(self, batch: Batch) -> None:
        self.check()
        path = self.settings.path
        try:
            make_folder(path.parent)
            # Opened anew for each batch, so that rotation needs no signal.
            file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                self._lock(file)
                self._append(file, b"".join(delivery.body + b"\n" for delivery in batch))
            finally:
                os.close(file)
        except OSError as error:
            raise Unreachable(f"Cannot write to {path}: {error.strerror}.") from error

    def check(self) -> None:
        path = self.settings.path
        for place in (path, *path.parents):
            try:
                mode = place.stat().st_mode
            except FileNotFoundError:
                continue
            except OSError as error:
                raise Unreachable(f"Cannot write to {path}: {error.strerror}.") from error
            if place == path and not stat.S_ISREG(mode):
                raise Unreachable(f"{path} is not a regular file; name one, or use `stdout`.")
            if not os.access(place, os.W_OK):
                raise Unreachable(f"Cannot write to {place}: it is read-only for this user.")
            return

    def _lock(self, file: int) -> None:
        """Keep other sinks and workers out until the file is closed."""
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.002)
        raise Unreachable(f"Another process keeps {self.settings.path} locked.")

    def _append(self, file: int, lines: bytes) -> None:
        size = _end_last_line(file)
        try:
            rest = memoryview(lines)
            while rest:
                rest = rest[os.write(file, rest) :]
            os.fsync(file)
        except OSError:
            os.ftruncate(file, size)
            raise
        status = os.fstat(file)
        if not status.st_nlink:
            raise Unreachable(f"{self.settings.path} was deleted while it was being written.")
        if not size or status.st_ino != self._synced_inode:
            sync_folder(self.settings.path.resolve().parent)
            self._synced_inode = status.st_ino


def _end_last_line(file: int) -> int:
    """Remove a torn last line, whose event is still owed, or finish another. Returns the size."""
    size = os.fstat(file).st_size
    if not size or os.pread(file, 1, size - 1) == b"\n":
        return size
    start = _start_of_last_line(file, size)
    if _is_torn(os.pread(file, size - start, start)):
        os.ftruncate(file, start)
        return start
    return size + os.write(file, b"\n")


def _start_of_last_line(file: int, size: int) -> int:
    for end in range(size, 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        if (newline := os.pread(file, end - start, start).rfind(b"\n")) >= 0:
            return start + newline + 1
    return 0


def _is_torn(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except msgspec.DecodeError:
        # A power cut can leave zeros. Any other text is not ours to delete.
        return line.startswith((b"{", b"\0"))
    return False
