from types import SimpleNamespace

import pytest

from postbell.http.service import Service
from postbell.http.settings import HttpSourceSettings
from postbell.testing.stand_in import Reply, StandIn

VENDOR = "https://api.vendor.invalid"


class Scripted(StandIn):
    """Gives its `replies` in turn, and then `{}`."""

    def __init__(self):
        super().__init__()
        self.replies = []

    def handle(self, request):
        return self.replies.pop(0) if self.replies else Reply({})

    def client(self, kind=Service, *more):
        return kind(f"{VENDOR}/v1/", HttpSourceSettings(type="test", base_url=self.url), *more)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("postbell.http.service.random", SimpleNamespace(uniform=lambda *_: 0))
    with Scripted() as service:
        yield service
