import time
from types import SimpleNamespace

import pytest
import redis

from tests.engine.rig import Rig
from tests.servers.redis_server import RedisServer


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), appendfsync="no") as server:
        yield server


@pytest.fixture
def rig(shared_redis, tmp_path, monkeypatch):
    with redis.from_url(shared_redis.url) as client:
        client.flushall()
    rig = Rig(shared_redis.url, tmp_path)
    clock = SimpleNamespace(time=lambda: time.time() + rig.skipped, monotonic=time.monotonic)
    monkeypatch.setattr("postbell.engine.delivery.time", clock)
    yield rig
    rig.close()
