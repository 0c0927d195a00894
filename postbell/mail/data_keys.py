"""The keys that a mail gives an event's `data`. A source adds its own, for its `event_types`."""

_IN_BOTH = {
    *("subject", "from", "to", "cc", "bcc", "reply_to", "sender", "date"),
    *("message_id", "in_reply_to", "references", "bounce", "auto_reply"),
    *("text", "html", "is_attachment", "attachments", "omitted"),
}
MESSAGE_KEYS = _IN_BOTH | {"headers", "raw"}
ATTACHMENT_KEYS = _IN_BOTH | {"attachment_filename", "attachment_body", "attachment_url"}
