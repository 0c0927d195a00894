"""The suite that every source passes, through real workers: nothing lost, and nothing twice."""

import itertools
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar

import pytest

from postbell.connectors import SOURCES
from postbell.events import encode_json
from postbell.store import jobs
from postbell.testing.running import SOURCE, Running
from postbell.testing.stand_in import Faulty, Interceptor, Reply, Request, pass_through
from postbell.testing.waiting import wait_until

_MARK = re.compile(r"mark\d+z")
_numbers = itertools.count(1)


class Account(ABC):
    """One account at a stand-in, and what a test can make happen there."""

    service: Faulty
    page_size = 2
    """The stand-in puts no more items than this in one reply, so that a few make several pages."""
    reports_existing = True
    """Whether the first poll emits what is already there."""
    secrets: Collection[str] = ()
    """What must reach no log and no status."""

    @abstractmethod
    def settings(self) -> Mapping[str, object]:
        """The source's section of the config, with its `type`."""

    @abstractmethod
    def add(self, mark: str) -> None:
        """Add an item, such as a mail, that must give one event with `mark` in it."""

    @abstractmethod
    def revoke(self) -> None:
        """Make the login fail as it does at the real service."""

    @abstractmethod
    def restore(self) -> None:
        """Undo `revoke`."""

    def expire_cursor(self) -> None:
        """Make the service forget the source's place."""
        pytest.skip("This service has no cursor that expires.")

    def throttled(self) -> Reply:
        """The service's reply to too many requests. It must make the source wait 20 s or more."""
        return Reply(b"", 429, {"Retry-After": "120"})

    def marks_in(self, event: Any) -> Collection[str]:
        return set(_MARK.findall(encode_json(event).decode()))


class Scene:
    """An account with its running source, and the marks that must have arrived."""

    def __init__(self, account: Account, running: Running, expected: list[str]) -> None:
        self.account = account
        self.running = running
        self.expected = expected
        self.first_events = running.events()
        self.first_expected = list(expected)

    def add(self, count: int) -> None:
        self.expected += _add(self.account, count)

    def marks(self, events: list[Any]) -> Counter[str]:
        return Counter(mark for event in events for mark in self.account.marks_in(event))

    def assert_recovers(self) -> None:
        status = self.running.poll()
        assert status["state"] == "ok", status["last_error"]
        assert self.marks(self.running.events()) == Counter(self.expected)

    @contextmanager
    def failing(self, fault: Interceptor, after: int = 0) -> Iterator[list[Request]]:
        """Let some requests pass, and give `fault` the rest, which are listed."""
        numbers, failed = itertools.count(), list[Request]()

        def intercept(request: Request, right_reply: Callable[[], Reply | None]) -> Reply | None:
            if next(numbers) < after:
                return right_reply()
            failed.append(request)
            return fault(request, right_reply)

        self.account.service.intercept = intercept
        try:
            yield failed
        finally:
            self.account.service.intercept = pass_through

    def fail_each_request(
        self, fault: Interceptor, before: Callable[[], None] = lambda: None
    ) -> None:
        """Fail a poll of several pages at its first request, another at its second, and so on."""
        for passing in itertools.count():
            self.add(self.account.page_size + 1)
            before()
            with self.failing(fault, after=passing) as failed:
                self.poll_until(failed)
            self.assert_recovers()
            if not failed:
                assert passing, "The source made no request."
                return

    def poll_until(self, failed: list[Request]) -> None:
        """Until the poll is complete, or has stopped after a failure."""
        self.running.start_poll()
        wait_until(lambda: not self.running.is_polling() if failed else self.running.has_polled())


def _add(account: Account, count: int) -> list[str]:
    marks = [f"mark{next(_numbers)}z" for _ in range(count)]
    for mark in marks:
        account.add(mark)
    return marks


class SourceSuite:
    """Subclass it as `TestSomething`, and set `open_account`."""

    open_account: ClassVar[Callable[[Path], AbstractContextManager[Account]]]
    """Is given an empty folder. The stand-in serves until the block ends."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared_scene(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Scene]:
        folder = tmp_path_factory.mktemp("source")
        with cls.open_account(folder) as account:
            existing = _add(account, account.page_size + 1)
            with Running(folder, account.settings()) as running:
                yield Scene(account, running, existing if account.reports_existing else [])

    @pytest.fixture
    def scene(self, shared_scene: Scene) -> Iterator[Scene]:
        """Every test also checks that no secret leaks, and that events are as declared."""
        yield shared_scene
        account, running = shared_scene.account, shared_scene.running
        shown = running.logs() + str(running.status())
        print(shown[-5000:])  # pytest shows this for a test that failed.
        assert not account.service.faults, account.service.faults[0]
        assert not [secret for secret in account.secrets if secret in shown]
        assert "Traceback" not in shown
        for event in running.events():
            declared = SOURCES.connector_class(event["source"]["type"]).event_types
            if declared is not None and (data_keys := declared[event["event_type"]]) is not None:
                assert set(event["data"]) <= set(data_keys), event["event_type"]

    def test_the_first_poll(self, scene: Scene) -> None:
        assert scene.marks(scene.first_events) == Counter(scene.first_expected)
        scene.assert_recovers()

    def test_every_page_is_read(self, scene: Scene) -> None:
        scene.add(3 * scene.account.page_size + 1)
        scene.assert_recovers()

    def test_a_poll_with_nothing_new_emits_nothing(self, scene: Scene) -> None:
        scene.assert_recovers()
        before = scene.running.events()
        scene.assert_recovers()
        assert scene.running.events() == before

    def test_an_empty_page_does_not_end_a_listing(self, scene: Scene) -> None:
        scene.account.service.pads_pages = True
        try:
            scene.add(scene.account.page_size + 1)
            scene.assert_recovers()
        finally:
            scene.account.service.pads_pages = False

    def test_a_crash_between_any_two_requests(self, scene: Scene) -> None:
        scene.fail_each_request(_crash(scene.running.end_lease))

    def test_a_worker_killed_in_mid_poll(self, scene: Scene) -> None:
        scene.add(scene.account.page_size + 1)
        with scene.failing(_crash(scene.running.kill_poll_workers)) as failed:
            scene.running.start_poll()
            wait_until(lambda: failed and not scene.running.is_polling())
        scene.assert_recovers()

    def test_a_server_error_at_any_request(self, scene: Scene) -> None:
        scene.fail_each_request(lambda *_: Reply(b"<h1>Oops</h1>", 503, {"Retry-After": "60"}))

    def test_a_cut_connection(self, scene: Scene) -> None:
        scene.add(1)
        with scene.failing(lambda *_: None):
            assert scene.running.poll()["state"] == "failing"
        scene.assert_recovers()

    @pytest.mark.parametrize("body", [b"<html>Sign in to the Wi-Fi</html>", b"{}"])
    def test_an_unreadable_reply_at_any_request(self, scene: Scene, body: bytes) -> None:
        def garble(_request: Request, right_reply: Callable[[], Reply | None]) -> Reply | None:
            reply = right_reply()
            return reply if not reply or isinstance(reply.body, bytes) else Reply(body)

        scene.add(1)
        with scene.failing(garble):
            assert scene.running.poll()["state"] == "failing"
        scene.fail_each_request(garble)

    def test_a_rate_limit_is_waited_out_without_a_worker(self, scene: Scene) -> None:
        running = scene.running
        scene.add(1)
        with scene.failing(lambda *_: scene.account.throttled()) as failed:
            running.start_poll()
            wait_until(lambda: failed and not running.is_polling())
            assert running.held_for() > 15
            assert running.status()["state"] != "needs_login"
            turns = running.turns()
            jobs.request_poll(running.store, SOURCE)
            assert (running.turns(), running.is_enqueued()) == (turns, False)
        scene.assert_recovers()

    def test_an_expired_cursor_delivers_the_gap(self, scene: Scene) -> None:
        scene.add(scene.account.page_size + 1)
        scene.account.expire_cursor()
        scene.assert_recovers()
        scene.add(1)
        scene.assert_recovers()

    def test_a_crash_at_each_stage_of_a_resync(self, scene: Scene) -> None:
        crash = _crash(scene.running.end_lease)
        for passing in (1, 2, 3, 5, 8):
            scene.add(scene.account.page_size + 1)
            scene.account.expire_cursor()
            with scene.failing(crash, after=passing) as failed:
                scene.poll_until(failed)
            scene.assert_recovers()

    def test_a_revoked_login_keeps_the_cursor(self, scene: Scene) -> None:
        scene.account.revoke()
        try:
            scene.add(scene.account.page_size + 1)
            assert scene.running.poll()["state"] == "needs_login"
        finally:
            scene.account.restore()
        scene.assert_recovers()


def _crash(die: Callable[[], None]) -> Interceptor:
    """The first request has its effect at the service, but its worker never hears of it."""
    calls = itertools.count()

    def fault(_request: Request, right_reply: Callable[[], Reply | None]) -> Reply:
        if not next(calls):
            right_reply()
            die()
        return Reply(b"", 503, {"Retry-After": "60"})

    return fault
