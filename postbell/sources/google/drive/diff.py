"""Compares two texts by paragraph, in O(n log n) whatever they hold.

`difflib` takes quadratic time or worse on repetitive text, and a worker's thread cannot be
interrupted. The price is that such text may get a longer diff than the shortest.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Paragraphs = list[str]
Pairs = list[tuple[int, int]]
Pairing = Callable[[Paragraphs, Paragraphs], Pairs]

_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_MOST_PAIRED = 100_000
"""More paragraphs than this between the first and the last edit count as one section."""


def content_diff(before: str, after: str, most_sections: int, most_chars: int) -> dict[str, Any]:
    old, new = _paragraphs(before), _paragraphs(after)
    sections = list(_sections(old, new, [_pair_unique, _pair_in_turn]))
    return {
        "changes": [_quote(*section, most_chars) for section in sections[:most_sections]],
        "totalChangedSections": len(sections),
        "addedCharCount": sum(len(it) for _, added in sections for it in added),
        "removedCharCount": sum(len(it) for removed, _ in sections for it in removed),
    }


def _paragraphs(text: str) -> Paragraphs:
    return list(filter(None, map(str.strip, _BLANK_LINE.split("\n".join(text.splitlines())))))


def _sections(
    old: Paragraphs, new: Paragraphs, pairings: Sequence[Pairing]
) -> Iterator[tuple[Paragraphs, Paragraphs]]:
    """Each run of paragraphs with what replaced it. What one pairing leaves goes to the next."""
    head = _common_length(old, new)
    old, new = old[head:], new[head:]
    tail = _common_length(old[::-1], new[::-1])
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    if not (old and new and pairings) or max(len(old), len(new)) > _MOST_PAIRED:
        if old or new:
            yield old, new
        return
    old_at = new_at = 0
    for old_end, new_end in [*_longest_in_order(pairings[0](old, new)), (len(old), len(new))]:
        if old_at < old_end or new_at < new_end:
            yield from _sections(old[old_at:old_end], new[new_at:new_end], pairings[1:])
        old_at, new_at = old_end + 1, new_end + 1


def _common_length(old: Sequence[str], new: Sequence[str]) -> int:
    unequal = (at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(unequal, min(len(old), len(new)))


def _pair_unique(old: Paragraphs, new: Paragraphs) -> Pairs:
    """The positions of the paragraphs that each side has once."""
    in_old, in_new = Counter(old), Counter(new)
    new_at = {text: at for at, text in enumerate(new) if in_old[text] == in_new[text] == 1}
    return [(at, new_at[text]) for at, text in enumerate(old) if text in new_at]


def _pair_in_turn(old: Paragraphs, new: Paragraphs) -> Pairs:
    """A paragraph's first copy with its first, its second with its second, and so on."""
    copies = defaultdict[str, list[int]](list)
    for at in reversed(range(len(new))):
        copies[new[at]].append(at)
    return [(at, copies[text].pop()) for at, text in enumerate(old) if copies.get(text)]


def _longest_in_order(pairs: Pairs) -> Pairs:
    """The most pairs that ascend on the new side too, by patience sorting."""
    tops: list[int] = []
    pile_of: list[int] = []
    for _, new_at in pairs:
        pile = bisect_left(tops, new_at)
        tops[pile : pile + 1] = [new_at]
        pile_of.append(pile)
    chosen: Pairs = []
    for pair, pile in zip(reversed(pairs), reversed(pile_of), strict=True):
        if pile == len(tops) - len(chosen) - 1:
            chosen.append(pair)
    return chosen[::-1]


def _quote(removed: Paragraphs, added: Paragraphs, most_chars: int) -> dict[str, str]:
    """A long section is quoted from just before its first difference."""
    before, after = "\n\n".join(removed), "\n\n".join(added)
    same = _common_length(before, after)
    start = same - most_chars // 4 if same >= most_chars * 3 // 4 else 0
    return {"before": before[start:][:most_chars], "after": after[start:][:most_chars]}
