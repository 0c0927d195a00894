"""YAML as text, lists and sections that remember their lines.

YAML's own types would turn the password 007 into 7, and PyYAML's composer neither notices a
repeated key nor bounds nesting and aliases. So the tree is built here from the parser's events.
"""

import re
from collections.abc import Collection
from typing import Any, NoReturn

import yaml

from postbell.config.comments import QUOTE_TEMPLATE, UNQUOTED_IN_BRACKETS, Comments
from postbell.config.problems import KeyPath, Problems
from postbell.settings import Null
from postbell.templates import Unquoted

MAX_DEPTH = 32
MAX_VALUES = 3_000_000
"""With aliases written out. A long text counts once per `_CHARACTERS_PER_VALUE`."""
_CHARACTERS_PER_VALUE = 100

NO_BREAK_SPACE = "\xa0"
RETYPE_SPACES = "there is a no-break space here, as in text copied from a page; retype the spaces"

_NULLS = frozenset(["", "~", "null", "Null", "NULL"])
_QUOTE_IT = "if this is text, put it in 'single quotes'"

# The braces of an unquoted ${VAR} would end a {flow: mapping}, so the parser sees stand-ins.
_VARIABLE = re.compile(rb"\$\{(\w+)\}")
_VARIABLE_STAND_IN = "$\ue000\\1\ue001".encode()
_STAND_IN = re.compile("\\$\ue000(\\w+)\ue001")


class Section(dict[str, Any]):
    """A YAML mapping."""

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


def parse(content: bytes, problems: Problems, names_only: Collection[str] = ()) -> Any:
    """Return the document's tree, or `Null` if there is none. Raises on a syntax error.

    Under the top-level keys in `names_only`, the entries' sections may be left empty.
    """
    content = _VARIABLE.sub(_VARIABLE_STAND_IN, content)
    try:
        return _TreeBuilder(content, problems, names_only).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problems.add(line, (), _explain_syntax(error, content))
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        problems.add(line, (), f"{error.reason}; save the file as plain UTF-8 text")
    raise problems.error()


def _explain_syntax(error: yaml.MarkedYAMLError, content: bytes) -> str:
    # libyaml's wording is fixed: it never quotes the file.
    text = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        text += f" ({error.context} from line {error.context_mark.line + 1})"
    line = error.problem_mark.line if error.problem_mark else 0
    lines = content.splitlines()
    start = error.context_mark.line if error.context_mark and "flow" in str(error.context) else line
    if any(map(UNQUOTED_IN_BRACKETS.match, lines[start : line + 1])):
        return f"{text}; {QUOTE_TEMPLATE}"
    nearby = b"\n".join(lines[max(line - 1, 0) : line + 1])
    if re.search(rb"(?m)^ *\t", nearby):
        return f"{text}; indent with spaces, not tabs"
    if NO_BREAK_SPACE.encode() in nearby:
        return f"{text}; {RETYPE_SPACES}"
    return (
        f"{text}; check the indentation and the space after each colon, "
        "and put text with special characters in 'single quotes'"
    )


class _TreeBuilder:
    def __init__(self, content: bytes, problems: Problems, names_only: Collection[str]) -> None:
        self._names_only = names_only
        self._next_event: Any = yaml.CBaseLoader(content).get_event
        self._problems = problems
        self._comments = Comments(content)
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = 0
        self._deepest = 0

    def document(self) -> Any:
        tree = Null()
        while not isinstance(event := self._next_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                found = self._node(event, ())
                if isinstance(tree, Null):
                    tree = found
                elif not isinstance(found, Null):
                    self._stop(event, (), "a second document starts here; remove the `---`")
        return tree

    def _stop(self, event: Any, path: KeyPath, text: str) -> NoReturn:
        self._problems.add(event.start_mark.line + 1, path, text)
        raise self._problems.error()

    def _count(self, event: Any, path: KeyPath, values: int, height: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, len(path) + height)
        if self._deepest > MAX_DEPTH:
            self._stop(event, path[:3], f"nested more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES:
            self._stop(event, path[:3], f"more than {MAX_VALUES:,} values, counting aliases")

    def _node(self, event: Any, path: KeyPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._stop(event, path, f"* refers to no finished &anchor above; {_QUOTE_IT}")
            node, values, height = self._anchors[event.anchor]
            self._count(event, path, values, height)
            return node
        if event.tag and not event.tag.startswith("tag:yaml.org,"):
            self._stop(event, path, f"! starts a YAML tag; {_QUOTE_IT}")
        if not event.anchor:
            return self._content(event, path)
        values, deepest, self._deepest = self._values, self._deepest, 0
        node = self._content(event, path)
        if isinstance(node, Null) and not node:
            self._stop(event, path, f"& starts an anchor, but no value follows; {_QUOTE_IT}")
        self._anchors[event.anchor] = node, self._values - values, self._deepest - len(path)
        self._deepest = max(self._deepest, deepest)
        return node

    def _content(self, event: Any, path: KeyPath) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            text = event.value
            self._count(event, path, 1 + len(text) // _CHARACTERS_PER_VALUE, 0)
            if line := self._comments.cutting_short(event, path):
                self._problems.add(line, path, QUOTE_TEMPLATE)
                self._problems.ignore_value(path)
            if text in _NULLS and event.implicit[0]:
                return Null(text)
            if event.implicit[0] and Unquoted.FORM.fullmatch(text):
                return Unquoted(text)
            return _STAND_IN.sub(r"${\1}", text) if "$" in text else text
        self._count(event, path, 1, 1)
        if isinstance(event, yaml.MappingStartEvent):
            is_entry = len(path) == 2 and path[0] in self._names_only and path[1] != "<<"
            return self._skip(path) if is_entry and not event.anchor else self._section(path)
        items: list[Any] = []
        while not isinstance(event := self._next_event(), yaml.SequenceEndEvent):
            items.append(self._node(event, (*path, len(items))))
        return items

    def _skip(self, path: KeyPath) -> Section:
        """Pass over a section's plain text. The rest is built, as an alias may refer to it."""
        last_text = ""
        while not isinstance(event := self._next_event(), yaml.MappingEndEvent):
            if isinstance(event, yaml.ScalarEvent) and not event.anchor:
                last_text = event.value
            else:
                self._node(event, (*path, last_text))
        return Section()

    def _section(self, path: KeyPath) -> Section:
        section = Section()
        merged: list[Section] = []
        while not isinstance(event := self._next_event(), yaml.MappingEndEvent):
            line = event.start_mark.line + 1
            if not isinstance(event, yaml.ScalarEvent):
                self._stop(event, path, f"a key must be plain text; {_QUOTE_IT}")
            key = str(self._node(event, path))
            value = self._node(self._next_event(), (*path, key))
            if key == "<<" and event.implicit[0]:
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(other, Section) for other in merged):
                    self._stop(event, path, "<< takes a section or a list of them, as in <<: *base")
            elif key in section:
                text = f"repeats the key on line {section.lines[key]}; remove or rename one"
                self._problems.add(line, (*path, key), text)
            else:
                section[key], section.lines[key] = value, line
        for other in merged:
            for key, value in other.items():
                if key not in section:
                    section[key], section.lines[key] = value, other.lines[key]
        return section
