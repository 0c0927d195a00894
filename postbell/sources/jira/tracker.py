"""Remembers the issues of a query, and turns each new reading of one into events."""

import time
from collections.abc import Iterable, Mapping

import msgspec

from postbell.events import Event
from postbell.sources.base import Snapshots
from postbell.sources.jira import events
from postbell.sources.jira.changes import Fields
from postbell.sources.jira.issues import Departed, Listed, Reading, Tracked, Unreadable, moment
from postbell.sources.snapshots import Memory

_REMEMBERED_SECONDS = 60 * 86400
"""As long as the store may know an event id that a return would repeat."""


class Tracker:
    def __init__(self, snapshots: Snapshots, user: str) -> None:
        self._tracked = Memory(snapshots, f"{user}:issue:", Tracked)
        # Kept apart, so that a poll loads only the issues that changed. None: read it in any case.
        self._updated: Memory[str | None] = Memory(snapshots, f"{user}:updated:", str | None)  # type: ignore[arg-type]
        self._departed = Memory(snapshots, f"{user}:departed:", Departed)
        self._unreadable = Memory(snapshots, f"{user}:unreadable:", Unreadable)
        self.has_doubts = False
        """Whether it takes another poll to tell if an issue has left."""

    def to_read(self, listing: Mapping[str, Listed]) -> list[tuple[str, str | None]]:
        """The id of each issue that may have changed, with its key if it is in the listing."""
        known = dict(self._updated.items())
        departed = self._departed.get_many(listing.keys() - known.keys())

        def is_news(issue_id: str, updated: str | None) -> bool:
            """A lagging index shows older states than we have read, which are no news."""
            if updated and issue_id in departed:
                return moment(updated) >= moment(departed[issue_id].updated)
            last = known.get(issue_id)
            return not (updated and last) or moment(updated) > moment(last)

        changed = [(it, row.key) for it, row in listing.items() if is_news(it, row.updated)]
        return [*changed, *((it, None) for it in sorted(known.keys() - listing.keys()))]

    def recall(self, issue_ids: Iterable[str]) -> dict[str, Tracked]:
        return self._tracked.get_many(issue_ids)

    def enter(self, reading: Reading) -> list[Event]:
        issue, returns = reading.issue, 0
        if departed := self._departed.get(issue.id):
            self._departed.drop(issue.id)
            if moment(departed.updated) == moment(issue.updated):
                returns = departed.returns + 1
        found = [events.entered(issue, returns)]
        self._remember(_with(reading, Tracked(issue, set(), {}, returns)))
        return found

    def update(self, old: Tracked, reading: Reading, fields: Fields, matches: bool) -> list[Event]:
        if moment(reading.issue.updated) < moment(old.issue.updated):
            return []  # From a replica that is behind.
        found, new = events.since(old, reading, fields), _with(reading, old)
        was_edited = moment(new.issue.updated) > moment(old.issue.updated)
        if not matches and (was_edited or old.was_missed):
            return found + self.leave(new, by_edit=was_edited)
        # Without an edit, it may only be the index that lacks the issue for a moment.
        new.was_missed = not matches
        self.has_doubts |= new.was_missed
        self._remember(new)
        return found

    def leave(self, tracked: Tracked, *, by_edit: bool = False) -> list[Event]:
        issue = tracked.issue
        found = [events.left(issue, tracked.returns, by_edit=by_edit)]
        self._tracked.drop(issue.id)
        self._updated.drop(issue.id)
        self._departed.put(issue.id, Departed(issue.updated, tracked.returns, time.time()))
        return found

    def fail(self, issue_id: str, key: str, old: Tracked | None, error: str) -> list[Event]:
        """One failure may be the server's, so the second in a row is reported, and no later one."""
        earlier = self._unreadable.get(issue_id)
        if earlier is None:
            self._unreadable.put(issue_id, Unreadable(int(time.time())))
        elif not earlier.is_reported:
            self._unreadable.put(issue_id, Unreadable(earlier.since, is_reported=True))
            title = old.issue.value("summary") if old else None
            return [events.unreadable(key, title, earlier.since, error)]
        return []

    def succeed(self, issue_id: str) -> None:
        self._unreadable.drop(issue_id)

    def forget_old(self) -> None:
        oldest = time.time() - _REMEMBERED_SECONDS
        for issue_id, departed in self._departed.items():
            if departed.left_at < oldest:
                self._departed.drop(issue_id)
        for issue_id, unreadable in self._unreadable.items():
            if unreadable.since < oldest:
                self._unreadable.drop(issue_id)

    def take_changes(self) -> dict[str, bytes | None]:
        memories = (self._tracked, self._updated, self._departed, self._unreadable)
        return {key: value for it in memories for key, value in it.take_changes().items()}

    def _remember(self, tracked: Tracked) -> None:
        issue = tracked.issue
        self._tracked.put(issue.id, tracked)
        self._updated.put(issue.id, None if tracked.was_missed else issue.updated)


def _with(reading: Reading, tracked: Tracked) -> Tracked:
    """A comment that is gone stays known: it may only be hidden for a while."""
    return msgspec.structs.replace(
        tracked,
        issue=reading.issue,
        history_ids=tracked.history_ids | {history.id for history in reading.histories},
        comments=tracked.comments | {comment.id: comment.text for comment in reading.comments},
    )
