"""Google's three kinds of credential file. Says so when one is given for another."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from postbell.errors import CredentialsRejected, PostbellError
from postbell.settings import split_url

TOKEN_URI = "https://oauth2.googleapis.com/token"
AUTH_URI = "https://accounts.google.com/o/oauth2/v2/auth"

_CLIENT_KEYS = ("client_id", "client_secret")
_KINDS = {
    "refresh_token": "a user's token file; give it as `token_file`",
    "private_key": "a service account's key; give it as `service_account_file`",
    "installed": "an OAuth client; give it to `postbell auth google --credentials-file`",
    "web": 'a web application\'s client; create one of type "Desktop app"',
}


def read_token_file(path: Path) -> dict[str, Any]:
    return _checked(path, _read(path, "refresh_token"), "refresh_token", *_CLIENT_KEYS)


def read_service_account(path: Path) -> dict[str, Any]:
    return _checked(path, _read(path, "private_key"), "private_key", "client_email")


def read_client(path: Path) -> dict[str, str]:
    return client_in(_checked(path, _read(path, "installed")["installed"], *_CLIENT_KEYS))


def client_in(info: dict[str, Any]) -> dict[str, str]:
    return {key: info[key] for key in (*_CLIENT_KEYS, "token_uri", "auth_uri")}


@contextmanager
def token_file_writer(path: Path) -> Iterator[Callable[[Mapping[str, object]], None]]:
    """Fails before the sign-in if it cannot write. The file is private, and replaced whole."""

    def write(info: Mapping[str, object]) -> None:
        with _writing(path), draft.open("w") as file:
            print(json.dumps({"type": "authorized_user", **info}, indent=2), file=file, flush=True)
            os.fsync(file.fileno())
            draft.replace(path)

    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".")
    os.close(descriptor)
    draft = Path(name)
    try:
        yield write
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PostbellError(f"Cannot write {path}: {error.strerror}.") from None


def _read(path: Path, marker: str) -> dict[str, Any]:
    try:
        info = json.loads(path.read_bytes())
    except OSError as error:
        raise CredentialsRejected(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        info = None
    if not isinstance(info, dict):
        raise CredentialsRejected(f"{path} is not a JSON file from Google.")
    if marker not in info:
        kind = next((f"is {kind}" for key, kind in _KINDS.items() if key in info), None)
        raise CredentialsRejected(f"{path} {kind or f'has no `{marker}`'}.")
    return info


def _checked(path: Path, info: object, *required: str) -> dict[str, Any]:
    given = {key: value for key, value in info.items() if value} if isinstance(info, dict) else {}
    for key in required:
        if not isinstance(given.get(key), str):
            raise CredentialsRejected(f"{path} has no `{key}`.")
    addresses = {"token_uri": TOKEN_URI, "auth_uri": AUTH_URI}
    for key in addresses.keys() & given:
        if not _is_web_address(given[key]):
            raise CredentialsRejected(f"{path} has a `{key}` that is no http or https URL.")
    return addresses | given


def _is_web_address(value: object) -> bool:
    try:
        url = split_url(str(value))
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.hostname) and "@" not in url.netloc
