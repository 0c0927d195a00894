"""Adds to a user's config and .env, leaving all else in them as it is."""

import io
import os
import re
import shutil
import tempfile
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from dotenv.parser import parse_stream

from postbell.config.document import Section, parse
from postbell.config.problems import Problems
from postbell.errors import ConfigError

_BOM = "\ufeff"
_SOURCES_LINE = re.compile(r"""(["']?sources["']?\s*:)(?:[ \t]+(?:\{\s*\}|null|~))?""")


class EnvFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = _read(path)
        self._bindings = list(parse_stream(io.StringIO(self._text.removeprefix(_BOM), newline="")))
        self.values = {it.key: it.value for it in self._bindings if it.key and it.value}

    def set(self, values: Mapping[str, str]) -> None:
        end, parts = _line_end(self._text), [_BOM] if self._text.startswith(_BOM) else []
        missing = dict(values)
        for binding in self._bindings:
            text = binding.original.string
            if binding.key and binding.key in values:
                missing.pop(binding.key, None)
                lead = text[: text.index(binding.key)]
                if binding.value != values[binding.key]:
                    text = f"{lead}{binding.key}={_quoted(values[binding.key])}{end}"
            parts.append(text)
        added = "".join(f"{name}={_quoted(value)}{end}" for name, value in missing.items())
        _write(self.path, _ended("".join(parts)) + added)


class ConfigEditor:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = _read(path)
        self._tree = self._parse(self._text)
        sources = self._tree.get("sources")
        self.sources = sources if isinstance(sources, Section) else Section()

    def add_sources(self, entries: Mapping[str, Mapping[str, str]]) -> None:
        """The file is replaced only if it then reads as before, plus the entries."""
        block = yaml.safe_dump(dict(entries), sort_keys=False, allow_unicode=True)
        try:
            text = self._with(block)
            if self._parse(text) != {**self._tree, "sources": {**self.sources, **entries}}:
                raise ConfigError("Its layout does not allow a safe edit.")
            _write(self.path, text)
        except ConfigError as error:
            raise ConfigError(
                f"{self.path} was left as it is. {error}\nAdd this under `sources`:\n\n{block}"
            ) from None

    def _with(self, block: str) -> str:
        end = _line_end(self._text)
        lines = io.StringIO(_ended(self._text), newline="").readlines()
        indent = "  "
        if "sources" in self._tree:
            at = self._tree.lines["sources"]
            lines[at - 1] = _SOURCES_LINE.sub(r"\1", lines[at - 1], count=1)
            if self.sources:
                first = lines[min(self.sources.lines.values()) - 1]
                indent = first[: len(first) - len(first.lstrip(" "))]
        else:
            lines.append(f"sources:{end}")
            at = len(lines)
        lines.insert(at, textwrap.indent(block, indent).replace("\n", end))
        return "".join(lines)

    def _parse(self, text: str) -> Any:
        problems = Problems(self.path)
        tree = parse(text.encode(), problems)
        problems.raise_if_any()
        if tree and not isinstance(tree, Section):
            raise ConfigError(f"{self.path} is not a config: it has no keys.")
        return tree or Section()


def _quoted(value: str) -> str:
    if re.fullmatch(r"[\w.+/=-]+", value):
        return value
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _ended(text: str) -> str:
    return text if text in ("", _BOM) or text.endswith("\n") else text + _line_end(text)


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8; save it as UTF-8.") from None


def _write(path: Path, text: str) -> None:
    """Whole or not at all. A link stays a link, and a new file is private."""
    path = path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.touch(0o600)
            with draft.open("wb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError, PermissionError):
                shutil.copymode(path, draft)
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
            draft.replace(path)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
