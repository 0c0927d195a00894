"""The text that is kept of each file, and which earlier text an edit is compared with."""

import time
from typing import Any

import msgspec

from postbell.matching import matches
from postbell.sources.base import Snapshots
from postbell.sources.google.drive.diff import content_diff
from postbell.sources.google.drive.events import PREFIX
from postbell.sources.google.drive.settings import DriveSettings
from postbell.sources.snapshots import Memory

_TEXTS_PER_PAGE = 20
_CHARS_PER_PAGE = 8_000_000
_LATEST_RELEASE_SECONDS = 5


class _Burst(msgspec.Struct, array_like=True):
    """Edits that a coalescing rule joins."""

    text_before: str
    first_edit: float
    last_edit: float


class Texts:
    """Of joined events only the last one's diff is delivered, so it covers the whole burst."""

    def __init__(self, snapshots: Snapshots, settings: DriveSettings) -> None:
        self._latest = Memory(snapshots, "text/", str)
        self._bursts = Memory(snapshots, "burst/", _Burst)
        self._settings = settings
        self._lengths: list[int] = []
        rules = (it for it in settings.coalesce if matches(it.match, PREFIX + "updated"))
        self._rule = next(rules, None)

    @property
    def is_full(self) -> bool:
        return len(self._lengths) >= _TEXTS_PER_PAGE or sum(self._lengths) >= _CHARS_PER_PAGE

    @property
    def are_edits_joined(self) -> bool:
        return self._rule is not None

    def take_changes(self) -> dict[str, bytes | None]:
        self._lengths = []
        return self._latest.take_changes() | self._bursts.take_changes()

    def replace(self, file_id: str, text: str | None) -> dict[str, Any] | None:
        """The diff from the earlier text, if there are both and they differ."""
        old = self._latest.get(file_id)
        self._lengths.append(len(text or ""))
        if text is None:
            self.drop(file_id)
            return None
        self._latest.put(file_id, text)
        if old is None:
            return None
        limits = self._settings.max_changed_sections, self._settings.max_section_chars
        diff = content_diff(self._before_burst(file_id, old), text, *limits)
        return diff if diff["totalChangedSections"] else None

    def drop(self, file_id: str) -> None:
        self._latest.drop(file_id)
        self._bursts.drop(file_id)

    def _before_burst(self, file_id: str, before_edit: str) -> str:
        """Counts an edit as part of the file's burst, or as the first of a new one."""
        if not (rule := self._rule):
            return before_edit
        now, burst = time.time(), self._bursts.get(file_id)
        # A group is released a moment after it is due. In doubt, repeat an edit and omit none.
        lateness = min(rule.window / 10, _LATEST_RELEASE_SECONDS)
        if not burst or now > rule.due(burst.first_edit, burst.last_edit) + lateness:
            burst = _Burst(before_edit, now, now)
        burst.last_edit = now
        self._bursts.put(file_id, burst)
        self._lengths[-1] += len(burst.text_before)
        return burst.text_before
