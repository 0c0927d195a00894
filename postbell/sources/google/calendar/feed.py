"""Follows one calendar: by sync token, and by a full listing where there is none to go on from."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

import msgspec

from postbell.errors import Unavailable
from postbell.events import Event
from postbell.http.service import paged, segment
from postbell.sources.base import Snapshots
from postbell.sources.google.api import GoogleApi
from postbell.sources.google.calendar import events, items
from postbell.sources.google.calendar.items import Item
from postbell.sources.google.calendar.settings import CalendarSettings
from postbell.sources.google.feeds import Feed, happened_since, new_listing_number
from postbell.sources.google.filters import is_dropped
from postbell.sources.snapshots import Memory

_ITEMS_PER_PAGE = 2500
_LOOKUPS_PER_PAGE = 25
_LISTED_AHEAD = 30 * 86400
"""A listing goes this far past `max_into_future`, and is repeated when time has caught up."""


class Listing(msgspec.Struct):
    number: int
    until: float
    is_baseline: bool


class Place(msgspec.Struct):
    single_events: bool
    """As the tokens were issued for, which may no longer be as in the config."""
    synced_at: float
    known_until: float = 0
    """Every item that starts before this has a snapshot."""
    listing: Listing | None = None
    sync_token: str | None = None
    page_token: str | None = None
    time_zone: str | None = None


class Items(msgspec.Struct, rename="camel"):
    items: list[Item] = []
    time_zone: str | None = None
    next_page_token: str | None = None
    next_sync_token: str | None = None

    def __post_init__(self) -> None:
        if not self.next_page_token and not self.next_sync_token:
            raise ValueError("it has neither `nextPageToken` nor `nextSyncToken`")


class _TokenRefused(Unavailable):
    """Google no longer knows the sync token or the page token."""


def events_path(calendar_id: str) -> str:
    return f"/calendars/{segment(calendar_id)}/events"


class CalendarFeed(Feed):
    def __init__(
        self,
        api: GoogleApi,
        calendar_id: str,
        settings: CalendarSettings,
        place: Place,
        snapshots: Snapshots,
    ) -> None:
        super().__init__()
        self.label = f"Calendar {calendar_id}"
        self._api = api
        self._id = calendar_id
        self._settings = settings
        self._place = place
        self._memory = Memory(snapshots, f"{segment(calendar_id)}/", Item)
        self._began = time.time()
        self._horizon = self._began + settings.max_into_future
        self._changes: list[events.Change] = []
        self._unreadable: list[Event] = []

    def read(self) -> Iterator[None]:
        place = self._place
        is_resumed = place.listing is not None
        if not place.sync_token and not is_resumed:
            self._begin_listing(is_baseline=True)
        try:
            if is_resumed:  # Its token dates from an earlier poll, so there may be changes since.
                yield from self._catch_up()
            yield from self._catch_up()
        except _TokenRefused:
            self._begin_listing(is_baseline=bool(place.listing and place.listing.is_baseline))
            yield from self._catch_up()
        # Only now, so that nothing is lost of what happened under the old settings.
        is_reshaped = place.single_events != self._settings.single_events
        if is_reshaped or place.known_until < self._horizon:
            place.single_events = self._settings.single_events
            self._begin_listing(is_baseline=is_reshaped)
            yield from self._catch_up()

    def take(self) -> tuple[list[Event], dict[str, bytes | None]]:
        zone = items.zone_named(self._place.time_zone)
        groups = [[change] for change in self._changes]
        if self._settings.collapse_recurring_events:
            groups = events.alike(self._changes, zone)
        taken = [events.event_for(group, self._id, zone) for group in groups] + self._unreadable
        self._changes, self._unreadable = [], []
        return taken, self._memory.take_changes()

    def _begin_listing(self, *, is_baseline: bool) -> None:
        place = self._place
        place.listing = Listing(new_listing_number(), self._horizon + _LISTED_AHEAD, is_baseline)
        place.sync_token = place.page_token = None

    def _catch_up(self) -> Iterator[None]:
        place = self._place
        if not (place.listing and place.sync_token):  # Or only the listing's end is left to do.
            yield from self._read_replies()
        if listing := place.listing:
            yield from self._look_up_unlisted(listing)
            place.known_until, place.listing = listing.until, None
        place.synced_at = self._began
        yield

    def _read_replies(self) -> Iterator[None]:
        """Short replies share a page, so that a series which spans them is still collapsed."""
        place, noted = self._place, 0
        for reply in paged(self._fetch, lambda it: it.next_page_token, place.page_token):
            place.time_zone = reply.time_zone or place.time_zone
            self._note_all(reply.items)
            place.page_token = reply.next_page_token
            if not reply.next_page_token:
                place.sync_token = reply.next_sync_token
            elif (noted := noted + len(reply.items)) >= _ITEMS_PER_PAGE:
                noted = 0
                yield

    def _fetch(self, page_token: str | None) -> Items:
        place = self._place
        until = place.listing and datetime.fromtimestamp(int(place.listing.until) + 1, UTC)
        query = {
            "maxResults": _ITEMS_PER_PAGE,
            "showDeleted": True,  # Google forbids false beside a sync token.
            "singleEvents": place.single_events,
            "timeMax": until.isoformat() if until else None,
            "syncToken": place.sync_token,
            "pageToken": page_token,
        }
        refusals = (400, 410) if page_token else (410,)
        response = self._api.request("GET", events_path(self._id), query, allow=refusals)
        if response.status in refusals:
            raise _TokenRefused(self._api.describe(response))
        return self._api.read(response, Items)

    def _look_up_unlisted(self, listing: Listing) -> Iterator[None]:
        """An item that a listing lacks is deleted, or has moved past the listing's end."""
        lookups = 0
        for item_id, item in self._memory.unlisted(listing.number):
            if listing.is_baseline or items.is_cancelled(item):
                self._memory.drop(item_id)
            elif self._starts_before(item, listing.until):
                path = f"{events_path(self._id)}/{segment(item_id)}"
                response = self._api.request("GET", path, allow=(404, 410))
                now = {"id": item_id, "status": "cancelled"}
                if response.status == 200:
                    now = self._api.read(response, Item)
                if now.get("id") != item_id:
                    raise Unavailable("Google sent a calendar event without its id.")
                self._note_all([now])
                if (lookups := lookups + 1) % _LOOKUPS_PER_PAGE == 0:
                    yield

    def _note_all(self, listed: list[Item]) -> None:
        readable = [item for item in listed if self._is_readable(item)]
        ids = {item.get(key) for item in readable for key in ("id", "recurringEventId")}
        known = self._memory.get_many(filter(None, ids))
        listing = self._place.listing
        for item in readable:
            before, series = known.get(item["id"]), known.get(item.get("recurringEventId", ""))
            if before or not listing or self._is_new(item, listing):
                changes = events.changes_between(before, item, series)
                self._changes += [it for it in changes if self._is_wanted(it, before)]
            known[item["id"]] = item
            self._memory.put(item["id"], item, listing.number if listing else 0)

    def _is_readable(self, item: Item) -> bool:
        try:
            items.check_shape(item)
        except msgspec.ValidationError as error:
            self._unreadable.append(self.unreadable(events.PREFIX + "unreadable", item, error))
            return False
        return True

    def _is_new(self, item: Item, listing: Listing) -> bool:
        """A listing also has items that are only new to us."""
        place = self._place
        if listing.is_baseline:
            return happened_since(item.get("created"), place.synced_at)
        if happened_since(item.get("updated"), place.synced_at):
            return True
        return bool(items.start_of(item)) and self._starts_before(item, place.known_until)

    def _is_wanted(self, change: events.Change, before: Item | None) -> bool:
        if change.kind == "deleted" and not self._settings.show_deleted:
            return False
        states = filter(None, [change.described, before if change.kind == "updated" else None])
        is_near = any(self._starts_before(state, self._horizon) for state in states)
        text_of = partial(items.text_of, change.described)
        return is_near and not is_dropped(self._settings.filters, text_of)

    def _starts_before(self, item: Item, limit: float) -> bool:
        start = items.moment_of(items.start_of(item), items.zone_named(self._place.time_zone))
        return start is None or start.timestamp() < limit
