"""The keys at the top of the config, and the loaded config."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from postbell.config.secrets import secrets_in
from postbell.config.sentinel_url import SentinelUrl, is_sentinel_url
from postbell.settings import (
    DURATION_SCHEMA,
    ByteSize,
    ConfigPath,
    Port,
    Settings,
    SinkSettings,
    SourceSettings,
    Text,
    Token,
    parse_duration,
    setting,
    split_url,
)

SHORTEST_SECRET_KEY = 32


def _redis_url(secret: SecretStr) -> SecretStr:
    if is_sentinel_url(secret.get_secret_value()):
        SentinelUrl.parse(secret.get_secret_value())
        return secret
    if secret.get_secret_value().startswith("sentinel://"):
        raise ValueError("for Sentinel, write redis+sentinel://host1:26379,host2:26379/master_name")
    url = split_url(secret.get_secret_value())
    if url.scheme == "unix":
        valid = bool(url.path) and not url.hostname
    else:
        valid = url.scheme in ("redis", "rediss") and bool(re.fullmatch(r"(/\d*)?/?", url.path))
    if not valid or "://" not in secret.get_secret_value():
        raise ValueError("must be a URL like redis://host:6379/0, rediss://... or unix:///path")
    return secret


def _broker_url(secret: SecretStr) -> SecretStr:
    if "sentinel" in secret.get_secret_value().partition("://")[0]:
        return _redis_url(secret)
    if not re.match(r"[a-z][a-z0-9+]*://", secret.get_secret_value()):
        raise ValueError("must be a URL like amqp://host// or redis://host:6379/1")
    # Celery takes several URLs, to fail over between them.
    for url in secret.get_secret_value().split(";"):
        split_url(url)
    return secret


def _secret_key(secret: SecretStr) -> SecretStr:
    if len(secret) < SHORTEST_SECRET_KEY:
        raise ValueError(
            f"must have {SHORTEST_SECRET_KEY} characters or more; `openssl rand -hex 32` makes one"
        )
    return secret


def _retention(value: object) -> float:
    return math.inf if str(value).lower() == "forever" else parse_duration(value)


class ServerSettings(Settings):
    host: Text = setting("127.0.0.1", "Address that the HTTP API listens on.")
    port: Port = setting(8000, "Port of the HTTP API.")
    token: Token | None = setting(
        None, "Guards the API and Flower. With the private Redis, one is made in `data_dir`."
    )


class FlowerSettings(Settings):
    host: Text = setting("127.0.0.1", "Address that Flower listens on.")
    port: Port = setting(5555, "Port of Flower.")


class DatabaseSettings(Settings):
    aliases: ClassVar[dict[str, str]] = {"days": "retention_days"}

    db_path: ConfigPath | None = setting(
        None,
        "Sets `data_dir` to a folder beside the database: `data/a.db` gives `data/a.postbell`.",
    )
    retention_days: float | None = setting(
        None, "Sets `retention`; 0 or less means `forever`.", allow_inf_nan=False, le=36500
    )
    echo: bool = setting(False, "Has no effect.")


class NodeSettings(Settings):
    """All keys but the sources and sinks."""

    redis: Annotated[SecretStr, AfterValidator(_redis_url)] | None = setting(
        None,
        "A `redis://`, `rediss://`, `unix://`, `redis+sentinel://` or `rediss+sentinel://` URL. "
        "Absent: a private Redis in `data_dir`.",
    )
    broker: Annotated[SecretStr, AfterValidator(_broker_url)] | None = setting(
        None, "URL of Celery's broker. Absent: the same Redis."
    )
    data_dir: ConfigPath = setting("./data", "Folder for the private Redis and generated secrets.")
    secret_key: Annotated[SecretStr, AfterValidator(_secret_key)] | None = setting(
        None,
        "Text of 32 or more characters that encrypts stored credentials. "
        "With the private Redis, one is made in `data_dir`.",
    )
    max_backlog: ByteSize = setting(
        "1 GB", "Most space that stored events take. At the limit, sources pause."
    )
    retention: Annotated[float, BeforeValidator(_retention), DURATION_SCHEMA] = setting(
        "7d", "How long delivered events are kept. Also takes `0` and `forever`."
    )
    log_format: Literal["text", "json"] = setting("text", "`json` writes one object per line.")
    server: ServerSettings = setting({}, "The HTTP API.")
    flower: FlowerSettings | None = setting(
        None, "Celery's dashboard. `postbell run` starts it only where this key is present."
    )
    database: DatabaseSettings = setting({}, "Inboxclaw's names for `data_dir` and `retention`.")

    @model_validator(mode="after")
    def _refuse_both_names(self) -> Self:
        for key, other in [("data_dir", "db_path"), ("retention", "retention_days")]:
            if key in self.model_fields_set and getattr(self.database, other) is not None:
                raise ValueError(f"`{key}` and `database.{other}` set the same thing; keep one")
        return self

    def effective(self) -> dict[str, Any]:
        """The values by key, with those of `database` in the place of what they stand for."""
        values = dict(self)
        if db_path := self.database.db_path:
            # A folder of our own: the database's may be shared, and data_dir is made private.
            values["data_dir"] = db_path.parent / f"{db_path.stem}.postbell"
        if (days := self.database.retention_days) is not None:
            values["retention"] = days * 86400 if days > 0 else math.inf
        return values


class NodeConfig(NodeSettings):
    """Enough of a config file to reach the store."""

    path: Path
    source_names: tuple[str, ...] = ()
    sink_names: tuple[str, ...] = ()

    def secrets(self) -> set[str]:
        """Every text that must appear in no log, error or status."""
        addresses = {url.get_secret_value() for url in (self.redis, self.broker) if url}
        without_login = {url for url in addresses if "@" not in url and "?" not in url}
        return set(secrets_in(self)) - without_login


class Config(NodeConfig):
    """A whole config file."""

    sources: dict[str, SourceSettings] = Field(default_factory=dict)
    sinks: dict[str, SinkSettings] = Field(default_factory=dict)
