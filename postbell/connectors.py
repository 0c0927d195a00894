"""The types of sources and sinks. A type's code is imported only when a config uses it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from postbell.settings import Settings, SinkSettings, SourceSettings
from postbell.sinks.base import Outlet
from postbell.sources.base import Source
from postbell.sources.gateway import Gateway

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
        "faktury_online": "postbell.sources.faktury_online:FakturyOnlineSource",
        "fio": "postbell.sources.fio:FioSource",
        "gmail": "postbell.sources.google.gmail.source:GmailSource",
        "google_calendar": "postbell.sources.google.calendar.source:CalendarSource",
        "google_drive": "postbell.sources.google.drive.source:DriveSource",
        "home_assistant": "postbell.sources.home_assistant.source:HomeAssistantSource",
        "imap": "postbell.sources.imap.source:ImapSource",
        "jira": "postbell.sources.jira.source:JiraSource",
        "mock": "postbell.sources.mock:MockSource",
        "nordigen": "postbell.sources.nordigen.source:NordigenSource",
        "outlook": "postbell.sources.outlook.source:OutlookSource",
        "webhook": "postbell.sources.webhook:WebhookSource",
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


def build_gateways(sources: Iterable[Source[Any]]) -> list[Gateway[Any]]:
    by_class: dict[type[Gateway[Any]], list[Source[Any]]] = {}
    for source in sources:
        if source.gateway_class:
            by_class.setdefault(source.gateway_class, []).append(source)
    return [gateway_class(its_sources) for gateway_class, its_sources in by_class.items()]


def build_sink(name: str, settings: SinkSettings) -> Outlet[Any]:
    sink: Outlet[Any] = SINKS.connector_class(settings.type)(name, settings)
    return sink
