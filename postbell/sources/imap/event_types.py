"""The events of the `imap` source, each with the keys of its `data`."""

from postbell.sources.base import EventTypes

_PLACE = {"mailbox", "uid", "uid_validity"}
_KNOWN_MAIL = _PLACE | {"message_id", "flags"}
_MAIL = _KNOWN_MAIL | {
    *("subject", "from", "to", "cc", "bcc", "reply_to", "sender", "in_reply_to", "references"),
    *("date", "bounce", "auto_reply", "text", "html", "is_attachment", "attachments"),
    *("omitted", "size"),
}

EVENT_TYPES: EventTypes = {
    "imap.message_received": _MAIL | {"headers", "raw"},
    "imap.attachment_received": _MAIL
    | {"attachment_filename", "attachment_body", "attachment_url"},
    "imap.message_failed": _PLACE | {"error"},
    "imap.flags_changed": _KNOWN_MAIL | {"added", "removed"},
    "imap.message_deleted": _KNOWN_MAIL,
}
