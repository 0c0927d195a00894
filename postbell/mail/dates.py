"""The Date field, in its current, obsolete and merely common forms."""

import re
from datetime import UTC, datetime, timedelta, timezone

from postbell.mail.headers import decode_words

_LONGEST = 200
_USUAL = re.compile(
    r"(?:\w{3}, )?(\d\d?)[ -](\w{3})[ -]([12]\d{3}) ([\d:]{8}) ([+-]\d{4})(?: \(\w+\))?", re.A
)
_COMMENT = re.compile(r"\([^()]*\)?")
_CLOCK = re.compile(
    r"(?<![\d.])(\d\d?) *[:.] *(\d\d?)(?: *[:.] *(\d\d?)(?:\.\d+)?)?(?!\.?\d)(?: ?([ap])m\b)?"
)
_OFFSET = re.compile(r"([+-]) ?(\d\d?):?(\d\d)?(?!\d)|(?<!\d)(0\d|1[0-4])([0-4][05])\s*$")
_WORD = re.compile(r"[a-z]+")
_NUMBER = re.compile(r"\d+")
_MONTH_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES.split(), 1)}
_MONTH_DIGITS = {name: f"{number:02}" for name, number in _MONTHS.items()}
# Hours east of UTC: the names of RFC 5322, and others with one usual meaning.
_ZONES = {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONES |= {"ast": -4, "adt": -3, "bst": 1, "cet": 1, "met": 1, "cest": 2, "mest": 2, "eet": 2}
_ZONES |= {"eest": 3, "msk": 3, "hkt": 8, "sgt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11}


def read_date(value: str) -> datetime | None:
    """None unless the moment exists in UTC too. A date without a known zone is taken as UTC."""
    try:
        moment = _usual_moment(value) or _moment(
            _COMMENT.sub(" ", decode_words(value[:_LONGEST]).lower())
        )
        moment.astimezone(UTC)
    except (ValueError, OverflowError):
        return None
    return moment


def _usual_moment(value: str) -> datetime | None:
    """The form that nearly all mail has, and IMAP's, at a quarter of the cost."""
    usual = _USUAL.fullmatch(value)
    if not usual:
        return None
    day, month, year, clock, zone = usual.groups()
    try:
        return datetime.fromisoformat(
            f"{year}-{_MONTH_DIGITS[month.lower()]}-{day.zfill(2)}T{clock}{zone}"
        )
    except (KeyError, ValueError):
        return None


def _moment(text: str) -> datetime:
    """The clock divides the text: the zone follows it, and the day is in what remains."""
    clock = _CLOCK.search(text)
    if not clock:
        return datetime(*_day(text), tzinfo=UTC)
    hour, minute, second = int(clock[1]), int(clock[2]), int(clock[3] or 0)
    if clock[4]:
        hour = hour % 12 + (12 if clock[4] == "p" else 0)
    rest = text[clock.end() :]
    day = _day(f"{text[: clock.start()]} {_OFFSET.sub(' ', rest)}")
    return datetime(*day, hour, minute, 59 if second == 60 else second, tzinfo=_zone(rest))


def _zone(text: str) -> timezone:
    if offset := _OFFSET.search(text):
        minutes = int(offset[2] or offset[4]) * 60 + int(offset[3] or offset[5] or 0)
        return timezone(timedelta(minutes=-minutes if offset[1] == "-" else minutes))
    hours = next((_ZONES[word] for word in _WORD.findall(text) if word in _ZONES), 0)
    return timezone(timedelta(hours=hours))


def _day(text: str) -> tuple[int, int, int]:
    """Year, month and day. `1/2/2027` has two readings, and gets neither."""
    numbers = _NUMBER.findall(text)
    months = [_MONTHS[word[:3]] for word in _WORD.findall(text) if word[:3] in _MONTHS]
    if not months:
        year, month, day = numbers[:3]
        if len(year) != 4:
            raise ValueError("the year is not first")
        return int(year), int(month), int(day)
    day, year = numbers[:2]
    if len(day) == 4:
        day, year = year, day
    # The last name, since a weekday such as "mardi" can look like a month.
    return _full_year(int(year)), months[-1], int(day)


def _full_year(year: int) -> int:
    """Years of two or three digits (RFC 5322, section 4.3)."""
    return year if year >= 1000 else year + (2000 if year < 50 else 1900)
