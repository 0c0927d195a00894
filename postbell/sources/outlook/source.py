"""The `outlook` source: a Microsoft 365 or Outlook.com mailbox, through Microsoft Graph."""

import time
from collections import deque
from collections.abc import Generator, Iterator

import msgspec

from postbell.errors import NotYet, PostbellError, Unavailable
from postbell.events import Event
from postbell.oauth.supply import TokenSupply
from postbell.sources.base import Page, Poll, Quota, Source
from postbell.sources.outlook.errands import Errands
from postbell.sources.outlook.events import EVENT_TYPES
from postbell.sources.outlook.folders import Folders, Tree
from postbell.sources.outlook.graph import QUOTA_SECONDS, Graph, Missing
from postbell.sources.outlook.listing import Listing
from postbell.sources.outlook.settings import OutlookSettings
from postbell.sources.outlook.state import Cursor, Queue, State

MOST_BACKFILL_REQUESTS = 8000
"""Of those that Graph allows in its period. The rest are kept for new mail."""
_MOST_FAILING_FOLDERS = 3
"""So many may be an outage: the other folders are left to the next poll."""


class OutlookSource(Source[OutlookSettings]):
    settings_class = OutlookSettings
    event_types = EVENT_TYPES

    @property
    def account(self) -> str:
        return f"{self.settings.username.lower()} in {self.settings.cloud}"

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        graph = Graph(self.settings, self._tokens(), self.quota, poll.login_timeout)
        yield from _Turn(graph, self.quota, poll).pages()

    def check(self) -> None:
        Folders(Graph(self.settings, self._tokens()), Tree()).find_watched()

    def _tokens(self) -> TokenSupply:
        return TokenSupply(self.name, self.settings, self.vault)


class _Turn:
    """Reads what changed in the folders, then the new mail, then the backfill."""

    def __init__(self, graph: Graph, quota: Quota, poll: Poll) -> None:
        self._graph = graph
        self._quota = quota
        self._poll = poll
        self._batch_size = graph.settings.batch_size
        cursor = msgspec.convert(poll.cursor, Cursor) if poll.cursor else Cursor(time.time())
        self._state = State(cursor, poll.snapshots)
        self._folders = Folders(graph, self._state.tree)
        self._errands = Errands(graph, self._state, self._folders, poll.page_bytes)
        self._events: list[Event] = []
        self._has_progress = False
        self._folder_errors: list[str] = []

    def pages(self) -> Iterator[Page]:
        try:
            self._folders.find_watched()
            yield from self._read_folders()
            yield from self._read_new_mail()
            yield from self._retry()
            wait = yield from self._backfill()
            yield from self._read_new_mail()
            if self._folder_errors:
                raise Unavailable(" ".join(self._folder_errors))
        except PostbellError:
            if self._has_progress:
                self._poll.last_page = False  # Or the error, and its wait, would go unheard.
                yield self._page()
            raise
        yield self._page(problem=self._problem(), poll_within=wait)

    def _read_folders(self) -> Iterator[Page]:
        """A page of each in turn. Quiet ones yield none, so a quiet poll ends in one turn."""
        cursor, watched = self._state.cursor, self._folders.watched
        order = sorted(watched, key=lambda key: (key <= cursor.last_folder, key))
        waiting = deque(Listing(self._graph, self._state, key, watched[key]) for key in order)
        is_up = not waiting
        while waiting and len(self._folder_errors) < _MOST_FAILING_FOLDERS:
            listing = waiting.popleft()
            if not self._read_page(listing):
                continue
            is_up = True
            if listing.has_more:
                waiting.append(listing)
            if listing.had_news:
                yield self._page()
                if self._state.new:
                    yield from self._run(self._state.new)
        if not is_up:  # Downloads would fail too, and count against their mails.
            raise Unavailable(" ".join(self._folder_errors))

    def _read_page(self, listing: Listing) -> bool:
        """False if it failed, which does not keep the other folders from being read."""
        try:
            self._events += listing.read_page()
        except Unavailable as error:
            if not isinstance(error, NotYet) and len(self._folders.watched) > 1:
                self._pass(listing)
            if error.retry_after:
                raise
            if isinstance(error, Missing):
                self._folders.doubt(listing.folder_id)
                self._pass(listing)
            self._folder_errors.append(f"{listing.path}: {error}")
            return False
        self._pass(listing)
        return True

    def _pass(self, listing: Listing) -> None:
        self._state.cursor.last_folder, self._has_progress = listing.folder_id, True

    def _read_new_mail(self) -> Iterator[Page]:
        while self._state.new:
            yield from self._run(self._state.new)

    def _retry(self) -> Iterator[Page]:
        """Go once round the queue. What is not due goes to its end."""
        retries = self._state.retries
        end = retries.span.end
        while count := min(end - retries.span.start, self._batch_size):
            errands, now = retries.first(count), time.time()
            due = [errand for errand in errands if errand.due <= now]
            retries.replace_first(count, due)
            retries.add(errand for errand in errands if errand.due > now)
            if due:
                yield from self._run(retries, len(due))

    def _backfill(self) -> Generator[Page, None, float | None]:
        """Returns the seconds until it may go on, if it has used up its share."""
        backlog, key = self._state.backlog, f"backfill of {self._graph.quota_key}"
        while count := min(len(backlog), self._batch_size):
            try:
                self._quota.spend(key, count, limit=MOST_BACKFILL_REQUESTS, per=QUOTA_SECONDS)
            except NotYet as error:
                return error.retry_after
            end = backlog.span.start + count
            while backlog.span.start < end:  # Large mails make a batch end early.
                yield from self._run(backlog, end - backlog.span.start)
        return None

    def _run(self, queue: Queue, count: int | None = None) -> Iterator[Page]:
        batch = self._errands.run(queue, queue.first(count or self._batch_size))
        self._events += batch.events
        self._has_progress = True
        if batch.error:
            raise batch.error
        yield self._page()

    def _problem(self) -> str:
        problem = self._folders.problem
        if failed := len(self._state.retries):
            problem += f" {failed} of the mails cannot be read yet, and will be tried again."
        return problem.strip()

    def _page(self, problem: str | None = None, poll_within: float | None = None) -> Page:
        events, self._events, self._has_progress = self._events, [], False
        backlog = self._state.backlog
        return Page(
            events,
            msgspec.to_builtins(self._state.cursor),  # A copy: the page may be stored meanwhile.
            self._state.take_changes(),
            progress=(backlog.span.start, backlog.span.end) if backlog else None,
            problem=problem,
            poll_within=poll_within,
        )
