"""What each source declares for `postbell check` is what it really emits."""

from collections import defaultdict

from postbell.config.reachability import ALARM_TYPES, ENVELOPE
from postbell.errors import Unavailable
from postbell.sources.base import Poll
from postbell.sources.imap.cache import connections
from postbell.sources.imap.source import ImapSource
from postbell.sources.mock import MockSettings, MockSource
from tests.engine.rig import Rig as EngineRig
from tests.imap.rig import Rig as ImapRig
from tests.servers.redis_server import RedisServer
from tests.servers.scripted_imap import ScriptedImap
from tests.servers.support import make_mail


def keys_by_type(events):
    found = defaultdict(set)
    for event in events:
        found[event.event_type].update(event.data)
    return found


def test_mock():
    [page] = MockSource("m", MockSettings(type="mock")).poll(Poll(None, None))
    assert keys_by_type(page.events) == MockSource.event_types


def test_imap(tmp_path):
    with ScriptedImap() as server:
        rig = ImapRig(port=server.port, security="none", username="ada", password=server.password)
        options = ["get_attachments", "headers", "raw", "track_flags", "track_deletions"]
        rig.settings |= dict.fromkeys(options, True) | {"attachment_store": str(tmp_path)}
        server.inbox.add(make_mail("a", attachments={"a.txt": b"a"}), make_mail("b"), b"\r\n")
        rig.poll()
        server.inbox.set_flags(1, "\\Seen")
        server.inbox.remove(2)
        rig.poll()
        connections.close_idle()
    assert keys_by_type(rig.events) == ImapSource.event_types


def test_alarms_and_the_envelope(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        rig = EngineRig(server.url, tmp_path)
        rig.start(sinks={"out": {"match": "postbell.*"}})
        rig.poll(Unavailable("down"))
        rig.poll()
        rig.drain()
        rig.close()
    events = rig.sinks["out"].events
    assert {event["event_type"]: set(event["data"]) for event in events} == ALARM_TYPES
    assert events[0].keys() == ENVELOPE.keys()
    assert set(events[0]["source"]) == set(ENVELOPE["source"])
