"""The `gmail` source."""

from collections.abc import Generator, Iterator
from dataclasses import replace

import msgspec

from postbell.oauth.supply import TokenSupply
from postbell.sources.base import Page, Poll, Source, Vault
from postbell.sources.google.gmail.api import GmailApi, Profile
from postbell.sources.google.gmail.events import EVENT_TYPES
from postbell.sources.google.gmail.history import read_history
from postbell.sources.google.gmail.push import GmailGateway
from postbell.sources.google.gmail.push_puller import pull_problem
from postbell.sources.google.gmail.push_watch import keep_watch, stop_watch
from postbell.sources.google.gmail.reader import Reader
from postbell.sources.google.gmail.scan import begin_scan, mark_start, run_scan
from postbell.sources.google.gmail.settings import GmailSettings
from postbell.sources.google.gmail.state import Cursor
from postbell.sources.google.identity import fingerprint, require_user
from postbell.sources.snapshots import Memory

_RETRY_SECONDS = 300


class GmailSource(Source[GmailSettings]):
    """Only Gmail can say whose a token is, so the cursor names the account, and `account` none."""

    settings_class = GmailSettings
    event_types = EVENT_TYPES
    gateway_class = GmailGateway

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        tokens = TokenSupply(self.name, self.settings, self.vault)
        api = GmailApi(self.settings, tokens, self.quota, poll.login_timeout)
        cursor: Cursor | None = msgspec.convert(poll.cursor, Cursor | None)
        login = fingerprint(tokens)
        if not cursor or cursor.login != login:
            cursor = yield from self._meet_account(api, poll, cursor, login)
        api.address = cursor.address
        reader = Reader(api, cursor, poll)

        yield from self._catch_up(reader)
        watch = keep_watch(self, api, cursor.watch)
        if cursor.watch != watch.state:
            cursor.watch = watch.state
            yield reader.page(problem=watch.problem, poll_within=watch.poll_within)
        if cursor.scan:  # A backfill can take hours, so new mail and the watch go first.
            yield from run_scan(reader)
        problems = [watch.problem, pull_problem(self.settings.push, self.vault)]
        waits = [watch.poll_within]
        if cursor.set_aside:
            reader.retry()
        if cursor.set_aside:
            ids = sorted({change.message.id for change, _ in cursor.set_aside})
            problems.append(f"Gmail fails to give {len(ids)} message(s), such as {ids[0]}.")
            waits.append(_RETRY_SECONDS)
        yield reader.page(
            problem=" ".join(filter(None, problems)),
            poll_within=min((it for it in waits if it is not None), default=None),
        )

    def check(self) -> None:
        tokens = TokenSupply(self.name, self.settings, self.vault)
        self._profile(GmailApi(self.settings, tokens, self.quota))

    @classmethod
    def clean_up(cls, name: str, note: bytes, vault: Vault) -> None:
        stop_watch(name, note, vault)

    def _catch_up(self, reader: Reader) -> Iterator[Page]:
        cursor = reader.cursor
        if cursor.scan and not cursor.scan.is_backfill:
            yield from run_scan(reader)
        if not (yield from read_history(reader)):
            begin_scan(reader, reader.api.profile(), is_backfill=cursor.scan is not None)
            if cursor.scan and not cursor.scan.is_backfill:
                yield from run_scan(reader)

    def _meet_account(
        self, api: GmailApi, poll: Poll, last: Cursor | None, login: str
    ) -> Generator[Page, None, Cursor]:
        """Find the cursor that goes with new credentials. Another account's is put by."""
        profile = self._profile(api)
        api.address = address = profile.email_address.lower()
        if last and last.address == address:
            last.login = login
            return last
        put_by = Memory(poll.snapshots, "cursor ", Cursor)
        earlier = put_by.get(address)
        cursor = earlier or Cursor(address, profile.history_id)
        cursor.login, cursor.watch = login, None
        reader = Reader(api, cursor, poll)
        if not earlier and self.settings.start_from_beginning:
            begin_scan(reader, profile, is_backfill=True)
        elif not earlier:
            mark_start(reader, profile)
        if last:
            put_by.put(last.address, last)
        page = reader.page()
        yield replace(page, snapshots=page.snapshots | put_by.take_changes())
        return cursor

    def _profile(self, api: GmailApi) -> Profile:
        profile = api.profile()
        require_user(self.settings, api.tokens, profile.email_address)
        return profile
