"""The folder that holds the private Redis, its locks and the generated secrets."""

import fcntl
import hashlib
import os
import re
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from postbell.config.model import NodeConfig
from postbell.errors import ConfigError

_LONGEST_SOCKET_PATH = 100  # The kernel allows 104 bytes on macOS and 108 on Linux.
_OWN_FILE = re.compile(
    r"\w+\.(lock|sock|new)|redis\.\w+|appendonlydir|secret_key|next_key|token|lost\+found"
)


class DataDir:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()

    def create(self) -> None:
        """Make the folder, readable by its owner alone."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            found = self.path.stat()
            if found.st_uid != os.geteuid():
                # Files that root wrote there would lock the owner out.
                raise ConfigError(
                    f"data_dir: {self.path} belongs to user {found.st_uid}; "
                    "run this command as that user."
                )
            if found.st_mode & 0o077:
                self._make_private(found.st_mode)
        except OSError as error:
            raise ConfigError(f"data_dir: cannot use {self.path}: {error.strerror}.") from None

    def _make_private(self, mode: int) -> None:
        """A folder that serves other ends too keeps its mode; our files in it are private."""
        names = (entry.name for entry in self.path.iterdir())
        if not mode & stat.S_ISVTX and all(map(_OWN_FILE.fullmatch, names)):
            self.path.chmod(0o700)
        elif mode & stat.S_IWOTH:
            raise ConfigError(
                f"data_dir: other users can write to {self.path}; choose a folder of its own."
            )

    def socket(self, name: str) -> Path:
        if len(bytes(self.path / name)) <= _LONGEST_SOCKET_PATH:
            return self.path / name
        # Not $TMPDIR, which may differ between the processes that must meet here.
        folder = Path(f"/tmp/postbell-{hashlib.sha256(bytes(self.path)).hexdigest()[:16]}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid != os.geteuid() or found.st_mode != stat.S_IFDIR | 0o700:
            raise ConfigError(
                f"data_dir: its path is too long for a socket, and {folder} is not private to "
                "this user; choose a shorter data_dir."
            )
        return folder / name

    @contextmanager
    def lock(self, name: str, *, wait: bool) -> Iterator[bool]:
        """Yields whether the lock was taken. Children do not inherit it, so no orphan keeps it."""
        self.create()
        with (self.path / f"{name}.lock").open("w") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                taken = True
            except (BlockingIOError, PermissionError):
                taken = False
            yield taken

    def is_locked(self, name: str) -> bool:
        """Whether another process holds the lock."""
        try:
            with (self.path / f"{name}.lock").open("r+") as file:
                os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError as error:
            return isinstance(error, BlockingIOError | PermissionError)
        return False

    def generated_secret(self, name: str) -> str:
        """The secret in the file of that name, made at the first call."""
        path = self.path / name
        with self.lock("secrets", wait=True):
            if not path.exists():
                draft = path.with_suffix(".new")
                draft.touch(mode=0o600)
                with draft.open("w") as file:
                    print(secrets.token_urlsafe(32), file=file, flush=True)
                    os.fsync(file.fileno())
                draft.rename(path)
        return path.read_text().strip()

    def rename(self, name: str, new_name: str) -> None:
        """Returns once that is on disk."""
        (self.path / name).rename(self.path / new_name)
        folder = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def secret_key(config: NodeConfig) -> str | None:
    if config.secret_key:
        return config.secret_key.get_secret_value()
    return None if config.redis else DataDir(config.data_dir).generated_secret("secret_key")


def server_token(config: NodeConfig, needed_by: str) -> str:
    if config.server.token:
        return config.server.token.get_secret_value()
    if config.redis:
        raise ConfigError(
            f"server.token: {needed_by} needs a token; `openssl rand -hex 32` makes one."
        )
    return DataDir(config.data_dir).generated_secret("token")
