"""Inboxclaw's `win11toast`: a notification on this machine's desktop, with no retry."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from postbell.errors import PostbellError, Unavailable
from postbell.events import decode_json
from postbell.settings import setting
from postbell.sinks.base import Batch, BlockingSink
from postbell.sinks.notify import open_service
from postbell.sinks.notify_wording import digest, shorten
from postbell.sinks.settings import PushSinkSettings

if TYPE_CHECKING:
    from postbell.sinks.notify_service import Service

_DESKTOPS = ("windows://", "macosx://", "dbus://", "glib://")
_TIMEOUT = 20

log = logging.getLogger(__name__)


class DesktopSettings(PushSinkSettings):
    """Shows each new event on the desktop. Where there is none, events are passed over."""

    max_body_length: int = setting(220, "A longer body is cut, and ends in `…`.", ge=1)


class DesktopSink(BlockingSink[DesktopSettings]):
    settings_class = DesktopSettings
    durable = False

    def __init__(self, name: str, settings: DesktopSettings) -> None:
        super().__init__(name, settings)
        self._started_at = datetime.now(UTC)
        self._has_warned = False

    @cached_property
    def _desktop(self) -> "Service | None":
        for url in _DESKTOPS:
            with suppress(ValueError):
                return open_service(url)
        return None

    def deliver(self, batch: Batch) -> None:
        (delivery,) = batch
        if delivery.created_at < self._started_at:
            return
        event = decode_json(delivery.body)
        try:
            self._show(event)
        except PostbellError as error:
            if event["meta"].get("test"):
                raise  # `postbell test-sink` must not report a success.
            if not self._has_warned:
                log.warning("sink.idle %s passes its events over: %s", self.name, error)
            self._has_warned = True
        else:
            self._has_warned = False

    def _show(self, event: dict[str, Any]) -> None:
        if not self._desktop:
            raise Unavailable(
                "No desktop was found. Linux needs the package dbus-python or PyGObject, "
                "macOS needs terminal-notifier."
            )
        body = shorten(digest(event), self.settings.max_body_length)
        self._desktop.send(event["event_type"], self._desktop.defuse(body), _TIMEOUT)
