"""A stand-in for Google Calendar, to be served by `GoogleCloud`."""

import itertools
from contextlib import contextmanager
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from tests.servers.google_cloud import ADA, ApiError, GoogleAccount, GoogleCloud

_NOT_WITH_SYNC_TOKEN = {"iCalUID", "orderBy", "q", "timeMin", "timeMax", "updatedMin"}
_versions = itertools.count(1)


def in_days(days):
    noon = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)
    return {"dateTime": (noon + timedelta(days)).isoformat()}


class Calendar:
    def __init__(self, zone="UTC"):
        self.zone = zone
        self.items = {}
        self.changed_in = {}
        self.oldest_token = 0

    def put(self, *items):
        """One action by a user: the items share their version."""
        version, now = next(_versions), datetime.now(UTC).isoformat()
        for item in items:
            stamps = {"etag": f'"{version}"'}
            if item.get("status") != "cancelled":
                stamps |= {"updated": now, "created": item.get("created", now)}
            self.items[item["id"]] = deepcopy(item) | stamps
            self.changed_in[item["id"]] = version

    def add(self, summary, days=1, **fields):
        times = {"start": in_days(days), "end": in_days(days + 0.04)}
        item = {"id": f"e{next(_versions)}", "status": "confirmed", "summary": summary}
        self.put(item := item | times | fields)
        return item["id"]

    def add_series(self, summary, days):
        """Returns the ids of the series and of its occurrences, one on each of `days`."""
        series = self.add(summary, days[0], recurrence=[f"RRULE:FREQ=WEEKLY;COUNT={len(days)}"])
        occurrences = [
            {"id": f"{series}_{day}", "status": "confirmed", "summary": summary}
            | {"recurringEventId": series, "originalStartTime": in_days(day)}
            | {"start": in_days(day), "end": in_days(day + 0.04)}
            for day in days
        ]
        self.put(*occurrences)
        return series, [it["id"] for it in occurrences]

    def edit(self, *ids, **fields):
        self.put(*(self.items[it] | fields for it in ids))

    def delete(self, *ids):
        """Leaves no more of each than Google promises."""
        kept = ("id", "recurringEventId", "originalStartTime")
        stubs = ({key: self.items[it][key] for key in kept if key in self.items[it]} for it in ids)
        self.put(*(stub | {"status": "cancelled"} for stub in stubs))

    def expire_tokens(self):
        """Deleted events go for good, too."""
        self.oldest_token = next(_versions)
        self.items = {key: it for key, it in self.items.items() if it["status"] != "cancelled"}

    def shows(self, item, single_events):
        if single_events:
            return "recurrence" not in item
        series = self.items.get(item.get("recurringEventId"))
        is_plain = series and item.get("summary") == series.get("summary")
        return not (is_plain and item.get("start") == item["originalStartTime"])

    def starts_before(self, item, limit):
        start = item.get("start") or item.get("originalStartTime")
        if not start or not limit:
            return True
        moment = datetime.fromisoformat(start.get("dateTime") or start["date"])
        moment = moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(self.zone))
        return moment < datetime.fromisoformat(limit)


class CalendarApi:
    name = "calendar"

    def __init__(self, page_size=2):
        self.page_size = page_size
        self.calendars = {ADA: Calendar()}
        """By id. A user's primary calendar has that user's address."""
        self.pads_pages = lambda: False

    def _calendar(self, call, calendar_id):
        calendar = self.calendars.get(call.user if calendar_id == "primary" else calendar_id)
        if calendar is None:
            raise ApiError(404, "notFound", "Not Found")
        return calendar

    def calendars_get(self, call, calendar_id):
        zone = self._calendar(call, calendar_id).zone
        return {"id": call.user if calendar_id == "primary" else calendar_id, "timeZone": zone}

    def events_get(self, call, calendar_id, item_id):
        if item := self._calendar(call, calendar_id).items.get(item_id):
            return item
        raise ApiError(404, "notFound", "Not Found")

    def events_list(self, call, calendar_id):
        calendar, query = self._calendar(call, calendar_id), call.query
        single_events = query.get("singleEvents", "false")
        since = 0
        if "syncToken" in query:
            if query.keys() & _NOT_WITH_SYNC_TOKEN or query.get("showDeleted") == "false":
                raise ApiError(400, "invalid", "This parameter cannot be used with a sync token.")
            version, issued_for = query["syncToken"].split()
            assert issued_for == single_events, "Parameters must match those of the first sync."
            since = int(version)
        first = f"{next(_versions)} - {int(self.pads_pages())}"
        began, after, pad = query.get("pageToken", first).split()
        if min(since or int(began), int(began)) < calendar.oldest_token:
            raise ApiError(410, "fullSyncRequired", "Sync token is no longer valid.")
        reply = {"kind": "calendar#events", "timeZone": calendar.zone, "items": []}
        if pad == "1":
            return reply | {"nextPageToken": f"{began} {after} 0"}
        shows_deleted = since or query.get("showDeleted") == "true"
        found = [
            item
            for item_id, item in sorted(calendar.items.items())
            if item_id > after
            and calendar.changed_in[item_id] > since
            and calendar.shows(item, single_events == "true")
            and calendar.starts_before(item, query.get("timeMax"))
            and (shows_deleted or item["status"] != "cancelled")
        ]
        size = min(int(query.get("maxResults", 250)), self.page_size)
        reply["items"] = found[:size]
        if len(found) > size:
            return reply | {"nextPageToken": f"{began} {found[size - 1]['id']} 0"}
        return reply | {"nextSyncToken": f"{began} {single_events}"}


class CalendarAccount(GoogleAccount):
    reports_existing = False

    def __init__(self, folder):
        self.api = CalendarApi(self.page_size)
        self.primary = self.api.calendars[ADA]
        self.service = GoogleCloud(folder, self.api)
        self.api.pads_pages = lambda: self.service.pads_pages

    def settings(self, user=ADA, scope="calendar.readonly"):
        token_file = str(self.service.token_file(user, scope))
        return {"type": "google_calendar", "token_file": token_file, "base_url": self.service.url}

    def add(self, mark):
        with self.service.lock:
            self.primary.add(mark)

    def expire_cursor(self):
        with self.service.lock:
            self.primary.expire_tokens()


@contextmanager
def open_calendar_account(folder):
    account = CalendarAccount(folder)
    with account.service:
        yield account
