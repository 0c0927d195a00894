"""The `outlook` source through real workers, and the proof that the suite can fail."""

from contextlib import contextmanager

import pytest

from postbell.testing.sources import Account, SourceSuite
from tests.servers.graph import ADA, Graph, throttled
from tests.servers.support import make_mail


class OutlookAccount(Account):
    def __init__(self, service):
        self.service = service
        self.mailbox = service.mailboxes[ADA]
        self._secret = service.tokens.client_secret

    @property
    def secrets(self):
        return [*self.service.tokens.secrets, self._secret]

    def settings(self):
        return self.service.settings()

    def add(self, mark):
        with self.service.lock:
            self.mailbox.add(make_mail(mark))

    def revoke(self):
        self.service.tokens.client_secret = "another"
        self.service.tokens.revoke()

    def restore(self):
        self.service.tokens.client_secret = self._secret

    def expire_cursor(self):
        self.service.expire_links()

    def throttled(self):
        return throttled("120.0")


class TestOutlook(SourceSuite):
    @staticmethod
    @contextmanager
    def open_account(folder):
        with Graph(folder) as service:
            yield OutlookAccount(service)

    def test_the_suite_fails_a_source_that_loses_an_event(self, scene):
        def drop_items(_request, right_reply):
            reply = right_reply()
            reply.body["value"] = []
            return reply

        scene.add(1)
        with scene.failing(drop_items), pytest.raises(AssertionError):
            scene.assert_recovers()
        scene.account.expire_cursor()
        scene.assert_recovers()

    def test_the_suite_fails_a_source_that_repeats_an_event(self, scene):
        scene.add(1)
        scene.account.add(scene.expected[-1])
        with pytest.raises(AssertionError):
            scene.assert_recovers()
        scene.expected.append(scene.expected[-1])
        scene.assert_recovers()
