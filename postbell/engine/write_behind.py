"""Lets a backfill fetch its next page while the last one is being committed."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from postbell.sources.base import Page, Snapshots


class WriteBehind:
    """Commits pages in their order, and shows the source its `Snapshots` as if all were stored."""

    def __init__(self, commit: Callable[[Page], None], stored: Snapshots) -> None:
        self._commit = commit
        self._stored = stored
        self._thread = ThreadPoolExecutor(1, "commit")  # Started only once it is needed.
        self._pending: Future[None] | None = None
        self._unstored: dict[str, bytes | None] = {}

    def commit(self, page: Page) -> None:
        self._wait()
        self._unstored = page.snapshots
        # Starting a thread holds up every executor, and a backfill's last page has no use for one.
        if page.events and page.progress and page.progress[0] != page.progress[1]:
            self._pending = self._thread.submit(self._commit, page)
        else:
            self._commit(page)

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(map(self._unstored.get, keys, self._stored.get(keys)))

    def scan(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        self._wait()
        return self._stored.scan(prefix)

    def close(self) -> None:
        self._thread.shutdown()
        self._wait()

    def _wait(self) -> None:
        """Raises a commit's error at every call, so that no later page can be stored."""
        if self._pending:
            self._pending.result()
