"""Regular expressions must match alike on every Python that we support.

Before 3.11.5, and so on Debian 12, `(?:...)*+` keeps what a failed last round has consumed
(CPython issue 106052). `(?>...)*+` means the same and is right everywhere.
"""

import re
from importlib import import_module
from pathlib import Path
from re import _parser as parser

ROOT = Path(__file__).parent.parent
ONE_STEP = {"ATOMIC_GROUP", "ANY", "IN", "LITERAL", "NOT_LITERAL"}


def has_unsafe_repeat(node):
    match node:
        case (operation, (_, _, body)) if operation is parser.POSSESSIVE_REPEAT:
            return len(body) > 1 or body[0][0].name not in ONE_STEP or has_unsafe_repeat(body)
        case parser.SubPattern() | tuple() | list():
            return any(map(has_unsafe_repeat, node))
    return False


def test_the_check_tells_the_two_forms_apart():
    assert has_unsafe_repeat(parser.parse(r"x|(y(?:ab?c)*+)"))
    assert not has_unsafe_repeat(parser.parse(r"x|(y(?>ab?c)*+)\s++"))


def test_a_possessive_group_is_atomic():
    modules = [
        import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
        for file in ROOT.glob("postbell/**/*.py")
        if re.search(r"\)[*+?}]\+", file.read_text())
    ]
    patterns = [it for each in modules for it in vars(each).values() if isinstance(it, re.Pattern)]
    assert patterns
    assert [it for it in patterns if has_unsafe_repeat(parser.parse(it.pattern, it.flags))] == []
