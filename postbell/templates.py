"""Templates: `#root.a.b` stands for a value of the event, and `$root.a.b` for its JSON text."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, Self

import msgspec
from pydantic import AfterValidator, Field

from postbell.events import encode_json
from postbell.settings import Null

_INDEX = r"\[\d{1,9}\]"
_SIGNS = re.compile(r"(?:(?<!#)#+|(?<!\$)\$+)(?=root\b)")
_PATH_IN_TEXT = re.compile(rf"root(?:\.\w+|{_INDEX})*", re.ASCII)
# With no text around it, a path has a sure end, so its keys may hold more kinds of character.
_WHOLE = re.compile(rf"[#$]root(?:\.[\w@-]+|{_INDEX})*")
_KEY = re.compile(r"[^.\[\]]+")


class Placeholder(NamedTuple):
    written: str
    path: tuple[str, ...]
    alone: bool = False
    """Whether it is the whole of its template."""

    @property
    def as_json(self) -> bool:
        return self.written.startswith("$")

    def find(self, root: Any) -> Any:
        """The value at the path, or None if there is none."""
        value = root
        for key in self.path:
            if isinstance(value, dict):
                value = value.get(key)
            elif isinstance(value, list) and is_index(key) and int(key) < len(value):
                value = value[int(key)]
            else:
                return None
        return value

    def text(self, root: Any) -> str:
        value = self.find(root)
        if self.as_json:
            compact = encode_json(value).decode()
            return msgspec.json.format(compact, indent=0) if self.alone else compact
        if value is None:
            return ""
        return value if isinstance(value, str) else _python_notation(value)


class ConfigText(str):
    """Text of the config, with the variables that it named as `${NAME}` or `$NAME`."""

    variables: Mapping[str, str]

    def __new__(cls, text: str, variables: Mapping[str, str] | None = None) -> Self:
        made = super().__new__(cls, text)
        made.variables = variables or getattr(text, "variables", {})
        return made


class Template(ConfigText):
    """Text of the config that may hold placeholders. `postbell check` finds it by this class."""


class BatchTemplate(Template):
    """A template whose `root` is a list of events."""


class Unquoted(str):
    """A number or boolean that YAML has without quotes. Only a `JsonTemplate` takes it as one."""

    FORM = re.compile(
        r"true|True|TRUE|false|False|FALSE"
        r"|-?(?:(?:0|[1-9]\d{0,99})(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d{1,3})?",
        re.ASCII,
    )

    @property
    def value(self) -> bool | int | Decimal:
        if self.isalpha():
            return self.lower() == "true"
        return int(self) if self.lstrip("-").isdigit() else Decimal(self)


def _typed(tree: Any) -> Any:
    match tree:
        case dict():
            return {key: _typed(item) for key, item in tree.items()}
        case list():
            return [_typed(item) for item in tree]
        case Null():
            return None
        case Unquoted():
            return tree.value
        case str():
            return Template(tree)
    return tree


TextTemplate = Annotated[str, Field(min_length=1), AfterValidator(Template)]

JsonTemplate = Annotated[dict[str, Any], AfterValidator(_typed)]
"""A section for `render_value`."""


def is_index(key: str) -> bool:
    return key.isascii() and key.isdigit() and len(key) < 10


def _python_notation(value: Any) -> str:
    # Like `repr`, which would write an exact number as Decimal('1.10').
    if isinstance(value, dict):
        pairs = (f"{key!r}: {_python_notation(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_python_notation, value)) + "]"
    return repr(value) if isinstance(value, str) else str(value)


def _placeholder(written: str, *, alone: bool = False) -> Placeholder:
    return Placeholder(written, tuple(_KEY.findall(written)[1:]), alone)


def _split(template: str) -> Iterator[str | Placeholder]:
    position = 0
    for signs in _SIGNS.finditer(template):
        # Each pair of signs before `root` is one literal sign; an odd one starts a placeholder.
        pairs, odd = divmod(len(signs[0]), 2)
        yield template[position : signs.start() + pairs]
        position = signs.end()
        if odd and (path := _PATH_IN_TEXT.match(template, position)):
            yield _placeholder(signs[0][0] + path[0])
            position = path.end()
    yield template[position:]


@lru_cache(maxsize=10_000)
def parse(template: str) -> tuple[str | Placeholder, ...]:
    """The template's literal texts and placeholders, in their order."""
    if _WHOLE.fullmatch(template):
        return (_placeholder(template, alone=True),)
    return tuple(filter(None, _split(template)))


def render_text(template: str, root: Any) -> str:
    """Fill in `template` from `root`, which is an event as `decode_json` gives it."""
    return "".join(part if isinstance(part, str) else part.text(root) for part in parse(template))


def render_value(template: Any, root: Any) -> Any:
    """Fill in a tree of templates. A text that is one `#root` path keeps its value's type."""
    if isinstance(template, dict):
        return {key: render_value(item, root) for key, item in template.items()}
    if isinstance(template, list):
        return [render_value(item, root) for item in template]
    if not isinstance(template, str):
        return template
    match parse(template):
        case [Placeholder(alone=True, as_json=False) as placeholder]:
            return placeholder.find(root)
    return render_text(template, root)
