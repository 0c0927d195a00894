"""The random key that encrypts all credentials in a store.

Redis holds it encrypted with `secret_key`. Rotating that one rewrites a single value, so no crash
can leave the store half done, and running nodes go on with the key that they have opened.
"""

import hmac
import os
from base64 import b64decode, b64encode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from postbell.errors import ConfigError
from postbell.store import keys
from postbell.store.client import Store

_NONCE_BYTES = 12


class WrongKey(ConfigError):
    def __init__(self) -> None:
        super().__init__(
            "secret_key: it differs from the key that this store was started with; use that key "
            "on every node, or change to this one with `postbell rotate-key`."
        )


class Cipher:
    """Each purpose has keys of its own."""

    def __init__(self, key: bytes, purpose: str) -> None:
        derived = HKDF(SHA256(), 64, salt=None, info=f"postbell {purpose}".encode()).derive(key)
        self._aes, self._naming_key = AESGCM(derived[:32]), derived[32:]

    def name(self, text: str) -> str:
        """A name in Redis. It gives nothing away, so the text may hold a secret."""
        return hmac.new(self._naming_key, text.encode(), "sha256").hexdigest()[:32]

    def seal(self, value: bytes, place: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return b64encode(nonce + self._aes.encrypt(nonce, value, place.encode())).decode()

    def open(self, sealed: str | bytes, place: str) -> bytes | None:
        """None if it is damaged, or was sealed for another place or with another key."""
        try:
            raw = b64decode(sealed)
            return self._aes.decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], place.encode())
        except (InvalidTag, ValueError):
            return None


def _wrapped(data_key: bytes, secret: str) -> str:
    return Cipher(secret.encode(), "data key").seal(data_key, "")


def _unwrap(wraps: str, secret: str) -> bytes:
    cipher = Cipher(secret.encode(), "data key")
    for wrap in wraps.split():
        if data_key := cipher.open(wrap, ""):
            return data_key
    raise WrongKey


def _read(store: Store) -> str:
    return (store.redis.hget(keys.STORE, "data_key") or b"").decode()


def open_data_key(store: Store, secret: str, known: bytes | None = None) -> bytes:
    """A store that has none gets the `known` one, as after Redis lost its data, or a new one."""
    if not (wraps := _read(store)):
        store.run("stamp_store", stamps={"data_key": _wrapped(known or os.urandom(32), secret)})
        wraps = _read(store)
    return _unwrap(wraps, secret)


def opens(store: Store, secret: str) -> bool:
    """Any key opens a store that has none yet. This changes nothing."""
    try:
        return not (wraps := _read(store)) or bool(_unwrap(wraps, secret))
    except WrongKey:
        return False


def rewrap(store: Store, old: str, *new: str) -> None:
    """From now on only the `new` secrets open the store."""
    data_key = open_data_key(store, old)
    store.redis.hset(keys.STORE, "data_key", " ".join(_wrapped(data_key, it) for it in new))
