"""Turns the `mailbox` setting into the server's mailboxes."""

import re
from fnmatch import fnmatchcase
from unicodedata import normalize

from postbell.sources.imap.errors import MailboxFailed, Refused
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


def look_up(session: Session, name: str) -> Mailbox | None:
    """The listed mailbox with this name or special use."""
    for fresh in (False, True):
        listed = _selectable(session.mailboxes(fresh=fresh))
        if found := [mailbox for mailbox in _match(name, listed) if mailbox in listed]:
            return found[0]
    return None


def find_or_create(session: Session, name: str) -> Mailbox:
    """The mailbox under the name that the server lists, so that it compares with watched ones."""
    if found := look_up(session, name):
        return found
    if name.startswith("\\"):
        raise MailboxFailed(f"No mailbox has the special use {name}; give `move` a name.")
    delimiter = next((mailbox.delimiter for mailbox in session.mailboxes(fresh=False)), "/")
    wanted = Mailbox.named(normalize("NFC", name).replace("/", delimiter))
    try:
        session.create(wanted)
        reason = "The server does not list it."
    except Refused as error:
        reason = str(error)
    # A server that ignores case refuses to create a name that it lists in other letters.
    if found := look_up(session, name) or _in_any_case(session, wanted.name):
        return found
    raise MailboxFailed(f"There is no mailbox {name} to move to, and creating it failed. {reason}")


def is_same(session: Session, mailbox: Mailbox, listed: Mailbox) -> bool:
    """Whether `mailbox`, which may be spelled as in the config, is this listed one."""
    found = look_up(session, mailbox.name) or _in_any_case(session, mailbox.name) or mailbox
    return found.name == listed.name


def _in_any_case(session: Session, name: str) -> Mailbox | None:
    listed = _selectable(session.mailboxes(fresh=False))
    return next((each for each in listed if each.name.casefold() == name.casefold()), None)


def _selectable(listed: list[Mailbox]) -> list[Mailbox]:
    return [mailbox for mailbox in listed if not mailbox.flags & _NOT_SELECTABLE]


def _match_all(patterns: tuple[str, ...], listed: list[Mailbox]) -> tuple[list[Mailbox], list[str]]:
    selectable = _selectable(listed)
    found: dict[str, Mailbox] = {}
    unmatched = []
    for pattern in patterns:
        matches = _match(pattern, selectable)
        found |= {mailbox.name: mailbox for mailbox in matches}
        if not matches:
            unmatched.append(pattern)
    # A server that ignores case would open one mailbox under two spellings.
    names = {each.name for each in selectable}
    taken = {name.casefold() for name in found.keys() & names}
    once = [each for name, each in found.items() if name in names or name.casefold() not in taken]
    return once, unmatched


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
