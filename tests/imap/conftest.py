import time

import pytest

from postbell.sources.imap import actions, cursor, source, tracker, visit
from postbell.sources.imap.cache import connections
from tests.imap.rig import Rig
from tests.servers.scripted_imap import ScriptedImap


@pytest.fixture(autouse=True)
def _no_connection_outlives_a_test():
    yield
    connections.close_idle()


@pytest.fixture
def advance(monkeypatch):
    """Call it with seconds to move the source's wall clock ahead."""
    offsets = []
    for module in (actions, cursor, source, tracker, visit):
        monkeypatch.setattr(module, "time", lambda: time.time() + sum(offsets))
    return offsets.append


@pytest.fixture
def server():
    with ScriptedImap() as server:
        yield server


@pytest.fixture
def rig(server):
    return Rig(port=server.port, security="none", username="ada", password=server.password)
