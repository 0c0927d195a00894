"""Makes the requests that concern single mails, a batch at a time."""

import logging
import time
from dataclasses import dataclass, field

from postbell.errors import CredentialsRejected, NotYet, PostbellError, Unavailable
from postbell.events import Event
from postbell.http.service import in_parallel
from postbell.mail.errors import UnreadableMail
from postbell.sources.outlook.events import changed, received
from postbell.sources.outlook.folders import Folders
from postbell.sources.outlook.graph import AT_ONCE, Graph, Throttled
from postbell.sources.outlook.state import Errand, Mail, Queue, State

_QUICK_TRIES = 3
"""After so many failures a mail is reported, and tried at growing intervals."""
_LONGEST_PAUSE = 86400
_MOST_BATCH_BYTES = 32_000_000

log = logging.getLogger(__name__)


@dataclass
class _Attempt:
    errand: Errand
    mail: Mail
    is_made: bool = False
    error: PostbellError | None = None
    events: list[Event] = field(default_factory=list)
    """Of a download; none if the mail is gone."""
    folder_id: str | None = None
    """Of a search; None if the mail is gone."""


@dataclass
class Batch:
    events: list[Event]
    error: PostbellError | None
    """What ends the poll, once the events are stored."""


class Errands:
    def __init__(self, graph: Graph, state: State, folders: Folders, page_bytes: int) -> None:
        self._graph = graph
        self._settings = graph.settings
        self._state = state
        self._folders = folders
        # An event may hold a mail's content three times: as text, as `raw` and as attachments.
        self._most_bytes = min(page_bytes // 4, _MOST_BATCH_BYTES)
        self._sizes: list[int] = []
        self._must_stop = False

    def run(self, queue: Queue, errands: list[Errand]) -> Batch:
        """`errands` are the queue's first. If this raises, it has changed nothing."""
        mails = self._state.mails.get_many(errand.mail_id for errand in errands)
        one_each = {errand.mail_id: errand for errand in errands if errand.mail_id in mails}
        attempts = [_Attempt(errand, mails[key]) for key, errand in one_each.items()]
        self._sizes, self._must_stop = [], False
        in_parallel(self._attempt, attempts, AT_ONCE)
        trash_id = self._learn_folders(attempts)

        left = [attempt.errand for attempt in attempts if not attempt.is_made]
        queue.replace_first(len(errands), left)
        events = [event for it in attempts if it.is_made for event in self._record(it, trash_id)]
        return Batch(events, _reason_to_stop(attempts))

    def _attempt(self, attempt: _Attempt) -> None:
        if self._must_stop or sum(self._sizes) > self._most_bytes:
            return
        mail_id = attempt.errand.mail_id
        try:
            if not attempt.mail.is_owed:
                attempt.folder_id = self._graph.folder_of(mail_id)
            elif mime := self._graph.mime(mail_id):
                self._sizes.append(len(mime.raw))
                attempt.events = received(self._settings, mail_id, attempt.mail, mime)
        except PostbellError as error:
            attempt.error, self._must_stop = error, True
        attempt.is_made = not isinstance(attempt.error, NotYet | Throttled | CredentialsRejected)

    def _learn_folders(self, attempts: list[_Attempt]) -> str | None:
        """Returns the id of Deleted Items, if a mail was found in a folder that is not watched."""
        found_in = {it.folder_id for it in attempts if it.folder_id} - self._folders.watched.keys()
        if not all(map(self._folders.path_of, found_in)):
            self._folders.refresh()
        trash = self._folders.well_known("deleteditems") if found_in else None
        return trash.id if trash and trash.id in found_in else None

    def _record(self, attempt: _Attempt, trash_id: str | None) -> list[Event]:
        mail_id, mail = attempt.errand.mail_id, attempt.mail
        if attempt.error:
            events = self._record_failure(attempt.errand, mail, attempt.error)
        elif not mail.is_owed:
            folder_id = None if attempt.folder_id == trash_id else attempt.folder_id
            events = self._record_place(mail_id, mail, folder_id)
        elif events := attempt.events:
            if mail.has_left:
                self._state.new.add([Errand(mail_id)])
            mail.is_owed = mail.has_left = False
        else:
            log.warning("outlook.message_gone account=%s id=%r", self._settings.username, mail_id)
            self._state.mails.drop(mail_id)  # Should it be restored, it is new.
            return []
        self._state.mails.put(mail_id, mail)
        return events

    def _record_failure(self, errand: Errand, mail: Mail, error: PostbellError) -> list[Event]:
        if isinstance(error, UnreadableMail):
            mail.is_owed = False
        else:
            failures = errand.failures + 1
            pause = 0 if failures < _QUICK_TRIES else 60 * 2 ** min(failures, 20)
            due = time.time() + min(pause, _LONGEST_PAUSE)
            self._state.retries.add([Errand(errand.mail_id, failures, due)])
            if failures != _QUICK_TRIES:
                return []
        kind, what = "message_failed", "cannot be read"
        return [changed(self._settings, errand.mail_id, mail, kind, what, error=str(error))]

    def _record_place(self, mail_id: str, mail: Mail, folder_id: str | None) -> list[Event]:
        settings = self._settings
        path = self._folders.path_of(folder_id)
        previous_id, mail.folder_id = mail.folder_id, folder_id if path else None
        if mail.folder_id == previous_id:
            return []
        mail.listing = 0  # Each folder counts its own.
        if not path:
            event = changed(settings, mail_id, mail, "message_deleted", "deleted")
            return [event] if settings.track_deletions else []
        previous, mail.mailbox = mail.mailbox if previous_id else None, path
        what = f"moved from {previous}" if previous else "restored"
        event = changed(settings, mail_id, mail, "message_moved", what, previous_mailbox=previous)
        return [event] if settings.track_moves else []


def _reason_to_stop(attempts: list[_Attempt]) -> PostbellError | None:
    """A mail that fails beside others that pass, or that has failed before, stops nothing."""
    failed = [(it, it.error) for it in attempts if it.error]
    errors = [error for _, error in failed]
    if rejection := next((it for it in errors if isinstance(it, CredentialsRejected)), None):
        return rejection
    if waits := [it for it in errors if isinstance(it, Unavailable) and it.retry_after]:
        return max(waits, key=lambda it: it.retry_after)
    if any(it.is_made and not isinstance(it.error, Unavailable) for it in attempts):
        return None
    return next((error for it, error in failed if not it.errand.failures), None)
