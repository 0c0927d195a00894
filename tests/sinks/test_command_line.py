"""Where placeholders may stand, tried on real shells."""

import random
import subprocess

import pytest

from postbell.errors import Undeliverable
from postbell.sinks.command_line import MAX_ARGUMENT_BYTES, CommandLine

HOSTILE = [
    "$(touch pwned) `touch pwned`; touch pwned",
    "'; touch pwned; '",
    '"; touch pwned; "',
    "a[$(touch pwned)]",
    "*  ~ {a,b} $HOME ${x:=y} \\n \\ %s #root.id é😀 > pwned",
    "line\ntouch pwned\n",
    "-n",
    "",
]
ALLOWED = {
    "printf %s #root.x": "{}",
    "printf %s '#root.x'": "{}",
    'printf %s "#root.x"': "{}",
    """printf %s a#root.x'"#root.x'"'#root.x\\"" """: 'a{0}"{0}\'{0}"',
    'printf %s "$#root.x" \\\n  "\\\\#root.x"': "${0}\\{0}",
    'V=#root.x; export W=#root.x; printf %s "$V${W}" # it\'s fine': "{0}{0}",
    "# why\nif true; then (printf %s #root.x 2>&1) | cat; fi": "{}",
    'for v in #root.x; do printf %s "$(printf \'%s\' "a b")$v"; done': "a b{}",
    "env A=#root.x sh -c 'printf %s \"$A$1\"' sh #root.x": "{0}{0}",
}


def output(line, value, shell, folder):
    argv, environment = line.fill({"x": value})
    return subprocess.run(
        argv,
        executable=shell,
        env=environment,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    ).stdout


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("command", ALLOWED)
def test_a_value_arrives_intact(command, shell, tmp_path):
    for value in HOSTILE:
        printed = output(CommandLine(command), value, shell, tmp_path)
        assert printed.decode() == ALLOWED[command].format(value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "command",
    [
        "echo $(echo #root.x)",
        "echo \"$(echo '#root.x')\"",
        "echo $(case a in a) echo #root.x;; esac)",
        "echo `echo #root.x`",
        "echo ${a:-#root.x}",
        "echo $((#root.x))",
        "echo $[#root.x]",
        "((a = #root.x))",
        "[[ #root.x -eq 1 ]]",
        "a[ #root.x ]=1",
        "cat <<END\n#root.x\nEND",
        "cat <<< #root.x",
        "cat <(echo #root.x)",
        "echo $'#root.x'",
        "echo $#root.x",
        "echo \\#root.x",
        'echo "\\#root.x"',
        'echo "$\\\n(echo #root.x)"',
        "echo 'open #root.x",
        "echo a # #root.x",
        "echo >& #root.x",
        "#root.x",
        "true && A=1 >out ./#root.x",
        "if '#root.x'; then :; fi",
        "sudo -u ada timeout 5 #root.x",
        "#root.x/env true",
        "eval echo #root.x",
        'A=#root.x; command \\eval "$A"',
        "echo #root.x | sh",
        "trap #root.x EXIT",
        "ssh host echo #root.x",
        "nice /bin/bash -euo pipefail -c 'echo #root.x'",
        '"$SHELL" -c #root.x',
        ["#root.x"],
        ["A=#root.x"],
        ["env", "A=1", "#root.x"],
        ["sh", "-c", "echo $root.x"],
        ["docker", "exec", "node", "bash", "-lc", "--", "echo #root.x"],
        ["python3.11", "-u", "-c", "print('#root.x')"],
        ["su", "ada", "-c", "echo #root.x"],
    ],
)
def test_a_trickier_position_is_refused(command):
    with pytest.raises(ValueError, match="has a placeholder"):
        CommandLine(command)


@pytest.mark.parametrize(
    "command",
    [
        "eval `ssh-agent`; cat <<END\n$((1 + 1)) ##root\nEND",
        "git -C . commit -m #root.x",
        "cat > out/'#root.x'.json",
        "case #root.x in a) true;; esac",
        ["python3", "-u", "script.py", "-c", "#root.x"],
        ["sudo", "-n", "logger", "$(#root.x)"],
    ],
)
def test_ordinary_commands_are_accepted(command):
    assert CommandLine(command).fill({"x": "a"}).argv


def test_no_accepted_mix_of_shell_syntax_runs_or_splits_a_value(tmp_path):
    pieces = [*" '\"\\$(){}#;`\n a=", "$(", "${", "$$", "$(true)", "''", '""', *["#root.x "] * 4]
    value = "<$(touch pwned);touch pwned  *'\">"
    chance, intact = random.Random(4), 0
    while intact < 150:
        text = "".join(chance.choices(pieces, k=chance.randint(2, 9)))
        try:
            line = CommandLine(f"printf '%s\\n' {text}")
        except ValueError:
            continue
        for shell in ("sh", "bash") if line.placeholders else ():
            printed = output(line, value, shell, tmp_path).decode()
            assert "POSTBELL" not in printed, text
            assert printed.count("<") == printed.count(value), text
            intact += value in printed
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", ["env printf %s #root.x", ["printf", "%s", "#root.x"]])
def test_the_largest_value_passes_and_one_beyond_is_undeliverable(command, tmp_path):
    line, largest = CommandLine(command), "é" * (MAX_ARGUMENT_BYTES // 2)
    assert output(line, largest, None, tmp_path).decode() == largest
    with pytest.raises(Undeliverable, match=r"#root\.x has 131,001 bytes"):
        line.fill({"x": largest + "a"})
    with pytest.raises(Undeliverable, match=r"#root\.x holds a NUL"):
        line.fill({"x": "a\0b"})


@pytest.mark.parametrize("command", ["cat '#root.x #root.x'", "cat" + " #root.x" * 100])
def test_values_that_are_too_large_together_are_undeliverable(command):
    with pytest.raises(Undeliverable, match="too many"):
        CommandLine(command).fill({"x": "a" * 100_000})
