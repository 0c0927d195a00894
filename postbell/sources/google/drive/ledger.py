"""What is known of the files and their text, and the events that each new state gives."""

from typing import Any

from postbell.events import Event
from postbell.sources.base import Snapshots
from postbell.sources.google.drive.api import File
from postbell.sources.google.drive.diff import content_diff
from postbell.sources.google.drive.events import Known, file_event, removal_event
from postbell.sources.google.drive.settings import DriveSettings
from postbell.sources.snapshots import Memory

_TEXTS_PER_PAGE = 20
_CHARS_PER_PAGE = 8_000_000
_EVENTS_PER_PAGE = 1000


class Ledger:
    """One for all drives, so that a file which moves between them stays known."""

    def __init__(self, snapshots: Snapshots, settings: DriveSettings) -> None:
        self.files = Memory(snapshots, "file/", Known)
        self.events: list[Event] = []
        self._texts = Memory(snapshots, "text/", str)
        self._settings = settings
        self._text_lengths: list[int] = []

    @property
    def is_full(self) -> bool:
        return (
            len(self.events) >= _EVENTS_PER_PAGE
            or len(self._text_lengths) >= _TEXTS_PER_PAGE
            or sum(self._text_lengths) >= _CHARS_PER_PAGE
        )

    def take(self) -> tuple[list[Event], dict[str, bytes | None]]:
        events, self.events, self._text_lengths = self.events, [], []
        return events, self.files.take_changes() | self._texts.take_changes()

    def replace_text(self, file_id: str, text: str | None) -> dict[str, Any] | None:
        """The diff from the text that was kept, if there are both and they differ."""
        old = self._texts.get(file_id)
        self._text_lengths.append(len(text or ""))
        if text is None:
            self._texts.drop(file_id)
            return None
        self._texts.put(file_id, text)
        if old is None:
            return None
        limits = self._settings.max_changed_sections, self._settings.max_section_chars
        diff = content_diff(old, text, *limits)
        return diff if diff["totalChangedSections"] else None

    def report(
        self,
        kinds: list[str],
        before: Known | None,
        file: File,
        time: str | None,
        diff: dict[str, Any] | None,
    ) -> None:
        self.events += [file_event(kind, before, file, time, diff) for kind in kinds]

    def remove(self, file_id: str, before: Known, time: str | None) -> None:
        self.files.drop(file_id)
        self._texts.drop(file_id)
        if self._settings.include_removed:
            self.events.append(removal_event(file_id, before, time))
