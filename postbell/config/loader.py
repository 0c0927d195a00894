"""Turns a config file into settings, or into one `ConfigError` that lists all its problems."""

import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

from postbell.config.document import Section, parse
from postbell.config.model import Config, NodeConfig, NodeSettings
from postbell.config.problems import KeyPath, Problems, closest
from postbell.config.validation import NOT_A_SECTION, validate
from postbell.config.variables import Variables
from postbell.connectors import SINKS, SOURCES, Catalog
from postbell.errors import ConfigError
from postbell.settings import Null, Settings

S = TypeVar("S", bound=Settings)

MAX_FILE_SIZE = 64_000_000
MAX_NAME_LENGTH = 200
NAME_RULE = f"a name must have 1 to {MAX_NAME_LENGTH} characters, and no control character"

_CONNECTOR_KEYS = ("sources", "sinks", "sink")


def load_config(path: Path) -> Config:
    file = _ConfigFile(path)
    node = file.node_values()
    sources = file.connectors("sources", SOURCES)
    sinks = file.connectors(file.sinks_key, SINKS)
    file.problems.raise_if_any()
    return Config.model_construct(**node, sources=sources, sinks=sinks)


def load_node_config(path: Path) -> NodeConfig:
    """Load all but the connectors' settings, needing neither their code nor their variables."""
    file = _ConfigFile(path, names_only=["sources"])
    node = file.node_values()
    file.problems.raise_if_any()
    return NodeConfig.model_construct(**node)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_SIZE + 1)
    except FileNotFoundError:
        raise ConfigError(
            f"There is no config at {path}. Write one with `postbell init`, or name yours with -c."
        ) from None
    except OSError as error:
        raise ConfigError(f"Cannot read the config at {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_SIZE:
        raise ConfigError(f"{path} is larger than {MAX_FILE_SIZE // 10**6} MB, a config's limit.")
    return content


def is_valid_name(name: str) -> bool:
    has_control = any(unicodedata.category(char) in ("Cc", "Zl", "Zp") for char in name)
    return bool(name.strip()) and len(name) <= MAX_NAME_LENGTH and not has_control


class _ConfigFile:
    def __init__(self, path: Path, names_only: Collection[str] = ()) -> None:
        self._path = path.expanduser().absolute()
        self._folder = self._path.parent
        self.problems = Problems(self._path)
        self._variables = Variables(self._folder, self.problems)
        root = parse(_read(self._path), self.problems, names_only)
        if isinstance(root, Null):
            raise ConfigError(f"{self._path} is empty. Delete it and run `postbell init`.")
        if not isinstance(root, Section):
            self.problems.add(1, (), f"the file {NOT_A_SECTION}")
            raise self.problems.error()
        self._root = root
        self.sinks_key = "sinks" if "sinks" in root else "sink"
        if "sinks" in root and "sink" in root:
            self.problems.add(root.lines["sink"], ("sink",), "is the same key as `sinks`; keep one")

    def node_values(self) -> dict[str, Any]:
        section = Section()
        section.lines = self._root.lines
        for key, value in self._root.items():
            if key in (*_CONNECTOR_KEYS, "$schema") or key.startswith("x-"):
                continue
            if key not in NodeSettings.model_fields and (similar := closest(key, _CONNECTOR_KEYS)):
                text = f"unknown key; did you mean `{similar}`?"
                self.problems.add(section.lines[key], (key,), text)
            else:
                section[key] = Section() if key == "flower" and isinstance(value, Null) else value
        section = self._variables.expand(section)
        settings = validate(NodeSettings, section, (), 1, self._folder, self.problems)
        return (settings.effective() if settings else {}) | {
            "path": self._path,
            "source_names": self._names("sources"),
            "sink_names": self._names(self.sinks_key),
        }

    def _names(self, key: str) -> tuple[str, ...]:
        entries = self._root.get(key, Null())
        if not isinstance(entries, Section):
            if not isinstance(entries, Null):
                text = (
                    "must be a section of names, each with its settings indented below, no dashes"
                )
                self.problems.add(self._root.lines[key], (key,), text)
            return ()
        for name in entries:
            if not is_valid_name(name):
                self.problems.add(entries.lines[name], (key, name), NAME_RULE)
        return tuple(entries)

    def connectors(self, key: str, catalog: Catalog[S]) -> dict[str, S]:
        entries = self._root.get(key)
        if not isinstance(entries, Section):
            return {}
        found = {}
        for name, entry in entries.items():
            if settings := self._connector(entry, (key, name), entries.lines[name], catalog):
                found[name] = settings
        return found

    def _connector(
        self, entry: Any, path: tuple[str, str], line: int, catalog: Catalog[S]
    ) -> S | None:
        if isinstance(entry, Null):
            entry = Section()
        if not isinstance(entry, Section):
            self.problems.add(line, path, NOT_A_SECTION)
            return None
        section = self._variables.expand(entry, path, line)
        if isinstance(section.get("type", Null()), Null):
            section["type"], section.lines = path[1], {"type": line} | section.lines
        model = settings_model(catalog, section, path, self.problems, is_named="type" in entry)
        if not model:
            return None
        self._variables.fill_in(section, model, line)
        return validate(model, section, path, line, self._folder, self.problems)


def settings_model(
    catalog: Catalog[S], section: Section, path: KeyPath, problems: Problems, *, is_named: bool
) -> type[S] | None:
    """That of the section's `type`, or None after adding to `problems`."""
    kind = section["type"]
    if isinstance(kind, str) and kind in catalog:
        try:
            return catalog.settings_class(kind)
        except ConfigError as error:
            problems.add(section.lines["type"], (*path, "type"), str(error))
            return None
    text = f"{'unknown type' if is_named else 'is required'}; "
    if similar := closest(str(kind), catalog.names()):
        text += f"did you mean `{similar}`?"
    else:
        text += f"use one of: {', '.join(catalog.names())}"
    problems.add(section.lines["type"], (*path, "type"), text)
    return None
