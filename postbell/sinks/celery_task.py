"""A sink that calls a task of the user's Celery app, in Celery's message protocol 2."""

import json
import uuid
from typing import Any

from pydantic import SecretStr

from postbell.errors import Undeliverable
from postbell.events import Delivery
from postbell.sinks.queue import BrokerSink
from postbell.sinks.queue_publisher import Message
from postbell.sinks.queue_settings import CelerySettings

_TASK_IDS = uuid.UUID("6f1d1c52-8a0e-4c0b-9b55-3f5f0a7de1b4")
_CALL = b'[[%b],{},{"callbacks":null,"errbacks":null,"chain":null,"chord":null}]'


class CelerySink(BrokerSink[CelerySettings]):
    settings_class = CelerySettings

    def destination(self) -> tuple[SecretStr, None, str]:
        return self.settings.broker, None, self.settings.queue

    def prepare(self, delivery: Delivery) -> None:
        if b"__type__" in delivery.body:
            json.loads(delivery.body, object_hook=_refuse_typed_value)

    def message(self, delivery: Delivery) -> Message:
        task = self.settings.task
        task_id = str(uuid.uuid5(_TASK_IDS, f"{task}\0{delivery.source}\0{delivery.event_id}"))
        headers = {
            "lang": "py",
            "task": task,
            "id": task_id,
            "root_id": task_id,
            "origin": "postbell",
            # What the app's logs and Flower show in place of the mail.
            "argsrepr": f"(<event {delivery.id}>,)",
            "kwargsrepr": "{}",
        }
        return Message(
            id=task_id,
            routing_key=self.settings.queue,
            body=_CALL % delivery.body,
            properties={"headers": headers, "correlation_id": task_id},
        )


def _refuse_typed_value(members: dict[str, Any]) -> None:
    # kombu turns such an object into another type, or discards the message. It has no escape.
    if members.keys() == {"__type__", "__value__"}:
        raise Undeliverable(
            "The event holds an object with just the keys `__type__` and `__value__`, "
            "which Celery would not hand to the task unchanged."
        )
