"""A batch as one JSON document."""

from postbell.sinks.base import Batch


def json_array(batch: Batch) -> bytes:
    return b"[%b]" % b",".join([delivery.body for delivery in batch])
