"""A sink that tells people about events, through Apprise."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from postbell.events import decode_json
from postbell.settings import Duration, setting
from postbell.sinks.base import Batch, BlockingSink
from postbell.sinks.notify_wording import default_wording, shorten
from postbell.sinks.settings import PushSinkSettings
from postbell.templates import TextTemplate, parse

if TYPE_CHECKING:
    from postbell.sinks.notify_service import Service

_LONGEST_TITLE = 200
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_ONE_PER_SINK = "must be one URL; give each service a sink of its own, so that it fails alone"


def open_service(url: str) -> "Service":
    from postbell.sinks.notify_service import Service  # Apprise takes half a second to load.

    return Service(url)


def _only_url(value: object) -> object:
    if not isinstance(value, list | tuple):
        return value
    if len(value) != 1:
        raise ValueError(_ONE_PER_SINK)
    return value[0]


def _usable(secret: SecretStr) -> SecretStr:
    url = secret.get_secret_value().strip()
    if re.search(r"[\s,]\w+://", url):
        raise ValueError(_ONE_PER_SINK)
    open_service(url)
    return SecretStr(url)


class NotifySettings(PushSinkSettings):
    """Sends a short message about each event to Slack, Telegram, ntfy or another service."""

    aliases: ClassVar[dict[str, str]] = {"urls": "url"}

    url: Annotated[SecretStr, BeforeValidator(_only_url), AfterValidator(_usable)] = Field(
        description="The Apprise URL of one service and recipient."
    )
    title: TextTemplate | None = setting(
        None, "Template. Absent: a mail's subject, or the event's type."
    )
    body: TextTemplate | None = setting(
        None, "Template. Absent: a mail's sender and text, or the event's summary."
    )
    max_body_length: int = setting(1000, "A longer body is cut, and ends in `…`.", ge=1)
    timeout: Duration = setting("30s", "Deadline for one notification.")


class NotifySink(BlockingSink[NotifySettings]):
    settings_class = NotifySettings
    durable = False

    @cached_property
    def _service(self) -> "Service":
        return open_service(self.settings.url.get_secret_value())

    def deliver(self, batch: Batch) -> None:
        (delivery,) = batch
        event, settings = decode_json(delivery.body), self.settings
        usual_title, usual_body = default_wording(event)
        title = self._text(settings.title, usual_title, event, _LONGEST_TITLE)
        body = self._text(settings.body, usual_body, event, settings.max_body_length)
        self._service.send(_CONTROL.sub(" ", title), body, settings.timeout)

    def _text(self, template: str | None, usual: str, event: Any, most: int) -> str:
        """Only the event's text is defused: the template's own may mention people."""
        defuse = self._service.defuse
        text = "".join(
            part if isinstance(part, str) else defuse(part.text(event)[: most + 1])
            for part in parse(template or "")
        )
        return shorten(text if text.strip() else defuse(usual[: most + 1]), most)
