"""How much mail is asked for at once.

A FETCH holds at most `batch_size` mails, but several can be sent together (RFC 3501, section 5.5).
They then share one round trip to the server, and their mails one commit.
"""

from time import time

from postbell.sources.imap.cursor import MailboxCursor
from postbell.sources.imap.session import Session

FETCH_BYTES = 4 * 2**20
_MOST_FETCHES = 9
_LONGEST_STRIDE = 3
_SECONDS_PER_BATCH = 0.5
_DISTANT_SECONDS = 0.02
_USUAL_FETCH = 50
"""A lower `batch_size` is meant for a weak server, which gets one command at a time."""
_CAUTIOUS_SECONDS = 3600


class Pace:
    """Starts with one FETCH, and goes on with as many as the server answers in a moment."""

    def __init__(self, session: Session, cursor: MailboxCursor, page_bytes: int) -> None:
        self._session = session
        self._cursor = cursor
        self._page_bytes = page_bytes
        self._fetches = 1

    @property
    def most_mails(self) -> int:
        return self._fetches * self._session.mails_per_fetch

    @property
    def most_bytes(self) -> int:
        """More costs memory, and gains only where there is a long round trip to fill."""
        most = FETCH_BYTES
        if self._is_distant:
            most *= self._stride
        return min(most, self._page_bytes)

    @property
    def window(self) -> int:
        """How many mails to list at once. None flows while a list is made."""
        # A new list costs several round trips, so a distant server is asked for a long one at once.
        stride = (
            _LONGEST_STRIDE if self._is_distant and not self._must_be_gentle() else self._stride
        )
        return self._session.within_limit(self._session.window * stride)

    def note(self, asked: int, missing: int, seconds: float) -> None:
        """Learn from a batch: how many mails it had, how many did not come, and its duration."""
        per_fetch = self._session.mails_per_fetch
        if asked > per_fetch and missing >= per_fetch:
            # The server may have ignored a command, and each further try could cost a timeout.
            self._cursor.cautious_until = int(time()) + _CAUTIOUS_SECONDS
        if self._must_be_gentle():
            self._fetches = 1
        else:
            affordable = asked / per_fetch * _SECONDS_PER_BATCH / max(seconds, 0.001)
            self._fetches = max(min(int(affordable), _MOST_FETCHES), 1)

    @property
    def _stride(self) -> int:
        return max(self._fetches * _LONGEST_STRIDE // _MOST_FETCHES, 1)

    @property
    def _is_distant(self) -> bool:
        return self._session.round_trip > _DISTANT_SECONDS

    def _must_be_gentle(self) -> bool:
        # The daily limit is checked between batches, so those must be small beside it.
        limit = self._session.settings.daily_download_limit
        return (
            self._session.mails_per_fetch < _USUAL_FETCH
            or (limit is not None and limit < 100 * FETCH_BYTES)
            or time() < self._cursor.cautious_until
        )
