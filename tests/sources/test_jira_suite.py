"""Both Jira products pass the shared source suite."""

import itertools
from contextlib import contextmanager

from postbell.testing.sources import Account, SourceSuite
from tests.servers.jira import JiraCloud, JiraDataCenter


class JiraAccount(Account):
    def __init__(self, service):
        self.service = service
        self.secrets = [service.token]
        self._numbers = itertools.count()

    def settings(self):
        return self.service.settings()

    def add(self, mark):
        """Mostly new issues, and now and then a comment on the first."""
        number, issues = next(self._numbers), self.service.issues
        if number > self.page_size and number % 3 == 0:
            self.service.comment(next(iter(issues.values())), mark)
        else:
            self.service.create(mark)
        # Each poll lists every issue. Were pages to stay small, it would never run out of
        # requests for the suite to fail.
        self.service.search_cap = len(issues) // 2 + 1

    def marks_in(self, event):
        return super().marks_in(event["data"].get("body") or event["data"]["summary"])

    def revoke(self):
        self.service.logins.clear()

    def restore(self):
        self.service.logins[self.service.token] = "ada"


class TestCloud(SourceSuite):
    @staticmethod
    @contextmanager
    def open_account(_folder):
        with JiraCloud() as service:
            yield JiraAccount(service)


class TestDataCenter(SourceSuite):
    @staticmethod
    @contextmanager
    def open_account(_folder):
        with JiraDataCenter() as service:
            yield JiraAccount(service)
