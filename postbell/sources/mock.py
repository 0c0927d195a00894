"""A source that needs no account, for a first try and for testing a receiver."""

import random
import uuid
from collections.abc import Generator
from typing import ClassVar

from postbell.events import Event
from postbell.settings import Duration, SourceSettings, setting
from postbell.sources.base import EventTypes, Page, Poll, Source


class MockSettings(SourceSettings):
    """Emits one `mock.random_number` event per poll, with a `number` from 1 to 100."""

    aliases: ClassVar[dict[str, str]] = SourceSettings.aliases | {"interval": "freq"}

    freq: Duration = setting("10s", "Time between events.")


class MockSource(Source[MockSettings]):
    settings_class = MockSettings
    event_types: ClassVar[EventTypes] = {"mock.random_number": {"number"}}

    def poll(self, poll: Poll) -> Generator[Page, None, None]:
        number = random.randint(1, 100)
        event = Event(
            event_id=str(uuid.uuid4()),
            event_type="mock.random_number",
            entity_id=f"mock-{self.name}",
            summary=f"Random number {number}",
            data={"number": number},
        )
        yield Page([event], cursor=(poll.cursor or 0) + 1)
