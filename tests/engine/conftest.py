import pytest

from tests.engine.rig import Rig


@pytest.fixture
def rig(shared_redis, tmp_path, monkeypatch):
    with Rig.on_empty_store(shared_redis.url, tmp_path, monkeypatch) as rig:
        yield rig
