"""One process's view of Postbell: its config, its connectors and its place in the store."""

import logging
import math
import shlex
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

import msgspec
import redis

from postbell.api.paths import sink_endpoints
from postbell.config.model import Config
from postbell.connectors import build_gateways, build_sink, build_source
from postbell.data_dir import secret_key
from postbell.engine.accounts import Accounts, Sources
from postbell.engine.leases import Leases
from postbell.errors import PostbellError
from postbell.redaction import Redactor, printable
from postbell.settings import SourceSettings
from postbell.sinks.base import Outlet
from postbell.sources.base import Source
from postbell.store import nodes, vetting
from postbell.store.access import redis_url
from postbell.store.accounts import count_accounts
from postbell.store.client import Store, Wakeup
from postbell.store.encoding import short_hash
from postbell.store.jobs import LEASE_SECONDS, Fields
from postbell.store.quota import RedisQuota
from postbell.store.routes import Route, Routes, load_routes
from postbell.store.vault import Vaults, no_secret_key, require_secret_key

TURN_SECONDS = 2
"""How long a job keeps its slot while another one waits."""
_LONGEST_ERROR = 1000

log = logging.getLogger(__name__)


def _sink_entry(sink: Outlet[Any]) -> nodes.SinkEntry:
    has_turns = sink.mode == "push" or (sink.mode == "pull" and sink.settings.has_ttl)
    fields: Fields = {
        "mode": sink.mode,
        "ordered": 1 if sink.ordered else None,
        "passive": None if has_turns else 1,
    }
    if sink.mode != "push":  # It may have been, and have failed; no turn would correct that.
        fields = {**fields, "state": "ok", "health": None}
    return nodes.SinkEntry(msgspec.json.encode(Route.of(sink)).decode(), fields)


class Node:
    """One long-running command, with the processes that it forks."""

    def __init__(self, config: Config, send_wakeups: Callable[[Sequence[Wakeup]], None]) -> None:
        require_secret_key(config)
        self.config = config
        self.max_backlog = config.max_backlog
        self.redact = Redactor(config.secrets())
        self.sinks = {name: build_sink(name, each) for name, each in config.sinks.items()}
        self.sink_locks = {name: threading.Lock() for name in self.sinks}
        self._send_wakeups = send_wakeups
        self._url = redis_url(config)
        self.store = Store(self._url, self._try_to_send)
        self.vaults, self._quota = Vaults(self.store, config), RedisQuota(self.store)
        in_file = {name: self._build_source(name, it, "") for name, it in config.sources.items()}
        self.accounts = Accounts(self.vaults, self.redact, self._build_source)
        self.sources: Mapping[str, Source[Any]] = Sources(in_file, self.accounts)
        self.gateways = build_gateways(in_file.values())
        """Those of the config file's sources."""
        self.leases = Leases(self.store)
        self.stopping = threading.Event()
        self.reloads = False
        self.id = nodes.node_id(config.path)
        self._manifest: nodes.Manifest | None = None
        self._routes = Routes(0, {})

    def join(self, *, trial: bool = False) -> None:
        """Check the store and, unless it is a `trial`, put this config in force."""
        # Beat announces the work that this creates: the broker may not be up yet.
        with closing(Store(self._url)) as store:
            vetting.vet_store(store, patience=5)
            if max_memory := vetting.vet_server(store):
                self.max_backlog = min(self.max_backlog, max_memory // 2)
            vetting.stamp(store)
            if not secret_key(self.config) and count_accounts(store):
                raise no_secret_key()
            self.vaults.unlock(store)
            self._manifest = self._describe()
            missed = nodes.announce(store, self.id, self._manifest, starting=True, trial=trial)
        for sink, (first, last) in missed.items():
            command = ["postbell", "replay", sink, "--ids", f"{first}-{last}"]
            log.info(
                "sink.new %s gets events from now on; for earlier ones run: %s",
                sink,
                shlex.join([*command, "-c", str(self.config.path)]),
            )

    def stay_alive(self) -> None:
        """Start renewing this process's leases, and the node's presence."""
        if not self._manifest:
            self.join()
        threading.Thread(target=self._heartbeat, name="heartbeat", daemon=True).start()

    def leave(self) -> None:
        if self._manifest:
            with suppress(redis.RedisError), closing(Store(self._url, timeout=1)) as store:
                nodes.leave(store, self.id)

    def routes(self, revision: int | None = None) -> Routes:
        """Without a `revision`, those last read; a commit finds out if they are out of date."""
        if revision not in (None, self._routes.revision) or not self._routes.by_sink:
            self._routes = load_routes(self.store)
        return self._routes

    def turn_is_over(self, started: float, others_wait: bool) -> bool:
        is_long = time.monotonic() - started >= TURN_SECONDS
        return self.stopping.is_set() or (is_long and others_wait)

    def explain(self, error: BaseException) -> str:
        """The error as one line that is fit for `status`."""
        kind = "" if isinstance(error, PostbellError) else f"{type(error).__name__}: "
        return printable(self.redact(f"{kind}{error}"))[:_LONGEST_ERROR]

    def _build_source(self, name: str, settings: SourceSettings, vault_scope: str) -> Source[Any]:
        source = build_source(name, settings)
        source.vault, source.quota = self.vaults.of(name, vault_scope), self._quota
        return source

    def _describe(self) -> nodes.Manifest:
        config = self.config
        return nodes.Manifest(
            started=time.time(),
            # Dumping masks the secrets, so no hash of one is stored.
            source={
                name: short_hash(settings.model_dump_json(), 8)
                for name, settings in config.sources.items()
            },
            sink={name: _sink_entry(sink) for name, sink in self.sinks.items()},
            limits=nodes.Limits(
                self.max_backlog,
                None if math.isinf(config.retention) else round(config.retention * 1000),
            ),
            paths=[
                *(path for gateway in self.gateways for path in gateway.endpoints()),
                *(path for _, path in sink_endpoints(config)),
            ],
            reloads=self.reloads,
            key_id=self.vaults.key_id,
        )

    def _heartbeat(self) -> None:
        while True:
            try:
                self.leases.renew()
                if not nodes.report_alive(self.store, self.id) and self._manifest:
                    vetting.stamp(self.store)
                    self.vaults.catch_up()
                    nodes.announce(self.store, self.id, self._manifest, starting=False)
            except Exception as error:  # Without this thread, every lease here would run out.
                log.warning("store.unavailable %s", self.explain(error))
            time.sleep(LEASE_SECONDS / 4)

    def _try_to_send(self, wakeups: Sequence[Wakeup]) -> None:
        try:
            self._send_wakeups(wakeups)
        except Exception as error:  # Each of kombu's transports has errors of its own.
            log.warning("broker.unavailable %s", self.explain(error))
