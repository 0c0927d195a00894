"""The keys of the sinks that publish to a broker."""

import re
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from postbell.settings import ConfigFile, Duration, Text, setting, split_url
from postbell.sinks.settings import PushSinkSettings

LONGEST_NAME = 255
"""In bytes: AMQP's short string."""
PORTS = {"amqp": 5672, "pyamqp": 5672, "amqps": 5671, "redis": 6379, "rediss": 6379}


def _broker_url(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if re.search(r";\w+://", text):
        raise ValueError("must be one URL; to fail over, name a load balancer")
    url = split_url(text)
    if url.scheme not in PORTS or not url.hostname:
        raise ValueError("must be a URL like amqp://host/vhost or redis://host/0, or amqps, rediss")
    if url.query or url.fragment or "@" in url.path:
        raise ValueError(
            "must end after the virtual host or database (TLS is always verified; see `ca_file`); "
            "in a password, write / ? # as %2F %3F %23"
        )
    if url.scheme.startswith("redis") and not re.fullmatch(r"(/\d*)?/?", url.path):
        raise ValueError("must name the database by its number, as in redis://host/0")
    return SecretStr(text)


def _short(name: str) -> str:
    if len(name.encode()) > LONGEST_NAME:
        raise ValueError(f"must be at most {LONGEST_NAME} bytes long")
    return name


BrokerUrl = Annotated[SecretStr, AfterValidator(_broker_url)]
Name = Annotated[Text, AfterValidator(_short)]


class BrokerSettings(PushSinkSettings):
    timeout: Duration = setting("30s", "Deadline for the broker to confirm what was published.")
    ca_file: ConfigFile | None = setting(
        None, "PEM file of the CAs to trust, in place of the system's."
    )


class QueueSettings(BrokerSettings):
    """Publishes each event as a persistent JSON message to RabbitMQ or Redis."""

    aliases: ClassVar[dict[str, str]] = {"broker": "url"}

    url: BrokerUrl = Field(description="The broker: amqp://, amqps://, redis:// or rediss://.")
    exchange: Name | None = setting(None, "Exchange to publish to.")
    routing_key: Name | None = setting(None, "Key for the exchange. Absent: the event's type.")
    queue: Name | None = setting(
        None, "Queue that gets every event. It is created if missing, and bound to `exchange`."
    )

    @model_validator(mode="after")
    def _has_a_destination(self) -> Self:
        if not self.exchange and not self.queue:
            raise ValueError("needs `queue` or `exchange`")
        if self.routing_key and not self.exchange:
            raise ValueError("`routing_key` needs `exchange`")
        return self


class CelerySettings(BrokerSettings):
    """Calls a task of your own Celery app, with the event as its one argument."""

    aliases: ClassVar[dict[str, str]] = {"url": "broker", "broker_url": "broker"}

    broker: BrokerUrl = Field(description="The app's broker: amqp(s):// or redis(s)://.")
    task: Name = Field(description="The task's registered name, such as `shop.tasks.on_mail`.")
    queue: Name = setting("celery", "Queue that the app's workers read.")
