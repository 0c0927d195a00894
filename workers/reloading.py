"""Answers `postbell reload`. The roles start anew with the new config; Redis and ports stay."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

import redis

from postbell.broker import send_wakeups
from postbell.config.loader import load_config
from postbell.config.model import Config
from postbell.engine.current import node_of, replace_node
from postbell.engine.node import Node
from postbell.errors import ConfigError, PostbellError
from postbell.logs import set_up_logs
from postbell.store import reloads
from postbell.store.client import Store
from postbell.store.reloads import Outcome

from .celery_app import app
from .supervisor import Supervisor

RESTART_KEYS = ("redis", "broker", "data_dir", "server", "flower")

log = logging.getLogger("postbell.supervisor")


class Reloader:
    def __init__(self, supervisor: Supervisor, store: Store, vet: Callable[[Node], None]) -> None:
        """`vet` raises `ConfigError` for a config that this command cannot run."""
        self._supervisor = supervisor
        self._store = store
        self._vet = vet

    def answer_requests(self) -> None:
        node_id = node_of(app).id
        if tickets := reloads.take_requests(self._store, node_id):
            outcome = self._try_to_reload()
            for ticket in tickets:
                reloads.answer(self._store, node_id, ticket, outcome)

    def _try_to_reload(self) -> Outcome:
        old = node_of(app)
        try:
            new = self._reload(old)
        except Exception as error:  # Not even a plug-in that crashes may stop the node.
            kind = "" if isinstance(error, PostbellError) else f"{type(error).__name__}: "
            text = old.redact(f"{kind}{error}")
            log.warning("config.refused %s", text)
            return Outcome(False, text)
        text = "; ".join(_differences(old.config, new.config)) or "the settings are the same"
        log.info("config.reloaded %s", text)
        return Outcome(True, text)

    def _reload(self, old: Node) -> Node:
        config = load_config(old.config.path)
        if keys := [it for it in RESTART_KEYS if getattr(config, it) != getattr(old.config, it)]:
            named = ", ".join(f"`{key}`" for key in keys)
            raise ConfigError(f"A change to {named} needs a restart, so nothing was applied.")
        new = Node(config, partial(send_wakeups, app))
        new.reloads = True
        self._vet(new)
        new.join(trial=True)
        # The old roles end first, or one could take a poll that is meant for a new password.
        self._supervisor.stop_children()
        new.join()
        replace_node(app, new)
        set_up_logs(new.redact, config.log_format)
        with suppress(redis.RedisError):
            old.store.close()
        return new


def _differences(old: Config, new: Config) -> Iterator[str]:
    yield from _changed_names("source", old.sources, new.sources)
    yield from _changed_names("sink", old.sinks, new.sinks)
    for key in Config.model_fields:
        if not key.startswith(("source", "sink")) and getattr(old, key) != getattr(new, key):
            yield f"`{key}` changed"


def _changed_names(
    kind: str, old: Mapping[str, object], new: Mapping[str, object]
) -> Iterator[str]:
    for what, names in [
        ("added", [name for name in new if name not in old]),
        ("changed", [name for name in new if name in old and old[name] != new[name]]),
        ("removed", [name for name in old if name not in new]),
    ]:
        if names:
            listed = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
            yield f"{len(names)} {kind}(s) {what} ({listed})"
