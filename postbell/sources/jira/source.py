"""The `jira` source.

Each poll lists the whole query, with only the time of each issue's last update. So there is no
time window that a late index could slip behind. Then it reads the issues that differ, in batches
that are stored, so that a long poll goes on in the next turn without listing again.
"""

import time
from collections.abc import Generator, Iterator, Set
from functools import cached_property

import msgspec

from postbell.errors import PostbellError, Unavailable
from postbell.events import Event, encode_json
from postbell.http.service import in_parallel
from postbell.sources.base import Page, Poll, Source
from postbell.sources.jira.api import QueryRefused, log_in
from postbell.sources.jira.changes import Fields
from postbell.sources.jira.events import EVENT_TYPES
from postbell.sources.jira.issues import Reading, Tracked
from postbell.sources.jira.settings import JiraSettings
from postbell.sources.jira.tracker import Tracker
from postbell.sources.snapshots import Memory

BATCH_SIZE = 25
_AT_ONCE = 4
_SECOND_LOOK_SECONDS = 10

Batch = dict[str, str | None]
"""Issues to read, by id, each with its key if it was in the listing."""


class Cursor(msgspec.Struct):
    user: str
    is_cloud: bool
    fields_read_at: float = 0
    batches_left: int = 0


class Finding(msgspec.Struct):
    reading: Reading | None
    matches: bool


class _Item(msgspec.Struct):
    """An issue to read."""

    id: str
    listed_as: str | None
    old: Tracked | None

    @property
    def key(self) -> str:
        return self.listed_as or (self.old.issue.key if self.old else self.id)


class JiraSource(Source[JiraSettings]):
    settings_class = JiraSettings
    event_types = EVENT_TYPES

    @property
    def account(self) -> str:
        """Only Jira knows whose token it is, so the user is in the cursor."""
        return self.settings.url

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        yield from _Turn(self.settings, poll).pages()

    def check(self) -> None:
        jira, _ = log_in(self.settings)
        jira.try_query()


class _Turn:
    def __init__(self, settings: JiraSettings, poll: Poll) -> None:
        self.poll = poll
        stored = msgspec.convert(poll.cursor, Cursor | None)
        self.jira, user = log_in(settings, stored.is_cloud if stored else None, poll.login_timeout)
        is_same = stored and stored.user == user
        self.cursor: Cursor = stored if is_same else Cursor(user, self.jira.is_cloud)
        self.tracker = Tracker(poll.snapshots, user)
        self.batches: Memory[Batch] = Memory(poll.snapshots, "batch:", Batch)
        self.site = Memory(poll.snapshots, "site:", dict[str, str])
        self.unreadable: dict[str, str] = {}
        """Why an issue could not be read, by its key. Each poll tries it again."""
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
            self.tracker.forget_old()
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
        items = [_Item(issue_id, key, known.get(issue_id)) for issue_id, key in batch.items()]
        events: list[Event] = []
        size = 0
        for item, result in zip(items, in_parallel(self._try, items, _AT_ONCE), strict=True):
            if result is not None and size <= self.poll.page_bytes // 2:
                del batch[item.id]
                found = self._events(item, result, fields)
                size += len(encode_json(found))
                events += found
        return events

    def _events(self, item: _Item, result: Finding | Unavailable, fields: Fields) -> list[Event]:
        if isinstance(result, Unavailable):
            self.unreadable[item.key] = str(result)
            return self.tracker.fail(item.id, item.key, item.old, str(result))
        self.tracker.succeed(item.id)
        if not result.reading:
            return self.tracker.leave(item.old) if item.old else []
        if item.old:
            return self.tracker.update(item.old, result.reading, fields, result.matches)
        return self.tracker.enter(result.reading)

    def _try(self, item: _Item) -> Finding | Unavailable | None:
        """What became of an issue, or its own failure. None if the poll has to halt."""
        if self.halt:
            return None
        try:
            result = self._find(item)
            if isinstance(result, Unavailable) or not (result.reading and result.matches):
                self.jira.user()  # An outage or a lost login would look just the same.
        except PostbellError as error:
            self.halt = self.halt or error
            return None
        return result

    def _find(self, item: _Item) -> Finding | Unavailable:
        """The query is asked first, so that the reading has the edit that made an issue leave."""
        histories = item.old.history_ids if item.old else set()
        try:
            matches = item.listed_as is not None or self._matches(item.id)
            return Finding(self.jira.reading(item.id, item.key, histories), matches)
        except Unavailable as error:
            if error.retry_after:
                raise
            return error

    def _matches(self, issue_id: str) -> bool:
        try:
            return self.jira.matches(issue_id)
        except QueryRefused:  # As it may be for the id of a deleted issue.
            return issue_id in self._second_listing

    @cached_property
    def _second_listing(self) -> Set[str]:
        return self.jira.listing().keys()

    def _page(self, events: list[Event]) -> Page:
        changes = self.batches.take_changes() | self.site.take_changes()
        page = Page(events, msgspec.to_builtins(self.cursor), changes | self.tracker.take_changes())
        if self.tracker.has_doubts:
            page.poll_within = _SECOND_LOOK_SECONDS
        if self.poll.last_page and isinstance(self.halt, Unavailable):
            # The turn ends here, before the error could ask for its wait.
            page.wait, page.poll_within = self.halt.retry_after, 0
        return page
