"""Drives the source as the poll task does. It drops no repeats, so that tests see them."""

from contextlib import closing

import msgspec

from postbell.sources.base import Poll
from postbell.sources.imap.settings import ImapSettings
from postbell.sources.imap.source import ImapSource


def mail(subject, size=0):
    """A mail whose every line names its subject, so that a mix-up of bytes shows."""
    line = f"Text of {subject}.\r\n".encode()
    header = f"From: ada@example.org\r\nSubject: {subject}\r\nMessage-ID: <{subject}@example.org>"
    return header.encode() + b"\r\n\r\n" + line * (size // len(line) + 1)


def mails(*subjects):
    return [mail(subject) for subject in subjects]


def numbered(first, last):
    return [str(number) for number in range(first, last + 1)]


class Rig:
    def __init__(self, **settings):
        self.settings = {"type": "imap", "host": "127.0.0.1"} | settings
        self.cursor = None
        self.saved = {}
        self.pages = []
        self.events = []

    @property
    def source(self):
        return ImapSource("test", ImapSettings(**self.settings))

    def get(self, keys):
        return [self.saved.get(key) for key in keys]

    def poll(self, pages=None, *, warn=True, after_page=None, login_timeout=None):
        """Return the subjects of the mail delivered. `warn` says that the turn ends, as it will."""
        poll = Poll(self.cursor, self, login_timeout, last_page=warn and pages == 1)
        start = len(self.events)
        with closing(self.source.poll(poll)) as found:
            for count, page in enumerate(found, 1):
                self.store(page)
                if after_page:
                    after_page(page)
                if count == pages:
                    break
                poll.last_page = warn and count + 1 == pages
        return _subjects(self.events[start:])

    def store(self, page):
        self.cursor = msgspec.json.decode(msgspec.json.encode(page.cursor))
        self.saved |= page.snapshots
        self.pages.append(page)
        self.events += page.events

    @property
    def subjects(self):
        return _subjects(self.events)

    @property
    def failed(self):
        return [e.data["uid"] for e in self.events if e.event_type == "imap.message_failed"]

    @property
    def problem(self):
        return self.pages[-1].problem


def _subjects(events):
    return [e.data["subject"] for e in events if e.event_type == "imap.message_received"]
