"""The `jira` source.

Each poll lists the whole query, with only the time of each issue's last update. So there is no
time window that a late index could slip behind. Then it reads the issues that differ, in batches
that are stored, so that a long poll goes on in the next turn without listing again.
"""

import time
from collections.abc import Generator, Iterator

import msgspec

from postbell.errors import PostbellError, Unavailable
from postbell.events import Event, encode_json
from postbell.http.service import in_parallel
from postbell.sources.base import Page, Poll, Source
from postbell.sources.jira.api import Jira, QueryRefused
from postbell.sources.jira.changes import Fields
from postbell.sources.jira.events import EVENT_TYPES
from postbell.sources.jira.issues import Reading, Tracked
from postbell.sources.jira.settings import JiraSettings
from postbell.sources.jira.tracker import Tracker
from postbell.sources.snapshots import Memory

BATCH_SIZE = 25
_AT_ONCE = 4
_SECOND_LOOK_SECONDS = 10

Batch = dict[str, bool]
"""Issues to read, by id, and whether each was in the listing."""


class Cursor(msgspec.Struct):
    user: str
    fields_read_at: float = 0
    batches_left: int = 0


class Finding(msgspec.Struct):
    reading: Reading | None
    matches: bool


class JiraSource(Source[JiraSettings]):
    settings_class = JiraSettings
    event_types = EVENT_TYPES

    @property
    def account(self) -> str:
        """Only Jira knows whose token it is, so the user is in the cursor."""
        return self.settings.url

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        yield from _Turn(Jira(self.settings, poll.login_timeout), poll).pages()

    def check(self) -> None:
        jira = Jira(self.settings)
        jira.user()
        jira.try_query()


class _Turn:
    def __init__(self, jira: Jira, poll: Poll) -> None:
        self.jira = jira
        self.poll = poll
        user = jira.user()
        stored = msgspec.convert(poll.cursor, Cursor | None)
        self.cursor: Cursor = stored if stored and stored.user == user else Cursor(user)
        self.tracker = Tracker(poll.snapshots, user)
        self.batches: Memory[Batch] = Memory(poll.snapshots, "batch:", Batch)
        self.site = Memory(poll.snapshots, "site:", dict[str, str])
        self.unreadable: dict[str, str] = {}
        """Why an issue could not be read, by its key or id. Each poll tries it again."""
        self.halt: PostbellError | None = None
        """A failure that is not one issue's. What was read before it is still stored."""

    def pages(self) -> Iterator[Page]:
        self._refresh_daily_state()
        yield from self._read_batches()
        self.unreadable.clear()
        self._plan()
        if not self.cursor.batches_left:
            yield self._page([])
        yield from self._read_batches()
        if self.unreadable:
            name, reason = next(iter(self.unreadable.items()))
            others = f" and {len(self.unreadable) - 1} more" if len(self.unreadable) > 1 else ""
            raise Unavailable(f"Issue {name}{others} cannot be read; the rest goes on. {reason}")

    def _refresh_daily_state(self) -> None:
        age = time.time() - self.cursor.fields_read_at
        if not 0 <= age < self.jira.settings.field_discovery_interval:
            self.site.put("fields", self.jira.field_names())
            self.tracker.forget_old_departures()
            self.cursor.fields_read_at = time.time()

    def _plan(self) -> None:
        wanted = self.tracker.to_read(self.jira.listing())
        for start in reversed(range(0, len(wanted), BATCH_SIZE)):
            self.cursor.batches_left += 1
            self.batches.put(
                str(self.cursor.batches_left), dict(wanted[start : start + BATCH_SIZE])
            )

    def _read_batches(self) -> Iterator[Page]:
        while self.cursor.batches_left:
            number = str(self.cursor.batches_left)
            batch = self.batches.get(number) or {}
            rest = dict(batch)
            events = self._read_from(rest)
            if self.halt and rest == batch:
                raise self.halt
            if rest:
                self.batches.put(number, rest)
            else:
                self.batches.drop(number)
                self.cursor.batches_left -= 1
            yield self._page(events)
            if self.halt:
                raise self.halt

    def _read_from(self, batch: Batch) -> list[Event]:
        """One page's events. Takes the issues that are dealt with out of the batch."""
        known = self.tracker.recall(batch)
        fields = Fields(self.site.get("fields") or {}, self.jira.settings.ignored_fields)
        ids = list(batch)
        results = in_parallel(lambda it: self._try(it, batch[it], known.get(it)), ids, _AT_ONCE)
        events: list[Event] = []
        size = 0
        for issue_id, result in zip(ids, results, strict=True):
            if result is None or size > self.poll.page_bytes // 2:
                continue
            del batch[issue_id]
            old = known.get(issue_id)
            if isinstance(result, Unavailable):
                self.unreadable[old.issue.key if old else issue_id] = str(result)
            else:
                found = self._events(old, result, fields)
                size += len(encode_json(found))
                events += found
        return events

    def _events(self, old: Tracked | None, finding: Finding, fields: Fields) -> list[Event]:
        if not finding.reading:
            return self.tracker.leave(old) if old else []
        if old:
            return self.tracker.update(old, finding.reading, fields, finding.matches)
        return self.tracker.enter(finding.reading)

    def _try(
        self, issue_id: str, is_listed: bool, old: Tracked | None
    ) -> Finding | Unavailable | None:
        """What became of an issue, or its own failure. None if the poll has to halt."""
        if self.halt:
            return None
        result: Finding | Unavailable
        try:
            try:
                result = self._find(issue_id, is_listed, old)
            except Unavailable as error:
                if error.retry_after:
                    raise
                result = error
            if isinstance(result, Unavailable) or not (result.reading and result.matches):
                self.jira.user()  # An outage or a lost login would look just the same.
        except PostbellError as error:
            self.halt = self.halt or error
            return None
        return result

    def _find(self, issue_id: str, is_listed: bool, old: Tracked | None) -> Finding:
        """The query is asked first, so that the reading has the edit that made an issue leave."""
        histories = old.history_ids if old else set()
        try:
            matches = is_listed or self.jira.matches(issue_id)
        except QueryRefused:  # As it may be for the id of a deleted issue.
            if self.jira.reading(issue_id, histories):
                raise
            return Finding(None, matches=False)
        return Finding(self.jira.reading(issue_id, histories), matches)

    def _page(self, events: list[Event]) -> Page:
        changes = self.batches.take_changes() | self.site.take_changes()
        page = Page(events, msgspec.to_builtins(self.cursor), changes | self.tracker.take_changes())
        if self.tracker.has_doubts:
            page.poll_within = _SECOND_LOOK_SECONDS
        if self.poll.last_page and isinstance(self.halt, Unavailable):
            # The turn ends here, before the error could ask for its wait.
            page.wait, page.poll_within = self.halt.retry_after, 0
        return page
