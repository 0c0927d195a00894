"""One run of a command, in a process group that outlives neither its deadline nor the worker."""

import os
import re
import selectors
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO

from postbell.errors import Unavailable
from postbell.redaction import printable
from postbell.sinks.base import Unreachable
from postbell.sinks.command_line import SHELL, Invocation

_KEPT_STDERR = 400
_CHUNK = 65536
_SHORTEST_PAUSE = 0.0002
_LONGEST_PAUSE = 0.05
_RESET_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
# Its input ends only when the worker does, however that happens. It then kills its whole group.
_GUARD = Invocation([SHELL.encode(), b"-c", b"trap '' HUP INT TERM; read _; kill -KILL 0"], {})


def run(invocation: Invocation, stdin: bytes, timeout: float, abandoned: threading.Event) -> None:
    """Raises `Unavailable` unless the command exits with 0 in time."""
    with ExitStack() as stack:
        try:
            group = stack.enter_context(_guarded_group())
            their_input, our_input = _pipe(stack)
            our_errors, their_errors = _pipe(stack)
            with their_input, their_errors:
                pid = _spawn(invocation, group, their_input, their_errors)
        except OSError as error:
            program = invocation.argv[0].decode()
            raise Unreachable(f"Cannot start {program}: {error.strerror}.") from None
        code = None
        try:
            pipes = _Pipes(stack, our_input, stdin, our_errors)
            code = _wait(pid, pipes, time.monotonic() + timeout, abandoned)
        finally:
            if code is None:
                os.killpg(group, signal.SIGKILL)
                _kill(pid)  # It may have left the group.
        if code != 0:
            raise Unavailable(f"The command {_ending(code, timeout)}{pipes.last_words()}")


def _ending(code: int | None, timeout: float) -> str:
    if code is None:
        return f"was killed after its `timeout` of {timeout:g}s"
    return f"exited with {code}" if code > 0 else f"was ended by signal {-code}"


@contextmanager
def _guarded_group() -> Iterator[int]:
    with ExitStack() as stack:
        lifeline, _ = _pipe(stack)
        guard = _spawn(_GUARD, 0, lifeline, None)
        try:
            yield guard
        finally:
            _kill(guard)


def _pipe(stack: ExitStack) -> tuple[FileIO, FileIO]:
    reading, writing = os.pipe()
    return stack.enter_context(FileIO(reading, "r")), stack.enter_context(FileIO(writing, "w"))


def _spawn(invocation: Invocation, group: int, stdin: FileIO, stderr: FileIO | None) -> int:
    # `subprocess` would hand on ignored and blocked signals, short of an unsafe `preexec_fn`.
    actions: Sequence[tuple[object, ...]] = [
        (os.POSIX_SPAWN_DUP2, stdin.fileno(), 0),
        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
        (os.POSIX_SPAWN_DUP2, stderr.fileno() if stderr else 1, 2),
        *((os.POSIX_SPAWN_CLOSE, descriptor) for descriptor in _inheritable()),
    ]
    return os.posix_spawnp(
        invocation.argv[0],
        invocation.argv,
        invocation.environment,
        file_actions=actions,
        setpgroup=group,
        setsigdef=_RESET_SIGNALS,
        setsigmask=(),
    )


def _inheritable() -> Iterator[int]:
    """Descriptors that C libraries opened, such as other sinks' connections."""
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):
            if descriptor > 2 and os.get_inheritable(descriptor):
                yield descriptor


def _kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


class _Pipes:
    """Feeds standard input and keeps the end of standard error, blocking on neither."""

    def __init__(self, stack: ExitStack, stdin: FileIO, content: bytes, stderr: FileIO) -> None:
        self._stdin, self._stderr = stdin, stderr
        self._unsent = memoryview(content)
        self._errors = b""
        self._selector = stack.enter_context(selectors.PollSelector())
        for pipe, event in [(stdin, selectors.EVENT_WRITE), (stderr, selectors.EVENT_READ)]:
            os.set_blocking(pipe.fileno(), False)
            self._selector.register(pipe, event)

    def pump(self, wait: float) -> bool:
        """Whether anything moved within `wait` seconds."""
        if not self._selector.get_map():
            time.sleep(wait)  # Finer than the selector's milliseconds.
            return False
        ready = self._selector.select(wait)
        for key, _ in ready:
            pipe = self._stdin if key.fileobj is self._stdin else self._stderr
            if not (self._send() if pipe is self._stdin else self._receive()):
                self._selector.unregister(pipe)
                pipe.close()
        return bool(ready)

    def _send(self) -> bool:
        try:
            self._unsent = self._unsent[self._stdin.write(self._unsent) or 0 :]
        except BrokenPipeError:  # A command need not read its input.
            return False
        return bool(self._unsent)

    def _receive(self) -> bool:
        chunk = self._stderr.read(_CHUNK)
        self._errors = (self._errors + (chunk or b""))[-_KEPT_STDERR - 1 :]
        return chunk != b""

    def last_words(self) -> str:
        """The end of a sentence, with the end of standard error as one printable line."""
        self.pump(0)
        text = self._errors.decode(errors="replace")
        if len(self._errors) > _KEPT_STDERR:
            text = re.sub(r"^\S*", "…", text)  # Half a secret would not be recognised as one.
        line = " ".join(printable(text).split())
        return f": {line}" if line else "."


def _wait(pid: int, pipes: _Pipes, deadline: float, abandoned: threading.Event) -> int | None:
    """The exit code, or None if it is too late. A child's children may keep the pipes open."""
    pause = _SHORTEST_PAUSE
    while True:
        pause = _SHORTEST_PAUSE if pipes.pump(pause) else min(pause * 2, _LONGEST_PAUSE)
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        if time.monotonic() >= deadline or abandoned.is_set():
            return None
