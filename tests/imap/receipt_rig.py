"""A rig that also hands receipts back, as the engine does once the sinks have accepted them."""

from contextlib import closing

from postbell.sources.base import Poll
from postbell.store.jobs import MOST_RECEIPTS
from tests.imap.rig import Rig


class ReceiptRig(Rig):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.accepted = {}
        self._events_accepted = 0

    def accept(self):
        new, self._events_accepted = self.events[self._events_accepted :], len(self.events)
        self.accepted |= dict.fromkeys(event.receipt for event in new if event.receipt)

    def turn(self, *, crash_if=lambda page: False):
        """Return whether the source finished. A crash loses the page at hand."""
        poll = Poll(self.cursor, self, receipts=list(self.accepted)[:MOST_RECEIPTS])
        with closing(self.source.poll(poll)) as pages:
            for page in pages:
                if crash_if(page):
                    return False
                self.store(page)
                for receipt in page.receipts_done:
                    del self.accepted[receipt]
                if poll.last_page:
                    return False
        return True

    def deliver(self):
        self.turn()
        self.accept()

    def deliver_and_act(self):
        self.deliver()
        self.turn()

    def kept(self, prefix):
        return [key for key, value in self.saved.items() if value and key.startswith(prefix)]
