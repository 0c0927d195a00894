"""The accounts as one process sees them. Each is decrypted and built only when it is needed."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import redis

from postbell.config.secrets import secrets_in
from postbell.errors import PostbellError
from postbell.redaction import Redactor
from postbell.settings import SourceSettings
from postbell.sources.base import Source
from postbell.store import accounts
from postbell.store.accounts import ChangeFeed, Push
from postbell.store.vault import Vaults, vault_scope

MOST_BUILT = 1000
"""Building one takes a tenth of a millisecond, and keeping it some kilobytes."""
_FOLLOW_SECONDS = 0.2

log = logging.getLogger(__name__)


class Accounts:
    def __init__(
        self,
        vaults: Vaults,
        redact: Redactor,
        build: Callable[[str, SourceSettings, str], Source[Any]],
    ) -> None:
        self.pushes: dict[str, Push] = {}
        self.paths: dict[str, str] = {}
        """Each URL that an account receives at, with its name. Both follow `catch_up`."""
        self._vaults = vaults
        self._redact = redact
        self._build = build
        self._built: OrderedDict[str, tuple[str, Source[Any]]] = OrderedDict()
        self._built_lock = threading.Lock()
        self._feed = ChangeFeed(vaults.store)
        self._feed_lock = threading.Lock()

    def names(self) -> list[str]:
        return accounts.account_names(self._vaults.store)

    def last_seen(self, name: str) -> Source[Any] | None:
        with self._built_lock:
            built = self._built.get(name)
        return built[1] if built else self.current(name)

    def current(self, name: str) -> Source[Any] | None:
        """As Redis has it now. None also if this process cannot run it."""
        sealed = accounts.read_sealed(self._vaults.store, [name]).get(name)
        with self._built_lock:
            built = self._built.pop(name, None)
            if sealed and (not built or built[0] != sealed):
                source = self._open(name, sealed)
                built = (sealed, source) if source else None
            if not sealed or not built:
                return None
            self._built[name] = built
            if len(self._built) > MOST_BUILT:
                self._built.popitem(last=False)
            return built[1]

    def catch_up(self) -> set[str]:
        """Returns the sources, of any origin, that watchers must look at again."""
        with self._feed_lock:
            changed, pushes, has_gap = self._feed.read()
            if has_gap:
                changed |= {name for name, _ in pushes.items() ^ self.pushes.items()}
            for name in changed:
                self._note(name, pushes.get(name))
            return changed

    def follow(self) -> None:
        """Catch up now, and from then on in a thread."""

        def try_to_catch_up() -> None:
            with suppress(redis.RedisError):  # The node's heartbeat reports that.
                self.catch_up()

        def keep_up() -> None:
            while True:
                time.sleep(_FOLLOW_SECONDS)
                try_to_catch_up()

        try_to_catch_up()
        threading.Thread(target=keep_up, name="accounts", daemon=True).start()

    def _note(self, name: str, push: Push | None) -> None:
        paths = push.paths if push else ()
        self.paths.update(dict.fromkeys(paths, name))
        if old := self.pushes.pop(name, None):
            for path in old.paths:
                if path not in paths and self.paths.get(path) == name:
                    del self.paths[path]
        if push:
            self.pushes[name] = push
        with self._built_lock:
            self._built.pop(name, None)

    def _open(self, name: str, sealed: str) -> Source[Any] | None:
        try:
            account = self._vaults.open_account(name, sealed)
            self._redact.add(account.secrets())
            settings = account.settings()
        except PostbellError as error:
            log.warning("source.unusable %s is left to other nodes: %s", name, error)
            return None
        self._redact.add(secrets_in([vars(settings).get(key) for key in account.given]))
        return self._build(name, settings, vault_scope(settings))


class Sources(Mapping[str, Source[Any]]):
    """The config file's sources, and the accounts.

    `in` asks Redis, as a turn does at its start; `[]` then keeps giving what that found.
    """

    def __init__(self, in_file: Mapping[str, Source[Any]], added: Accounts) -> None:
        self._in_file = in_file
        self._added = added

    def __contains__(self, name: object) -> bool:
        return name in self._in_file or (isinstance(name, str) and bool(self._added.current(name)))

    def __getitem__(self, name: str) -> Source[Any]:
        if source := self._in_file.get(name) or self._added.last_seen(name):
            return source
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._in_file, *self._added.names()]))

    def __len__(self) -> int:
        return sum(1 for _ in self)
