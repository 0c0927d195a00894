"""Finds the patterns and paths of a valid config that no event can ever match."""

import fnmatch
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from postbell.config.model import Config
from postbell.config.problems import KeyPath, closest, dotted
from postbell.connectors import SOURCES
from postbell.mail.settings import MailSettings
from postbell.matching import matches
from postbell.settings import SinkSettings
from postbell.sinks.settings import QueuedSinkSettings
from postbell.sources.base import EventTypes, Source
from postbell.templates import BatchTemplate, Placeholder, Template, is_index, parse

ALARM_TYPES: EventTypes = {
    f"postbell.source.{change}": {"source", "state", "error"} for change in ("failing", "recovered")
}
ENVELOPE: dict[str, Collection[str] | None] = {
    **dict.fromkeys(["id", "event_id", "event_type", "entity_id"], ()),
    **dict.fromkeys(["occurred_at", "created_at", "summary"], ()),
    "source": ("id", "name", "type"),
    "meta": None,
    "data": None,
}
"""An event's keys, each with the keys below it. None allows any."""

_MOST_LISTED = 12


def unmatchable_patterns(config: Config) -> list[str]:
    """A line for each glob of event types or source names that selects nothing."""
    configured = _classes_of(config, config.sources)
    found = []
    for name, source in config.sources.items():
        for number, rule in enumerate(source.coalesce):
            where: KeyPath = ("sources", name, "coalesce", number, "match")
            found += _unmatchable(where, rule.match, _event_types(_classes_of(config, [name])))
    for name, sink in config.sinks.items():
        ttls = sink.event_ttl if isinstance(sink, QueuedSinkSettings) else ()
        for key, globs in [("match", sink.match), ("event_ttl", ttls)]:
            # A sink may be ready for a source that is added later, so every known type counts.
            # Their code is loaded only where the configured ones do not suffice.
            if _unmatchable((), globs, _event_types(configured)):
                types = _event_types(configured | _closed_classes())
                found += _unmatchable(("sinks", name, key), globs, types)
        found += [
            f"{dotted(('sinks', name, 'sources'))}: `{glob}` names no source"
            + _hint(glob, config.sources)
            for glob in sink.sources
            if glob != "*" and not _sources_named(glob, config)
        ]
    return found


def impossible_paths(config: Config) -> list[str]:
    """A line for each path in a template or a `when` that none of its sink's events has."""
    found = []
    for name, sink in config.sinks.items():
        templates = list(_templates(sink, ("sinks", name)))
        if not templates and not sink.when:
            continue
        envelope = ENVELOPE | {"data": _data_keys(sink, config)}
        for where, template in templates:
            for part in parse(template):
                if isinstance(part, Placeholder):
                    explain = _batch_fault if isinstance(template, BatchTemplate) else _fault
                    if fault := explain(part.path, envelope):
                        found.append(f"{dotted(where)}: in `{part.written}`, {fault}")
        if sink.when:
            from postbell.conditions import paths_read  # Most configs never need its library.

            del envelope["id"]  # An event is routed before it has one.
            faults = (_fault(path, envelope) for path in paths_read(sink.when))
            found += [f"{dotted(('sinks', name, 'when'))}: {fault}" for fault in faults if fault]
    return list(dict.fromkeys(found))


def sinks_without_attachments(config: Config) -> list[str]:
    """Those that ask for attachment events, of mail sources that are not set to emit them."""
    found = []
    for name, sink in config.sinks.items():
        if any(glob.endswith(".attachment_received") for glob in sink.match):
            names = (it for glob in sink.sources for it in _sources_named(glob, config))
            sources = (config.sources[it] for it in names)
            emitting = [it.get_attachments for it in sources if isinstance(it, MailSettings)]
            if emitting and not any(emitting):
                found.append(name)
    return found


def _classes_of(config: Config, sources: Iterable[str]) -> set[type[Source[Any]]]:
    return {SOURCES.connector_class(config.sources[name].type) for name in sources}


def _closed_classes() -> set[type[Source[Any]]]:
    """Without plug-ins, whose code runs only for a config that names them."""
    return {it for it in SOURCES.built_in_classes().values() if it.event_types is not None}


def _event_types(classes: Iterable[type[Source[Any]]]) -> EventTypes | None:
    """None if one of the sources is open-ended."""
    types = dict(ALARM_TYPES)
    for source_class in classes:
        if source_class.event_types is None:
            return None
        types |= source_class.event_types
    return types


def _unmatchable(where: KeyPath, globs: Iterable[str], types: EventTypes | None) -> list[str]:
    return [
        f"{dotted(where)}: `{glob}` matches no event type{_hint(glob, types)}"
        for glob in globs
        if types and not any(matches([glob], event_type) for event_type in types)
    ]


def _sources_named(glob: str, config: Config) -> list[str]:
    return [glob] if glob in config.sources else fnmatch.filter(config.sources, glob)


def _data_keys(sink: SinkSettings, config: Config) -> set[str] | None:
    """Those of all the events that the sink can receive. None if they cannot be known."""
    names = (name for glob in sink.sources for name in _sources_named(glob, config))
    for classes in (_classes_of(config, names), None):
        types = _event_types(_closed_classes() if classes is None else classes)
        if types is None:
            return None
        if received := [keys for name, keys in types.items() if matches(sink.match, name)]:
            return None if None in received else {key for keys in received for key in keys or ()}
    return None


def _templates(value: object, where: KeyPath) -> Iterator[tuple[KeyPath, Template]]:
    if isinstance(value, Template):
        yield where, value
    elif isinstance(value, BaseModel):
        given = {key: item for key, item in value if key in value.model_fields_set}
        yield from _templates(given, where)
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _templates(item, (*where, key))


def _fault(path: Sequence[str], envelope: dict[str, Collection[str] | None]) -> str | None:
    if not path:
        return None
    key, *below = path
    if key not in envelope:
        if key in (envelope["data"] or ()):
            return f"an event has no `{key}`; did you mean `data.{key}`?"
        return f"an event has no `{key}`{_hint(key, envelope)}"
    inner = envelope[key]
    if not below or inner is None or below[0] in inner:
        return None
    if not inner:
        return f"`{key}` is a single value, with no `{below[0]}` in it"
    return f"no event of this sink has `{below[0]}` in its `{key}`{_hint(below[0], inner)}"


def _batch_fault(path: Sequence[str], envelope: dict[str, Collection[str] | None]) -> str | None:
    if path and not is_index(path[0]):
        return f"`root` is a list of events; did you mean `root.0.{'.'.join(path)}`?"
    return _fault(path[1:], envelope)


def _hint(word: str, choices: Collection[str]) -> str:
    longer = [choice for choice in choices if word in choice.split(".") or choice.endswith(word)]
    if similar := closest(word, choices) or (longer[0] if len(longer) == 1 else None):
        return f"; did you mean `{similar}`?"
    listed = sorted(longer or choices)
    more = ", …" if len(listed) > _MOST_LISTED else ""
    return f"; use one of: {', '.join(listed[:_MOST_LISTED])}{more}" if listed else ""
