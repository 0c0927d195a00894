"""The `google_calendar` source."""

import time
from collections.abc import Generator
from functools import partial

import msgspec

from postbell.errors import CredentialsRejected, Unavailable
from postbell.oauth.supply import TokenSupply
from postbell.sources.base import Page, Poll, Source
from postbell.sources.google.api import GoogleApi
from postbell.sources.google.calendar.events import EVENT_TYPES
from postbell.sources.google.calendar.feed import CalendarFeed, Items, Place, events_path
from postbell.sources.google.calendar.settings import CalendarSettings
from postbell.sources.google.feeds import Cursor, open_cursor, read_feeds
from postbell.sources.google.identity import require_user

URL = "https://www.googleapis.com/calendar/v3"


class _Calendar(msgspec.Struct):
    id: str


class CalendarSource(Source[CalendarSettings]):
    settings_class = CalendarSettings
    event_types = EVENT_TYPES

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        api = self._api(poll.login_timeout)
        cursor = yield from open_cursor(poll, Cursor[Place], api.tokens, partial(self._owner, api))
        feeds = {}
        for calendar_id in self.settings.calendar_ids:
            settings = self.settings.for_calendar(calendar_id)
            place = cursor.places.setdefault(
                calendar_id, Place(settings.single_events, time.time())
            )
            feeds[calendar_id] = CalendarFeed(api, calendar_id, settings, place, poll.snapshots)
        yield from read_feeds(poll, cursor, feeds)

    def check(self) -> None:
        api = self._api()
        self._owner(api)
        for calendar_id in self.settings.calendar_ids:
            try:
                api.get(events_path(calendar_id), Items, maxResults=1)
            except Unavailable as error:
                raise Unavailable(f"Calendar {calendar_id}: {error}") from None

    def _api(self, login_timeout: float | None = None) -> GoogleApi:
        tokens = TokenSupply(self.name, self.settings, self.vault)
        return GoogleApi(URL, self.settings, tokens, login_timeout)

    def _owner(self, api: GoogleApi) -> str | None:
        """The primary calendar's id is its owner's address. A token for events may not ask."""
        response = api.request("GET", "/calendars/primary", allow=(403, 404))
        failure = api.failure(response)
        if response.status == 404 or isinstance(failure, CredentialsRejected):
            return None
        if failure:
            raise failure
        address = api.read(response, _Calendar).id.lower()
        require_user(self.settings, api.tokens, address)
        return address
