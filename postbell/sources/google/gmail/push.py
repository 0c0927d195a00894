"""Gives each subscription in the config its puller, or its path on the server."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from postbell.sources.base import Source
from postbell.sources.gateway import Endpoint, Gateway, Listener
from postbell.sources.google.gmail.push_puller import Puller

if TYPE_CHECKING:
    from postbell.sources.google.gmail.settings import GmailSettings


class GmailGateway(Gateway["Source[GmailSettings]"]):
    """The source's `gateway_class`. Sources without `push` are left alone."""

    def endpoints(self) -> Mapping[str, Endpoint]:
        from postbell.sources.google.gmail.push_endpoint import PushEndpoint  # Slow to import.

        endpoints: dict[str, PushEndpoint] = {}
        for source in self.sources:
            if (push := source.settings.push) and push.endpoint and push.service_account:
                if push.served_path not in endpoints:
                    endpoints[push.served_path] = PushEndpoint(source)
                sender = push.audience or push.endpoint, push.service_account
                endpoints[push.served_path].senders.add(sender)
        return endpoints

    def listeners(self) -> Mapping[str, Listener]:
        sources = defaultdict[str, list["Source[GmailSettings]"]](list)
        for source in self.sources:
            if (push := source.settings.push) and push.pulled_subscription:
                sources[push.pulled_subscription].append(source)
        return {name: Puller(name, its_sources) for name, its_sources in sources.items()}
