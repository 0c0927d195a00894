"""The types of sources and sinks. A type's code is imported only when a config uses it."""

from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from postbell.settings import Settings, SinkSettings, SourceSettings
from postbell.sinks.base import Outlet
from postbell.sources.base import Source

S = TypeVar("S", bound=Settings)

_import = cache(resolve_name)


@dataclass
class Catalog(Generic[S]):
    types: dict[str, str]
    """Each `type` with its class, as "module:Class"."""

    def connector_class(self, type_name: str) -> Any:
        return _import(self.types[type_name])

    def settings_class(self, type_name: str) -> type[S]:
        model: type[S] = self.connector_class(type_name).settings_class
        return model


SOURCES = Catalog[SourceSettings](
    {
        "imap": "postbell.sources.imap.source:ImapSource",
        "mock": "postbell.sources.mock:MockSource",
    }
)
SINKS = Catalog[SinkSettings](
    {
        "command": "postbell.sinks.command:CommandSink",
        "celery": "postbell.sinks.celery_task:CelerySink",
        "file": "postbell.sinks.file:FileSink",
        "http_pull": "postbell.sinks.http_pull:HttpPullSink",
        "notify": "postbell.sinks.notify:NotifySink",
        "queue": "postbell.sinks.queue:QueueSink",
        "sse": "postbell.sinks.sse:SseSink",
        "stdout": "postbell.sinks.stdout:StdoutSink",
        "webhook": "postbell.sinks.webhook:WebhookSink",
        "win11toast": "postbell.sinks.notify_desktop:DesktopSink",
    }
)


def build_source(name: str, settings: SourceSettings) -> Source[Any]:
    source: Source[Any] = SOURCES.connector_class(settings.type)(name, settings)
    return source


def build_sink(name: str, settings: SinkSettings) -> Outlet[Any]:
    sink: Outlet[Any] = SINKS.connector_class(settings.type)(name, settings)
    return sink
