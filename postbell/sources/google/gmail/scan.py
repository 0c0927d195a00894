"""Reads a mailbox without its history: at the first poll, and after Gmail has forgotten that."""

import time
from collections.abc import Iterator

from postbell.errors import Unavailable
from postbell.sources.base import Page
from postbell.sources.google.gmail import events
from postbell.sources.google.gmail.api import Profile, Stub
from postbell.sources.google.gmail.reader import Reader
from postbell.sources.google.gmail.state import Change, Known, Scan

_MARGIN_MS = 86_400_000
"""For clocks that differ, and for mail that is dated a little before it arrives."""
_MOST_RECHECKS = 1000
"""Known messages whose labels a resync looks at, newest first. Each costs a request."""
_CHUNK = 500


def mark_start(reader: Reader, profile: Profile) -> None:
    """Note where the old mail ends, so that a resync can tell it from the new."""
    cursor, now_ms = reader.cursor, int(time.time() * 1000)
    listing = reader.api.listing(now_ms - _MARGIN_MS, None)
    assert listing
    for stub in listing.messages:
        reader.ledger.memory.put(stub.id, Known("old", stub.thread_id))
    cursor.first_history_id = profile.history_id
    cursor.floor_ms = now_ms if listing.next_page_token else now_ms - _MARGIN_MS
    cursor.has_older_mail = profile.messages_total > len(listing.messages)


def begin_scan(reader: Reader, profile: Profile, *, is_backfill: bool) -> None:
    """`profile` is from before the listing, so the history has whatever the listing misses."""
    cursor = reader.cursor
    for number in range(cursor.scan.chunks if cursor.scan else 0):
        reader.chunks.drop(str(number))
    cursor.history_id, cursor.partly_read = profile.history_id, (0, 0)
    cursor.scan = Scan(is_backfill, profile.messages_total, leaves_gap=cursor.has_older_mail)
    cursor.scans += 1


def run_scan(reader: Reader) -> Iterator[Page]:
    scan = reader.cursor.scan
    assert scan
    if not scan.is_listed:
        yield from _list(reader, scan)
    while scan.chunks:
        name = str(scan.chunks - 1)
        ids, done_before = reader.chunks.get(name) or [], scan.done
        for done in reader.work([Change("listed", Stub(it)) for it in ids]):
            scan.done = done_before + done
            if done < len(ids):
                reader.chunks.put(name, ids[done:])
            else:
                reader.chunks.drop(name)
                scan.chunks -= 1
            yield reader.page(progress=(scan.done, scan.queued))
    if scan.leaves_gap:
        reader.events.append(events.gap(reader.cursor.address, reader.cursor.history_id))
    reader.cursor.scan = None


def _list(reader: Reader, scan: Scan) -> Iterator[Page]:
    tokens = {scan.page_token}
    while not scan.is_listed:
        listing = reader.api.listing(reader.cursor.floor_ms, scan.page_token)
        if listing is None:
            scan.page_token, scan.listed = None, 0
            continue
        if listing.next_page_token and listing.next_page_token in tokens:
            raise Unavailable("Gmail's list of messages goes round in a circle.")
        tokens.add(listing.next_page_token)
        _queue(reader, scan, _worth_reading(reader, scan, [it.id for it in listing.messages]))
        scan.listed += len(listing.messages)
        scan.page_token = listing.next_page_token
        if not scan.page_token:
            _end_listing(reader, scan)
        yield reader.page()


def _worth_reading(reader: Reader, scan: Scan, ids: list[str]) -> list[str]:
    known = reader.ledger.memory.get_many(ids)
    follows_labels = reader.api.settings.emit_label_events
    unchanged = set()
    for message_id, it in known.items():
        reader.ledger.memory.put(message_id, it, reader.cursor.scans)
        matters = it.standing == "waiting" or (follows_labels and it.standing != "dropped")
        if matters and it.label_ids is not None and scan.rechecks < _MOST_RECHECKS:
            scan.rechecks += 1
        else:
            unchanged.add(message_id)
            scan.leaves_gap |= matters
    return [it for it in ids if it not in unchanged]


def _end_listing(reader: Reader, scan: Scan) -> None:
    scan.is_listed = True
    if reader.cursor.floor_ms and scan.messages_total > scan.listed:
        scan.leaves_gap = True
    if reader.cursor.floor_ms or reader.cursor.scans > 1:
        # Not all of these are deleted: a message may also be dated before the listing's start.
        unlisted = reader.ledger.memory.unlisted(reader.cursor.scans)
        _queue(reader, scan, [message_id for message_id, _ in unlisted])


def _queue(reader: Reader, scan: Scan, newest_first: list[str]) -> None:
    for start in range(0, len(newest_first), _CHUNK):
        reader.chunks.put(str(scan.chunks), newest_first[start : start + _CHUNK][::-1])
        scan.chunks += 1
    scan.queued += len(newest_first)
