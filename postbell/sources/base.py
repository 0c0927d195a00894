"""The Source contract. A source only fetches: schedules, leases and storage are not its job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from postbell.events import Event
from postbell.settings import SourceSettings
from postbell.sources.gateway import Gateway, Inlet

S = TypeVar("S", bound=SourceSettings)

EventTypes = Mapping[str, Collection[str] | None]
"""Each event type with every key that its `data` can have, or None for any key."""


class Snapshots(Protocol):
    """What this account's earlier pages saved in `Page.snapshots`."""

    def get(self, keys: Sequence[str]) -> list[bytes | None]: ...

    def scan(self, prefix: str) -> Iterator[tuple[str, bytes]]: ...


class Vault(Protocol):
    """Credentials that change, such as OAuth tokens: encrypted, and shared by all workers."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes) -> None: ...

    def lock(self, key: str) -> AbstractContextManager[None]:
        """Held by one worker at a time, as for a refresh."""


class Quota(Protocol):
    """Allowances that all workers share, and that outlast a restart."""

    def spend(self, key: str, cost: int = 1, *, limit: int, per: float) -> None:
        """Raises `NotYet`, and spends nothing, if `key` would pass `limit` within `per` seconds.

        The key is stored as a hash, so it may hold a token.
        """


@dataclass
class Poll:
    """What a source is given for one poll."""

    cursor: Any
    """The last stored page's cursor, as plain JSON values. None at an account's first poll."""
    snapshots: Snapshots
    login_timeout: float | None = None
    """If set, fail when connecting and logging in take longer than this many seconds in all."""
    page_bytes: int = 2**28
    """The store may be small: a page should hold no more than this, unless one item does."""
    last_page: bool = False
    """Turns true when the next page ends this turn, so that fetching ahead would be wasted.
    A source may set it too, to be polled again at once with fresh `receipts`."""
    receipts: Sequence[str] = ()
    """`Event.receipt`s that the sinks accepted. Each returns until a page lists it as done."""


@dataclass
class Page:
    """Stored whole or not at all, before the source is asked for the next one.

    A backfill's page (one with events and `progress`) is stored meanwhile instead, so it must not
    be changed after it is yielded. `Poll.snapshots` always shows it.
    """

    events: Sequence[Event]
    cursor: Any
    """Where to go on from, as anything msgspec encodes as JSON."""
    snapshots: dict[str, bytes | None] = field(default_factory=dict)
    """State too large for the cursor. None deletes a key."""
    receipts_done: Sequence[str] = ()
    progress: tuple[int, int] | None = None
    """Items done and items in all, while a backfill runs."""
    problem: str | None = None
    """Shown in `status` until a later page replaces it; "" clears it."""
    poll_within: float | None = None
    """If this page is the last, poll again in this many seconds, should `freq` be longer."""
    wait: float = 0
    """Allow no further poll, not even a manual one, for this many seconds."""


def note_key(source_name: str) -> str:
    return f"note of {source_name}"


class Source(ABC, Generic[S]):
    """One configured account. Creating it does no I/O; it is never polled twice at once."""

    settings_class: ClassVar[type[SourceSettings]]
    event_types: ClassVar[EventTypes | None] = None
    """What it can emit under any settings, for `postbell check`. None means anything."""
    gateway_class: ClassVar[type[Gateway[Any]] | None] = None
    keeps_connection: ClassVar[bool] = False
    """Whether polls leave a connection open, so that the next should go to the same worker."""
    vault: Vault
    quota: Quota
    """Like `vault`, it is set before the first call of a method."""
    inlet: Inlet
    """For `watch`, where a push brings the events themselves."""

    def __init__(self, name: str, settings: S) -> None:
        self.name = name
        self.settings = settings

    @property
    def account(self) -> str:
        """Says whose data this is, without secrets. Each account has a cursor of its own."""
        return ""

    @abstractmethod
    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        """Yield what is new. May be closed after any page, and is then polled again.

        Raises `Unavailable` or `CredentialsRejected`; the pages before that stay stored.
        """

    def disconnect(self) -> None:
        """Close what polls left open in this process: another worker polls the source now."""

    @property
    def pushes(self) -> bool:
        """Whether `watch` has anything to do."""
        return False

    @property
    def watch_connections(self) -> int:
        """The most connections that `watch` opens. Watchers share their sources out by it."""
        return int(self.pushes)

    async def watch(self, notify: Callable[[], None]) -> None:
        """Call `notify` once listening has begun, and whenever there may be something new.

        Shares one event loop with thousands of accounts, and runs until it is cancelled.
        Returning means that the server offers no push. After an error it is called again.
        """

    def leave_note(self, note: bytes) -> None:
        """Keep what `clean_up` will need, encrypted. By then the config no longer has it."""
        self.vault.put(note_key(self.name), f"{self.settings.type}\n".encode() + note)

    @classmethod
    def clean_up(cls, name: str, note: bytes, vault: Vault) -> None:
        """Undo at the service what this source set up there, for `postbell forget`."""

    def check(self) -> None:
        """Try the login for `postbell check --connect`, changing nothing. Raises like `poll`."""
