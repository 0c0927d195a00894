"""Attachments kept outside the events. Each is named by its SHA-256 and by nothing in the mail."""

import os
import re
import tempfile
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from postbell.errors import Unavailable
from postbell.folders import make_folder, sync_folder
from postbell.mail.settings import S3Settings

if TYPE_CHECKING:
    from obstore.store import S3Config, S3Store


def store_attachment(location: Path | str, s3: S3Settings, digest: str, content: bytes) -> str:
    """Keep the content durably and return its URL. Safe to repeat. Raises `Unavailable`."""
    if isinstance(location, Path):
        return _store_in_folder(location / digest[:2] / digest, content)
    try:
        _bucket(location, s3).put(digest, content, use_multipart=False)
    except Exception as error:  # obstore raises built-in errors besides its own.
        # The reply's text is left out, since it can quote the access key and the signature.
        code = re.search(r"<Code>(\w+)</Code>", str(error))
        raise Unavailable(
            f"Cannot store an attachment in {location} ({code[1] if code else 'no usable reply'});"
            " check `attachment_store` and the endpoint, region and keys under `s3`."
        ) from None
    return f"{location}/{digest}"


def _store_in_folder(path: Path, content: bytes) -> str:
    try:
        make_folder(path.parent)
        if not path.is_file() or path.stat().st_size != len(content):
            _write(path, content)
        sync_folder(path.parent)
    except OSError as error:
        raise Unavailable(
            f"Cannot store an attachment in {path.parent.parent} ({error.strerror});"
            " check `attachment_store`."
        ) from error
    return path.as_uri()


def _write(path: Path, content: bytes) -> None:
    """The file appears whole or not at all, and only its owner can read it."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


@lru_cache(maxsize=64)
def _bucket(url: str, s3: S3Settings) -> "S3Store":
    from obstore.store import S3Store

    config: S3Config = {}
    if s3.endpoint:
        config["endpoint"] = s3.endpoint.rstrip("/")
    if s3.region:
        config["region"] = s3.region
    if s3.access_key_id and s3.secret_access_key:
        config["access_key_id"] = s3.access_key_id.get_secret_value()
        config["secret_access_key"] = s3.secret_access_key.get_secret_value()
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    return S3Store(
        bucket,
        prefix=prefix or None,
        config=config,
        client_options={
            "allow_http": config.get("endpoint", "").startswith("http://"),
            "timeout": timedelta(minutes=5),
        },
        # The poll is tried again anyway, and should not hold its slot through an outage.
        retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
    )
