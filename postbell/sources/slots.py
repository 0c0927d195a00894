"""How a source keeps within a host's limits on connections and logins."""

from collections.abc import Callable
from typing import Literal, Protocol, runtime_checkable

import msgspec

from postbell.errors import NotYet

Use = Literal["poll", "slow", "listen"]
"""A connection is for a poll, for the poll of a slow or failing account, or for push."""


class InLine(NotYet):
    """Others come first. A poll is woken when it is its turn."""


class HostLimits(msgspec.Struct, frozen=True, omit_defaults=True):
    host: str
    """What the limits count by. It is stored as a hash."""
    connections: int | None = None
    logins: int | None = None
    """In any minute."""


class Slot(Protocol):
    """The right to one connection. It comes back by itself if this process dies."""

    give_way: Callable[[], bool] | None
    """Called from another thread when others wait. Returns whether it released the slot."""

    def is_wanted(self) -> bool:
        """Whether others wait for a connection."""

    def await_login(self) -> None:
        """Count another login on this slot, and sleep until the limit allows it."""

    def release(self) -> None: ...


@runtime_checkable
class Slots(Protocol):
    def take(self, limits: HostLimits, source: str, use: Use) -> Slot:
        """Counts one login too. Raises `NotYet` if there is no room."""
