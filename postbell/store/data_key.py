"""The random keys that encrypt all credentials in a store.

Redis holds them as one value, encrypted with `secret_key`. A rotation adds a key and drops none,
so whatever a crash or a process with an earlier reading leaves behind can still be opened.
"""

import hmac
import os
from base64 import b64decode, b64encode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from postbell.errors import ConfigError, PostbellError
from postbell.store import keys
from postbell.store.client import Store

_NONCE_BYTES = 12
_KEY_BYTES = 32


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


class KeyRing:
    """The oldest key gives names, which must last. The newest seals."""

    def __init__(self, data_keys: bytes) -> None:
        self.data_keys = data_keys
        self._ciphers = [
            Cipher(data_keys[start : start + _KEY_BYTES], "credentials")
            for start in range(0, len(data_keys), _KEY_BYTES)
        ]
        self.name, self.seal = self._ciphers[0].name, self._ciphers[-1].seal

    def open(self, sealed: str | bytes, place: str) -> bytes | None:
        opened = (cipher.open(sealed, place) for cipher in reversed(self._ciphers))
        return next((value for value in opened if value is not None), None)


def _wrapped(data_keys: bytes, secret: str) -> str:
    return Cipher(secret.encode(), "data key").seal(data_keys, "")


def _unwrap(wraps: str, secret: str) -> bytes:
    cipher = Cipher(secret.encode(), "data key")
    for wrap in wraps.split():
        if data_keys := cipher.open(wrap, ""):
            return data_keys
    raise WrongKey


def _read(store: Store) -> str:
    return (store.redis.hget(keys.STORE, "data_key") or b"").decode()


def open_key_ring(store: Store, secret: str, known: KeyRing | None = None) -> KeyRing:
    """A store that has none gets the `known` one, as after Redis lost its data, or a new one."""
    if not (wraps := _read(store)):
        data_keys = known.data_keys if known else os.urandom(_KEY_BYTES)
        store.run("stamp_store", stamps={"data_key": _wrapped(data_keys, secret)})
        wraps = _read(store)
    data_keys = _unwrap(wraps, secret)
    return known if known and known.data_keys == data_keys else KeyRing(data_keys)


def opens(store: Store, secret: str) -> bool:
    """Any key opens a store that has none yet. This changes nothing."""
    try:
        return not (wraps := _read(store)) or bool(_unwrap(wraps, secret))
    except WrongKey:
        return False


def rewrap(store: Store, old: str, *new: str, add_key: bool = False) -> None:
    """From now on only the `new` secrets open the store."""
    open_key_ring(store, old)
    wraps = _read(store)
    data_keys = _unwrap(wraps, old) + (os.urandom(_KEY_BYTES) if add_key else b"")
    change = ("data_key", wraps, " ".join(_wrapped(data_keys, secret) for secret in new))
    if store.run("replace_fields", key=keys.STORE, changes=[change])["overtaken"]:
        raise PostbellError("Another `postbell rotate-key` is at work; run this one again.")
