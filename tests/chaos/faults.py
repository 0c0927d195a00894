"""The faults. Each breaks something, waits, and repairs what a person or systemd would."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil

from tests.chaos.fleet import ROLES
from tests.servers.support import wait_until

_LONGEST_FREEZE = 13
"""Longer than a lease."""


@dataclass(frozen=True)
class Fault:
    name: str
    target: str
    """Faults with different targets overlap."""
    inject: Callable
    """Takes the fleet and a `random.Random`."""
    weight: float = 1


def _kill(role, number, fleet, random):
    fleet.kill_for(fleet.roles[role][number], random.uniform(0, 3))


def _kill_child(role, number, fleet, random):
    """Its supervisor has to replace it."""
    process, place = fleet.roles[role][number], random.random()

    def kill_one():
        with suppress(psutil.Error):
            children = [child for _, child in sorted(process.children().items())]
            if children:
                children[int(place * len(children))].kill()
                return True
        return False

    wait_until(kill_one, 120, 0.1)


def _freeze_for(process, seconds):
    process.kill("SIGSTOP")
    time.sleep(seconds)
    process.kill("SIGCONT")


def _freeze(role, number, fleet, random):
    _freeze_for(fleet.roles[role][number], random.uniform(1, _LONGEST_FREEZE))


def _whole_redis(fleet):
    """With one replica, a second fault before the first has healed may cost writes."""
    wait_until(fleet.redis.is_whole, 120, 0.1)
    return fleet.redis.master()


def _await_new_master(fleet, old):
    wait_until(lambda: fleet.redis.master() is not old, 120, 0.1)


def _restart_redis(fleet, _random):
    _whole_redis(fleet).restart()


def _kill_master(fleet, _random):
    master = _whole_redis(fleet)
    master.kill()
    _await_new_master(fleet, master)
    master.start()


def _freeze_master(fleet, _random):
    master = _whole_redis(fleet)
    master.kill("SIGSTOP")
    _await_new_master(fleet, master)
    master.kill("SIGCONT")


def _order_failover(fleet, _random):
    master = _whole_redis(fleet)
    fleet.redis.fail_over()
    _await_new_master(fleet, master)


def _cut_redis(fleet, _random):
    with fleet.redis.client(_whole_redis(fleet)) as client:
        client.client_kill_filter(_type="normal")


def _restart_rabbitmq(fleet, _random):
    fleet.rabbitmq.restart()


def _freeze_rabbitmq(fleet, random):
    _freeze_for(fleet.rabbitmq, random.uniform(1, _LONGEST_FREEZE))


def _stop_for(server, seconds):
    server.stop()
    time.sleep(seconds)
    server.start()


def _cut_imap(fleet, random):
    _stop_for(fleet.imap_relay, random.uniform(0, 1))


def _stop_receiver(fleet, random):
    _stop_for(fleet.receiver, random.uniform(0.5, 3))


def _trouble_receiver(answer, fleet, random):
    fleet.trouble = answer
    time.sleep(random.uniform(0.5, 3))
    fleet.trouble = None


def _answer_late():
    time.sleep(2)
    return 200


def faults_of(broker):
    on_roles = [
        Fault(f"{name} {role}", f"{role} {number}", partial(inject, role, number), weight)
        for role in ROLES
        for number in range(2)
        for name, inject, weight in [
            ("kill", _kill, 0.5),
            ("kill a child of", _kill_child, 0.5),
            ("freeze", _freeze, 0.5),
        ]
    ]
    on_rabbitmq = [
        Fault("restart RabbitMQ", "rabbitmq", _restart_rabbitmq, 0.5),
        Fault("freeze RabbitMQ", "rabbitmq", _freeze_rabbitmq, 0.3),
    ]
    return [
        *on_roles,
        *(on_rabbitmq if broker == "rabbitmq" else []),
        Fault("restart Redis", "redis", _restart_redis, 0.4),
        Fault("fail over: master killed", "redis", _kill_master, 0.3),
        Fault("fail over: master frozen", "redis", _freeze_master, 0.2),
        Fault("fail over: by command", "redis", _order_failover, 0.2),
        Fault("cut Redis connections", "redis", _cut_redis, 0.4),
        Fault("cut IMAP connections", "imap", _cut_imap),
        Fault("receiver: down", "receiver", _stop_receiver, 0.5),
        Fault("receiver: 503", "receiver", partial(_trouble_receiver, lambda: 503), 0.5),
        Fault("receiver: hangs up", "receiver", partial(_trouble_receiver, lambda: None), 0.5),
        Fault("receiver: slow", "receiver", partial(_trouble_receiver, _answer_late), 0.5),
    ]
