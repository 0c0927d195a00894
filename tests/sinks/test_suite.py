"""Our own sinks in the suite that plug-ins also run."""

import pytest

from postbell.testing.engine import event
from postbell.testing.sinks import SinkSuite, numbers
from tests.sinks.targets import TARGETS, CeleryOnRabbitMQ, CeleryOnRedis


class TestSinks(SinkSuite):
    targets = TARGETS

    @pytest.mark.parametrize("kind", [CeleryOnRabbitMQ, CeleryOnRedis])
    def test_an_event_that_celery_would_change_is_the_only_dead_letter(self, rig, new_target, kind):
        target = new_target(kind)
        rig.start(out=target)
        rig.add(event(0, "a", data={"__type__": "uuid", "__value__": 1}), event(1, "a"))
        rig.turns(1)
        assert (numbers(target), rig.counts()) == ([1], (1, 0, 1))
