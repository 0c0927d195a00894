"""Finding the store that a config names."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from postbell.config.model import NodeConfig
from postbell.data_dir import DataDir
from postbell.errors import ConfigError
from postbell.store.client import Store
from postbell.store.disk import shortage_in
from postbell.store.private_server import PrivateServer, is_answering, socket_url
from postbell.store.vetting import vet_store

SHARED_SOCKET = "redis.sock"
_PATIENCE = 8


def redis_url(config: NodeConfig) -> str:
    if config.redis:
        return config.redis.get_secret_value()
    return socket_url(DataDir(config.data_dir).socket(SHARED_SOCKET))


def _while_private_redis_is_silent(config: NodeConfig) -> Iterator[DataDir]:
    """Yields again and again while another process starts or stops the server."""
    deadline = time.monotonic() + _PATIENCE
    while not config.redis and not is_answering(redis_url(config)):
        if time.monotonic() > deadline:
            raise ConfigError(
                shortage_in(config.data_dir)
                or f"The Redis in {config.data_dir} does not answer, and another Postbell process "
                "holds it. Try again, or restart that process."
            )
        yield DataDir(config.data_dir)
        time.sleep(0.05)


def require_running(config: NodeConfig, command: str) -> None:
    """The private Redis serves other processes only while `postbell run` does."""
    for data_dir in _while_private_redis_is_silent(config):
        data_dir.create()
        if not data_dir.is_locked("run"):
            raise ConfigError(
                f"`postbell {command}` needs Redis: start `postbell run` with this config, "
                "or set `redis` in it to a server's URL."
            )


@contextmanager
def _reachable_redis(config: NodeConfig) -> Iterator[str]:
    for data_dir in _while_private_redis_is_silent(config):
        with data_dir.lock("redis", wait=False) as taken:
            if taken:
                # On a socket of its own, so that no other command comes to rely on it.
                with closing(PrivateServer(data_dir, "brief.sock")) as server:
                    server.start()
                    yield server.url
                return
    yield redis_url(config)


@contextmanager
def open_store(config: NodeConfig) -> Iterator[Store]:
    """The store, for one command. A private Redis that is not running is started meanwhile."""
    with _reachable_redis(config) as url, closing(Store(url)) as store:
        vet_store(store)
        yield store
