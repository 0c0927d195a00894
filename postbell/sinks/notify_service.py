"""One Apprise service. Its URL is a secret, so no text of Apprise's is passed on."""

import html
import logging
import re
import warnings

import apprise

from postbell.errors import EventRefused, Unavailable

# Their lines quote tokens, topics and replies.
for _name in ("apprise", "urllib3.connection"):
    logging.getLogger(_name).propagate = False
    logging.getLogger(_name).addHandler(logging.NullHandler())

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    apprise.Apprise.instantiate("none://")  # Loads the plugins, one of which imports imghdr.

_REFUSALS = ("400", "413", "422")
_STATUS = re.compile(r"error=(\d{3})\b")

_VERBATIM = ("NotifyJSON", "NotifyXML", "NotifyForm", "NotifyNtfy")
"""These show text as it is, or hand it to a program."""
_READS_MARKDOWN = ("NotifyDiscord", "NotifyGuilded", "NotifyMattermost")
_READS_TAGS = ("NotifyDBus", "NotifyGLib")
"""Both kinds find markup even in what Apprise sends as plain text."""
_MARKDOWN_SIGN = re.compile(r"[\\`*_~|\[\]<>#]")
_MENTION = re.compile(r"(?<![^\W_])@|@(?=everyone|here)|<(?=users/)")
_ZERO_WIDTH_SPACE = "\u200b"


class Service:
    def __init__(self, url: str) -> None:
        """Raises `ValueError` unless the URL can be used on this machine. Does no I/O."""
        plugin = apprise.Apprise.instantiate(url)
        if plugin is None:
            raise ValueError(
                "is not a URL that Apprise can use here; `apprise --details` lists the forms"
            )
        if len(plugin) > 1:
            raise ValueError("names several recipients; give each a sink of its own")
        if plugin.overflow_mode == apprise.OverflowMode.UPSTREAM:
            plugin.overflow_mode = apprise.OverflowMode.TRUNCATE
        self.name = str(plugin.service_name)
        self._kind = type(plugin).__name__
        self._gets_text = plugin.resolve_format(apprise.NotifyFormat.TEXT) == "text"
        self._plugin = plugin

    def defuse(self, text: str) -> str:
        """Keep an event's text from mentioning anyone, or from being read as markup."""
        if self._kind in _VERBATIM:
            return text
        if self._kind in _READS_TAGS:
            return html.escape(text, quote=False)
        text = _MENTION.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)
        if self._kind in _READS_MARKDOWN and self._gets_text:
            return _MARKDOWN_SIGN.sub(r"\\\g<0>", text)
        return text

    def send(self, title: str, body: str, timeout: float) -> None:
        self._plugin.socket_read_timeout = timeout  # Its own 4 s would repeat slow deliveries.
        result = apprise.Apprise(self._plugin).notify(
            body, title, body_format=apprise.NotifyFormat.TEXT, timeout=timeout
        )
        if result:
            return
        status = _STATUS.search(" ".join(entry.message for entry in result.logs()))
        if not status:
            raise Unavailable(f"{self.name} could not be reached, or did not take the message.")
        error = EventRefused if status[1] in _REFUSALS else Unavailable
        raise error(f"{self.name} answered with status {status[1]}.")
