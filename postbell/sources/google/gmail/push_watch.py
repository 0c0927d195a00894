"""Keeps a mailbox's `users.watch` alive, and stops it when no source needs it any more."""

from dataclasses import dataclass
from typing import Any

from postbell.sources.base import Poll, Source, Vault
from postbell.sources.google.api import GoogleApi


@dataclass(frozen=True)
class WatchResult:
    state: Any
    """A JSON value, to be kept in the cursor."""
    poll_within: float | None = None
    """For the last page's `poll_within`."""
    problem: str = ""
    """For the last page's `problem`; empty if there is none."""


def keep_watch(source: Source[Any], api: GoogleApi, poll: Poll, state: Any) -> WatchResult:
    """Call it in every poll, also without `push`, once the history has been read to its end.

    `state` is that of the last result, at first None. No request is made while the watch is
    fresh. A watch that Gmail refuses is only a `problem`; what concerns the whole account, a
    rate limit or a dead login, is raised.
    """
    return WatchResult(state)


def stop_watch(name: str, note: bytes, vault: Vault) -> None:
    """The source's `clean_up`. `keep_watch` has left the note."""
