"""What the settings of a source that arrives by API may hold, and which of them are sensitive.

The rules go by the fields' types and names, so they cover plug-ins too.
"""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ImportString, Secret, SecretBytes, SecretStr

from postbell.config.problems import KeyPath

SECRET_NAME = re.compile(r"(?:^|[_.])(?:password|passphrase|token|secret|(?:api|access)_?key)$")
_LOCAL_TYPES: tuple[Any, ...] = (os.PathLike, ImportString)
_LOCAL_NAME = re.compile(
    r"(?:^|_)(?:file|dir|directory|command|cmd|executable|script|env|env_var|variable)$"
)
_ADDRESS_NAME = re.compile(
    r"(?:^|_)(?:host|hostname|port|url|uri|endpoint|server|address|domain|site|instance|proxy"
    r"|provider|cloud|region|security)s?$|(?:^|_)(?:tls|ssl|verify|insecure)(?:_|$)"
)
_URL = re.compile(r"[a-z][a-z0-9+]*://", re.I)
_OUR_OWN_ADDRESS = "push"
"""The section that says where a service reaches us."""


def _types_in(annotation: Any) -> Iterator[type]:
    for candidate in (annotation, get_origin(annotation)):
        if isinstance(candidate, type):
            yield candidate
    for argument in get_args(annotation):
        yield from _types_in(argument)


@cache
def _field_types(model: type[BaseModel]) -> dict[str, tuple[type, ...]]:
    """By every name that a field can be given under."""
    types = {}
    for key, field in model.model_fields.items():
        names = [key, field.alias, *getattr(field.validation_alias, "choices", ())]
        for name in [*names, field.validation_alias]:
            if isinstance(name, str):
                types[name] = tuple(_types_in(field.annotation))
    return types | {alias: types[key] for alias, key in getattr(model, "aliases", {}).items()}


@cache
def _sections(model: type[BaseModel], key: str) -> list[type[BaseModel]]:
    return [it for it in _field_types(model).get(key, ()) if issubclass(it, BaseModel)]


@cache
def _is_local(model: type[BaseModel], key: str) -> bool:
    types = _field_types(model).get(key, ())
    is_named_so = str in types and bool(_LOCAL_NAME.search(key))
    return is_named_so or any(issubclass(it, _LOCAL_TYPES) for it in types)


def local_keys(model: type[BaseModel], given: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    """The given keys that would name something on a worker's machine.

    Ask before validating, which opens files.
    """
    if isinstance(given, list):
        for index, item in enumerate(given):
            yield from local_keys(model, item, (*path, index))
    elif isinstance(given, dict):
        for key, value in given.items():
            if key not in _field_types(model):  # It may be a name, in a mapping of sections.
                yield from local_keys(model, value, (*path, key))
            elif _is_local(model, key):
                yield (*path, key)
            else:
                for section in _sections(model, key):
                    yield from local_keys(section, value, (*path, key))


def _holds_secret(value: object) -> bool:
    if isinstance(value, SecretStr | SecretBytes | Secret):
        return True
    if isinstance(value, str):
        return bool(re.match(r"[\w+]+://[^/]*@", value))
    if isinstance(value, BaseModel):
        value = vars(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    return isinstance(value, list | tuple) and any(map(_holds_secret, value))


def secret_keys(settings: BaseModel, given: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    """The given keys that hold a credential. One that no field is named after counts as such."""
    for key, typed in given.items():
        value = vars(settings).get(getattr(settings, "aliases", {}).get(key, key), SecretStr(""))
        if isinstance(value, BaseModel) and isinstance(typed, dict):
            yield from ((key, *below) for below in secret_keys(value, typed))
        elif SECRET_NAME.search(key) or _holds_secret(value):
            yield (key,)


def address_of(settings: BaseModel) -> dict[str, str]:
    """The settings that decide where credentials go, and how safely; defaults left out."""
    address, fields = {}, type(settings).model_fields
    for key in sorted(settings.model_fields_set & fields.keys() - {_OUR_OWN_ADDRESS}):
        value = getattr(settings, key)
        if value == fields[key].default:
            continue
        if _ADDRESS_NAME.search(key) or (isinstance(value, str) and _URL.match(value)):
            address[key] = str(value)
            continue
        for index, item in enumerate(value if isinstance(value, tuple | list) else [value]):
            if isinstance(item, BaseModel):
                place = key if item is value else f"{key}[{index}]"
                address |= {f"{place}.{below}": text for below, text in address_of(item).items()}
    return address
