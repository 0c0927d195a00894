"""Credentials that change, encrypted in Redis. Sources that use the same key share its entry."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice

import msgspec
import redis
from pydantic import Field
from redis.lock import Lock

from postbell.config.account_rules import address_of
from postbell.config.accounts import Account
from postbell.config.model import Config, NodeConfig
from postbell.data_dir import secret_key
from postbell.errors import ConfigError, PostbellError, Unavailable
from postbell.oauth.settings import access_of
from postbell.settings import SourceSettings
from postbell.store import keys, vetting
from postbell.store.access import open_store
from postbell.store.client import Store
from postbell.store.data_key import KeyRing, WrongKey, open_key_ring
from postbell.store.encoding import short_hash

LOCK_SECONDS = 6
"""How long a lock outlives a killed holder. A living one keeps renewing it."""
PATIENCE_SECONDS = 10
_RESEALED_AT_ONCE = 500
_PLACE_OF_ACCOUNT = "account "


class DamagedAccount(PostbellError):
    """Its stored settings cannot be decrypted, though the `secret_key` is the right one."""


def needs_vault(config: Config) -> bool:
    return any(access_of(source) or source.needs_vault for source in config.sources.values())


def require_secret_key(config: Config) -> None:
    if config.redis and not config.secret_key and needs_vault(config):
        raise no_secret_key()


def no_secret_key() -> ConfigError:
    return ConfigError(
        "secret_key: credentials are stored encrypted, so with `redis` set a key is needed; "
        "`openssl rand -hex 32` makes one."
    )


def vault_scope(settings: SourceSettings) -> str:
    """An account shares entries only with sources at its address, so it can send no tokens astray.

    Without an address of its own it calls the vendor, and shares with the config file's sources.
    """
    address = address_of(settings)
    return short_hash(msgspec.json.encode(address).decode(), 32) if address else ""


class ConfigWithAccounts(Config):
    """For a command that works on sources of either origin."""

    vault_scopes: dict[str, str] = Field(default_factory=dict)
    """By account."""


def scopes_in(config: NodeConfig) -> Mapping[str, str]:
    return config.vault_scopes if isinstance(config, ConfigWithAccounts) else {}


class Vaults:
    """Gives each source its view of one store's entries, and seals the accounts."""

    def __init__(self, store: Store, config: NodeConfig) -> None:
        self.store = store
        self._config = config
        self._ring: KeyRing | None = None

    def of(self, source: str, scope: str | None = None) -> "RedisVault":
        if scope is None:
            scope = scopes_in(self._config).get(source, "")
        return RedisVault(self, source, scope)

    def unlock(self, store: Store) -> None:
        """Read the store's data keys, if there is a `secret_key`. Raises `WrongKey`."""
        if secret := secret_key(self._config):
            self._ring = open_key_ring(store, secret, self._ring)

    @property
    def ring(self) -> KeyRing:
        if not self._ring:
            self.unlock(self.store)
        if not self._ring:
            raise no_secret_key()
        return self._ring

    @property
    def key_id(self) -> str:
        """The same for nodes that would read the same `secret_key`; empty for `data_dir`'s."""
        secret = self._config.secret_key
        return self.ring.name(secret.get_secret_value()) if secret else ""

    def entry(self, key: str) -> str:
        return self.ring.name(key)

    def catch_up(self) -> None:
        """Learn of a key that a rotation has added."""
        with suppress(WrongKey):  # None is added while a running node lacks the `secret_key`.
            self.unlock(self.store)

    def seal(self, value: bytes, place: str) -> str:
        self.catch_up()
        return self.ring.seal(value, place)

    def open(self, sealed: str | None, place: str) -> bytes | None:
        """None if it is absent or damaged."""
        if not sealed:
            return None
        if (value := self.ring.open(sealed, place)) is not None:
            return value
        self.unlock(self.store)  # A rotation may have added its key.
        return self.ring.open(sealed, place)

    def reseal_all(self) -> None:
        """With the newest key. What others write meanwhile has that key already."""
        self.unlock(self.store)
        for key, prefix in ((keys.ACCOUNTS, _PLACE_OF_ACCOUNT), (keys.VAULT, "")):
            stored = self.store.redis.hscan_iter(key, count=_RESEALED_AT_ONCE)
            texts = ((field.decode(), sealed.decode(errors="replace")) for field, sealed in stored)
            while batch := list(islice(texts, _RESEALED_AT_ONCE)):
                changes = [
                    (field, sealed, self.ring.seal(value, prefix + field))
                    for field, sealed in batch
                    if (value := self.ring.open(sealed, prefix + field)) is not None
                ]
                self.store.run("replace_fields", key=key, changes=changes)

    def seal_account(self, name: str, account: Account) -> str:
        """Call `catch_up` before a batch of these, for the newest key."""
        return self.ring.seal(msgspec.json.encode(account), _PLACE_OF_ACCOUNT + name)

    def open_account(self, name: str, sealed: str) -> Account:
        if not (encoded := self.open(sealed, _PLACE_OF_ACCOUNT + name)):
            raise DamagedAccount(f"The settings of {name!r} are damaged; remove and add it again.")
        return msgspec.json.decode(encoded, type=Account)


@contextmanager
def open_vaults(config: Config) -> Iterator[Vaults]:
    """For one command."""
    require_secret_key(config)
    with open_store(config) as store:
        yield unlocked_vaults(store, config)


def unlocked_vaults(store: Store, config: NodeConfig) -> Vaults:
    """The caller may be the first to store something, so this records the format and the key."""
    vetting.stamp(store)
    vaults = Vaults(store, config)
    vaults.unlock(store)
    return vaults


def has_entries(store: Store, source: str) -> bool:
    return bool(store.redis.exists(keys.VAULT_ENTRIES + source))


class RedisVault:
    def __init__(self, vaults: Vaults, source: str, scope: str) -> None:
        self._vaults = vaults
        self._source = source
        self._scope = scope

    def get(self, key: str) -> bytes | None:
        """None also for a damaged entry, so that a new sign-in can replace it."""
        entry = self._entry(key)
        return self._vaults.open(self._use(entry), entry)

    def put(self, key: str, value: bytes) -> None:
        entry = self._entry(key)
        self._use(entry, self._vaults.seal(value, entry))

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        name = keys.VAULT_LOCK + self._entry(key)
        lock = Lock(self._vaults.store.redis, name, LOCK_SECONDS, sleep=0.02, thread_local=False)
        if not lock.acquire(blocking_timeout=PATIENCE_SECONDS):
            raise Unavailable("Another worker is still waiting for the token service.")
        done = threading.Event()
        threading.Thread(target=_keep, args=(lock, done), name="vault lock", daemon=True).start()
        try:
            yield
        finally:
            done.set()
            with suppress(redis.RedisError):  # It then expires.
                lock.release()

    def _entry(self, key: str) -> str:
        return self._vaults.entry(f"{self._scope}:{key}")

    def _use(self, entry: str, value: str | None = None) -> str | None:
        result = self._vaults.store.run("use_vault", entry=entry, source=self._source, value=value)
        return result.get("value")


def _keep(lock: Lock, done: threading.Event) -> None:
    while not done.wait(LOCK_SECONDS / 4):
        with suppress(redis.RedisError):
            lock.reacquire()
