"""Out-of-office notices and other answers that a machine wrote."""

import re

from postbell.mail.headers import Fields, first

_MARKER_FIELDS = ("x-autoreply", "x-autorespond", "x-autoresponder", "x-autoreply-from")
_AUTOMATIC = (
    r"auto(?:matic|mated)?[ -]?(?:reply|response)|automatische antwort|abwesenheitsnotiz"
    r"|réponse automatique|respuesta automática|risposta automatica|resposta automática"
    r"|automatisch antwoord|autosvar|automatiskt? svar|automaattinen vastaus"
    r"|automatyczna odpowiedź|odpowiedź automatyczna|automatická odpověď|automatikus válasz"
    r"|otomatik yanıt|автоматический ответ|автоответ|自動応答|自動返信|自动回复|自动答复|自動回覆"
    r"|자동 회신"
)
_ABSENT = r"out of (?:the )?office"
_SUBJECT_PREFIX = re.compile(
    rf"\[?(?:{_ABSENT} )?(?:{_AUTOMATIC}) ?[:：\]]|{_ABSENT} reply:|auto: .{{0,100}} is {_ABSENT}",
    re.I,
)
# People write these too, so they count only where the header shows a machine.
_SUBJECT_HINT = re.compile(rf"{_ABSENT}|{_AUTOMATIC}", re.I)


def is_auto_reply(fields: Fields, subject: str) -> bool:
    """`Auto-Submitted: auto-generated` alone marks a notification, which answers nothing."""
    if _is_marked(fields):
        return True
    if "list-id" in fields or "list-unsubscribe" in fields:
        return False
    if has_auto_reply_prefix(subject):
        return True
    return _is_from_machine(fields) and _SUBJECT_HINT.match(subject) is not None


def has_auto_reply_prefix(subject: str) -> bool:
    return _SUBJECT_PREFIX.match(subject) is not None


def _is_marked(fields: Fields) -> bool:
    return (
        "auto-replied" in first(fields, "auto-submitted").lower()
        or "auto_reply" in (first(fields, "precedence") + first(fields, "x-precedence")).lower()
        or "vacation" in first(fields, "x-apple-action").lower()
        or any(
            first(fields, name).lower() not in ("no", "false", "0")
            for name in fields.keys() & _MARKER_FIELDS
        )
    )


def _is_from_machine(fields: Fields) -> bool:
    return (
        "auto-" in first(fields, "auto-submitted").lower()
        or first(fields, "return-path") == "<>"
        or first(fields, "precedence").lower() in ("bulk", "junk")
        or "x-auto-response-suppress" in fields
    )
