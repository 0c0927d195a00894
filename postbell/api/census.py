"""A recent reading of all sources, shared by every open status page and every scrape."""

import math
import threading
import time
from typing import Any

from postbell.store.client import Store
from postbell.store.status import job_names, read_sources

STATES = ("needs_login", "failing", "paused", "starting", "ok", "removed")
"""Those that most need a person come first."""
_SOURCES_PER_SECOND = 1000


class Census:
    """The more sources there are, the longer a reading is kept, so Redis's load stays the same."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._sources: dict[str, dict[str, Any]] = {}
        self._read_at = -math.inf

    def sources(self) -> dict[str, dict[str, Any]]:
        """Each source's status, in order of name."""
        with self._lock:
            if time.monotonic() - self._read_at >= len(self._sources) / _SOURCES_PER_SECOND:
                self._sources = read_sources(self._store, job_names(self._store, "source"))
                self._read_at = time.monotonic()
            return self._sources
