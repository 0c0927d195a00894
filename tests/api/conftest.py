from contextlib import ExitStack, closing

import pytest

from tests.api.rig import Api
from tests.servers.redis_server import RedisServer


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis", appendfsync="no") as server:
        yield server


@pytest.fixture
def serve(redis_server, tmp_path):
    """Starts a server with these sinks. A second call adds one on the same Redis."""
    with ExitStack() as stack:
        yield lambda sinks, **keys: stack.enter_context(
            closing(Api(redis_server.url, tmp_path / "config.yaml", sinks, **keys))
        )
