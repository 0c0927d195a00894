"""Celery's settings, and the wake-ups that go through it. A wake-up carries only a name, and
losing one costs time but no work: Redis knows who waits, and beat sends it again."""

import os
import ssl
from collections.abc import Callable, Sequence
from typing import Any, ClassVar
from urllib.parse import quote, urlsplit

from amqp import AccessRefused, NotAllowed
from celery import Celery
from redis import AuthenticationError, UsernamePasswordCredentialProvider
from redis.connection import parse_url

from postbell.config.model import NodeConfig
from postbell.errors import ConfigError, Unavailable
from postbell.store.access import redis_url
from postbell.store.client import Wakeup

POLL_TASK = "postbell.poll"
DELIVER_TASK = "postbell.deliver"
QUEUES = {"poll": "postbell.poll", "slow": "postbell.poll-slow", "deliver": "postbell.deliver"}

_FOREIGN_VARIABLES = "BROKER_URL BROKER_READ_URL BROKER_WRITE_URL RESULT_BACKEND CONFIG_MODULE"


def new_celery_app(config: Callable[[], NodeConfig]) -> Celery:
    """`config` is called when the app is first used."""
    # These would override our settings, and belong to any other Celery app on the machine.
    for name in _FOREIGN_VARIABLES.split():
        os.environ.pop(f"CELERY_{name}", None)
    app = Celery("postbell", fixups=[])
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
    url = urlsplit(text)
    if url.scheme not in ("unix", "redis", "rediss"):
        verified = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": None}
        return {"broker_url": text, "broker_use_ssl": url.scheme == "amqps" and verified}
    options: dict[str, Any] = parse_url(text)  # type: ignore[no-untyped-call]
    login = {name: options.get(name) for name in ("username", "password")}
    database = options.get("db", 0)
    if url.scheme == "unix":
        query = f"virtual_host={database}"
        if login["password"]:
            SocketLogin.login = login
            query += f"&credential_provider={__name__}:{SocketLogin.__name__}"
        return {"broker_url": f"redis+socket://{url.path}?{query}"}
    user, password = (quote(part or "", safe="") for part in login.values())
    address = f"{user}:{password}@" * bool(password) + url.netloc.rpartition("@")[2]
    tls = {"ssl_cert_reqs": "required", "ssl_check_hostname": True}
    tls |= {name: value for name, value in options.items() if name.startswith("ssl_")}
    return {
        "broker_url": f"redis://{address}/{database}",
        "broker_use_ssl": url.scheme == "rediss" and tls,
    }


def _celery_settings(config: NodeConfig) -> dict[str, Any]:
    return _broker_settings(config) | {
        # With emulated acks, a Redis restart crashes busy workers; beat replaces what they held.
        "broker_transport_options": {"ack_emulation": False, "socket_connect_timeout": 5},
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
