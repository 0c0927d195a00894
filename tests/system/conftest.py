import pytest

from tests.servers.postbell import Postbell
from tests.servers.receiver import Receiver
from tests.servers.redis_server import RedisServer


@pytest.fixture
def postbell(tmp_path):
    with Postbell(tmp_path / "my postbell") as postbell:
        yield postbell


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def outside_redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server
