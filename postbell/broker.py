"""Celery's settings, and the wake-ups that go through it. A wake-up carries only a name, and
losing one costs time but no work: Redis knows who waits, and beat sends it again."""

import os
import ssl
from collections.abc import Callable, Sequence
from typing import Any, ClassVar
from urllib.parse import parse_qsl, quote, urlsplit

from amqp import AccessRefused, NotAllowed
from celery import Celery
from celery.app.amqp import AMQP
from kombu import Connection
from redis import AuthenticationError, UsernamePasswordCredentialProvider
from redis.connection import parse_url

from postbell.config.model import NodeConfig
from postbell.config.sentinel_url import SentinelUrl, is_sentinel_url
from postbell.errors import ConfigError, Unavailable
from postbell.store.access import redis_url
from postbell.store.client import Wakeup
from postbell.store.failover import sentinel_options

POLL_TASK = "postbell.poll"
DELIVER_TASK = "postbell.deliver"
QUEUES = {"poll": "postbell.poll", "slow": "postbell.poll-slow", "deliver": "postbell.deliver"}

_FOREIGN_VARIABLES = "BROKER_URL BROKER_READ_URL BROKER_WRITE_URL RESULT_BACKEND CONFIG_MODULE"
_VERIFIED_REDIS = {"ssl_cert_reqs": "required", "ssl_check_hostname": True}
_TRANSPORT_OPTIONS = {
    # With emulated acks, a Redis restart crashes busy workers; beat replaces what they held.
    "ack_emulation": False,
    # A sender neither waits for a broker that is down nor hangs on one that is silent.
    "max_retries": 0,
    "socket_connect_timeout": 5,
    "socket_timeout": 10,
    "health_check_interval": 5,
    "read_timeout": 10,
    "write_timeout": 10,
}


class _WakeupConnection(Connection):
    """What Celery has no setting for."""

    def channel(self) -> Any:
        """When Redis goes away, kombu would dump the wake-ups that it holds into a file in /tmp."""
        channel: Any = super().channel()
        channel.do_restore = False
        return channel

    def ensure_connection(self, *args: Any, **kwargs: Any) -> Any:
        """A worker's pauses between reconnections would grow to 30 seconds."""
        steady: dict[str, Any] = {"interval_start": 1, "interval_step": 1, "interval_max": 2}
        return super().ensure_connection(*args, **steady | kwargs)


class _Messaging(AMQP):
    Connection = _WakeupConnection


def new_celery_app(config: Callable[[], NodeConfig]) -> Celery:
    """`config` is called when the app is first used."""
    # These would override our settings, and belong to any other Celery app on the machine.
    for name in _FOREIGN_VARIABLES.split():
        os.environ.pop(f"CELERY_{name}", None)
    app = Celery("postbell", fixups=[], amqp=_Messaging)
    app.add_defaults(lambda: _celery_settings(config()))
    return app


class SocketLogin(UsernamePasswordCredentialProvider):
    """kombu takes a socket's password from its URL, which Flower shows, or from a class by name."""

    login: ClassVar[dict[str, Any]] = {}

    def __init__(self) -> None:
        super().__init__(**self.login)


def _broker_settings(config: NodeConfig) -> dict[str, Any]:
    """kombu reads Redis URLs unlike redis-py, and verifies TLS only when told to."""
    text = config.broker.get_secret_value() if config.broker else redis_url(config)
    if is_sentinel_url(text):
        return _sentinel_settings(SentinelUrl.parse(text))
    if urlsplit(text).scheme in ("unix", "redis", "rediss"):
        return _redis_settings(text)
    return _amqp_settings(text)


def _amqp_settings(text: str) -> dict[str, Any]:
    if not text.startswith("amqps:"):
        return {"broker_url": text}
    address, _, query = text.partition("?")
    files = {name.removeprefix("ssl_"): path for name, path in parse_qsl(query)}
    if files.keys() - {"ca_certs", "certfile", "keyfile"}:
        raise ConfigError("broker: amqps:// takes ssl_ca_certs, ssl_certfile and ssl_keyfile.")
    verified = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": None}
    return {"broker_url": address, "broker_use_ssl": verified | files}


def _login_in_url(options: dict[str, Any]) -> str:
    user, password = (quote(options.get(name, ""), safe="") for name in ("username", "password"))
    return f"{user}:{password}@" if user or password else ""


def _redis_settings(text: str) -> dict[str, Any]:
    url = urlsplit(text)
    options: dict[str, Any] = parse_url(text)  # type: ignore[no-untyped-call]
    database = options.get("db", 0)
    if url.scheme == "unix":
        query = f"virtual_host={database}"
        if options.get("password"):
            SocketLogin.login = {name: options.get(name) for name in ("username", "password")}
            query += f"&credential_provider={__name__}:{SocketLogin.__name__}"
        return {"broker_url": f"redis+socket://{url.path}?{query}"}
    tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
    return {
        "broker_url": f"redis://{_login_in_url(options)}{url.netloc.rpartition('@')[2]}/{database}",
        "broker_use_ssl": url.scheme == "rediss" and _VERIFIED_REDIS | tls,
    }


def _sentinel_settings(url: SentinelUrl) -> dict[str, Any]:
    login = _login_in_url(url.login)
    hosts = [
        f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in url.sentinels
    ]
    sentinels = {"master_name": url.master_name, "sentinel_kwargs": sentinel_options(url)}
    return {
        "broker_url": ";".join(f"sentinel://{login}{host}/{url.database}" for host in hosts),
        "broker_use_ssl": url.tls is not None and _VERIFIED_REDIS | url.tls,
        "broker_transport_options": _TRANSPORT_OPTIONS | sentinels,
    }


def _celery_settings(config: NodeConfig) -> dict[str, Any]:
    return {
        "broker_transport_options": _TRANSPORT_OPTIONS,
        **_broker_settings(config),
        "broker_connection_max_retries": None,
        "broker_connection_retry_on_startup": True,
        "broker_channel_error_retry": True,
        "task_publish_retry_policy": {"max_retries": 1, "interval_start": 0},
        "task_queues": {name: {"routing_key": name} for name in QUEUES.values()},
        "task_default_queue": QUEUES["poll"],
        "task_routes": {DELIVER_TASK: {"queue": QUEUES["deliver"]}},
        "task_ignore_result": True,
        # Late acks and no prefetch: a worker takes no more wake-ups than it has free slots.
        "task_acks_late": True,
        "worker_prefetch_multiplier": 1,
        "worker_pool": "threads",
        "worker_concurrency": 32,
        "worker_redirect_stdouts": False,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "beat_scheduler": "postbell.workers.beat:DueScheduler",
        "imports": ["postbell.tasks.poll", "postbell.tasks.deliver"],
        # Apart from other Celery apps on the same broker.
        "control_exchange": "postbell",
        "event_exchange": "postbell.events",
        "event_queue_prefix": "postbell.events",
    }


def check_broker(app: Celery) -> None:
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
    except (AccessRefused, NotAllowed, AuthenticationError):
        raise ConfigError("broker: it refused the user, password or virtual host.") from None
    except Exception as error:  # Each of kombu's transports has errors of its own.
        raise Unavailable(f"broker: cannot reach it; check the URL. {error}") from None


def send_wakeups(app: Celery, wakeups: Sequence[Wakeup]) -> None:
    with app.producer_or_acquire() as producer, producer.batch():
        for queue, name in wakeups:
            task = DELIVER_TASK if queue == "deliver" else POLL_TASK
            app.send_task(task, [name], queue=QUEUES[queue], producer=producer, ignore_result=True)


def queue_length(app: Celery, queue: str) -> int:
    with app.connection_or_acquire() as connection:
        bound: Any = app.amqp.queues[QUEUES[queue]].bind(connection.default_channel)
        return int(bound.queue_declare().message_count)
