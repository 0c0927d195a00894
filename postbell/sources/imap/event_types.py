"""The events of the `imap` source, each with the keys of its `data`."""

from postbell.mail.data_keys import ATTACHMENT_KEYS, MESSAGE_KEYS
from postbell.sources.base import EventTypes

_PLACE = {"mailbox", "uid", "uid_validity"}
_KNOWN_MAIL = _PLACE | {"message_id", "flags"}

EVENT_TYPES: EventTypes = {
    "imap.message_received": _KNOWN_MAIL | MESSAGE_KEYS | {"size"},
    "imap.attachment_received": _KNOWN_MAIL | ATTACHMENT_KEYS | {"size"},
    "imap.message_failed": _PLACE | {"error"},
    "imap.flags_changed": _KNOWN_MAIL | {"added", "removed"},
    "imap.message_deleted": _KNOWN_MAIL,
}
