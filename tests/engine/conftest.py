import pytest

from tests.engine.rig import Rig
from tests.servers.redis_server import RedisServer


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), appendfsync="no") as server:
        yield server


@pytest.fixture
def rig(shared_redis, tmp_path, monkeypatch):
    with Rig.on_empty_store(shared_redis.url, tmp_path, monkeypatch) as rig:
        yield rig
