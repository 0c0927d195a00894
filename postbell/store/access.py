"""Finding the store that a config names."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from postbell.config.model import NodeConfig
from postbell.data_dir import DataDir
from postbell.errors import ConfigError
from postbell.store.client import Store
from postbell.store.private_server import PrivateServer, is_answering, socket_url
from postbell.store.vetting import vet_format, wait_for_redis

SHARED_SOCKET = "redis.sock"


def redis_url(config: NodeConfig) -> str:
    if config.redis:
        return config.redis.get_secret_value()
    return socket_url(DataDir(config.data_dir).socket(SHARED_SOCKET))


def require_running(config: NodeConfig, command: str) -> None:
    """The private Redis serves other processes only while `postbell run` does."""
    data_dir = DataDir(config.data_dir)
    while not config.redis and not is_answering(redis_url(config)):
        data_dir.create()
        if not data_dir.is_locked("run"):
            raise ConfigError(
                f"`postbell {command}` needs Redis: start `postbell run` with this config, "
                "or set `redis` in it to a server's URL."
            )
        time.sleep(0.05)


@contextmanager
def _reachable_redis(config: NodeConfig) -> Iterator[str]:
    data_dir = DataDir(config.data_dir)
    while not config.redis and not is_answering(redis_url(config)):
        with data_dir.lock("redis", wait=False) as taken:
            if taken:
                # On a socket of its own, so that no other command comes to rely on it.
                with closing(PrivateServer(data_dir, "brief.sock")) as server:
                    server.start()
                    yield server.url
                return
        time.sleep(0.05)
    yield redis_url(config)


@contextmanager
def open_store(config: NodeConfig) -> Iterator[Store]:
    """The store, for one command. A private Redis that is not running is started meanwhile."""
    with _reachable_redis(config) as url, closing(Store(url)) as store:
        wait_for_redis(store, patience=0)
        vet_format(store)
        yield store
