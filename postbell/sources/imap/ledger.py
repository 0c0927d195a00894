"""The last known flags of each mail in a mailbox, kept as snapshots in blocks of UIDs."""

from collections.abc import Iterable, Mapping

from msgspec import Struct, msgpack

from postbell.sources.base import Snapshots
from postbell.sources.imap.identity import mailbox_key

_BLOCK = 256


class Known(Struct, array_like=True):
    flags: list[str] | None
    """None until the server has told them."""
    message_id: str | None = None


Summary = tuple[int, int]
"""The number and the sum of a block's UIDs, which show a difference without loading it."""


def lasting(flags: Iterable[str]) -> list[str]:
    """`\\Recent` belongs to a session, and the order of flags means nothing."""
    return sorted({flag for flag in flags if flag.lower() != "\\recent"})


def by_block(uids: Iterable[int]) -> dict[int, list[int]]:
    blocks: dict[int, list[int]] = {}
    for uid in uids:
        blocks.setdefault(uid // _BLOCK, []).append(uid)
    return blocks


def first_uid(block: int) -> int:
    return max(block * _BLOCK, 1)


class Ledger:
    """Each method that changes it returns snapshots, to be stored before it is used again."""

    def __init__(self, snapshots: Snapshots, mailbox: str) -> None:
        self._snapshots = snapshots
        self._key = f"flags:{mailbox_key(mailbox)}"
        [index] = snapshots.get([self._key])
        self.blocks = msgpack.decode(index, type=dict[int, Summary]) if index else {}

    @property
    def total(self) -> int:
        return sum(count for count, _ in self.blocks.values())

    def read(self, blocks: Iterable[int]) -> dict[int, Known]:
        keys = [f"{self._key}:{block}" for block in blocks if block in self.blocks]
        mails: dict[int, Known] = {}
        for record in filter(None, self._snapshots.get(keys)):
            mails |= msgpack.decode(record, type=dict[int, Known])
        return mails

    def write(self, mails: Mapping[int, Known | None]) -> dict[str, bytes | None]:
        """None forgets a mail."""
        changes: dict[str, bytes | None] = {}
        for block, uids in by_block(mails).items():
            merged = self.read([block]) | {uid: mails[uid] for uid in uids}
            kept = {uid: known for uid, known in merged.items() if known}
            changes[f"{self._key}:{block}"] = msgpack.encode(kept) if kept else None
            self.blocks[block] = len(kept), sum(kept)
            if not kept:
                del self.blocks[block]
        return changes | {self._key: msgpack.encode(self.blocks)} if changes else {}

    def clear(self) -> dict[str, bytes | None]:
        keys = [f"{self._key}:{block}" for block in self.blocks]
        self.blocks = {}
        return dict.fromkeys([self._key, *keys]) if keys else {}

    def groups(self, blocks: Iterable[int], size: int) -> list[list[int]]:
        """The blocks, in their order, in runs that have just reached `size` known mails."""
        groups: list[list[int]] = []
        count = size
        for block in blocks:
            if count >= size:
                groups.append([])
                count = 0
            groups[-1].append(block)
            count += self.blocks.get(block, (_BLOCK, 0))[0]
        return groups
