"""The keys of the webhook sink."""

import re
import string
from typing import Annotated, Literal
from urllib.parse import quote

from pydantic import AfterValidator, Field, SecretStr

from postbell.http.standard_webhooks import HEADER_NAMES, SigningSecrets
from postbell.settings import ConfigFile, Duration, setting, split_url
from postbell.sinks.base import MAX_IN_FLIGHT
from postbell.sinks.settings import PushSinkSettings
from postbell.templates import JsonTemplate

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)  # RFC 9110, 5.1
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_OWN_HEADERS = ("content-length", "transfer-encoding", "expect", *HEADER_NAMES)


def _ascii_http_url(secret: SecretStr) -> SecretStr:
    url = split_url(secret.get_secret_value().strip())
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("must be a URL that starts with https:// or http:// and names a host")
    login, at, address = url.netloc.rpartition("@")
    if not address.isascii():
        raise ValueError("has a host name that is not ASCII; write it in its xn-- form")
    if not re.fullmatch(r"([\w.-]+|\[.+\])(:\d*)?", address):
        raise ValueError("has a character that no host name can have")
    text = url._replace(netloc=login.replace("@", "%40") + at + address).geturl()
    return SecretStr(quote(text, safe=string.punctuation))


def _sendable_headers(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    seen = set()
    for position, (name, value) in enumerate(headers.items(), start=1):
        # A bad name is not shown: without its colon, it holds the value.
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"header {position} has an invalid name; write it as `Name: value`")
        if not value.get_secret_value().strip():
            raise ValueError(
                f"header {position} has no value; text with a comma or # needs 'single quotes'"
            )
        if _CONTROL_CHARACTER.search(value.get_secret_value()):
            raise ValueError(f"{name} has a line break or control character; remove it")
        if name.lower() in _OWN_HEADERS:
            raise ValueError(f"{name} is set by Postbell; remove it")
        if name.lower() in seen:
            raise ValueError(f"{name} is given twice; keep one")
        seen.add(name.lower())
    return headers


class WebhookSettings(PushSinkSettings):
    """POSTs each event as JSON."""

    url: Annotated[SecretStr, AfterValidator(_ascii_http_url)] = Field(
        description="Where to POST. A `user:password@` in it is sent as basic authentication."
    )
    secret: SigningSecrets | None = setting(
        None,
        "Signs each request as Standard Webhooks `v1`: `whsec_` followed by base64. "
        "A list gives one signature for each secret.",
    )
    payload: JsonTemplate = setting({}, "Sent in place of the event, with `#root` templates.")
    format: Literal["postbell", "cloudevents"] = setting(
        "postbell", "`cloudevents` wraps the event's `data`, or `payload`, as a CloudEvent."
    )
    batch_size: Annotated[int, Field(ge=1, le=MAX_IN_FLIGHT)] | None = setting(
        None, "Most events in a request, up to 200. If set, every body is a JSON array."
    )
    headers: Annotated[dict[str, SecretStr], AfterValidator(_sendable_headers)] = setting(
        {}, "More request headers. Their values count as secrets."
    )
    concurrency: int = setting(
        16, "Most requests at once, from 1 to 128. With 1, all events are in order.", ge=1, le=128
    )
    timeout: Duration = setting("30s", "Deadline for one whole request, connecting included.")
    ca_file: ConfigFile | None = setting(
        None, "PEM file of the CAs to trust, in place of the system's."
    )
