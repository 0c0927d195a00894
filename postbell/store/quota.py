"""Allowances that all workers share, such as a service's calls per minute."""

import math

from postbell.errors import NotYet
from postbell.store.encoding import short_hash
from postbell.store.slots import RedisSlots


class RedisQuota(RedisSlots):
    def spend(self, key: str, cost: int = 1, *, limit: int, per: float) -> None:
        if cost < 1:
            return
        result = self.store.run(
            "spend_quota",
            name=short_hash(f"{per:g} {key}", 16),  # A short period must not trim a long one.
            cost=cost,
            limit=limit,
            period_ms=math.ceil(per * 1000),
        )
        if "wait_ms" in result:
            wait = result["wait_ms"] / 1000
            raise NotYet(
                f"The service's rate limit allows the next call in {math.ceil(wait)} s.",
                retry_after=wait,
            )
