"""The shared suite, and polls and live changes in the test's own process."""

import asyncio
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from types import SimpleNamespace
from urllib.parse import urlsplit

import msgspec
import pytest
import trustme
from pydantic import ValidationError

from postbell.errors import CredentialsRejected, Unavailable
from postbell.sources.base import Poll
from postbell.sources.home_assistant.events import EVENT_TYPES
from postbell.testing.sources import Account, SourceSuite
from postbell.testing.stand_in import Reply
from postbell.testing.waiting import wait_until
from tests.servers.home_assistant import HomeAssistant
from tests.sources.rig import SourceRig

DOOR, PHONE = "sensor.door", "device_tracker.phone"
PLACE, ALARM, LAMP = "sensor.phone_geocoded_location", "sensor.phone_next_alarm", "light.lamp"
HISTORY = "history/history_during_period"


class Household(Account):
    """Its changes are not pushed, so that polls must find them."""

    reports_existing = False

    def __init__(self, service):
        self.service = service
        self.secrets = [service.token]

    def settings(self):
        return self.service.settings(DOOR)

    def add(self, mark):
        self.service.set(DOOR, mark, push=False)

    def revoke(self):
        self.service.accepts_token = False

    def restore(self):
        self.service.accepts_token = True

    def marks_in(self, event):
        return [event["data"]["state"]["new"]]


class TestHomeAssistant(SourceSuite):
    @staticmethod
    @contextmanager
    def open_account(_folder):
        with HomeAssistant() as service:
            yield Household(service)

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def subscribed(cls, shared_scene):
        """The watcher's login, and the poll that it asks for, must not take a test's fault."""
        wait_until(lambda: shared_scene.account.service.count("get_states") == 2)
        wait_until(lambda: not shared_scene.running.is_polling())


class Rig(SourceRig):
    def __init__(self, core):
        super().__init__(**core.settings(DOOR, PHONE, PLACE, ALARM, LAMP))
        self.core = core
        self.skipped = 0
        self.store_errors = []

    def poll_later(self, seconds):
        self.skipped += seconds
        return self.poll()

    def live(self, happen):
        """Subscribe, let things happen, and commit only then. Returns the new events."""
        source, start = self.source(), len(self.events)
        self.polls_asked = 0

        async def commit(_name, pages):
            if self.store_errors:
                raise self.store_errors.pop()
            snapshots = self.snapshots[source.account]
            for page in pages(Poll(msgspec.json.decode(self.cursors[source.account]), snapshots)):
                self._store(page, snapshots)
                self.cursors[source.account] = msgspec.json.encode(page.cursor)

        def notify():
            self.polls_asked += 1
            if self.polls_asked == 1:
                others.submit(lambda: (happen(), self.core.disconnect())).result()

        source.inlet = SimpleNamespace(commit=commit)
        with ThreadPoolExecutor(1) as others, pytest.raises(Unavailable, match="connection"):
            asyncio.run(source.watch(notify))
        return self.events[start:]


@pytest.fixture
def core():
    with HomeAssistant() as core:
        core.set(DOOR, "shut", friendly_name="Front door")
        core.set(PHONE, "home", latitude=50.0, longitude=14.0, gps_accuracy=10)
        core.set(PLACE, "Old Street", location=[50.0, 14.0])
        core.set(ALARM, "unavailable")
        core.set(LAMP, "off")
        yield core


@pytest.fixture
def rig(core, monkeypatch):
    rig = Rig(core)
    clock = SimpleNamespace(time=lambda: time.time() + rig.skipped)
    for module in ("catch_up", "live", "timeline"):
        monkeypatch.setattr(f"postbell.sources.home_assistant.{module}.time", clock)
    assert rig.poll() == []
    return rig


@pytest.fixture(params=["polled", "live"])
def changes(request, rig):
    """Gives the events for what a function makes happen, by either way."""
    return rig.live if request.param == "live" else lambda happen: (happen(), rig.poll())[1]


def steps(events):
    pairs = (event.data.get("state") or event.data["addr"] for event in events)
    return [(pair["old"], pair["new"]) for pair in pairs]


def setting(core, *values, entity_id=DOOR):
    return lambda: [core.set(entity_id, value) for value in values]


def test_each_kind_of_event(core, changes):
    times = []

    def happen():
        times.append(core.set(DOOR, "open", friendly_name="Front\ndoor"))
        core.set(PHONE, "home", latitude=50.0, longitude=14.0, gps_accuracy=20)
        times.append(core.set(PHONE, "work", latitude=51.5, longitude=14.0, gps_accuracy=20))
        times.append(core.set(PLACE, "New Street", location=[51.5, 14.0], gps_accuracy=5))
        times.append(core.set(ALARM, "2027-01-03T06:00:00+00:00"))
        times.extend([core.set(LAMP, "on"), core.set(LAMP, None)])
        core.set("sensor.not_watched", "1")

    events = changes(happen)
    zone = {"zone_change": True, "gps_change": True, "gps_acc_change": False}
    zone |= {"zone": {"old": "home", "new": "work"}, "gps": {"lat": 51.5, "lon": 14, "acc": 20}}
    place = {"addr": {"old": "Old Street", "new": "New Street"}}
    place |= {"gps": {"old": [50, 14], "new": [51.5, 14], "acc": 5}}
    expected = [
        (DOOR, "generic_sensor_update", {"state": {"old": "shut", "new": "open"}}),
        (PHONE, "zone_update", zone),
        (PLACE, "geocoded_location_update", place),
        (
            ALARM,
            "next_alarm_changed",
            {"alarm_utc": {"old": None, "new": "2027-01-03T06:00:00+00:00"}},
        ),
        (
            LAMP,
            "entity_update",
            {"kind": "generic_sensor_update", "state": {"old": "off", "new": "on"}},
        ),
        (LAMP, "entity_removed", {"state": {"old": "on", "new": None}}),
    ]
    for event, moment, (entity_id, kind, data) in zip(events, times, expected, strict=True):
        assert event.data == {"kind": kind, "entity_id": entity_id, "updated_at": moment} | data
        assert (event.event_type, event.entity_id) == (f"home_assistant.{kind}", entity_id)
        assert (event.event_id, event.occurred_at.isoformat()) == (f"{entity_id}-{moment}", moment)
    assert {event.event_type: set(event.data) for event in events} == EVENT_TYPES
    assert events[0].summary == "Front door: shut → open"


def test_a_spell_without_a_value_is_no_change(core, changes):
    happen = setting(core, "unavailable", "shut", "unknown", "unavailable", "open")
    assert steps(changes(happen)) == [("shut", "open")]


def test_the_threshold_counts_from_the_last_place_reported(core, rig, changes):
    rig.settings["location_threshold_meters"] = 100

    def walk():
        for step in range(1, 5):  # 56 m each
            core.set(PLACE, f"No. {step}", location=[50 + step / 2000, 14.0])
        core.set(PLACE, "Nowhere", location="unheard of")

    expected = [("Old Street", "No. 2"), ("No. 2", "No. 4"), ("No. 4", "Nowhere")]
    assert steps(changes(walk)) == expected


def test_a_burst_shares_pages(core, rig, changes):
    values = [str(number) for number in range(1200)]
    assert [new for _, new in steps(changes(setting(core, *values)))] == values
    assert 100 < max(len(page.events) for page in rig.pages) <= 500


def test_a_poll_may_end_after_any_page(core, rig):
    values = [str(number) for number in range(1100)]
    setting(core, *values)()
    assert [len(rig.poll(most_pages=1)) for _ in range(4)] == [500, 500, 100, 0]


def test_a_busy_entity_does_not_take_every_short_turn(core, rig):
    core.set(LAMP, "on")
    for number in range(2):
        core.set(DOOR, str(number))
        rig.poll(most_pages=1)
    assert [event.entity_id for event in rig.events] == [DOOR, LAMP]


def test_live_changes_outlast_an_outage_of_the_store(core, rig):
    def happen():
        rig.store_errors.append(Unavailable("Redis is away."))
        setting(core, "open", "shut")()

    assert steps(rig.live(happen)) == [("shut", "open"), ("open", "shut")]


def test_a_long_gap_is_read_a_day_at_a_time(core, rig):
    for day in range(1, 4):
        core.clock_offset = timedelta(days=day - 0.5)
        core.set(DOOR, f"day {day}")
        core.set(DOOR, f"night {day}")
    assert len(rig.poll()) == 6
    assert core.count(HISTORY) == 3


def test_a_poll_with_no_change_reads_no_history(core, rig):
    core.set("sensor.huge", "1", text="x" * 3_000_000)
    assert rig.poll() == []
    assert (core.count(HISTORY), rig.pages[-1].snapshots) == (0, {})


def test_a_poll_waits_for_the_recorder(core, rig):
    core.records_at_once = False
    setting(core, "open", "ajar")()
    assert rig.poll() == rig.poll_later(6) == []
    assert rig.pages[-1].poll_within < 10
    core.commit_history()
    assert steps(rig.poll()) == [("shut", "open"), ("open", "ajar")]
    assert rig.pages[-1].poll_within is None


def test_live_changes_wait_until_the_gap_before_them_is_filled(core, rig):
    core.records_at_once = False
    setting(core, "1", "2")()
    core.commit_history()
    setting(core, "3", "4")()
    assert rig.live(setting(core, "5")) == []
    assert rig.polls_asked == 2
    assert steps(rig.poll()) == [("shut", "1"), ("1", "2")]
    core.commit_history()
    assert rig.live(setting(core, "6")) == []
    assert [new for _, new in steps(rig.poll())] == ["3", "4", "5", "6"]


@pytest.mark.parametrize("has_history", [True, False])
def test_a_poll_that_overtakes_live_changes_loses_and_repeats_none(core, rig, has_history):
    core.has_history = has_history
    events = rig.live(lambda: (setting(core, "1", "2", "1")(), rig.poll(), rig.forget_event_ids()))
    assert steps(events) == [("shut", "1"), ("1", "2"), ("2", "1")]
    assert rig.poll_later(60) == []


def test_a_poll_does_not_overtake_a_watcher_that_is_behind(core, rig):
    core.has_history = False

    def happen():
        setting(core, *map(str, range(600)))()
        core.set(DOOR, "not yet received", push=False)
        core.set(DOOR, "latest", push=False)
        rig.poll()
        rig.skipped += 60

    assert len(rig.live(happen)) == 600
    assert rig.poll() == []


@pytest.mark.parametrize(("lacks", "wait"), [("history", 3), ("the entity", 11)])
def test_without_a_record_the_net_change_is_reported(core, rig, lacks, wait):
    core.has_history, core.unrecorded = lacks != "history", {DOOR, LAMP}
    core.set(DOOR, "ajar")
    opened = core.set(DOOR, "open")
    core.set(DOOR, "open", battery=5)
    core.set(LAMP, None)
    assert rig.poll() == []
    events = rig.poll_later(wait)
    assert steps(events) == [("shut", "open"), ("off", None)]
    assert events[0].event_id == f"{DOOR}-{opened}"
    rig.forget_event_ids()
    assert rig.poll_later(60) == []


def test_follow_up_polls_thin_out_until_a_watcher_listens(core, rig):
    core.records_at_once = False
    for number in range(4):
        core.set(DOOR, str(number))
        rig.poll()
    assert [round(page.poll_within) for page in rig.pages[-4:]] == [2, 4, 8, 16]
    rig.live(lambda: None)
    rig.poll()
    assert round(rig.pages[-1].poll_within) == 2


@pytest.mark.parametrize("has_history", [True, False])
def test_a_restart_is_neither_a_removal_nor_a_change(core, rig, has_history):
    core.has_history, core.run_state = has_history, "STARTING"
    core.states.clear()
    assert rig.poll() == rig.poll_later(60) == rig.poll_later(60) == []
    for entity_id, value in [(DOOR, "shut"), (PHONE, "home"), (PLACE, "Old Street"), (LAMP, "on")]:
        core.set(entity_id, value)
    core.set(ALARM, "unknown")
    core.run_state = "RUNNING"
    assert steps(rig.poll() + rig.poll_later(60)) == [("off", "on")]


def test_an_entity_that_comes_and_goes_between_polls(core, rig):
    rig.settings["entity_ids"].append("sensor.guest")
    assert rig.poll() == []
    assert "no entity sensor.guest" in rig.pages[-1].problem
    setting(core, "here", None, entity_id="sensor.guest")()
    assert steps(rig.poll()) == [(None, "here"), ("here", None)]
    core.set("sensor.guest", "here")
    assert steps(rig.poll()) == [(None, "here")]
    assert rig.pages[-1].problem == ""


def test_a_clock_that_is_set_back(core, rig):
    core.clock_offset = -timedelta(hours=1)
    assert rig.live(setting(core, "open")) == []
    assert rig.polls_asked == 2
    assert steps(rig.poll()) == [("shut", "open")]
    assert steps(rig.live(setting(core, "ajar"))) == [("open", "ajar")]


def test_an_unreadable_entity_holds_up_no_other(core, rig):
    core.set(DOOR, "open")
    core.set(LAMP, "on")
    core.states[DOOR]["last_updated"], right = "yesterday", core.states[DOOR]["last_updated"]
    assert steps(rig.poll()) == [("off", "on")]
    assert DOOR in rig.pages[-1].problem
    core.states[DOOR]["last_updated"] = right
    assert steps(rig.poll()) == [("shut", "open")]


def test_a_new_token_keeps_the_place_and_another_home_starts_afresh(core, rig):
    rig.settings["access_token"] = core.token = "renewed"
    core.set(DOOR, "open")
    assert len(rig.poll()) == 1
    with HomeAssistant() as other:
        other.set(DOOR, "elsewhere")
        rig.settings = other.settings(DOOR)
        assert rig.poll() == []


def test_only_a_refused_token_needs_a_login(core, rig):
    rig.source().check()
    core.intercept = lambda request, right: Reply(b"", 503) if request.path == "auth" else right()
    with pytest.raises(Unavailable, match="1000"):
        rig.source().check()
    core.intercept, core.accepts_token = lambda _, right: right(), False
    with pytest.raises(CredentialsRejected):
        rig.source().check()


def test_a_redirect_is_not_followed(core, rig):
    with HomeAssistant() as other:
        core.intercept = lambda *_: Reply(b"", 302, {"Location": other.url})
        with pytest.raises(Unavailable, match="HTTP 302; check `url`"):
            rig.poll()
        assert not other.requests


def test_a_core_on_this_machine_is_reached_without_the_proxy(core, rig, monkeypatch):
    with HomeAssistant() as proxy:
        monkeypatch.setenv("https_proxy", f"http://{urlsplit(proxy.url).netloc}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        core.requests.clear()
        rig.source().check()
    assert core.requests


def test_a_command_has_a_deadline(core, rig):
    done = threading.Event()
    rig.settings["timeout"] = "200ms"
    core.intercept = lambda it, right: (it.path != "get_states" or done.wait(30)) and right()
    with pytest.raises(Unavailable, match="in time"):
        rig.poll()
    done.set()


def test_tls_is_verified(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with HomeAssistant(tls=context) as core:
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            SourceRig(**core.settings(DOOR)).poll()
        assert not core.requests
        SourceRig(**core.settings(DOOR, ca_file=str(tmp_path / "ca.pem"))).poll()
        assert core.count("get_states") == 1


def settings_with(**keys):
    usual = {"type": "home_assistant", "url": "ws://ha", "access_token": "t", "entity_ids": DOOR}
    return SourceRig(**usual | keys).source().settings


def test_settings_as_people_type_them():
    settings = settings_with(url="https://HA.local:8123/", entity_ids=[" Sensor.Door", DOOR])
    assert (settings.url, settings.entity_ids) == ("wss://ha.local:8123/api/websocket", (DOOR,))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"url": "ha.local:8123"}, "must be like ws://"),
        ({"url": "ws://me:secret@ha"}, "no user"),
        ({"entity_ids": []}, "at least one"),
        ({"entity_ids": "sensor.*"}, "not one entity id"),
    ],
)
def test_bad_settings(keys, cause):
    with pytest.raises(ValidationError, match=cause):
        settings_with(**keys)
