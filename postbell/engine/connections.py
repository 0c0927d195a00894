"""How many connections a source takes up in a watcher."""

from typing import Any

from postbell.sources.base import Source


def connections_of(source: Source[Any]) -> int:
    """The most that it may open: IMAP needs one for each mailbox."""
    if not source.pushes:
        return 0
    if source.settings.type != "imap":
        return 1
    from postbell.sources.imap.idle import MOST_MAILBOXES  # Only where IMAP is in use.

    names = source.settings.mailbox
    return MOST_MAILBOXES if any("*" in it for it in names) else min(len(names), MOST_MAILBOXES)
