"""The types of sources and sinks. A type's code is imported only when a config uses it."""

import inspect
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from postbell.errors import ConfigError
from postbell.settings import Settings, SinkSettings, SourceSettings
from postbell.sinks.base import Outlet, Sink
from postbell.sinks.settings import PushSinkSettings
from postbell.sources.base import Source
from postbell.sources.gateway import Gateway

S = TypeVar("S", bound=Settings)

_installed = cache(entry_points)


class Catalog(Generic[S]):
    """Our own types, and those that plug-ins add through the entry points of `group`."""

    def __init__(
        self, group: str, base: type, settings_base: type[S], built_in: dict[str, str]
    ) -> None:
        """`built_in` has each `type` with its class, as "module:Class"."""
        self.built_in = built_in
        self._group = group
        self._base = base
        self._settings_base = settings_base
        self._classes: dict[str, Any] = {}

    def names(self) -> list[str]:
        return list(self.built_in | dict.fromkeys(sorted(it.name for it in self._plugins())))

    def __contains__(self, type_name: str) -> bool:
        return type_name in self.built_in or type_name in self._classes or type_name in self.names()

    def connector_class(self, type_name: str) -> Any:
        """Raises `ConfigError` if a plug-in is missing, broken or has another's name."""
        if type_name not in self._classes:
            self._classes[type_name] = self._load(type_name)
        return self._classes[type_name]

    def settings_class(self, type_name: str) -> type[S]:
        model: type[S] = self.connector_class(type_name).settings_class
        return model

    def built_in_classes(self) -> dict[str, Any]:
        """The same whichever plug-ins are installed."""
        return {name: resolve_name(place) for name, place in self.built_in.items()}

    def built_in_settings(self) -> dict[str, type[S]]:
        return {name: found.settings_class for name, found in self.built_in_classes().items()}

    def _plugins(self) -> Iterable[EntryPoint]:
        return _installed().select(group=self._group)

    def _load(self, type_name: str) -> Any:
        plugins = [plugin for plugin in self._plugins() if plugin.name == type_name]
        owners = ["Postbell itself"] * (type_name in self.built_in) + sorted(map(_owner, plugins))
        if not owners:
            raise ConfigError(f"no installed package provides the type `{type_name}`.")
        if len(owners) > 1:
            raise ConfigError(f"{' and '.join(owners)} provide this type; uninstall a plug-in.")
        if not plugins:
            return resolve_name(self.built_in[type_name])
        try:
            found = plugins[0].load()
        except (Exception, SystemExit) as error:
            fault: str | None = f"cannot be imported: {type(error).__name__}: {error}"
        else:
            fault = self._fault_of(found)
        if fault:
            raise ConfigError(f"{owners[0]} is broken: {plugins[0].value} {fault}")
        return found

    def _fault_of(self, found: Any) -> str | None:
        if not _is_subclass(found, self._base):
            return f"must be a subclass of {self._base.__name__}"
        if inspect.isabstract(found):
            return f"must implement {', '.join(sorted(found.__abstractmethods__))}"
        if not _is_subclass(getattr(found, "settings_class", None), self._settings_base):
            return f"needs a `settings_class` that is a subclass of {self._settings_base.__name__}"
        return None


def _owner(plugin: EntryPoint) -> str:
    return f"the plug-in {plugin.dist.name if plugin.dist else plugin.module}"


def _is_subclass(found: object, base: type) -> bool:
    return isinstance(found, type) and issubclass(found, base)


SOURCES = Catalog[SourceSettings](
    "postbell.sources",
    Source,
    SourceSettings,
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
    },
)
SINKS = Catalog[SinkSettings](
    "postbell.sinks",
    Sink,
    PushSinkSettings,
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
    },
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
