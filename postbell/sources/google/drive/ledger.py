"""What is known of the files, and the events that wait for the next page."""

from postbell.events import Event
from postbell.sources.base import Snapshots
from postbell.sources.google.drive.events import Known, removal_event
from postbell.sources.google.drive.settings import DriveSettings
from postbell.sources.google.drive.texts import Texts
from postbell.sources.snapshots import Memory

_EVENTS_PER_PAGE = 1000


class Ledger:
    """One for all drives, so that a file which moves between them stays known."""

    def __init__(self, snapshots: Snapshots, settings: DriveSettings) -> None:
        self.files = Memory(snapshots, "file/", Known)
        self.texts = Texts(snapshots, settings)
        self.events: list[Event] = []
        self._settings = settings

    @property
    def is_full(self) -> bool:
        return len(self.events) >= _EVENTS_PER_PAGE or self.texts.is_full

    def take(self) -> tuple[list[Event], dict[str, bytes | None]]:
        events, self.events = self.events, []
        return events, self.files.take_changes() | self.texts.take_changes()

    def remove(self, file_id: str, before: Known, time: str | None) -> None:
        self.files.drop(file_id)
        self.texts.drop(file_id)
        if self._settings.include_removed:
            self.events.append(removal_event(file_id, before, time))
