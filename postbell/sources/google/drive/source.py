"""The `google_drive` source."""

import time
from collections.abc import Generator
from functools import partial

from postbell.oauth.supply import TokenSupply
from postbell.sources.base import Page, Poll, Source
from postbell.sources.google.drive.api import MY_DRIVE, URL, DriveApi
from postbell.sources.google.drive.events import EVENT_TYPES
from postbell.sources.google.drive.feed import Account, DriveFeed, Place
from postbell.sources.google.drive.ledger import Ledger
from postbell.sources.google.drive.settings import DriveSettings
from postbell.sources.google.feeds import Cursor, open_cursor, read_feeds
from postbell.sources.google.identity import require_user

_NARROW_SCOPE = (
    "Shared drives cannot be listed without the scope drive.readonly; sign in again with it, "
    "or set `restrict_to_my_drive: true`."
)


class DriveSource(Source[DriveSettings]):
    settings_class = DriveSettings
    event_types = EVENT_TYPES

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        api, began = self._api(poll.login_timeout), time.time()
        cursor = yield from open_cursor(poll, Cursor[Place], api.tokens, partial(self._owner, api))
        only_my_drive = self.settings.restrict_to_my_drive
        memberships = {} if only_my_drive else api.shared_drives()
        places = cursor.places
        last_poll = places.setdefault(MY_DRIVE, Place(began)).synced_at
        for drive_id in memberships or ():
            places.setdefault(drive_id, Place(last_poll))  # It was joined at some time since.
        ledger = Ledger(poll.snapshots, self.settings)
        account = Account(api, self.settings, ledger, places, memberships or {}, began)
        feeds = {it: DriveFeed(account, it) for it in ([MY_DRIVE] if only_my_drive else places)}
        yield from read_feeds(poll, cursor, feeds, _NARROW_SCOPE if memberships is None else "")

    def check(self) -> None:
        api = self._api()
        api.start_token(MY_DRIVE)
        self._owner(api)

    def _owner(self, api: DriveApi) -> str | None:
        user = api.user()
        require_user(self.settings, api.tokens, user.email_address or "")
        return user.permission_id or user.email_address

    def _api(self, login_timeout: float | None = None) -> DriveApi:
        tokens = TokenSupply(self.name, self.settings, self.vault)
        return DriveApi(URL, self.settings, tokens, login_timeout)
