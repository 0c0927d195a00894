"""What a source last saw of each item, and how the item has changed since."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, Generic, TypeVar

import msgspec
import zstandard

from postbell.events import encode_json
from postbell.sources.base import Snapshots

T = TypeVar("T")


def differences(
    before: Mapping[str, Any], after: Mapping[str, Any], ignore: Collection[str] = ()
) -> dict[str, dict[str, Any]]:
    """Each field that differs, with its `before` and `after`. An absent field counts as null."""
    return {
        key: {"before": before.get(key), "after": after.get(key)}
        for key in {**before, **after}
        if key not in ignore and before.get(key) != after.get(key)
    }


class Memory(Generic[T]):
    """One kind of item in a source's snapshots, by id, as any type that msgspec reads.

    Changes show at once, and are stored with the page that is given `take_changes()`.

    To learn what a full listing lacks, even one that spans turns, keep a number for it in the
    cursor, `put` each listed item with that `listing`, and at the end ask for the `unlisted`.
    """

    def __init__(self, snapshots: Snapshots, prefix: str, shape: type[T]) -> None:
        self._snapshots = snapshots
        self._prefix = prefix
        self._decode = msgspec.json.Decoder(tuple[int, shape], float_hook=Decimal).decode  # type: ignore[valid-type]
        self._changes: dict[str, bytes | None] = {}

    def get(self, item_id: str) -> T | None:
        return self.get_many([item_id]).get(item_id)

    def get_many(self, ids: Iterable[str]) -> dict[str, T]:
        """Those that are known, in one round trip."""
        keys = {item_id: self._prefix + item_id for item_id in ids}
        found = map(self._changes.get, keys.values(), self._snapshots.get(list(keys.values())))
        return {item_id: self._read(it)[1] for item_id, it in zip(keys, found, strict=True) if it}

    def put(self, item_id: str, item: T, listing: int = 0) -> None:
        self._changes[self._prefix + item_id] = zstandard.compress(encode_json((listing, item)), 1)

    def drop(self, item_id: str) -> None:
        self._changes[self._prefix + item_id] = None

    def items(self) -> Iterator[tuple[str, T]]:
        """All of them, in no order. This reads every snapshot of the source."""
        return ((item_id, item) for item_id, _, item in self._all())

    def unlisted(self, listing: int) -> Iterator[tuple[str, T]]:
        """Those that were last `put` with another `listing`."""
        return ((item_id, item) for item_id, its, item in self._all() if its != listing)

    def take_changes(self) -> dict[str, bytes | None]:
        changes, self._changes = self._changes, {}
        return changes

    def _all(self) -> Iterator[tuple[str, int, T]]:
        unstored = dict(self._changes)
        seen = set(unstored)
        for key, encoded in self._snapshots.scan(self._prefix):
            if key not in seen:
                seen.add(key)
                yield key.removeprefix(self._prefix), *self._read(encoded)
        for key, changed in unstored.items():
            if changed:
                yield key.removeprefix(self._prefix), *self._read(changed)

    def _read(self, encoded: bytes) -> tuple[int, T]:
        return self._decode(zstandard.decompress(encoded))
