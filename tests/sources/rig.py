"""Polls a source in the test's process, storing its pages as the engine would."""

import threading
import time
from collections import defaultdict

import msgspec

from postbell.connectors import SOURCES, build_source
from postbell.errors import NotYet
from postbell.events import decode_json, encode_json
from postbell.sources.base import Poll


class MemorySnapshots(dict):
    def get(self, keys):
        return [dict.get(self, key) for key in keys]

    def scan(self, prefix):
        return [(key, value) for key, value in self.items() if key.startswith(prefix)]


class MemoryVault(dict):
    put = dict.__setitem__
    _lock = threading.RLock()

    def lock(self, _key):
        return self._lock


class MemoryQuota(defaultdict):
    """`clear()` lets time pass."""

    def __init__(self):
        super().__init__(list)

    def spend(self, key, cost=1, *, limit, per):
        now = time.monotonic()
        recent = [(when, units) for when, units in self[key] if when > now - per]
        if recent and sum(units for _, units in recent) + cost > limit:
            raise NotYet("The quota is used up.", retry_after=recent[0][0] + per - now)
        self[key].append((now, cost))


class SourceRig:
    """Change `settings` between polls as a user would edit the config."""

    def __init__(self, name="tested", **settings):
        self.name, self.settings = name, settings
        self.vault, self.quota = MemoryVault(), MemoryQuota()
        self.cursors, self.snapshots = {}, defaultdict(MemorySnapshots)
        self.events, self.pages = [], []
        self._known = set()

    def source(self):
        model = SOURCES.settings_class(self.settings["type"])
        source = build_source(self.name, model.model_validate(self.settings))
        source.vault, source.quota = self.vault, self.quota
        return source

    def poll(self, most_pages=None):
        """The new events, with `data` as a sink reads it. Pages before an error stay stored."""
        source, start = self.source(), len(self.events)
        snapshots = self.snapshots[source.account]
        pages = source.poll(
            Poll(msgspec.json.decode(self.cursors.get(source.account, "null")), snapshots)
        )
        for number, page in enumerate(pages, 1):
            self._store(page, snapshots)
            self.cursors[source.account] = msgspec.json.encode(page.cursor)
            if page.wait or number == most_pages:
                pages.close()
        return self.events[start:]

    def forget_event_ids(self):
        """As the store does after two months."""
        self._known.clear()

    def _store(self, page, snapshots):
        self.pages.append(page)
        for event in page.events:
            if event.event_id not in self._known:
                self._known.add(event.event_id)
                data = decode_json(encode_json(event.data))
                self.events.append(msgspec.structs.replace(event, data=data))
        for key, value in page.snapshots.items():
            if value is None:
                snapshots.pop(key, None)
            else:
                snapshots[key] = value
