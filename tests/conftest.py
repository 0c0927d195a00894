import uuid

import pytest

from tests.servers.dovecot import Dovecot
from tests.servers.postbell import Postbell
from tests.servers.receiver import Receiver
from tests.servers.redis_server import RedisServer


@pytest.fixture(scope="session")
def dovecot():
    """A Dovecot shared by all tests. A test that stops the server starts its own."""
    with Dovecot() as server:
        yield server


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    """A Redis for the engine rigs, which empty it before each test."""
    with RedisServer(tmp_path_factory.mktemp("redis"), appendfsync="no") as server:
        yield server


@pytest.fixture
def user():
    """The name of an account that no other test uses."""
    return f"user-{uuid.uuid4().hex[:12]}"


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
