"""Decides what each change means, given what is known of its message."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from postbell.events import Event
from postbell.sources.base import Snapshots
from postbell.sources.google.gmail import events
from postbell.sources.google.gmail.api import Message, Stub
from postbell.sources.google.gmail.settings import GmailSettings
from postbell.sources.google.gmail.state import Change, Cursor, Kind, Known
from postbell.sources.snapshots import Memory


class Ledger:
    """Each message is reported once: at the first moment that its labels are the selected ones."""

    def __init__(self, settings: GmailSettings, cursor: Cursor, snapshots: Snapshots) -> None:
        self.memory = Memory(snapshots, f"{cursor.address} mail ", Known)
        self._settings = settings
        self._cursor = cursor
        self._included = set(settings.label_ids)
        self._excluded = {*settings.exclude_label_ids, "DRAFT"} - self._included
        self._known: dict[str, Known] = {}
        self._arriving: set[str] = set()

    def load(self, changes: Sequence[Change]) -> None:
        """Must come before the other methods see these changes."""
        self._known = self.memory.get_many(change.message.id for change in changes)
        self._arriving = {change.message.id for change in changes if change.kind == "added"}

    def needs_message(self, change: Change) -> bool:
        """Once false, it stays so whichever of the loaded changes are applied first."""
        if change.kind in ("listed", "deleted"):
            return change.kind == "listed"
        if self._may_admit(change):
            return True
        return (
            change.kind != "added"
            and self._settings.emit_label_events
            and self._labels_after(change) is None
        )

    def apply(self, change: Change, message: Message | None) -> list[Event]:
        """`message` is None if it is gone, or not needed."""
        match change.kind:
            case "added":
                return self._add(change, message)
            case "deleted":
                return self._delete(change.message)
            case "listed":
                return self._compare(change.message, message)
            case _:
                return self._relabel(change, message)

    def _selects(self, labels: Collection[str]) -> bool:
        is_included = not self._included or not self._included.isdisjoint(labels)
        return is_included and self._excluded.isdisjoint(labels)

    def _labels_after(self, change: Change) -> list[str] | None:
        if change.message.label_ids is not None:
            return change.message.label_ids
        known = self._known.get(change.message.id)
        if not known or known.label_ids is None:
            return None
        others = [label for label in known.label_ids if label not in change.label_ids]
        return others + change.label_ids if change.kind == "label_added" else others

    def _may_admit(self, change: Change) -> bool:
        standing, labels = self._of(change.message).standing, change.message.label_ids
        if standing in ("reported", "dropped") or not (labels is None or self._selects(labels)):
            return False
        if standing == "waiting" or change.message.id in self._arriving:
            return True
        opening = self._included if change.kind == "label_added" else self._excluded
        return not opening.isdisjoint(change.label_ids)

    def _of(self, stub: Stub) -> Known:
        return self._known.get(stub.id) or Known("old", stub.thread_id)

    def _keep(self, stub: Stub, **fields: object) -> None:
        self._known[stub.id] = known = replace(self._of(stub), **fields)
        self.memory.put(stub.id, known)

    def _add(self, change: Change, message: Message | None) -> list[Event]:
        stub = change.message
        if self._of(stub).standing in ("reported", "dropped"):
            return []
        labels = stub.label_ids if stub.label_ids is not None or not message else message.label_ids
        self._keep(stub, standing="waiting", label_ids=labels)
        return self._admit(stub, labels or [], message)

    def _admit(self, stub: Stub, labels: list[str], message: Message | None) -> list[Event]:
        """`labels` are those at the time of the change. It may have become spam since."""
        if not self._selects(labels) or (message and self._excluded & set(message.label_ids)):
            return []
        settings = self._settings
        mail = events.Mail(message, settings) if message else events.GoneMail(stub, settings)
        if mail.is_dropped:
            self._keep(stub, standing="dropped")
            return []
        self._keep(stub, standing="reported")
        return mail.events(labels)

    def _relabel(self, change: Change, message: Message | None) -> list[Event]:
        stub, found = change.message, []
        if change.record_id <= self._of(stub).compared_at:
            return []
        labels = self._labels_after(change)
        if labels is None and message:
            labels = message.label_ids
        elif labels is None:
            labels = change.label_ids if change.kind == "label_added" else []
        # Deleting spam takes its label off too, and is no rescue.
        is_trash = message and "TRASH" in set(message.label_ids) - self._included
        if message and not is_trash and self._may_admit(change):
            found = self._admit(stub, labels, message)
        if stub.id in self._known:
            self._keep(stub, label_ids=labels)
        before = set(labels) ^ set(change.label_ids)
        if self._settings.emit_label_events and self._is_shown(stub, before, labels):
            found.append(events.label_change(change, labels))
        return found

    def _delete(self, stub: Stub) -> list[Event]:
        known = self._of(stub)
        labels = known.label_ids if stub.label_ids is None else stub.label_ids
        is_shown = self._is_shown(stub, self._included if labels is None else labels)
        self._known.pop(stub.id, None)
        self.memory.drop(stub.id)
        stub = Stub(stub.id, stub.thread_id or known.thread_id)
        return [events.deletion(stub)] if is_shown else []

    def _is_shown(self, stub: Stub, *label_sets: Collection[str]) -> bool:
        """Whether changes to it are reported. Old mail is judged by its labels alone."""
        standing = self._of(stub).standing
        return standing == "reported" or (standing == "old" and any(map(self._selects, label_sets)))

    def _compare(self, stub: Stub, message: Message | None) -> list[Event]:
        """Make up the changes that lead from what is known to `message`."""
        known = self._known.get(stub.id)
        if not message:
            return self._delete(stub) if known else []
        stub = Stub(stub.id, message.thread_id, message.label_ids)
        if not known and not self._is_old(message):
            return self._add(Change("added", stub), message)
        if not known or known.label_ids is None:
            self._keep(stub, label_ids=message.label_ids)
            return []
        record_id, found = message.history_id or self._cursor.history_id, []
        differences: dict[Kind, list[str]] = {
            "label_added": [it for it in message.label_ids if it not in known.label_ids],
            "label_removed": [it for it in known.label_ids if it not in message.label_ids],
        }
        for kind, labels in differences.items():
            if labels:
                found += self._relabel(Change(kind, stub, record_id, labels), message)
        self._keep(stub, compared_at=record_id)
        return found

    def _is_old(self, message: Message) -> bool:
        history_id, date = message.history_id, message.internal_date
        is_unchanged = history_id is not None and history_id <= self._cursor.first_history_id
        floor = self._cursor.floor_ms
        return is_unchanged or bool(floor and date is not None and date < floor)
