"""Validation of one section, with pydantic's errors reworded and traced to their lines."""

import re
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from postbell.config.document import NO_BREAK_SPACE, RETYPE_SPACES, Section
from postbell.config.problems import KeyPath, Problems, closest
from postbell.settings import Null, Settings

S = TypeVar("S", bound=Settings)

NOT_A_SECTION = "must be a section of `key: value` lines, with a space after each colon"
_WORDING = {
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "dict_type": NOT_A_SECTION,
    "float_parsing": "must be a number",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "model_type": NOT_A_SECTION,
    "string_type": "must be text; if it is, put it in 'single quotes'",
    "tuple_type": "must be a value or a list of values",
}
_USUAL_SLIPS = {
    "user": "username",
    "login": "username",
    "pass": "password",
    "server": "host",
    "folder": "mailbox",
    "interval": "freq",
    "frequency": "freq",
    "ssl": "security",
    "tls": "security",
}


def validate(
    model: type[S], section: Section, path: KeyPath, line: int, folder: Path, problems: Problems
) -> S | None:
    """Return the section's settings, or None after adding what is wrong to `problems`."""
    try:
        return model.model_validate(section, context={"folder": folder})
    except ValidationError as failure:
        for error in failure.errors(include_url=False):
            _report(error, model, section, path, line, problems)
        return None


def _settings_in(annotation: Any) -> type[Settings] | None:
    if get_args(annotation):
        return next(filter(None, map(_settings_in, get_args(annotation))), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, Settings) else None


def _report(
    error: ErrorDetails,
    model: type[Settings],
    node: Any,
    path: KeyPath,
    line: int,
    problems: Problems,
) -> None:
    # Pydantic's location has a key's main name and the branches of unions; follow what was typed.
    owner = model
    for part in error["loc"]:
        if isinstance(node, list) and isinstance(part, int):
            node, path = node[part], (*path, part)
        elif isinstance(node, Section) and isinstance(part, str):
            owner = model
            names = [part, *(name for name, key in model.aliases.items() if key == part)]
            if typed := next((name for name in names if name in node), None):
                node, path, line = node[typed], (*path, typed), node.lines[typed]
            elif part in model.model_fields:
                node, path = None, (*path, part)
            if field := model.model_fields.get(part):
                model = _settings_in(field.annotation) or model
    if error["type"] == "extra_forbidden":
        _report_unknown_key(str(error["loc"][-1]), node, owner, path[:-1], line, problems)
    else:
        problems.add(line, path, _explain(error, node))


def _explain(error: ErrorDetails, value: Any) -> str:
    kind, limits = error["type"], error.get("ctx", {})
    if kind == "missing":
        if value is None:
            return "is required; add it"
        return "has no value; text that starts with # needs 'single quotes'"
    if kind in ("too_short", "string_too_short") and limits["min_length"] == 1:
        return "must not be empty"
    if kind == "value_error":
        return str(limits["error"])
    return _WORDING.get(kind) or re.sub(r"^\w+ should", "must", error["msg"])


def _report_unknown_key(
    key: str, value: Any, model: type[Settings], path: KeyPath, line: int, problems: Problems
) -> None:
    # A missing space or an unquoted comma turns a secret, or a piece of it, into a key.
    word = re.split(r"[:=\s]", key, maxsplit=1)[0]
    known = [*model.model_fields, *model.aliases]
    similar = _USUAL_SLIPS.get(word)
    if similar not in known:
        similar = None if problems.full else closest(word, known)
    if NO_BREAK_SPACE in key:
        problems.add(line, path, RETYPE_SPACES)
    elif similar == word:
        problems.add(line, (*path, word), "needs a colon and a space before its value")
    elif similar:
        problems.add(line, (*path, word), f"unknown key; did you mean `{similar}`?")
    elif isinstance(value, Null) and not value:
        text = "unknown key without a value; text with a comma needs 'single quotes'"
        problems.add(line, path, text)
    else:
        text = f"unknown key; check its indentation, or use one of: {', '.join(model.model_fields)}"
        problems.add(line, (*path, word), text)
