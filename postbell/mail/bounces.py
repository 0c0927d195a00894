"""Notices that a mail was not delivered."""

import re
from typing import TypedDict

from postbell.mail.addresses import read_addresses
from postbell.mail.auto_replies import has_auto_reply_prefix
from postbell.mail.charsets import decode_text
from postbell.mail.content import BODY_TYPES, joined_text
from postbell.mail.headers import Fields, decoded_values, first
from postbell.mail.parts import Part
from postbell.mail.plain_text import html_to_text

_REPORT_LENGTH = 500_000
_OPENING_LENGTH = 500

_DAEMON = re.compile(r"mailer-?daemon|mdaemon@|mail delivery (?:sub)?system")
_MAIL_SYSTEM = re.compile(rf"{_DAEMON.pattern}|post_?master|mail delivery service|<>$")
_FAILURE = re.compile(
    r"undeliver|(?:not|n't) (?:be )?(?:able to )?deliver|unable to deliver|non.?deliver"
    r"|returned mail|returning message|been returned|fail(?:ure|ed) (?:notice|delivery|mail)"
    r"|delivery (?:has )?(?:fail|status|error|problem|notification|report)|user unknown"
    r"|mail (?:system )?(?:error|fail)|automatically rejected|unzustellbar|non remis"
    r"|エラー|失败|退信",
    re.I,
)
_NO_FAILURE = re.compile(r"delay|warning|success|\(relay|^re:", re.I)
_FORWARD = re.compile(r"(?:fwd?|wg|tr|rv):", re.I)
_RETURNED_MAIL = re.compile(
    r"^(?:(?:received|return-path|dkim-signature|message-id):"
    r"|.{0,40}(?:original (?:message|mail)(?! was)|copy of the|returned message|unsent message))",
    re.I | re.M,
)
_REPORT_FIELD = re.compile(
    r"^(final-recipient|original-recipient|action|status|diagnostic-code)[ \t]*+:"
    r"(.*+(?>\n[ \t].*+)*+)|\n(?=\n)",
    re.I | re.M,
)
_ADDRESS = re.compile(r"(?<![\w.+=-])(?:SMTP=)?([\w.+=-]++@[\w-]++(?>\.[\w-]++)++)")
_OTHER_PARTY = re.compile(r"^.{0,20}?(?:from|sender|message-id)\s?:.*", re.I | re.M)
_QUOTED_FIELD = re.compile(r"^[ \t]*+(?:to|cc|subject):.*+", re.I | re.M)
_STATUS = re.compile(r"(?<![\d.])[45]\.\d{1,3}\.\d{1,3}(?!\.?\d)")


class Failure(TypedDict):
    address: str
    status: str | None
    diagnostic: str | None


class Bounce(TypedDict):
    recipient: str | None
    status: str | None
    recipients: list[Failure]


def read_bounce(fields: Fields, subject: str, parts: list[Part]) -> Bounce | None:
    """Who did not get a mail, and why. A notice of delay or of success is no bounce."""
    if _FORWARD.match(subject) and not _is_from_mail_system(fields, parts):
        return None
    reports = [part.content for part in parts if part.content_type.endswith("delivery-status")]
    if reports:
        report = decode_text(b"\n\n".join(reports)[:_REPORT_LENGTH], "")
        if entries := _report_entries(report):
            failures = _failures(entries)
            return _bounce(failures, None) if failures else None

    listed = _addresses(fields, "x-failed-recipients")
    if not listed and not _is_from_mail_system(fields, parts):
        return None
    notice = _notice(parts)
    if not listed and not _reports_failure(fields, subject, notice):
        return None
    if failures := _failures(_report_entries(notice)):
        return _bounce(failures, None)
    # A notice may quote everyone the mail went to, before it names those who did not get it.
    addresses = listed or _named_in(_QUOTED_FIELD.sub("", notice), fields)
    addresses = addresses or _named_in(notice, fields)
    status = _status(notice)
    return _bounce([Failure(address=a, status=status, diagnostic=None) for a in addresses], status)


def _is_from_mail_system(fields: Fields, parts: list[Part]) -> bool:
    origin = f"{first(fields, 'from')} {first(fields, 'return-path')}".strip().lower()
    if _MAIL_SYSTEM.search(origin):
        return True
    return "noreply" in origin.replace("-", "") and any(
        part.content_type.startswith("message/") for part in parts
    )


def _notice(parts: list[Part]) -> str:
    """The mail system's own words, without the mail that it returns."""
    for part in parts:
        if part.content_type in BODY_TYPES and (text := joined_text([part])[:_REPORT_LENGTH]):
            if part.content_type == "text/html":
                text, _ = html_to_text(text)
            return _RETURNED_MAIL.split(text, maxsplit=1)[0]
    return ""


def _reports_failure(fields: Fields, subject: str, notice: str) -> bool:
    own_words = subject.partition(": ")[0] + ":"  # The returned mail's subject may follow.
    if _NO_FAILURE.search(own_words) or has_auto_reply_prefix(subject):
        return False
    if _FAILURE.search(subject):
        return True
    # The text decides only for a daemon: an auto-reply has an empty return path too.
    opening = notice[:_OPENING_LENGTH]
    return bool(
        _DAEMON.search(first(fields, "from").lower())
        and _FAILURE.search(opening)
        and not _NO_FAILURE.search(opening)
    )


def _report_entries(report: str) -> list[dict[str, str]]:
    """The per-recipient blocks of a delivery status notification (RFC 3464)."""
    entries: list[dict[str, str]] = [{}]
    for name, value in _REPORT_FIELD.findall(report.replace("\r", "")):
        name = name.lower()
        # A repeated field starts a block too, because some servers leave out the blank line.
        if entries[-1] and (not name or name in entries[-1]):
            entries.append({})
        if name:
            entries[-1][name] = " ".join(value.split())
    return [entry for entry in entries if _recipient(entry)]


def _recipient(entry: dict[str, str]) -> str:
    final, original = entry.get("final-recipient", ""), entry.get("original-recipient", "")
    typed = final if "@" in final else original or final
    return typed.split(";", 1)[-1].strip("<> ")


def _failures(entries: list[dict[str, str]]) -> list[Failure]:
    return [
        Failure(
            address=_recipient(entry),
            status=_status(entry.get("status", "")) or _status(entry.get("diagnostic-code", "")),
            diagnostic=entry.get("diagnostic-code", "").split(";", 1)[-1].strip() or None,
        )
        for entry in entries
        if not entry.get("action", "").lower().startswith(("del", "relayed", "expanded"))
    ]


def _addresses(fields: Fields, name: str) -> list[str]:
    values = decoded_values(fields, name, "")
    return [address for value in values for address, _ in read_addresses(value)]


def _named_in(notice: str, fields: Fields) -> list[str]:
    """The addresses in a notice's text, other than those of its own sender and recipient."""
    parties = {a.lower() for a in _addresses(fields, "from") + _addresses(fields, "to")}
    return [
        address
        for address in dict.fromkeys(_ADDRESS.findall(_OTHER_PARTY.sub("", notice)))
        if address.lower() not in parties and not _MAIL_SYSTEM.match(address.lower())
    ]


def _status(text: str) -> str | None:
    code = _STATUS.search(text)
    return code[0] if code else None


def _bounce(failures: list[Failure], status: str | None) -> Bounce:
    if not failures:
        return Bounce(recipient=None, status=status, recipients=[])
    leading = failures[0]
    return Bounce(recipient=leading["address"], status=leading["status"], recipients=failures)
