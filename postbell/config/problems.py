"""What is wrong with a config file, gathered so that one run reports all of it."""

from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path

from postbell.errors import ConfigError

KeyPath = tuple[str | int, ...]

_MOST_SHOWN = 200
_MOST_CHOICES = 500
_LONGEST_KEY_SHOWN = 80


def closest(word: str, choices: Collection[str]) -> str | None:
    """The choice that `word` is most likely a misspelling of."""
    if len(choices) > _MOST_CHOICES:
        return None
    by_lower = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower()[:_LONGEST_KEY_SHOWN], by_lower, n=1, cutoff=0.7)
    return by_lower[matches[0]] if matches else None


def dotted(path: KeyPath) -> str:
    text = "".join(
        f"[{part}]" if isinstance(part, int) else f".{part[:_LONGEST_KEY_SHOWN]}" for part in path
    )
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[1:])


class Problems:
    """The problems of one file. No text given here may hold a value, which could be a secret."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._found: dict[tuple[int, KeyPath, str], None] = {}
        self._unknown_values: set[KeyPath] = set()

    @property
    def full(self) -> bool:
        """Whether further problems are only counted, so that hints would be wasted."""
        return len(self._found) >= _MOST_SHOWN

    def add(self, line: int, path: KeyPath, text: str) -> None:
        if path not in self._unknown_values:
            self._found[line, path, text] = None

    def ignore_value(self, path: KeyPath) -> None:
        """Drop further problems here: they would only follow from the one reported."""
        self._unknown_values.add(path)

    def error(self) -> ConfigError:
        count = len(self._found)
        lines = [f"{self._file} has {count} problem{'s' if count > 1 else ''}:"]
        for line, path, text in sorted(list(self._found)[:_MOST_SHOWN], key=lambda found: found[0]):
            lines.append(f"  line {line}: {dotted(path)}{': ' if path else ''}{text}")
        if count > _MOST_SHOWN:
            lines.append(f"  and {count - _MOST_SHOWN} more")
        return ConfigError("\n".join(lines))

    def raise_if_any(self) -> None:
        if self._found:
            raise self.error()
