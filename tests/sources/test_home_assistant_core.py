"""Against a real Home Assistant core. Slow and optional: scripts/test-home-assistant runs it."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from websockets.sync.client import connect

from postbell.errors import CredentialsRejected
from postbell.testing.running import Running
from postbell.testing.waiting import wait_until
from tests.servers.support import free_port
from tests.servers.support import running as run_command
from tests.sources.rig import SourceRig

PYTHON = os.environ.get("HOME_ASSISTANT_PYTHON")
LAUNCHER = Path(__file__).parents[1] / "servers" / "home_assistant_core.py"
DOOR, PHONE, LAMP = "sensor.door", "device_tracker.phone", "light.lamp"

pytestmark = pytest.mark.skipif(not PYTHON, reason="HOME_ASSISTANT_PYTHON is not set")


class Core(ExitStack):
    def __init__(self, folder, kind):
        super().__init__()
        folder.mkdir()
        self.folder, self.kind, self.port = folder, kind, free_port()
        self.url = f"ws://127.0.0.1:{self.port}/api/websocket"

    def start(self):
        """Also after `close`, with the same database and users."""
        ready, log = self.folder / "ready", self.folder / "core.log"
        ready.unlink(missing_ok=True)
        command = [PYTHON, "-P", LAUNCHER, self.folder, str(self.port), self.kind]
        process = self.enter_context(run_command(command, log))
        wait_until(lambda: ready.exists() or process.poll() is not None, 120)
        assert process.poll() is None, log.read_text()
        self.token = (self.folder / "token").read_text()

    def settings(self):
        account = {"type": "home_assistant", "url": self.url, "access_token": self.token}
        return account | {"entity_ids": [DOOR, PHONE, LAMP]}

    def set(self, *states):
        """Each is an entity's id, its value or None, and optionally its attributes."""
        data = {"states": [(*state, {})[:3] for state in states]}
        call = {"type": "call_service", "domain": "test", "service": "set", "service_data": data}
        with connect(self.url) as socket:
            socket.recv(30)
            for message in ({"type": "auth", "access_token": self.token}, {"id": 1, **call}):
                socket.send(json.dumps(message))
                reply = json.loads(socket.recv(30))
        assert reply["success"], reply


def values(events, entity_id):
    data = (event["data"] for event in events if event["entity_id"] == entity_id)
    return [(it.get("state") or it["zone"])["new"] for it in data]


def events_of(running, count):
    wait_until(lambda: len(running.events()) >= count, 90, interval=0.2)
    return running.events()


@pytest.mark.timeout(400)
def test_with_history(tmp_path):
    with Core(tmp_path / "core", "history") as core:
        core.start()
        core.set((DOOR, "shut"), (PHONE, "home"), (LAMP, "on"))
        core.set(*((f"sensor.filler_{it}", "1", {"text": "x" * 5000}) for it in range(300)))
        with pytest.raises(CredentialsRejected):
            SourceRig(**core.settings() | {"access_token": "wrong"}).poll()
        polled = SourceRig(**core.settings())
        assert polled.poll() == []

        with Running(tmp_path, core.settings()) as running:
            wait_until(lambda: running.turns() > 2)  # The watcher has subscribed.
            burst = [str(number) for number in range(800)]
            core.set(*((DOOR, value) for value in burst))
            core.set((DOOR, "unavailable"), (DOOR, "799"), (DOOR, "799", {"battery": 1}))
            core.set((PHONE, "work", {"latitude": 50.1, "longitude": 14.4}), (LAMP, None))
            live = events_of(running, 802)
        assert (values(live, DOOR), values(live, PHONE)) == (burst, ["work"])
        assert values(live, LAMP) == [None]

        # History alone gives the very same events.
        wait_until(lambda: polled.poll() is None or len(polled.events) >= 802, interval=0.5)
        assert {it.event_id: it.data for it in polled.events} == {
            it["event_id"]: it["data"] for it in live
        }

        core.set((DOOR, "while away"), (DOOR, "799"))
        with Running(tmp_path, core.settings()) as running:
            core.set((DOOR, "back"))
            assert values(events_of(running, 805), DOOR)[800:] == ["while away", "799", "back"]
            core.close()
            core.start()
            core.set((DOOR, "back"), (PHONE, "work"), (PHONE, "shop"), (PHONE, "home"))
            events = events_of(running, 807)
            assert (len(events), values(events, PHONE)) == (807, ["work", "shop", "home"])
            assert "Traceback" not in running.logs()


@pytest.mark.timeout(400)
def test_without_history(tmp_path):
    with Core(tmp_path / "core", "bare") as core:
        core.start()
        core.set((DOOR, "shut"), (LAMP, "on"))
        with Running(tmp_path, core.settings()) as running:
            wait_until(lambda: running.turns() > 2)
            core.set((DOOR, "open"), (DOOR, "shut"))
            events_of(running, 2)
        core.set((DOOR, "not recorded"), (DOOR, "ajar"), (LAMP, None))
        with Running(tmp_path, core.settings()) as running:
            events = events_of(running, 4)
        assert (values(events, DOOR), values(events, LAMP)) == (["open", "shut", "ajar"], [None])
