"""Turns the `mailbox` setting into the server's mailboxes."""

import re
from fnmatch import fnmatchcase
from unicodedata import normalize

from postbell.sources.imap.replies import Mailbox
from postbell.sources.imap.session import Session

_NOT_SELECTABLE = {"\\noselect", "\\nonexistent"}


def find_mailboxes(session: Session) -> tuple[list[Mailbox], list[str]]:
    """The mailboxes to read, and the globs and special uses that match none."""
    patterns = session.settings.mailbox
    if all(pattern.upper() == "INBOX" for pattern in patterns):
        return [Mailbox.named("INBOX")], []
    has_glob = any("*" in pattern for pattern in patterns)
    mailboxes, unmatched = _match_all(patterns, session.mailboxes(fresh=has_glob))
    if unmatched and not has_glob:
        return _match_all(patterns, session.mailboxes(fresh=True))
    return mailboxes, unmatched


def _match_all(patterns: tuple[str, ...], listed: list[Mailbox]) -> tuple[list[Mailbox], list[str]]:
    selectable = [mailbox for mailbox in listed if not mailbox.flags & _NOT_SELECTABLE]
    found: dict[str, Mailbox] = {}
    unmatched = []
    for pattern in patterns:
        matches = _match(pattern, selectable)
        found |= {mailbox.name: mailbox for mailbox in matches}
        if not matches:
            unmatched.append(pattern)
    return list(found.values()), unmatched


def _match(pattern: str, mailboxes: list[Mailbox]) -> list[Mailbox]:
    if pattern.startswith("\\"):
        return [mailbox for mailbox in mailboxes if pattern.lower() in mailbox.flags]
    if exact := [mailbox for mailbox in mailboxes if mailbox.name == pattern]:
        return exact
    # Only `*` is special: Gmail's names start with "[Gmail]".
    glob = re.sub(r"[\[?]", r"[\g<0>]", normalize("NFC", pattern))
    glob = re.sub(r"(?i)\Ainbox\b", "INBOX", glob)
    matches = [
        mailbox
        for mailbox in mailboxes
        if any(
            fnmatchcase(normalize("NFC", name), glob)
            for name in (mailbox.name, mailbox.name.replace(mailbox.delimiter, "/"))
        )
    ]
    # A server may open a mailbox that it does not list, such as a shared one.
    return matches if matches or "*" in pattern else [Mailbox.named(pattern)]
