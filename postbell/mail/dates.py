"""The Date field, in its current, obsolete and merely common forms."""

import re
from datetime import UTC, datetime, timedelta, timezone
from email.utils import parsedate_tz

_LONGEST = 200
_COMMENT = re.compile(r"\([^()]*\)?")
_SPACED_COLON = re.compile(r" ?: ?")
_OFFSET = re.compile(r"(?<=:\d\d) ?(?:(?:GMT|UTC?) ?)?([+-])(\d\d?):?(\d\d)?(?: [A-Z]+)?$", re.I)
_HALF_DAY = re.compile(r" (\d\d?)((?::\d\d){1,2}) ?([AP])M\b", re.I)
_WEEKDAY = re.compile(r"^[^\d,]*,")
_USUAL = re.compile(r"[A-Z][a-z]{2}, \d\d? [A-Z][a-z]{2} \d{4} \d\d:\d\d:\d\d [+-]\d{4}")
# The zone names that the standard library lacks and that have one meaning.
_ZONES = {"CET": "+0100", "MET": "+0100", "CEST": "+0200", "MEST": "+0200", "EET": "+0200"}
_ZONES |= {"EEST": "+0300", "MSK": "+0300", "HKT": "+0800", "JST": "+0900", "KST": "+0900"}


def read_date(value: str) -> datetime | None:
    """None unless the moment exists in UTC too. A date without a known zone is taken as UTC."""
    try:
        usual = _USUAL.match(value)
        moment = _internet_date(usual[0]) if usual else _unusual_date(value[:_LONGEST])
        moment.astimezone(UTC)
    except (ValueError, OverflowError, IndexError):
        return None
    return moment


def _internet_date(text: str) -> datetime:
    parsed = parsedate_tz(text)
    if not parsed:
        raise ValueError("not a date")
    year, month, day, hour, minute, second = parsed[:6]
    if 100 <= year < 1000:  # Years since 1900 (RFC 5322, section 4.3).
        year += 1900
    zone = timezone(timedelta(seconds=parsed[9] or 0))
    return datetime(year, month, day, hour, minute, 59 if second == 60 else second, tzinfo=zone)


def _unusual_date(value: str) -> datetime:
    text = _SPACED_COLON.sub(":", " ".join(_COMMENT.sub(" ", value).replace('"', "").split()))
    text = _OFFSET.sub(lambda zone: f" {zone[1]}{zone[2]:0>2}{zone[3] or '00'}", text)
    text = _HALF_DAY.sub(_full_day, text)
    rest, _, zone = text.rpartition(" ")
    if zone.upper() in _ZONES:
        text = f"{rest} {_ZONES[zone.upper()]}"
    try:
        moment = datetime.fromisoformat(re.sub(r" (?=[+-]\d{4}$)| (?:UTC|GMT)$", "", text))
    except ValueError:
        has_month = re.match(r"[A-Za-z]+ \d", text)
        return _internet_date(text if has_month else _WEEKDAY.sub("", text))
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _full_day(clock: re.Match[str]) -> str:
    return f" {int(clock[1]) % 12 + (12 if clock[3] in 'pP' else 0)}{clock[2]}"
