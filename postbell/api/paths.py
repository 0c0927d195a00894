"""Where the API serves sinks and sources. Start-up checks this without loading FastAPI."""

import re
from collections import Counter
from typing import Literal, NamedTuple

from postbell.config.model import Config
from postbell.connectors import build_gateways, build_source
from postbell.errors import ConfigError
from postbell.sinks.http_pull import HttpPullSettings
from postbell.sinks.sse import SseSettings

POSITION_HEADER = "Postbell-Last-Event-ID"
"""Tells a stream's client where to resume, should it be cut off before its first event."""
OWN_PATHS = re.compile(
    r"/(healthcheck|ready|metrics|docs|openapi\.json|status|overview|events|dead(/retry|/drop)?)?"
    r"|/sources(/.*)?|/sinks/.*/(replay|pause|resume)"
)
_ONLY_DOTS = "has a part that is only dots, which clients remove"


class SinkEndpoint(NamedTuple):
    sink: str
    settings: HttpPullSettings | SseSettings
    action: Literal["fetch", "confirm", "stream", "redirect"]
    path: str
    """Not percent-encoded."""

    @property
    def method(self) -> str:
        return "POST" if self.action == "confirm" else "GET"


def sink_endpoints(config: Config) -> dict[tuple[str, str], SinkEndpoint]:
    """By method and path. Raises `ConfigError` for a sink that no request could reach."""
    found: dict[tuple[str, str], SinkEndpoint] = {}
    for name, settings in config.sinks.items():
        for endpoint in _endpoints_of(name, settings):
            owner = found.setdefault((endpoint.method, endpoint.path), endpoint).sink
            if OWN_PATHS.fullmatch(endpoint.path):
                fault = "belongs to the API"
            elif owner != name:
                fault = f"is also that of sink {owner!r}"
            elif has_dots(endpoint.path):
                fault = _ONLY_DOTS
            else:
                continue
            raise ConfigError(
                f"sinks.{name}: its URL {endpoint.path} {fault}; change its name or its `path`."
            )
    for stream in list(found.values()):
        bare = f"/{stream.sink}"
        if (
            stream.action == "stream"
            and stream.path == f"{bare}/"
            and not OWN_PATHS.fullmatch(bare)
        ):
            found.setdefault(("GET", bare), stream._replace(action="redirect", path=bare))
    return found


def has_dots(path: str) -> bool:
    return not {".", ".."}.isdisjoint(path.split("/"))


def _endpoints_of(name: str, settings: object) -> list[SinkEndpoint]:
    def below(path: str) -> str:
        return f"/{name}/{path.lstrip('/')}"

    if isinstance(settings, HttpPullSettings):
        return [
            SinkEndpoint(name, settings, "fetch", below(settings.path.extract)),
            SinkEndpoint(name, settings, "confirm", below(settings.path.mark_processed)),
        ]
    if isinstance(settings, SseSettings):
        return [SinkEndpoint(name, settings, "stream", below(settings.path))]
    return []


def inbound_paths(config: Config) -> list[str]:
    """Where services push to. Raises `ConfigError` for a path that is taken."""
    sources = (build_source(name, settings) for name, settings in config.sources.items())
    paths = [path for gateway in build_gateways(sources) for path in gateway.endpoints()]
    uses = Counter([*paths, *(path for _, path in sink_endpoints(config))])
    for path in paths:
        if OWN_PATHS.fullmatch(path) or uses[path] > 1 or has_dots(path):
            fault = _ONLY_DOTS if has_dots(path) else "is taken"
            raise ConfigError(f"sources: the URL {path} {fault}; change that source's `path`.")
    return paths


def needs_api(config: Config) -> bool:
    """Whether a connector or an address asks for it. A token alone may be meant for Flower."""
    has_address = config.server.model_fields_set & {"host", "port"}
    return any([inbound_paths(config), sink_endpoints(config), has_address])
