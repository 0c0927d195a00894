"""What a webhook sends for an event in place of the event itself: a payload or a CloudEvent."""

from typing import Any
from urllib.parse import quote

from postbell.events import Delivery, decode_json, encode_json
from postbell.sinks.webhook_settings import WebhookSettings
from postbell.templates import render_value


def content_type(settings: WebhookSettings) -> str:
    if settings.format == "cloudevents":
        return f"application/cloudevents{'-batch' if settings.batch_size else ''}+json"
    return "application/json"


def reshaped(delivery: Delivery, settings: WebhookSettings) -> bytes:
    event = decode_json(delivery.body)
    if settings.format != "cloudevents":
        return encode_json(render_value(settings.payload, event))
    data = render_value(settings.payload, event) if settings.payload else event["data"]
    return encode_json(_cloud_event(event, data))


def _cloud_event(event: dict[str, Any], data: Any) -> dict[str, Any]:
    attributes = {
        "specversion": "1.0",
        "id": event["event_id"],
        "source": f"urn:postbell:source:{quote(event['source']['name'], safe='')}",
        "type": event["event_type"],
        "time": event["occurred_at"],
        "subject": event["entity_id"],
        "datacontenttype": "application/json",
        # Extensions are scalars, and their integers have only 32 bits.
        "postbellid": str(event["id"]),
        "postbellsummary": event["summary"],
        "postbellmeta": event["meta"] and encode_json(event["meta"]).decode(),
    }
    return {name: value for name, value in attributes.items() if value} | {"data": data}
