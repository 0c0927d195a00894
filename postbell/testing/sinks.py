"""The suite that every sink passes, with the real engine, Redis and receivers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

import pytest

from postbell.sinks.base import MAX_IN_FLIGHT
from postbell.testing.engine import event
from postbell.testing.sink_rig import POISON, NewTarget, SinkRig, Target
from postbell.testing.waiting import wait_until

__all__ = ["POISON", "SinkSuite", "Target", "numbers"]

_DAY = 86400


def numbers(target: Target) -> list[int]:
    return [int(each["event_id"]) for each in target.received()]


class SinkSuite:
    """Subclass it as `TestSomething`, and set `targets`."""

    targets: ClassVar[Sequence[type[Target]]]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "target" in metafunc.fixturenames:
            must_refuse = metafunc.function is SinkSuite.test_a_poison_event_is_the_only_dead_letter
            kinds = [kind for kind in self.targets if kind.can_refuse or not must_refuse]
            metafunc.parametrize("target", kinds, indirect=True)

    @pytest.fixture
    def rig(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[SinkRig]:
        with ExitStack() as stack:
            rig = SinkRig(tmp_path, stack)
            rig.take_over_clock(monkeypatch)
            yield rig

    @pytest.fixture
    def new_target(
        self, request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
    ) -> NewTarget:
        return lambda kind: kind(tmp_path_factory.mktemp(kind.__name__), request)

    @pytest.fixture
    def target(self, request: pytest.FixtureRequest, new_target: NewTarget) -> Target:
        return new_target(request.param)

    def test_everything_arrives_after_a_long_outage(self, rig: SinkRig, target: Target) -> None:
        rig.start(out=target)
        rig.add(event(0))
        rig.turns(1)
        target.stop()
        rig.add(*map(event, range(1, 30)))
        for _ in range(4):
            rig.skipped += 2 * _DAY
            rig.turns(1)
        assert rig.counts() == (1, 29, 0)
        assert rig.node.sinks["out"].mode == "pull" or rig.sink()["state"] == "failing"
        target.start()
        rig.turns()
        assert sorted(numbers(target)) == list(range(30))
        assert (rig.counts(), rig.leftovers()) == ((30, 0, 0), [])

    def test_a_poison_event_is_the_only_dead_letter(self, rig: SinkRig, target: Target) -> None:
        target.keys["max_retries"] = 3
        rig.start(out=target)
        target.refuse()
        rig.add(event(0, "a"), event(1, "a", POISON), event(2, "a"), *map(event, range(3, 19)))
        rig.turns(2)
        rig.add(event(19))  # Only a later success shows that the fault is the event's.
        rig.turns()
        assert sorted(numbers(target)) == [0, *range(2, 20)]
        assert rig.counts() == (19, 0, 1)

    def test_an_entity_keeps_its_order_through_failures(self, rig: SinkRig, target: Target) -> None:
        rig.start(out=target)
        types = {5: POISON, 22: POISON} if target.can_refuse else {}
        events = [event(n, f"entity {n % 4}", types.get(n, "test.thing")) for n in range(40)]
        target.stop()
        rig.add(*events[:20])
        rig.turns(2)
        rig.add(*events[20:])
        if target.can_refuse:
            target.refuse()
        target.start()
        if target.can_refuse:
            rig.turns()
            assert {36, 39} <= set(numbers(target))
            target.relent()
        rig.turns()
        assert sorted(numbers(target), key=lambda n: n % 4) == sorted(
            range(40), key=lambda n: n % 4
        )

    def test_a_dead_sibling_holds_nothing_up(
        self, rig: SinkRig, target: Target, new_target: NewTarget
    ) -> None:
        sibling = new_target(type(target))
        rig.start(sibling=sibling, out=target)
        sibling.stop()
        for first in (0, 10):
            rig.add(*map(event, range(first, first + 10)))
            rig.turns(1)
        assert sorted(numbers(target)) == list(range(20))
        assert (rig.counts(), rig.counts("sibling")) == ((20, 0, 0), (0, 20, 0))

    def test_a_worker_killed_in_mid_delivery_loses_nothing(
        self, rig: SinkRig, new_target: NewTarget
    ) -> None:
        """All sinks at once, so that the leases run out only once."""
        targets = {kind.__name__: new_target(kind) for kind in self.targets}
        count = MAX_IN_FLIGHT + 60

        def wait_for_all(expected: int) -> None:
            wanted = set(range(expected))
            wait_until(lambda: all(set(numbers(it)) == wanted for it in targets.values()), 60, 0.1)
            wait_until(lambda: all(rig.counts(name) == (expected, 0, 0) for name in targets))

        needs = {key: value for it in targets.values() for key, value in it.for_workers().items()}
        rig.start(needs, **targets)
        run = rig.start_workers()
        rig.add(event(0))
        wait_for_all(1)
        for target in targets.values():
            target.hold()
        rig.add(*map(event, range(1, count)))
        for target in targets.values():
            wait_until(target.is_holding)
        worker = run.child("deliver")
        worker.kill()
        worker.wait(10)
        for target in targets.values():
            target.release()
        wait_for_all(count)
        for name, target in targets.items():
            repeats = len(target.received()) - count
            assert int(target.accepts_while_holding) <= repeats <= MAX_IN_FLIGHT, (name, repeats)
