"""The commands that change mail. Each names its UIDs, so that no other mail is ever touched."""

from collections.abc import Sequence

from postbell.sources.imap.connection import quote
from postbell.sources.imap.errors import MailboxFailed, Refused
from postbell.sources.imap.replies import Mailbox, Opened
from postbell.sources.imap.session import Session

_DELETED = "\\Deleted"


class Changes:
    """Changes the mailbox that the session has selected. Raises unless the change was made."""

    def __init__(self, session: Session, opened: Opened) -> None:
        self._session = session
        self._permanent = opened.permanent_flags

    def add_flags(self, uids: Sequence[int], flags: Sequence[str]) -> None:
        if not uids or not flags:
            return
        for flag in flags:
            self._require_permanent(flag)
        self._session.change(b"UID STORE %s +FLAGS.SILENT (%s)" % (_set(uids), _words(flags)))
        # Servers say OK to a STORE that the user's rights do not allow.
        wanted = {flag.lower() for flag in flags}
        now = self._session.fetch(_set(uids).decode(), "FLAGS")
        for uid in now.keys() & uids:
            if (has := now[uid].flags) is not None and not wanted <= set(map(str.lower, has)):
                raise Refused(f"The server did not set {' '.join(flags)}; check the user's rights.")

    def delete(self, uids: Sequence[int]) -> None:
        if not uids:
            return
        self._require_expunge()
        self.add_flags(uids, [_DELETED])
        self._session.change(b"UID EXPUNGE " + _set(uids))
        if self._session.search([(uid, uid) for uid in sorted(uids)]):
            raise Refused("The server did not remove the mail; check the user's rights.")

    def move(self, uids: Sequence[int], target: Mailbox) -> None:
        if not uids:
            return
        arguments = b"%s %s" % (_set(uids), quote(target.encoded))
        if b"MOVE" in self._session.capabilities:
            self._session.change(b"UID MOVE " + arguments)
        else:
            self._require_expunge()
            self._session.change(b"UID COPY " + arguments)
            self.delete(uids)

    def _require_expunge(self) -> None:
        if b"UIDPLUS" not in self._session.capabilities:
            raise MailboxFailed(
                "The server lacks UIDPLUS, so it cannot remove one mail without removing all that "
                "are marked \\Deleted. Use `seen` or `flag`, or `move` if the server has MOVE."
            )
        self._require_permanent(_DELETED)

    def _require_permanent(self, flag: str) -> None:
        names = {flag.lower()} if flag.startswith("\\") else {flag.lower(), "\\*"}
        if self._permanent is not None and not names & self._permanent:
            raise MailboxFailed(f"The mailbox cannot keep {flag}: it is not in PERMANENTFLAGS.")


def _set(uids: Sequence[int]) -> bytes:
    return b",".join(b"%d" % uid for uid in sorted(uids))


def _words(flags: Sequence[str]) -> bytes:
    return " ".join(flags).encode()
