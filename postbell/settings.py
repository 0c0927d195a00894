"""The base of every connector's settings, and the value types that they share."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import SplitResult, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_DURATION_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)[\s,]*(?:and\s+)?")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:\.\d+)?)")
_DAY_FORMS = (
    *("%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_SECONDS_PER_UNIT = {
    unit: seconds
    for seconds, units in [
        (0.001, "ms msec msecs millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d dy dys day days"),
        (604800, "w wk wks week weeks"),
    ]
    for unit in units.split()
}
_LONGEST_DURATION = 100 * 365 * 86400
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgt])(i?))?(?:b|bytes?)?")
_LARGEST_SIZE = 2**53


class Null(str):
    """An unquoted `null`, `~` or nothing at all: no value, unless its key needs that text."""


def _seconds_in(text: str) -> float:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3])
    seconds, position = 0.0, 0
    while (part := _DURATION_PART.match(text, position)) and part[2] in _SECONDS_PER_UNIT:
        seconds += float(part[1]) * _SECONDS_PER_UNIT[part[2]]
        position = part.end()
    if not text or position < len(text):
        raise ValueError("must be a duration such as 90, 500ms, 5m, 1h30m or 2 days")
    return seconds


def parse_duration(value: object) -> float:
    """Read a length of time, zero or more, as seconds."""
    text = str(value).strip().lower()
    if text.startswith("-"):
        raise ValueError("must not be negative")
    seconds = _seconds_in(text)
    if seconds > _LONGEST_DURATION:
        raise ValueError("must be at most 100 years")
    return seconds


def _positive_duration(value: object) -> float:
    seconds = parse_duration(value)
    if seconds < 0.001:
        raise ValueError("must be longer than zero (1ms at least)")
    return seconds


def _byte_size(value: object) -> int:
    size = _SIZE.fullmatch(str(value).strip().lower())
    if not size:
        raise ValueError("must be a size such as 100MB, 1 GB or 512 KiB")
    number, prefix, binary = size.groups()
    unit = (1024 if binary else 1000) ** ("kmgt".index(prefix) + 1) if prefix else 1
    if not 1 <= float(number) * unit <= _LARGEST_SIZE:
        raise ValueError("must be between 1 byte and 9000 TB")
    return round(float(number) * unit)


def _local_day(text: str) -> datetime:
    """A spreadsheet saves a date in its own form, however it was typed."""
    days = set()
    for form in _DAY_FORMS:
        with suppress(ValueError):
            days.add(datetime.strptime(text, form))
    if len(days) == 1:
        return days.pop()
    cause = "day and month could be either way round" if days else "is not a date"
    raise ValueError(f"{cause}; write it as 2026-01-31 or 2026-01-31T09:00:00+01:00")


def _moment(value: object) -> datetime:
    # Pydantic would read "2026" as a number of seconds since 1970.
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        moment = _local_day(str(value))
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _beside_config(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or value == "" or "\0" in str(value):
        raise ValueError("must be a path")
    folder: Path = (info.context or {}).get("folder") or Path.cwd()
    try:
        return folder / Path(value).expanduser()
    except RuntimeError:
        raise ValueError("starts with ~, but that home folder is unknown") from None


def _existing_file(path: Path) -> Path:
    try:
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    return path


def split_url(text: str) -> SplitResult:
    """Like `urlsplit`, but it checks the port, and its errors quote nothing of the URL."""
    if re.search(r"[\s\x00-\x1f\x7f]", text):
        raise ValueError("must have no space or line break; write a space as %20")
    try:
        url = urlsplit(text)
        if url.port != 0:
            return url
    except ValueError:
        pass
    raise ValueError("has a bad host or port; in a password, write / ? # as %2F %3F %23")


def _token(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", secret.get_secret_value()):
        raise ValueError("must be one line of ASCII, not empty; `openssl rand -hex 32` makes one")
    return secret


def one_or_many(value: object) -> object:
    """Let a single text stand for a list of one."""
    return (value,) if isinstance(value, str) else value


DURATION_SCHEMA = WithJsonSchema({"type": ["string", "number"], "format": "postbell-duration"})

Duration = Annotated[float, BeforeValidator(_positive_duration), DURATION_SCHEMA]
"""Seconds, above zero."""

ByteSize = Annotated[
    int,
    BeforeValidator(_byte_size),
    WithJsonSchema({"type": ["string", "integer"], "format": "postbell-size"}),
]

Moment = Annotated[datetime, BeforeValidator(_moment)]
"""A date or a time, in UTC unless it has an offset."""

ConfigPath = Annotated[Path, BeforeValidator(_beside_config)]
"""An absolute path. A relative one starts at `folder` in the validation context, if given."""

ConfigFile = Annotated[ConfigPath, AfterValidator(_existing_file)]
"""A `ConfigPath` to a file that can be read."""

Port = Annotated[int, Field(ge=1, le=65535)]

Text = Annotated[str, Field(min_length=1)]

Token = Annotated[SecretStr, AfterValidator(_token)]

TextList = Annotated[
    tuple[Text, ...],
    BeforeValidator(one_or_many),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}}),
]


def setting(default: object, description: str, **constraints: Any) -> Any:
    """Declare a field whose default is written as a user would write it, such as "2m"."""
    return Field(default, description=description, **constraints)


class Settings(BaseModel):
    """A section of the config. Validation, the schema and the reference come from its fields."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_default=True, hide_input_in_errors=True
    )

    aliases: ClassVar[dict[str, str]] = {}
    """Other names for keys, each with the key that it stands for."""
    variables: ClassVar[dict[str, str]] = {}
    """Keys that a config file may leave out, each with the variable that then gives it."""

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, given: Any) -> Any:
        if isinstance(given, Null):
            return {}
        if not isinstance(given, dict):
            return given
        names: dict[str, str] = {}
        for name, value in given.items():
            key = cls.aliases.get(name) or name
            if isinstance(value, Null) and cls._is_left_out(key, value):
                continue
            if names.setdefault(key, name) != name:
                raise ValueError(f"`{names[key]}` and `{name}` are the same key; keep one")
        return {key: given[name] for key, name in names.items()}

    @classmethod
    def _is_left_out(cls, key: str, value: Null) -> bool:
        field = cls.model_fields.get(key)
        if field is None:
            return False
        return not value or not (field.is_required() or key in ("username", "password"))


Strategy = Literal["debounce", "batch"]
Aggregation = Literal["latest", "merge"]


class CoalesceRule(Settings):
    match: TextList = Field(description="Event types that the rule takes: a glob or a list.")
    strategy: Strategy = Field(
        description="`debounce` waits until a window passes with no new event; "
        "`batch` waits one window from the first."
    )
    window: Duration = Field(description="The time to wait.")
    max_wait: Duration | None = setting(
        None, "Longest that `debounce` holds the first event. Absent: ten windows."
    )
    aggregation: Aggregation = setting(
        "latest", "`latest` keeps the last event's data; `merge` joins all of it, key by key."
    )

    @property
    def longest_wait(self) -> float:
        return self.max_wait or 10 * self.window

    def due(self, first_event: float, last_event: float) -> float:
        """When a group is to be released whose events came at these times."""
        if self.strategy == "batch":
            return first_event + self.window
        return min(last_event + self.window, first_event + self.longest_wait)

    @model_validator(mode="after")
    def _max_wait_can_apply(self) -> Self:
        if self.max_wait and (self.strategy != "debounce" or self.max_wait < self.window):
            raise ValueError("`max_wait` needs `strategy: debounce` and must be at least `window`")
        return self


def _condition(expression: str) -> str:
    from postbell.conditions import compile_condition  # Most configs never need its library.

    compile_condition(expression)
    return expression


class SourceSettings(Settings):
    aliases: ClassVar[dict[str, str]] = {"poll_interval": "freq"}

    type: str = Field(description="Kind of source. May be left out where it equals the name.")
    freq: Duration = setting("1m", "Time between polls.")
    coalesce: tuple[CoalesceRule, ...] = setting(
        (), "Rules that join an entity's events of one type. The first that matches applies."
    )

    @property
    def needs_vault(self) -> bool:
        """Whether the source stores credentials, for which there must be a `secret_key`."""
        return False


class SinkSettings(Settings):
    type: str = Field(description="Kind of sink. May be left out where it equals the name.")
    match: TextList = setting("*", "Event types that this sink receives: a glob or a list of them.")
    sources: TextList = setting("*", "Sources that it receives from: a name, a glob or a list.")
    when: Annotated[Text, AfterValidator(_condition)] | None = setting(
        None, "A JMESPath condition that an event must also meet."
    )
