"""How much mail is asked for at once.

A FETCH holds at most `batch_size` mails, but several can be sent together (RFC 3501, section 5.5).
They then share one round trip to the server, and their mails one commit.
"""

from time import time

from postbell.sources.imap.cursor import MailboxCursor

_MOST_FETCHES = 6
_SECONDS_PER_BATCH = 0.5
_USUAL_FETCH = 50
"""A lower `batch_size` is meant for a weak server, which gets one command at a time."""
_CAUTIOUS_SECONDS = 3600


class Pace:
    """Starts with one FETCH, and goes on with as many as the server answers in a moment."""

    def __init__(self, cursor: MailboxCursor, mails_per_fetch: int) -> None:
        self.mails_per_fetch = mails_per_fetch
        self.fetches = 1
        self._cursor = cursor

    def note(self, asked: int, missing: int, seconds: float) -> None:
        """Learn from a batch: how many mails it had, how many did not come, and its duration."""
        if asked > self.mails_per_fetch and missing >= self.mails_per_fetch:
            # The server may have ignored a command, and each further try could cost a timeout.
            self._cursor.cautious_until = int(time()) + _CAUTIOUS_SECONDS
        if self.mails_per_fetch < _USUAL_FETCH or time() < self._cursor.cautious_until:
            self.fetches = 1
        else:
            affordable = asked / self.mails_per_fetch * _SECONDS_PER_BATCH / max(seconds, 0.001)
            self.fetches = max(min(int(affordable), _MOST_FETCHES), 1)
