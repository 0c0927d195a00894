"""Works out each edit of an issue from its changelog, and from its fields before and after."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from postbell.sources.jira.issues import History, Issue, Reading, moment
from postbell.sources.jira.values import plain
from postbell.sources.snapshots import differences

_TOLD_BY_OTHER_EVENTS = ("comment", "statusCategory", "statuscategorychangedate")
_CHANGELOG_NAMES = {
    "component": "components",
    "fix version": "fixVersions",
    "version": "versions",
    "link": "issuelinks",
}
"""System fields that a changelog calls by neither their id nor their name."""
_EMPTY: tuple[object, ...] = (None, "", [], {})


@dataclass
class Change:
    before: Any
    after: Any


@dataclass
class Edit:
    """What changed at one moment."""

    time: str
    stamp: str
    """For event ids: the time, and more where an issue has several edits at that time."""
    changes: dict[str, Change] = field(default_factory=dict)
    """By field id."""
    changelog: list[History] = field(default_factory=list)


class Fields:
    """A site's fields, and which of them the user ignores."""

    def __init__(self, names: Mapping[str, str], ignored: Collection[str]) -> None:
        self._names = names
        self._ignored = {text.casefold() for text in (*ignored, *_TOLD_BY_OTHER_EVENTS)}
        self._ids: dict[str, list[str]] = defaultdict(list)
        for field_id, name in names.items():
            self._ids[name.casefold()].append(field_id)

    def name(self, field_id: str) -> str:
        return self._names.get(field_id, field_id)

    def is_ignored(self, field_id: str) -> bool:
        return not self._ignored.isdisjoint([field_id.casefold(), self.name(field_id).casefold()])

    def id_in(self, item: Mapping[str, Any], changed: Collection[str]) -> str:
        """Data Center's changelog has only names, and custom fields can share one."""
        if item.get("fieldId"):
            return str(item["fieldId"])
        name = str(item.get("field"))
        if item.get("fieldtype") != "custom":
            system_id = _CHANGELOG_NAMES.get(name.casefold(), name)
            if system_id in self._names:
                return system_id
        ids = self._ids.get(name.casefold(), [name])
        if item.get("fieldtype") == "custom":
            ids = [it for it in ids if it.startswith("customfield_")] or ids
        return next((it for it in ids if it in changed), ids[0])


def edits_between(old: Issue, reading: Reading, fields: Fields) -> list[Edit]:
    """Oldest first."""
    new = reading.issue
    changed = {
        field_id: Change(**values)
        for field_id, values in differences(_values(old), _values(new)).items()
        if not fields.is_ignored(field_id) and any(it not in _EMPTY for it in values.values())
    }
    edits: list[Edit] = []
    steps: dict[str, list[Change]] = defaultdict(list)
    for history in reading.histories:
        edit = _edit_in(history, fields, changed)
        if moment(edit.time) <= moment(edits[-1].time if edits else old.updated):
            edit.stamp += f"-{history.id}"
        edits.append(edit)
        for field_id, change in edit.changes.items():
            steps[field_id].append(change)
    for field_id, changes in steps.items():
        _use_field_values(changes, old.value(field_id), new.value(field_id))
    unlogged = {
        field_id: change
        for field_id, change in changed.items()
        if field_id not in steps and not _was_renamed(old, new, field_id)
    }
    if edits:  # Such as the date of a resolution, or the sum of time spent.
        edits[-1].changes |= unlogged
    elif moment(new.updated) > moment(old.updated):
        edits.append(Edit(new.updated, new.updated, unlogged))
    return edits


def _values(issue: Issue) -> dict[str, Any]:
    return {field_id: plain(value) for field_id, value in issue.fields.items()}


def _edit_in(history: History, fields: Fields, changed: Collection[str]) -> Edit:
    kept, changes = [], dict[str, Change]()
    for item in history.items:
        field_id = fields.id_in(item, changed)
        if fields.is_ignored(field_id):
            continue
        kept.append(item)
        # A field with several values has an item for each one that was added or removed.
        change = changes.setdefault(field_id, Change(None, None))
        change.before = _joined(change.before, item.get("fromString") or item.get("from"))
        change.after = _joined(change.after, item.get("toString") or item.get("to"))
    changelog = [msgspec.structs.replace(history, items=kept)] if kept else []
    return Edit(history.created, history.created, changes, changelog)


def _joined(first: Any, second: Any) -> Any:
    return f"{first}, {second}" if first and second else first or second


def _use_field_values(changes: list[Change], before: Any, after: Any) -> None:
    """The changelog has only texts. The values at both ends are known with their own types."""
    is_no_field = before is None and after is None
    hides_the_change = len(changes) == 1 and before == after
    if not (is_no_field or hides_the_change):
        changes[0].before, changes[-1].after = before, after


def _was_renamed(old: Issue, new: Issue, field_id: str) -> bool:
    """A status or a person got another name, and the issue still has the same one."""
    before, after = old.fields.get(field_id), new.fields.get(field_id)
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return False
    return any(
        before.get(key) and before[key] == after.get(key) for key in ("id", "accountId", "key")
    )
