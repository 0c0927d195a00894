"""The ways an IMAP command fails, and what a server's refusal means."""

import re

from postbell.errors import Unavailable


class CommandFailed(Unavailable):
    """May be the fault of one mailbox or message. A plain `Unavailable` stops the whole account."""


class Refused(CommandFailed):
    """The server answered NO or BAD. The connection is still good."""


class NotUnderstood(Refused):
    """The server answered BAD. A plainer form of the command may work."""


class ConnectionLost(CommandFailed):
    """The connection ended, and says nothing by itself about any message."""


class TimedOut(ConnectionLost):
    """The command passed its deadline."""


class Garbled(CommandFailed):
    """The reply broke IMAP's framing, so none of it can be trusted."""


class Oversized(Garbled):
    """The reply is far larger than what was asked for."""


class MailboxFailed(Unavailable):
    """One mailbox cannot be read for now. The account's others go on."""


class Outage(MailboxFailed):
    """Other mail fails too, so no one message is to blame."""


class Renumbered(MailboxFailed):
    """The open mailbox got a new UIDVALIDITY, so the UIDs in hand mean nothing."""


_SUGGESTED_BACKOFF = re.compile(r"Backoff Time: *(\d{1,9}) *milliseconds", re.I)
_ACCOUNT_LIMITS = (
    (
        r"\[OVERQUOTA\]|exceeded command or bandwidth",
        3600,
        "the account is over its quota, which can last a day; lower `daily_download_limit`",
    ),
    (
        r"authenticated but not connected",
        60,
        "the user lacks rights to this mailbox, `username` names the wrong one, IMAP is disabled "
        "for it, or the server is under load",
    ),
    (
        r"too many (\w+ )?connections|maximum number of connections",
        0,
        "the account has too many connections; close other mail programs",
    ),
    (
        r"throttl|rate limit|too many (requests|commands)|Server Unavailable\. \d",
        60,
        "the server is throttling this account; a longer `freq` may help",
    ),
)


def raise_if_account_limited(host: str, said: str) -> None:
    """Raise if the server's words are about the whole account, and not about the command."""
    for pattern, pause, advice in _ACCOUNT_LIMITS:
        if re.search(pattern, said, re.I):
            suggested = _SUGGESTED_BACKOFF.search(said)
            raise Unavailable(
                f'{host} said "{said}": {advice}.',
                retry_after=min(int(suggested[1]) / 1000, 86400) if suggested else pause,
            )
