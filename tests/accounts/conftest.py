from contextlib import closing

import pytest
import redis

from postbell.engine.accounts import Sources
from tests.api.rig import Api
from tests.oauth.conftest import _only_loopback, microsoft  # noqa: F401
from tests.oauth.rig import SECRET_KEY


@pytest.fixture
def api(shared_redis, tmp_path):
    """An API server with the source `in` in its file, and no worker."""
    with redis.from_url(shared_redis.url) as client:
        client.flushall()
    sinks = {"app": {"type": "http_pull"}}
    path = tmp_path / "config.yaml"
    with closing(Api(shared_redis.url, path, sinks, secret_key=SECRET_KEY)) as api:
        api.node.sources = Sources(api.node.sources, api.node.accounts)
        yield api
