"""What every sink promises, with the real engine, Redis and receivers."""

import pytest
import yaml

from postbell.config.loader import load_config
from postbell.engine.node import Node
from postbell.sinks.base import MAX_IN_FLIGHT
from tests.engine.rig import Rig, ScriptedSource, event
from tests.servers.postbell import Postbell, imap_source
from tests.servers.support import free_port, make_mail, wait_until
from tests.sinks.targets import POISON, TARGETS, Pull

DAY = 86400


def for_each(kinds):
    return pytest.mark.parametrize("target", kinds, ids=lambda kind: kind.__name__, indirect=True)


REFUSING = [kind for kind in TARGETS if hasattr(kind, "refuse")]


class RealSinks(Rig):
    def start(self, **targets):
        """The source follows a script. A target's `keys` are its sink's settings."""
        self.targets = targets
        config = {
            "redis": self.url,
            "server": {"token": "t" * 32},
            "sources": {"in": {"type": "mock", "freq": "1h"}},
            "sinks": {name: target.keys for name, target in targets.items()},
        }
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config))
        self.node = node = Node(load_config(self.folder / "config.yaml"), self.wakeups.extend)
        self.nodes.append(node)
        self.store, self.redis = node.store, node.store.redis
        self.sources = node.sources = {"in": ScriptedSource("in", node.config.sources["in"])}
        node.join()

    def turns(self, count=8):
        for _ in range(count):
            for name, target in self.targets.items():
                target.turn(self, name)

    def counts(self, name="out"):
        return tuple(self.sink(name)[key] for key in ("delivered", "backlog", "dead"))

    def close(self):
        for sink in self.node.sinks.values():
            if sink.mode == "push":
                sink.close()
        super().close()


@pytest.fixture
def rig(shared_redis, tmp_path, monkeypatch):
    with RealSinks.on_empty_store(shared_redis.url, tmp_path, monkeypatch) as rig:
        yield rig


@pytest.fixture
def new_target(request, tmp_path_factory):
    return lambda kind: kind(tmp_path_factory.mktemp(kind.__name__), request)


@pytest.fixture
def target(request, new_target):
    return new_target(request.param)


def numbers(target):
    return [int(each["event_id"]) for each in target.received()]


@for_each(TARGETS)
def test_everything_arrives_after_a_long_outage(rig, target):
    rig.start(out=target)
    rig.add(event(0))
    rig.turns(1)
    target.stop()
    rig.add(*map(event, range(1, 30)))
    for _ in range(4):
        rig.skipped += 2 * DAY
        rig.turns(1)
    assert rig.counts() == (1, 29, 0)
    assert isinstance(target, Pull) or rig.sink()["state"] == "failing"
    target.start()
    rig.turns()
    assert sorted(numbers(target)) == list(range(30))
    assert (rig.counts(), rig.leftovers()) == ((30, 0, 0), [])


@for_each(REFUSING)
def test_a_poison_event_is_the_only_dead_letter(rig, target):
    target.keys["max_retries"] = 3
    rig.start(out=target)
    target.refuse()
    rig.add(event(0, "a"), event(1, "a", POISON), event(2, "a"), *map(event, range(3, 19)))
    rig.turns(2)
    rig.add(event(19))  # Only a later success shows that the fault is the event's.
    rig.turns()
    assert sorted(numbers(target)) == [0, *range(2, 20)]
    assert rig.counts() == (19, 0, 1)


@for_each([kind for kind in TARGETS if kind.__name__.startswith("Celery")])
def test_an_event_that_celery_would_change_is_the_only_dead_letter(rig, target):
    rig.start(out=target)
    rig.add(event(0, "a", data={"__type__": "uuid", "__value__": 1}), event(1, "a"))
    rig.turns(1)
    assert (numbers(target), rig.counts()) == ([1], (1, 0, 1))


@for_each(TARGETS)
def test_an_entity_keeps_its_order_through_failures(rig, target):
    can_refuse = type(target) in REFUSING
    rig.start(out=target)
    types = {5: POISON, 22: POISON} if can_refuse else {}
    events = [event(n, f"entity {n % 4}", types.get(n, "test.thing")) for n in range(40)]
    target.stop()
    rig.add(*events[:20])
    rig.turns(2)
    rig.add(*events[20:])
    if can_refuse:
        target.refuse()
    target.start()
    if can_refuse:
        rig.turns()
        assert {36, 39} <= set(numbers(target))
        target.relent()
    rig.turns()
    assert sorted(numbers(target), key=lambda n: n % 4) == sorted(range(40), key=lambda n: n % 4)


@for_each(TARGETS)
def test_a_dead_sibling_holds_nothing_up(rig, target, new_target):
    sibling = new_target(type(target))
    rig.start(sibling=sibling, out=target)
    sibling.stop()
    for first in (0, 10):
        rig.add(*map(event, range(first, first + 10)))
        rig.turns(1)
    assert sorted(numbers(target)) == list(range(20))
    assert (rig.counts(), rig.counts("sibling")) == ((20, 0, 0), (0, 20, 0))


def test_a_worker_killed_in_mid_delivery_loses_nothing(new_target, tmp_path, dovecot, user):
    """All sinks at once, so that the leases run out only once."""
    targets = {kind.__name__: new_target(kind) for kind in TARGETS}
    subjects = [f"mail {number}" for number in range(MAX_IN_FLIGHT + 60)]
    server = targets["Pull"].server = {"port": free_port(), "token": "t" * 32}

    def wait_for_all(expected):
        for target in targets.values():
            wait_until(lambda it=target: {e["summary"] for e in it.received()} == expected, 60, 0.1)

    with Postbell(tmp_path) as postbell:
        postbell.configure(
            server=server,
            sources={"in": imap_source(dovecot, user, freq="200ms")},
            sinks={name: target.keys for name, target in targets.items()},
        )
        dovecot.deliver(user, [make_mail(subjects[0])])
        run = postbell.start("run")
        wait_for_all({subjects[0]})
        for name, target in targets.items():
            postbell.wait_for("sink", name, delivered=1)
            target.hold()
        dovecot.deliver(user, map(make_mail, subjects[1:]))
        postbell.wait_for("source", "in", events=len(subjects))
        for target in targets.values():
            wait_until(target.is_holding)
        worker = run.child("deliver")
        worker.kill()
        worker.wait(10)
        for target in targets.values():
            target.release()
        wait_for_all(set(subjects))
        for name in targets:
            postbell.wait_for("sink", name, delivered=len(subjects), backlog=0, dead=0)
        repeats = {name: len(it.received()) - len(subjects) for name, it in targets.items()}
    assert max(repeats.values()) <= MAX_IN_FLIGHT, repeats
    assert all(repeats[name] for name in ("Command", "QueueOnRabbitMQ", "CeleryOnRedis")), repeats
