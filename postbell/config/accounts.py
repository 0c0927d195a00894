"""Accounts: sources that are added at run time. No variable is ever read for one."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from postbell.config.account_rules import address_of, local_keys, secret_keys
from postbell.config.document import Section
from postbell.config.loader import NAME_RULE, is_valid_name, settings_model
from postbell.config.problems import KeyPath, Problems, dotted
from postbell.config.validation import validate
from postbell.connectors import SOURCES
from postbell.errors import ConfigError
from postbell.nesting import is_too_deep
from postbell.redaction import MASK
from postbell.settings import SourceSettings

MOST_BYTES = 100_000
MOST_DEPTH = 16
_MOST_SHOWN = 200
_ADVICE_FOR_YAML = re.compile(
    r"check its indentation, or |; if it is, put it in .*| of `key: value` lines.*"
)

Given = dict[str, Any]
"""Settings as they were sent: JSON values, not yet validated."""


class Invalid(ConfigError):
    """What was sent cannot be a source. Nothing was changed."""

    def __init__(self, message: str, problems: Iterable[Mapping[str, Any]] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


class RowProblems(Problems):
    """The problems of one request, by the row of its table. Row 0 is that of a single source."""

    def __init__(self) -> None:
        super().__init__(Path())

    def add(self, line: int, path: KeyPath, text: str) -> None:
        super().add(line, path, _ADVICE_FOR_YAML.sub("", text))

    def error(self) -> Invalid:
        found = sorted(self._found, key=lambda problem: problem[0])
        lines, listed = [f"Nothing was changed, because of {len(found)} problem(s):"], []
        for row, path, text in found[:_MOST_SHOWN]:
            listed.append({"row": row or None, "key": dotted(path) or None, "message": text})
            lines.append(": ".join(filter(None, [f"row {row}" if row else "", dotted(path), text])))
        if len(found) > _MOST_SHOWN:
            lines.append(f"and {len(found) - _MOST_SHOWN} more")
        return Invalid("\n  ".join(lines), listed)


class Account(msgspec.Struct, array_like=True):
    """What is stored, encrypted."""

    given: Given
    secret_keys: list[tuple[str, ...]]

    def masked(self) -> Given:
        shown = deepcopy(self.given)
        for path in self.secret_keys:
            put(shown, path, MASK)
        return shown

    def secrets(self) -> list[str]:
        """Also those that a plug-in declares as plain text."""
        return [it for path in self.secret_keys if isinstance(it := _at(self.given, path), str)]

    def settings(self) -> SourceSettings:
        """Raises `Invalid` where this process cannot run it, as when it lacks a plug-in."""
        problems = RowProblems()
        if settings := _validate(self.given, 0, problems):
            return settings
        raise problems.error()


class Draft(NamedTuple):
    """One source, as a request wants it."""

    name: str
    given: Given
    row: int = 0


_ABSENT = object()


def _at(tree: Any, path: Iterable[str]) -> Any:
    for key in path:
        if not isinstance(tree, dict):
            return None if tree is None else _ABSENT
        tree = tree.get(key, _ABSENT)
    return tree


def put(tree: Given, path: Iterable[str], value: object) -> None:
    *sections, key = path
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[key] = value


def _patched(old: Any, changes: Any) -> Any:
    """JSON Merge Patch (RFC 7396): sections are joined, and null removes a key."""
    if not isinstance(changes, dict):
        return changes
    joined = dict(old) if isinstance(old, dict) else {}
    for key, value in changes.items():
        if value is None:
            joined.pop(key, None)
        else:
            joined[key] = _patched(joined.get(key), value)
    return joined


def _as_typed(value: Any, row: int) -> Any:
    """As the config file would give it: all text, so that 1234 can be a password."""
    if isinstance(value, dict):
        section = Section()
        section.update({key: _as_typed(item, row) for key, item in value.items()})
        section.lines = dict.fromkeys(section, row)
        return section
    if isinstance(value, list):
        return [_as_typed(item, row) for item in value]
    return value if isinstance(value, str | None) else str(value).lower()


def _validate(given: Given, row: int, problems: Problems) -> SourceSettings | None:
    section = _as_typed(given, row)
    if not (model := settings_model(SOURCES, section, (), problems, is_named=True)):
        return None
    local: list[KeyPath] = list(local_keys(model, given))
    for path in local:
        text = "can name a file, command or variable, so only the config file may set it"
        problems.add(row, path, text)
    return None if local else validate(model, section, (), row, Path("/"), problems)


def _fault_of(draft: Draft) -> tuple[KeyPath, str] | None:
    if not draft.name:
        return ("name",), "is empty; every source needs one"
    if not is_valid_name(draft.name):
        return ("name",), NAME_RULE
    if {".", ".."} & set(draft.name.split("/")):
        return ("name",), "has a part that is only dots, which no URL can hold"
    if is_too_deep(draft.given, MOST_DEPTH):
        return (), f"the settings are nested more than {MOST_DEPTH} deep"
    if len(msgspec.json.encode(draft.given)) > MOST_BYTES:
        return (), f"the settings are larger than {MOST_BYTES} bytes"
    return None


def _with_main_keys(draft: Draft, kind: object, problems: Problems) -> Given:
    """Otherwise a patch of `poll_interval` would stand beside the stored `freq`."""
    aliases: Mapping[str, str] = {}
    with suppress(ConfigError):  # Validation reports a type that cannot be loaded.
        aliases = SOURCES.settings_class(str(kind)).aliases
    renamed = {aliases.get(key, key): value for key, value in draft.given.items()}
    if len(renamed) < len(draft.given):
        both = ", ".join(key for key in draft.given if key in aliases or key in aliases.values())
        problems.add(draft.row, (), f"two of these are the same key, so keep one: {both}")
    return renamed


def revise(
    draft: Draft, old: Account | None, problems: Problems, *, patch: bool
) -> tuple[Account, SourceSettings] | None:
    """The account that a draft makes of `old`, or None after adding to `problems`.

    A credential that the draft leaves out or masks is kept, unless the address changes.
    """
    if fault := _fault_of(draft):
        problems.add(draft.row, *fault)
        return None
    kind = draft.given.get("type") or (old.given["type"] if old else "imap")
    changes = _with_main_keys(draft, kind, problems) | {"type": kind}
    given = _patched(deepcopy(old.given) if old and patch else {}, changes)
    kept = []
    if old and (patch or kind == old.given["type"]):
        kept = [path for path in old.secret_keys if _at(changes, path) in (_ABSENT, MASK)]
        for path in kept:
            put(given, path, _at(old.given, path))
    if not (settings := _validate(given, draft.row, problems)):
        return None
    account = Account(given, sorted(secret_keys(settings, given)))
    faults = {
        path: "is only the mask that stands for a credential; give the real one"
        for path in account.secret_keys
        if _at(given, path) == MASK
    }
    if old and kept and given != old.given and (moved := _moved(old, settings)):
        faults |= dict.fromkeys(kept, f"must be given again, because `{moved}` changes")
    for path, text in faults.items():
        problems.add(draft.row, path, text)
    return None if faults else (account, settings)


def _moved(old: Account, settings: SourceSettings) -> str | None:
    """A key of the address that differs."""
    if settings.type != old.given["type"]:
        return "type"
    before, after = address_of(old.settings()), address_of(settings)
    return min((key for key, _ in before.items() ^ after.items()), default=None)
