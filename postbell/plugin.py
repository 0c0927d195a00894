"""All that a plug-in imports. These names are stable; the modules behind them are not."""

from postbell.errors import (
    ConfigError,
    CredentialsRejected,
    EventRefused,
    PostbellError,
    Unavailable,
    Undeliverable,
)
from postbell.events import Delivery, Event, decode_json, encode_json
from postbell.http.service import Service, in_parallel, paged, segment
from postbell.http.settings import HttpSourceSettings
from postbell.http.transport import Response
from postbell.settings import (
    ByteSize,
    ConfigFile,
    ConfigPath,
    Duration,
    Settings,
    SourceSettings,
    TextList,
    Token,
    setting,
)
from postbell.sinks.base import Batch, BlockingSink, Outcome, Sink, Unreachable
from postbell.sinks.settings import PushSinkSettings
from postbell.sources.base import EventTypes, Page, Poll, Source
from postbell.sources.gateway import Endpoint, Gateway, Inlet, Listener, Reply, Request

__all__ = [
    "Batch",
    "BlockingSink",
    "ByteSize",
    "ConfigError",
    "ConfigFile",
    "ConfigPath",
    "CredentialsRejected",
    "Delivery",
    "Duration",
    "Endpoint",
    "Event",
    "EventRefused",
    "EventTypes",
    "Gateway",
    "HttpSourceSettings",
    "Inlet",
    "Listener",
    "Outcome",
    "Page",
    "Poll",
    "PostbellError",
    "PushSinkSettings",
    "Reply",
    "Request",
    "Response",
    "Service",
    "Settings",
    "Sink",
    "Source",
    "SourceSettings",
    "TextList",
    "Token",
    "Unavailable",
    "Undeliverable",
    "Unreachable",
    "decode_json",
    "encode_json",
    "in_parallel",
    "paged",
    "segment",
    "setting",
]
