"""Turns Gmail's notifications, pulled or pushed, into polls."""

from typing import Any

from postbell.sources.base import Source
from postbell.sources.gateway import Gateway


class GmailGateway(Gateway[Source[Any]]):
    """The source's `gateway_class`. Sources without `push` are left alone."""
