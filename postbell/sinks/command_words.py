"""Where a placeholder may stand in a command, so that its value is never read as code.

This is no shell parser: it knows words, quotes and operators, and refuses everything else.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import count, dropwhile

MARK = "\0"
"""Stands for a placeholder. No command can hold this character."""
VARIABLE = "POSTBELL_VALUE_{}"

# So plain that its end is sure, as in $(date '+%F %T'). A `case` has unpaired brackets.
_SUBSTITUTION = r"""\$\( (?![^)]*\bcase\b)
    (?> [^()'"`\\\#<$\0] | \$\w | '[^'()\0]*' | "(?> [^()"`\\$\0] | \$\w )*+" )*+ \)"""
_EXPANSION = rf"\$\$ | \$\{{\w+\}} | {_SUBSTITUTION}"
_PIECE = rf"""
      '[^']*'
    | " (?> [^"`\\$] | \\[^\0] | {_EXPANSION} | \$(?![({{\[\\]) )*+ "
    | \\[^\n\0] | {_EXPANSION} | \$(?![({{\[\\'"\0])
    | [^ \t\n;&|()<>'"`\\$]"""
_PIECES = re.compile(_PIECE, re.VERBOSE)
_TOKEN = re.compile(
    rf"""(?! \d*<< | [<>(]\( | \[\[ )
    (?: (?P<blank> [ \t]+ (?:\\\n)* | \#[^\n\0]*+(?!\0) )
      | (?P<separator> [\n;&|()] )
      | (?P<redirect> \d* (?: >> | <> | >\| | [<>]&? ) )
      | (?P<word> (?!\#) (?>{_PIECE})++ ) )""",
    re.VERBOSE,
)

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_BEFORE_PROGRAM = re.compile(
    r"[!{]|if|then|elif|else|while|until|do|export|local|readonly|exec|command|builtin|coproc"
    r"|(.*/)?(time|env|sudo|doas|nohup|nice|timeout|setsid|stdbuf|xargs|busybox)"
    r"|-.*|[\d.]+[smhd]?"
)
_EVALUATOR = re.compile(
    r"\.|source|trap|alias|let|declare|typeset|read|unset|\w+\[.*|(.*/)?(watch|parallel|at|tmux)"
)
_REMOTE_SHELL = re.compile(r"(.*/)?(ssh|su|runuser)")
_SHELL = re.compile(r"(.*/)?(a|ba|da|k|mk|z|c|tc|fi|pw)?sh|\$\{?SHELL\}?")
_INTERPRETER = re.compile(
    rf"{_SHELL.pattern}|(.*/)?(python|perl|ruby|node|php|lua|[gm]?awk|osascript)[\d.]*"
)
_OPTION_WITH_VALUE = re.compile(r"[-+][a-z]*[oO]|-[WXFv]|--rcfile|--init-file")

_NAMES_PROGRAM = "has a placeholder where the program is named; events cannot choose it"
_USE_ARGUMENT = "pass the value to a script as an argument, or read the event from standard input"


def shell_script(marked: str) -> tuple[str, list[str]]:
    """The script with a variable for each `MARK`, and its words. ValueError if that is unsafe."""
    numbers = count(1)

    def with_variables(piece: re.Match[str]) -> str:
        # Leave the quotes, expand the variable in quotes of its own, and enter them again.
        quote = piece[0][0] if piece[0][0] in "'\"" else ""
        return re.sub(
            MARK, lambda _: f'{quote}"${{{VARIABLE.format(next(numbers))}}}"{quote}', piece[0]
        )

    tokens = list(_tokens(marked))
    for words in _commands(tokens):
        if _program_onward(words)[:1] == ["eval"] or _runs_its_input(words):
            raise ValueError(
                f"has a placeholder, and `eval` or a shell that could run it; {_USE_ARGUMENT}"
            )
        _refuse_code(words)
    script = "".join(
        _PIECES.sub(with_variables, text) if kind == "word" else text for kind, text in tokens
    )
    return script, [text for kind, text in tokens if kind == "word"]


def refuse_code_in_argv(argv: Sequence[str]) -> None:
    if MARK in argv[0]:  # Without a shell, even NAME=value names a program.
        raise ValueError(_NAMES_PROGRAM)
    _refuse_code(argv)


def _refuse_code(words: Sequence[str]) -> None:
    """Raises ValueError if a `MARK` names the program, or is code to a well-known one."""
    program, *arguments = _program_onward(words) or [""]
    if MARK in program:
        raise ValueError(_NAMES_PROGRAM)
    code = list(arguments) if _EVALUATOR.fullmatch(program) else []
    own_name = None  # In `sh -c CODE sh VALUE`, the second `sh` only becomes $0.
    for position, word in enumerate(words):
        rest = words[position + 1 :]
        if _REMOTE_SHELL.fullmatch(word) or (word.endswith("flock") and "-c" in rest):
            code += rest
        elif _INTERPRETER.fullmatch(word) and position != own_name:
            through_script = rest[: _script_position(rest) + 1]
            code += through_script
            if _SHELL.fullmatch(word):
                own_name = position + len(through_script) + 1
    if MARK in "".join(code):
        raise ValueError(
            "has a placeholder in text that is run as code, as after `sh -c` or `ssh`; "
            + _USE_ARGUMENT
        )


def _tokens(marked: str) -> Iterator[tuple[str | None, str]]:
    position = 0
    while position < len(marked):
        token = _TOKEN.match(marked, position)
        if not token:
            raise ValueError(
                "has a placeholder, so it may hold only words, closed quotes, pipes, redirections "
                "and a simple $(...): no backticks, arithmetic, here-document, [[, $'...' or "
                "${...} with an operator, and no placeholder inside $(...) or a comment, or after "
                f"\\ or a bare $; {_USE_ARGUMENT}"
            )
        yield token.lastgroup, token[0]
        position = token.end()


def _commands(tokens: list[tuple[str | None, str]]) -> Iterator[list[str]]:
    """The words of each simple command, without their quotes and without redirections."""
    words: list[str] = []
    redirect = ""
    for kind, text in [*tokens, ("separator", "")]:
        if kind == "separator":
            yield words
            words = []
        elif kind == "redirect":
            redirect = text
        elif kind == "word":
            if redirect.endswith("&") and MARK in text:  # bash expands this word twice.
                raise ValueError("has a placeholder after >& or <&; use > or <")
            if not redirect:
                words.append(re.sub(r"""['"\\]""", "", text))
            redirect = ""


def _program_onward(words: Sequence[str]) -> list[str]:
    def is_preamble(pair: tuple[str, str]) -> bool:
        previous, word = pair
        is_known = previous in ("-u", "-g") or _BEFORE_PROGRAM.fullmatch(word)  # As in sudo -u.
        return bool(_ASSIGNMENT.match(word) or (is_known and MARK not in word))

    return [word for _, word in dropwhile(is_preamble, zip(["", *words], words, strict=False))]


def _script_position(arguments: Sequence[str]) -> int:
    """Where an interpreter's code or file stands. What follows it is only data."""
    for position, (previous, word) in enumerate(zip(["", *arguments], arguments, strict=False)):
        if not word.startswith(("-", "+")) and not _OPTION_WITH_VALUE.fullmatch(previous):
            return position
    return len(arguments)


def _runs_its_input(words: Sequence[str]) -> bool:
    program, *arguments = _program_onward(words) or [""]
    script = _script_position(arguments)
    has_no_script = script == len(arguments) or "-s" in arguments[:script]
    return has_no_script and bool(_SHELL.fullmatch(program))
