"""A configured command, and the arguments and variables that it gets for an event."""

import os
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from postbell.errors import Undeliverable
from postbell.sinks.command_words import MARK, VARIABLE, refuse_code_in_argv, shell_script
from postbell.templates import ConfigText, Placeholder, parse

SHELL = "/bin/sh"
MAX_ARGUMENT_BYTES = 131_000
"""Linux takes 128 KiB for one argument, or for one variable with its name."""
_USE_STDIN = "Read it from standard input."


class Invocation(NamedTuple):
    argv: list[bytes]
    environment: dict[bytes, bytes]


class CommandLine:
    """Raises ValueError for a command that would let an event's text run as code."""

    def __init__(self, command: str | Sequence[str]) -> None:
        templates = [command] if isinstance(command, str) else command
        if any(MARK in template for template in templates):
            raise ValueError("must have no NUL character")
        if not templates or not templates[0].strip():
            raise ValueError("must name a program")
        parsed = [parse(template) for template in templates]
        self.placeholders = [
            part for parts in parsed for part in parts if isinstance(part, Placeholder)
        ]
        self._words = [
            "".join(part if isinstance(part, str) else MARK for part in parts) for parts in parsed
        ]
        self._script = self._words[0] if isinstance(command, str) else None
        if self._script is None:
            refuse_code_in_argv(self._words)
        elif self.placeholders:
            self._script, self._words = shell_script(self._script)
        self.program = self._words[0] if self._script is None else SHELL
        self._environment = dict(os.environb)
        for template in templates:  # Or `$NAME` from `.env` would be empty to the shell.
            for name, value in ConfigText(template).variables.items():
                self._environment.setdefault(os.fsencode(name), os.fsencode(value))
        taken = sum(len(name) + len(value) + 16 for name, value in self._environment.items())
        # In a shell, each value is both a variable and an argument.
        self._most_bytes = (os.sysconf("SC_ARG_MAX") - taken) // 2 - 4096

    def fill(self, root: Any) -> Invocation:
        """Raises `Undeliverable` if the system could not pass these values to a program."""
        values = [_value(placeholder, root) for placeholder in self.placeholders]
        unused = iter(values)
        words = [_filled(word, list(islice(unused, word.count(MARK)))) for word in self._words]
        if max(map(len, words)) > MAX_ARGUMENT_BYTES or sum(map(len, words)) > self._most_bytes:
            size, name = max(
                zip(map(len, values), (each.written for each in self.placeholders), strict=True),
                default=(sum(map(len, words)), "The command"),
            )
            raise Undeliverable(
                f"{name} has {size:,} bytes, too many for a command's arguments. {_USE_STDIN}"
            )
        if self._script is None:
            return Invocation(words, self._environment)
        variables = {VARIABLE.format(n).encode(): value for n, value in enumerate(values, start=1)}
        argv = [SHELL.encode(), b"-c", self._script.encode()]
        return Invocation(argv, self._environment | variables)


def _value(placeholder: Placeholder, root: Any) -> bytes:
    text = placeholder.text(root)
    if "\0" in text:
        raise Undeliverable(
            f"{placeholder.written} holds a NUL character, which no argument can. {_USE_STDIN}"
        )
    return text.encode()


def _filled(word: str, values: list[bytes]) -> bytes:
    literals = word.split(MARK)
    return b"".join(
        literal.encode() + value for literal, value in zip(literals, [*values, b""], strict=True)
    )
