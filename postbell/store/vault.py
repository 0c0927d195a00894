"""Credentials that change, encrypted in Redis. Sources that use the same key share its entry."""

import hmac
import os
import threading
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import redis
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from redis.lock import Lock

from postbell.config.model import Config, NodeConfig
from postbell.data_dir import secret_key
from postbell.errors import ConfigError, Unavailable
from postbell.oauth.settings import access_of
from postbell.store import keys, vetting
from postbell.store.access import open_store
from postbell.store.client import Store

LOCK_SECONDS = 6
"""How long a lock outlives a killed holder. A living one keeps renewing it."""
PATIENCE_SECONDS = 10
_NONCE_BYTES = 12


def needs_vault(config: Config) -> bool:
    return any(access_of(source) or source.needs_vault for source in config.sources.values())


def require_secret_key(config: Config) -> None:
    if config.redis and not config.secret_key and needs_vault(config):
        raise _no_secret_key()


def _no_secret_key() -> ConfigError:
    return ConfigError(
        "secret_key: tokens are stored encrypted, so with `redis` set a key is needed; "
        "`openssl rand -hex 32` makes one."
    )


class Vaults:
    """Gives each source its view of one store's entries."""

    def __init__(self, store: Store, config: NodeConfig) -> None:
        self.store = store
        self._config = config

    def of(self, source: str) -> "RedisVault":
        return RedisVault(self, source)

    @cached_property
    def cipher(self) -> AESGCM:
        return AESGCM(self._derive(b"postbell vault values"))

    def entry(self, key: str) -> str:
        """The name in Redis. It gives nothing away, so a key may hold a secret."""
        return hmac.new(self._naming_key, key.encode(), "sha256").hexdigest()[:32]

    @cached_property
    def _naming_key(self) -> bytes:
        return self._derive(b"postbell vault names")

    def _derive(self, purpose: bytes) -> bytes:
        if not (secret := secret_key(self._config)):
            raise _no_secret_key()
        return HKDF(SHA256(), length=32, salt=None, info=purpose).derive(secret.encode())


@contextmanager
def open_vaults(config: Config) -> Iterator[Vaults]:
    """For one command. It may be the first to store something, so it records the key's check."""
    require_secret_key(config)
    with open_store(config) as store:
        vetting.stamp(store, secret_key(config))
        yield Vaults(store, config)


class RedisVault:
    def __init__(self, vaults: Vaults, source: str) -> None:
        self._vaults = vaults
        self._source = source

    def is_used(self) -> bool:
        return bool(self._vaults.store.redis.exists(keys.VAULT_ENTRIES + self._source))

    def get(self, key: str) -> bytes | None:
        """None also for a damaged entry, so that a new sign-in can replace it."""
        entry = self._vaults.entry(key)
        try:
            sealed = b64decode(self._use(entry) or "")
            nonce, ciphertext = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
            return self._vaults.cipher.decrypt(nonce, ciphertext, entry.encode())
        except (InvalidTag, ValueError):
            return None

    def put(self, key: str, value: bytes) -> None:
        entry, nonce = self._vaults.entry(key), os.urandom(_NONCE_BYTES)
        sealed = nonce + self._vaults.cipher.encrypt(nonce, value, entry.encode())
        self._use(entry, b64encode(sealed).decode())

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        name = keys.VAULT_LOCK + self._vaults.entry(key)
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

    def _use(self, entry: str, value: str | None = None) -> str | None:
        result = self._vaults.store.run("use_vault", entry=entry, source=self._source, value=value)
        return result.get("value")


def _keep(lock: Lock, done: threading.Event) -> None:
    while not done.wait(LOCK_SECONDS / 4):
        with suppress(redis.RedisError):
            lock.reacquire()
