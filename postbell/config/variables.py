"""Expansion of ${VAR} in parsed values, so that no variable can change the file's structure."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from postbell.config.document import Section
from postbell.config.problems import KeyPath, Problems, closest
from postbell.errors import ConfigError
from postbell.settings import Null, Settings
from postbell.templates import ConfigText

_REFERENCE = re.compile(
    r"""
      (?P<escape> \$\$\{ )
    | \$\{ (?P<name> [A-Za-z_]\w* ) (?: :- (?P<fallback> [^{}]* ) )? \}
    | \A \$ (?P<whole> [A-Z_][A-Z0-9_]* ) \Z
    | \$\{ [^{}]* \}
    """,
    re.VERBOSE | re.ASCII,
)
_MENTION = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)


class Variables:
    """The environment, and under it the `.env` file in `folder`."""

    def __init__(self, folder: Path, problems: Problems) -> None:
        self._env_file = folder / ".env"
        self._problems = problems

    @cached_property
    def _values(self) -> dict[str, str]:
        try:
            in_file = dotenv_values(self._env_file, interpolate=False, encoding="utf-8-sig")
        except OSError as error:
            raise ConfigError(f"Cannot read {self._env_file}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{self._env_file} is not UTF-8; save it as UTF-8.") from None
        assigned = {name: value for name, value in in_file.items() if value is not None}
        return {**assigned, **os.environ}

    def expand(self, node: Any, path: KeyPath = (), line: int = 1) -> Any:
        """Return a copy of the tree, with its variables replaced."""
        if isinstance(node, Section):
            section = Section()
            section.lines = node.lines
            for key, value in node.items():
                section[key] = self.expand(value, (*path, key), node.lines[key])
            return section
        if isinstance(node, list):
            return [self.expand(item, (*path, index), line) for index, item in enumerate(node)]
        return self._expand_text(node, path, line) if "$" in node else node

    def fill_in(self, section: Section, model: type[Settings], line: int) -> None:
        """Give each key that is left out the value of its variable, if that is set."""
        as_typed = {model.aliases.get(it, it): it for it in section}
        for key, name in model.variables.items():
            typed = as_typed.get(key, key)
            if isinstance(section.get(typed, Null()), Null) and self._values.get(name):
                section[typed], section.lines = self._values[name], {typed: line} | section.lines

    def _expand_text(self, text: str, path: KeyPath, line: int) -> str:
        faults: list[str] = []

        def replace(reference: re.Match[str]) -> str:
            if reference["escape"]:
                return "${"
            name = reference["name"] or reference["whole"]
            if not name:
                faults.append(
                    "write a variable as ${NAME} or ${NAME:-default}, a literal ${ as $${"
                )
            elif reference["fallback"] is not None:
                return self._values.get(name) or reference["fallback"]
            elif name in self._values:
                return self._values[name]
            else:
                faults.append(self._explain_unset(name))
            return reference[0]

        expanded = _REFERENCE.sub(replace, text)
        for fault in faults:
            self._problems.add(line, path, fault)
        if faults:
            self._problems.ignore_value(path)
        named = [name for name in _MENTION.findall(text) if name in self._values]
        return ConfigText(expanded, {name: self._values[name] for name in named})

    def _explain_unset(self, name: str) -> str:
        text = f"the variable {name} is not set; export it or add it to {self._env_file}"
        similar = None if self._problems.full else closest(name, self._values)
        return f"{text} (did you mean {similar}?)" if similar else text
