"""The keys of a `google_calendar` source."""

from typing import ClassVar, Literal

from pydantic import Field, field_validator

from postbell.settings import Duration, Settings, TextList, setting
from postbell.sources.google.filters import Filter
from postbell.sources.google.settings import GoogleSourceSettings


class CalendarFilter(Filter):
    field: Literal["summary", "description", "location", "organizer", "attendees"] = Field(
        alias="in", description="The part of the calendar event to look at."
    )


class CalendarOverride(Settings):
    max_into_future: Duration | None = setting(None, "In place of the source's.")
    show_deleted: bool | None = setting(None, "In place of the source's.")
    single_events: bool | None = setting(None, "In place of the source's.")
    collapse_recurring_events: bool | None = setting(None, "In place of the source's.")


class CalendarSettings(GoogleSourceSettings):
    scopes: ClassVar[tuple[str, ...]] = ("calendar.readonly",)

    freq: Duration = setting("10m", "Time between polls.")
    calendar_ids: TextList = setting(
        ("primary",), "Calendars to watch; `postbell google list-calendars` shows their ids."
    )
    max_into_future: Duration = setting("365d", "Leave out events that start later than this.")
    max_event_age_days: float | None = setting(
        1.0, "Has no effect: no change is dropped for its age. Inboxclaw configs may have it."
    )
    show_deleted: bool = setting(True, "Report events that are deleted or cancelled.")
    single_events: bool = setting(
        True, "Follow each occurrence of a recurring event; false: the series and its exceptions."
    )
    collapse_recurring_events: bool = setting(
        True, "Report the same change to several occurrences of a series as one event."
    )
    calendar_overrides: dict[str, CalendarOverride] = setting(
        {}, "Other values for single calendars, by id."
    )
    filters: tuple[dict[str, CalendarFilter], ...] = setting(
        (), "Named rules. A calendar event that matches one is not reported."
    )

    @field_validator("calendar_ids")
    @classmethod
    def _at_least_one(cls, ids: tuple[str, ...]) -> tuple[str, ...]:
        if not ids:
            raise ValueError("must name a calendar, such as `primary`")
        return ids

    def for_calendar(self, calendar_id: str) -> "CalendarSettings":
        override = self.calendar_overrides.get(calendar_id, CalendarOverride())
        return self.model_copy(update=override.model_dump(exclude_none=True))
