"""Mail that a machine sent in answer: auto-replies and bounces."""

import re
from typing import TypedDict

from postbell.mail.addresses import read_addresses
from postbell.mail.charsets import decode_text
from postbell.mail.content import joined_text
from postbell.mail.headers import Fields, decoded_values, first
from postbell.mail.parts import Part

_REPORT_LENGTH = 500_000

_AUTO_REPLY_FIELDS = {"x-autoreply", "x-autorespond", "x-autoresponder", "x-autoreply-from"}
_AUTO_REPLY_SUBJECT = re.compile(
    r"(?:auto(?:matic|mated)?[ -]?(?:reply|response)|out of (?:the )?office(?: auto ?reply| reply)?"
    r"|automatische antwort|abwesenheitsnotiz|réponse automatique|respuesta automática"
    r"|risposta automatica|resposta automática|automatisch antwoord|autosvar|автоматический ответ"
    r"|自動応答|自动回复|自動回覆) ?[:：]",
    re.I,
)
_MAIL_SYSTEM = re.compile(r"mailer-?daemon|post_?master|mail delivery|^<>$")
_FAILURE_SUBJECT = re.compile(
    r"undeliver|(?:not|n't) (?:be )?delivered|non.?deliver|returned mail|failure notice"
    r"|delivery (?:has )?(?:fail|status|error|problem|notification|report)|mail (?:system )?error"
    r"|mail failure|returning message|unzustellbar|non remis|エラー",
    re.I,
)
_NO_FAILURE_SUBJECT = re.compile(r"delay|warning|success|\(relay|^(?:re|fwd?):", re.I)
_RETURNED_MAIL = re.compile(
    r"^(?:(?:received|return-path|dkim-signature|message-id):"
    r"|.{0,40}(?:original (?:message|mail)(?! was)|copy of the|returned message|unsent message))",
    re.I | re.M,
)
_REPORT_FIELD = re.compile(
    r"^(final-recipient|original-recipient|action|status|diagnostic-code)[ \t]*+:"
    r"(.*+(?:\n[ \t].*+)*+)|\n(?=\n)",
    re.I | re.M,
)
_ADDRESS = re.compile(r"(?<![\w.+=-])[\w.+=-]++@[\w-]++(?:\.[\w-]++)++")
_OTHER_PARTY = re.compile(r"^.{0,20}?(?:from|sender|message-id)\s?:.*", re.I | re.M)
_STATUS = re.compile(r"(?<![\d.])[45]\.\d{1,3}\.\d{1,3}(?!\.?\d)")


class Failure(TypedDict):
    address: str
    status: str | None
    diagnostic: str | None


class Bounce(TypedDict):
    recipient: str | None
    status: str | None
    recipients: list[Failure]


def is_auto_reply(fields: Fields, subject: str) -> bool:
    """`Auto-Submitted: auto-generated` alone marks a notification, which answers nothing."""
    return (
        first(fields, "auto-submitted").lower().startswith("auto-replied")
        or not _AUTO_REPLY_FIELDS.isdisjoint(fields)
        or "auto_reply" in (first(fields, "precedence") + first(fields, "x-precedence")).lower()
        or "vacation" in first(fields, "x-apple-action").lower()
        or _AUTO_REPLY_SUBJECT.match(subject) is not None
    )


def read_bounce(fields: Fields, subject: str, parts: list[Part]) -> Bounce | None:
    """Who did not get a mail, and why. A notice of delay or of success is no bounce."""
    reports = [part.content for part in parts if part.content_type.endswith("delivery-status")]
    if reports:
        report = decode_text(b"\n\n".join(reports)[:_REPORT_LENGTH], "")
        if entries := _report_entries(report):
            failures = _failures(entries)
            return _bounce(failures, None) if failures else None

    listed = _addresses(fields, "x-failed-recipients")
    if not listed and not (_is_from_mail_system(fields, parts) and _reports_failure(subject)):
        return None
    text = joined_text([part for part in parts if part.content_type == "text/plain"][:1])
    notice = _RETURNED_MAIL.split(text[:_REPORT_LENGTH], maxsplit=1)[0]
    if failures := _failures(_report_entries(notice)):
        return _bounce(failures, None)
    addresses = listed or _named_in(notice, fields)
    status = _status(notice)
    return _bounce([Failure(address=a, status=status, diagnostic=None) for a in addresses], status)


def _is_from_mail_system(fields: Fields, parts: list[Part]) -> bool:
    sender = first(fields, "from").lower()
    if first(fields, "return-path") == "<>" or _MAIL_SYSTEM.search(sender):
        return True
    returns_mail = any(part.content_type.startswith("message/") for part in parts)
    return returns_mail and "noreply" in sender.replace("-", "")


def _reports_failure(subject: str) -> bool:
    own_words = subject.partition(": ")[0] + ":"  # The returned mail's subject may follow.
    return bool(
        _FAILURE_SUBJECT.search(subject)
        and not _NO_FAILURE_SUBJECT.search(own_words)
        and not _AUTO_REPLY_SUBJECT.match(subject)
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
