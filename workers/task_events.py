"""Task events end by themselves, since a Flower that is killed cannot turn them off."""

import threading
from typing import Any

from celery.worker.control import (  # type: ignore[attr-defined]  # The stubs lack them.
    Panel,
    disable_events,
    enable_events,
)

LAPSE_SECONDS = 20
"""Flower asks for the events every 5 seconds."""


class _Request:
    def __init__(self) -> None:
        self._lapse: threading.Timer | None = None

    def renew(self, state: Any) -> Any:
        if self._lapse:
            self._lapse.cancel()
        self._lapse = threading.Timer(LAPSE_SECONDS, disable_events, [state])
        self._lapse.daemon = True
        self._lapse.start()
        return enable_events(state)


def let_task_events_lapse() -> None:
    Panel.data["enable_events"] = _Request().renew
