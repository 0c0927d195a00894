"""Follows each folder's delta, and notes which mail must be downloaded or looked for."""

from postbell.errors import Unavailable
from postbell.events import Event
from postbell.sources.outlook.events import changed
from postbell.sources.outlook.graph import Delta, Expired, Graph, MessageItem
from postbell.sources.outlook.state import Errand, FolderState, Mail, State


class Listing:
    """One folder, for one turn. A call that fails leaves the state as it was."""

    def __init__(self, graph: Graph, state: State, folder_id: str, path: str) -> None:
        self._graph = graph
        self._settings = graph.settings
        self._state = state
        self.folder_id = folder_id
        self.path = path
        self._folder = state.folders.get(folder_id) or FolderState()
        self._followed: set[str | None] = set()
        self.has_more = True
        self.had_news = False

    def read_page(self) -> list[Event]:
        folder = self._folder
        delta = self._next_page()
        mails = self._state.mails.get_many(item.id for item in delta.items)
        events = []
        for item in delta.items:
            if item.removed is None:
                events += self._note(item, mails)
            elif mail := mails.get(item.id):
                self._note_departure(item.id, mail)
        if delta.is_last:
            if folder.is_listing and folder.listing and self._settings.follows_mail:
                for mail_id, mail in self._state.mails.items():
                    if mail.listing != folder.listing:
                        self._note_departure(mail_id, mail)
            folder.is_listing, folder.was_listed = False, True
        folder.link = delta.link
        self._state.folders.put(self.folder_id, folder)
        self.has_more = not delta.is_last
        self.had_news = bool(delta.items) or self.has_more
        return events

    def _next_page(self) -> Delta[MessageItem]:
        folder = self._folder
        try:
            return self._follow(folder.link)
        except Expired:
            if None in self._followed:  # Listing it again at once would never end.
                raise
        self._followed.clear()
        delta = self._follow(None)
        folder.listing += 1
        folder.is_listing = True
        return delta

    def _follow(self, link: str | None) -> Delta[MessageItem]:
        if link in self._followed:
            raise Unavailable(f"{self._graph.vendor}'s pages go round in a circle.")
        self._followed.add(link)
        return self._graph.messages(self.folder_id, link)

    def _note(self, item: MessageItem, mails: dict[str, Mail]) -> list[Event]:
        """New, changed and moved mail look alike in a delta; only the id tells them apart."""
        mail = mails[item.id] = mails.get(item.id) or self._admit(item)
        if mail.folder_id != self.folder_id and self._settings.follows_mail and not mail.is_owed:
            self._state.new.add([Errand(item.id)])  # An item may be a late one, so ask.
        else:
            mail.folder_id, mail.mailbox = self.folder_id, self.path
            mail.listing = self._folder.listing
        events = self._note_flags(item, mail)
        self._state.mails.put(item.id, mail)
        return events

    def _admit(self, item: MessageItem) -> Mail:
        received_at, message_id = item.received_date_time, item.internet_message_id
        mail = Mail(self.folder_id, self.path, received_at, message_id, item.flags([]))
        is_backfill = not self._folder.was_listed
        if not (is_backfill and received_at and received_at.timestamp() < self._cutoff):
            mail.is_owed = True
            (self._state.backlog if is_backfill else self._state.new).add([Errand(item.id)])
        return mail

    @property
    def _cutoff(self) -> float:
        settings = self._settings
        since = settings.since.timestamp() if settings.since else float("-inf")
        return since if settings.start_from_beginning else max(since, self._state.cursor.first_poll)

    def _note_flags(self, item: MessageItem, mail: Mail) -> list[Event]:
        before, mail.flags = mail.flags, item.flags(mail.flags)
        if mail.flags == before or mail.is_owed or not self._settings.track_flags:
            return []
        added = [flag for flag in mail.flags if flag not in before]
        removed = [flag for flag in before if flag not in mail.flags]
        what = " ".join([f"+{flag}" for flag in added] + [f"-{flag}" for flag in removed])
        details = {"added": added, "removed": removed}
        return [changed(self._settings, item.id, mail, "flags_changed", what, **details)]

    def _note_departure(self, mail_id: str, mail: Mail) -> None:
        """Graph words a move out of the folder just like a deletion."""
        if mail.folder_id != self.folder_id or not self._settings.follows_mail:
            return
        if mail.is_owed:
            mail.has_left = True
            self._state.mails.put(mail_id, mail)
        else:
            self._state.new.add([Errand(mail_id)])
