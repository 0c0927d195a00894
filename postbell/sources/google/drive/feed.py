"""Follows one drive: by its log of changes, and by a listing where there is none to go on from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import msgspec

from postbell.errors import Unavailable
from postbell.events import Event
from postbell.http.service import paged
from postbell.sources.google.drive.api import (
    MY_DRIVE,
    Change,
    DriveApi,
    File,
    Refused,
    TokenRefused,
)
from postbell.sources.google.drive.events import (
    PREFIX,
    Known,
    file_event,
    what_happened,
    what_probably_happened,
)
from postbell.sources.google.drive.ledger import Ledger
from postbell.sources.google.drive.settings import DriveSettings
from postbell.sources.google.feeds import Feed, happened_since, new_listing_number

T = TypeVar("T")

_DOWNLOAD_TRIES = 3


class Listing(msgspec.Struct):
    number: int
    is_baseline: bool
    page_token: str | None = None
    has_ended: bool = False


class Place(msgspec.Struct):
    synced_at: float
    token: str | None = None
    listing: Listing | None = None
    overlaps_baseline: bool = False
    """Whether the log from `token` on may have changes that the first listing already showed."""
    failed_downloads: int = 0
    """For the reply that `token` or the listing is at."""


@dataclass
class Account:
    """What the feeds of one poll share."""

    api: DriveApi
    settings: DriveSettings
    ledger: Ledger
    places: dict[str, Place]
    memberships: dict[str, str]
    """The name of each shared drive that Google lists now."""
    began: float

    def home_of(self, file: File | Known) -> str:
        """The user's log has files of shared drives too, but only their own logs are complete."""
        drive_id = file.drive_id or MY_DRIVE
        place = self.places.get(drive_id)
        return drive_id if drive_id in self.memberships or (place and place.token) else MY_DRIVE


class DriveFeed(Feed):
    def __init__(self, account: Account, drive_id: str) -> None:
        super().__init__()
        name = account.memberships.get(drive_id) or drive_id
        self.label = f"Shared drive {name}" if drive_id else "My Drive"
        self._account = account
        self._api, self._settings, self._ledger = account.api, account.settings, account.ledger
        self._id = drive_id
        self._place = account.places[drive_id]

    def read(self) -> Iterator[None]:
        try:
            try:
                yield from self._catch_up()
            except TokenRefused:
                self._start_again()
                yield from self._catch_up()
        except Refused:
            if self._id == MY_DRIVE or self._id in self._account.memberships:
                raise
            yield from self._leave()
        yield

    def take(self) -> tuple[list[Event], dict[str, bytes | None]]:
        return self._ledger.take()

    def _catch_up(self) -> Iterator[None]:
        place = self._place
        if not place.token:
            place.token = self._api.start_token(self._id)  # First, so that nothing falls between.
            if self._settings.bootstrap_mode != "off" or place.synced_at < self._account.began:
                place.listing = Listing(new_listing_number(), is_baseline=True)
        if place.listing:
            yield from self._read_listing(place.listing)
            place.overlaps_baseline, place.listing = place.listing.is_baseline, None
        yield from self._read_log()
        place.synced_at, place.overlaps_baseline = self._account.began, False

    def _start_again(self) -> None:
        place = self._place
        if place.listing:
            place.listing.page_token = None
        else:
            place.token = self._api.start_token(self._id)
            has_no_baseline = self._settings.bootstrap_mode == "off"
            place.listing = Listing(new_listing_number(), is_baseline=has_no_baseline)

    def _read_log(self) -> Iterator[None]:
        place = self._place
        fetch = partial(
            self._api.changes,
            self._id,
            only_my_drive=self._settings.restrict_to_my_drive,
            corpus_removals=self._settings.include_corpus_removals,
        )
        for reply in paged(fetch, lambda it: it.next_page_token, place.token):
            yield from self._note_all(self._readable(reply.changes, Change))
            place.token = reply.next_page_token or reply.new_start_page_token
            place.failed_downloads = 0
            yield

    def _read_listing(self, listing: Listing) -> Iterator[None]:
        if not listing.has_ended:
            only_my_drive = self._settings.restrict_to_my_drive
            fetch = partial(self._api.files, self._id, only_my_drive=only_my_drive)
            for reply in paged(fetch, lambda it: it.next_page_token, listing.page_token):
                files = self._readable(reply.files or (), File)
                yield from self._note_all([Change(file.id, file=file) for file in files])
                listing.page_token = reply.next_page_token
                listing.has_ended = not reply.next_page_token
                self._place.failed_downloads = 0
                yield
        if listing.is_baseline and self._settings.bootstrap_mode != "off":
            return
        for file_id, before in self._ledger.files.unlisted(listing.number):
            if self._account.home_of(before) == self._id:
                # A listing may skip a file that changes meanwhile, so absence is no proof.
                if file := self._api.file(file_id):
                    self._note(before, file, None)
                else:
                    self._ledger.remove(file_id, before, None)
                yield

    def _leave(self) -> Iterator[None]:
        for file_id, before in self._ledger.files.items():
            if self._account.home_of(before) == self._id:
                self._ledger.remove(file_id, before, None)
                if self._ledger.is_full:
                    yield
        del self._account.places[self._id]

    def _readable(self, entries: Iterable[Any], shape: type[T]) -> list[T]:
        readable = []
        for entry in entries:
            try:
                readable.append(msgspec.convert(entry, shape, strict=False))
            except msgspec.ValidationError as error:
                self._ledger.events.append(self.unreadable(PREFIX + "unreadable", entry, error))
        return readable

    def _note_all(self, changes: list[Change]) -> Iterator[None]:
        """May stop midway: when the reply is read again, what was noted shows no difference."""
        known = self._ledger.files.get_many(it.file_id for it in changes if it.file_id)
        seen = set()
        for change in changes:
            if not (file_id := change.file_id):
                self._note_drive(change)
                continue
            before = self._ledger.files.get(file_id) if file_id in seen else known.get(file_id)
            seen.add(file_id)
            if change.removed:
                if before and self._account.home_of(before) == self._id:
                    self._note_removal(file_id, before, change)
            elif change.file and self._account.home_of(change.file) == self._id:
                self._note(before, change.file, change.time)
            if self._ledger.is_full:
                yield

    def _note_drive(self, change: Change) -> None:
        """The log tells of a drive that the user joins, also where drives cannot be listed."""
        if change.drive_id and not change.removed and not self._settings.restrict_to_my_drive:
            self._account.places.setdefault(change.drive_id, Place(self._place.synced_at))

    def _note_removal(self, file_id: str, before: Known, change: Change) -> None:
        """A file that moves to another drive is also removed from the log of the first."""
        has_other_drives = len(self._account.places) > 1
        file = (change.file or self._api.file(file_id)) if has_other_drives else None
        if file and file.drive_id != before.drive_id:
            self._note(before, file, change.time)
        else:
            self._ledger.remove(file_id, before, change.time)

    def _note(self, before: Known | None, file: File, when: str | None) -> None:
        listing, now = self._place.listing, Known.of(file)
        if before and 0 < file.version < before.version:  # Another log has told of a later state.
            kinds, now = [], before
        elif not before and listing and listing.is_baseline:
            kinds = self._recent(file)
            now.is_from_baseline = not kinds
        elif before and self._is_hidden_by_baseline(before, file):
            kinds = what_probably_happened(file, when)
        else:
            kinds = list(what_happened(before, file))
        diff = self._refresh_text(file) if self._needs_text(before, file, kinds) else None
        self._ledger.events += [file_event(kind, before, file, when, diff) for kind in kinds]
        self._ledger.files.put(file.id, now, listing.number if listing else 0)

    def _is_hidden_by_baseline(self, before: Known, file: File) -> bool:
        """Whether the first listing reached the file only after this change."""
        as_listed = msgspec.structs.replace(Known.of(file), is_from_baseline=True)
        return self._place.overlaps_baseline and not self._place.listing and before == as_listed

    def _needs_text(self, before: Known | None, file: File, kinds: list[str]) -> bool:
        if not before or "created" in kinds:
            return bool(kinds) or self._settings.bootstrap_mode == "full_snapshot"
        is_same_content = file.md5_checksum and file.md5_checksum == before.md5_checksum
        # A renaming that ends a burst of edits must carry their diff.
        return "updated" in kinds and (not is_same_content or self._ledger.texts.are_edits_joined)

    def _recent(self, file: File) -> list[str]:
        """What happened to a file between the start of watching and its baseline."""
        is_recent = partial(happened_since, since=self._place.synced_at)
        if self._settings.restrict_to_my_drive and not file.owned_by_me:
            return []
        if is_recent(file.created_time) or is_recent(file.shared_with_me_time):
            return list(what_happened(None, file))
        earlier = msgspec.structs.replace(Known.of(file), modified_time=None)
        return list(what_happened(earlier, file)) if is_recent(file.modified_time) else []

    def _refresh_text(self, file: File) -> dict[str, Any] | None:
        if file.mime_type not in self._settings.eligible_mime_types_for_content_diff:
            return None
        try:
            text = self._api.text(file, self._settings.max_diffable_file_bytes)
        except Unavailable as error:
            self._place.failed_downloads += not error.retry_after
            if error.retry_after or self._place.failed_downloads < _DOWNLOAD_TRIES:
                raise
            # The old text stays, so that the next diff covers this edit too.
            self.problem = f"File {file.id} is reported without its diff. {error}"
            return None
        return self._ledger.texts.replace(file.id, text)
