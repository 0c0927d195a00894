"""What Postbell asks of the operating system for its processes."""

import ctypes
import os
import resource
import signal
import sys
from contextlib import suppress
from time import monotonic

_PR_SET_PDEATHSIG = 1
_M_ARENA_MAX = -8
_MOST_OPEN_FILES = 2**17
FROZEN_SECONDS = 10
_LONGEST_LOOK_SECONDS = 2
_libc = ctypes.CDLL(None)


def die_with_parent(parent: int) -> None:
    """Call in a new child. Only Linux can do this; elsewhere the child outlives a killed parent."""
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def allow_many_open_files() -> None:
    """The usual soft limit of 1,024 would cap the connections to mail servers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    with suppress(ValueError, OSError):  # macOS has a lower limit than it reports.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def share_one_heap() -> None:
    """glibc gives threads up to eight heaps for each core, and what one frees the others lack."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)


class FreezeWatch:
    """Tells when a child has been stopped, as by SIGSTOP, for too long.

    A long gap between looks counts little, since Ctrl-Z stops the parent along with the child.
    """

    def __init__(self) -> None:
        self._seconds = 0.0
        self._looked = monotonic()

    def is_frozen(self, pid: int) -> bool:
        now = monotonic()
        gap, self._looked = min(now - self._looked, _LONGEST_LOOK_SECONDS), now
        self._seconds = self._seconds + gap if _is_stopped(pid) else 0
        return self._seconds >= FROZEN_SECONDS


def _is_stopped(child: int) -> bool:
    if sys.platform == "linux":
        with suppress(ChildProcessError):  # It has just ended.
            return bool(os.waitid(os.P_PID, child, os.WSTOPPED | os.WNOHANG | os.WNOWAIT))
    return False


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
