"""Polling an account that has several feeds of changes: its calendars, or its drives."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from datetime import UTC, datetime
from hashlib import sha256
from typing import Generic, TypeVar

import msgspec

from postbell.errors import Unavailable
from postbell.events import Event, encode_json
from postbell.http.transport import NoAnswer
from postbell.oauth.supply import TokenSupply
from postbell.sources.base import Page, Poll
from postbell.sources.google.identity import fingerprint

P = TypeVar("P")

_RETRY_SECONDS = 30
_DELETIONS_PER_PAGE = 1000


class Cursor(msgspec.Struct, Generic[P]):
    owner: str | None
    """Whose account it is, if the token may ask or the config says."""
    login: str
    """A hash of the credentials for which `owner` was asked."""
    places: dict[str, P] = {}
    last_served: str | None = None


class Feed(ABC):
    """One feed during one poll. It moves its place in the cursor only past what it has noted."""

    label: str

    def __init__(self) -> None:
        self.problem = ""

    @abstractmethod
    def read(self) -> Iterator[None]:
        """Note what has changed, and yield whenever that should be stored."""

    @abstractmethod
    def take(self) -> tuple[list[Event], dict[str, bytes | None]]:
        """The events and snapshots noted since the last call. Also called after a failure."""

    def unreadable(self, event_type: str, item: object, error: Exception) -> Event:
        self.problem = f"An item cannot be read: {error}."
        return Event(
            event_id=f"{event_type}:{sha256(encode_json([self.label, item])).hexdigest()[:32]}",
            event_type=event_type,
            occurred_at=datetime.now(UTC),
            summary=f"{self.label}: an item cannot be read",
            data={"item": item, "error": str(error)},
        )


def open_cursor(
    poll: Poll, shape: type[Cursor[P]], tokens: TokenSupply, ask_owner: Callable[[], str | None]
) -> Generator[Page, None, Cursor[P]]:
    """The stored cursor, or a new one if the credentials are now another account's."""
    login = fingerprint(tokens)
    cursor = msgspec.convert(poll.cursor, shape) if poll.cursor else None
    if cursor and cursor.login == login:
        return cursor
    owner = ask_owner() or (tokens.grant.access.user or "").lower() or None
    if cursor and (owner == cursor.owner or not owner or not cursor.owner):
        return msgspec.structs.replace(cursor, owner=owner or cursor.owner, login=login)
    stale = [key for key, _ in poll.snapshots.scan("")]
    for start in range(0, len(stale), _DELETIONS_PER_PAGE):
        yield Page((), None, dict.fromkeys(stale[start : start + _DELETIONS_PER_PAGE]))
    return shape(owner, login)


def read_feeds(
    poll: Poll, cursor: Cursor[P], feeds: Mapping[str, Feed], notice: str = ""
) -> Iterator[Page]:
    """Read each in turn. One that fails shows in `status`; the poll fails only if all do."""
    names = list(feeds)
    # Starting after the last one served, a feed that ends each turn cannot starve the others.
    first = next((at for at, name in enumerate(names, 1) if name == cursor.last_served), 0)
    failures: list[Unavailable] = []
    for name in names[first:] + names[:first]:
        feed = feeds[name]
        try:
            for _ in feed.read():
                events, snapshots = feed.take()
                if events or snapshots:
                    cursor.last_served = name
                    yield Page(events, cursor, snapshots)
        except Unavailable as error:
            cursor.last_served, feed.problem = name, str(error)
            failures.append(error)
            events, snapshots = feed.take()
            poll.last_page = False  # Or the turn might end here, and the error go unheard.
            yield Page(events, cursor, snapshots)
            if error.retry_after or (isinstance(error, NoAnswer) and error.timed_out):
                raise Unavailable(f"{feed.label}: {error}", retry_after=error.retry_after) from None
    problems = [f"{feed.label}: {feed.problem}" for feed in feeds.values() if feed.problem]
    if len(failures) == len(feeds):
        raise Unavailable(" ".join(problems))
    problem = " ".join([*problems, notice]).strip()
    yield Page((), cursor, problem=problem, poll_within=_RETRY_SECONDS if failures else None)


def new_listing_number() -> int:
    return time.time_ns() // 1000


def read_time(text: object) -> datetime | None:
    """Google's RFC 3339 times; None for anything else."""
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        return None
    return moment if moment.tzinfo else None


def happened_since(text: object, since: float) -> bool:
    """Clients can set some of these times, so one in the future proves nothing."""
    moment = read_time(text)
    return moment is not None and since <= moment.timestamp() <= time.time()
