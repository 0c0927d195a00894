"""Live changes through real watchers. Timed polls are a day apart, so they explain nothing."""

import threading

import psutil
import pytest

from postbell.store import keys
from postbell.testing.running import Running
from postbell.testing.waiting import wait_until
from tests.servers.home_assistant import HomeAssistant
from tests.servers.postbell import BIN
from tests.servers.support import running as run_command

DOOR = "sensor.door"


class Scene:
    def __init__(self, core, running):
        self.core, self.running = core, running
        self.values = []

    def change(self, count=1):
        for _ in range(count):
            self.values.append(f"value {len(self.values)}")
            self.core.set(DOOR, self.values[-1])

    def assert_all_arrive(self):
        wait_until(lambda: len(self.running.events()) >= len(self.values))
        assert [it["data"]["state"]["new"] for it in self.running.events()] == self.values

    def watchers(self):
        return self.running.store.redis.hlen(keys.WATCHERS)

    def own_watcher(self):
        children = psutil.Process(self.running._process.pid).children()
        return next(it for it in children if "postbell watch" in " ".join(it.cmdline()))


@pytest.fixture(scope="module")
def shared_scene(tmp_path_factory):
    with HomeAssistant() as core:
        core.set(DOOR, "first")
        with Running(tmp_path_factory.mktemp("watcher"), core.settings(DOOR)) as running:
            wait_until(lambda: core.count("get_states") == 2 and not running.is_polling())
            yield Scene(core, running)


@pytest.fixture
def scene(shared_scene):
    wait_until(lambda: shared_scene.core.subscribers)
    yield shared_scene
    logs = shared_scene.running.logs()
    assert "Traceback" not in logs
    assert shared_scene.core.token not in logs


def test_a_burst_arrives_without_a_poll(scene):
    requests, turns = len(scene.core.requests), scene.running.turns()
    scene.change(1000)
    scene.assert_all_arrive()
    assert len(scene.core.requests) == requests
    assert scene.running.turns() - turns < 1000


def test_polls_in_the_midst_of_live_changes_with_no_history(scene):
    scene.core.has_history = False
    polls, stop = scene.core.count("get_states"), threading.Event()

    def keep_changing():
        while not stop.wait(0.005):
            scene.change(3)

    changer = threading.Thread(target=keep_changing)
    changer.start()
    try:
        for _ in range(5):
            scene.running.poll()
    finally:
        stop.set()
        changer.join()
    assert scene.core.count("get_states") >= polls + 5
    scene.assert_all_arrive()
    scene.core.has_history = True


def test_a_disconnect_while_the_recorder_lags(scene):
    core = scene.core
    core.records_at_once = False
    core.disconnect()
    scene.change(3)
    polls = core.count("get_states")
    wait_until(lambda: core.subscribers and core.count("get_states") > polls)
    scene.change(2)
    core.records_at_once = True
    core.commit_history()
    scene.assert_all_arrive()


def test_two_watchers_and_a_killed_one(scene):
    """Whichever holds the subscription is killed, and the other takes over."""
    core, folder = scene.core, scene.running.folder
    with run_command([BIN / "postbell", "watch"], folder / "second.log", cwd=folder) as second:
        wait_until(lambda: scene.watchers() == 2)
        scene.change(5)
        scene.assert_all_arrive()
        watchers = [scene.own_watcher(), psutil.Process(second.pid)]

        def holders():
            ports = {client.remote_address[1] for client in list(core.subscribers)}
            return [
                watcher
                for watcher in watchers
                if ports & {it.laddr.port for it in watcher.net_connections("tcp")}
            ]

        [holder] = wait_until(lambda: len(found := holders()) == 1 and found)
        subscriptions = core.subscriptions
        holder.kill()
        scene.change(5)
        # The dead watcher's lease is not waited out; a living one announces itself again.
        scene.running.store.redis.delete(keys.WATCHERS, keys.WATCHER_LEASES)
        scene.assert_all_arrive()
        wait_until(lambda: core.subscriptions > subscriptions)
        scene.change(5)
        scene.assert_all_arrive()


def test_a_token_revoked_while_listening_shows_in_status(scene):
    scene.core.accepts_token = False
    scene.core.disconnect()
    wait_until(lambda: scene.running.status()["state"] == "needs_login")
