"""The `faktury_online` source."""

from contextlib import contextmanager
from decimal import Decimal
from urllib.parse import quote

import pytest

from postbell.errors import CredentialsRejected, Unavailable
from postbell.events import encode_json
from postbell.sources import faktury_online
from postbell.testing.sources import Account, SourceSuite
from postbell.testing.stand_in import Reply, pass_through
from tests.servers.faktury_online import EMAIL, KEY, FakturyOnline
from tests.servers.fio import days_ago
from tests.sources.rig import SourceRig
from tests.sources.test_money import pass_days


class FakturyAccount(Account):
    reports_existing = False
    secrets = (KEY, quote(KEY))

    def __init__(self, service):
        self.service = service

    def settings(self):
        login = {"api_key": KEY, "email": EMAIL, "base_url": self.service.url}
        return {"type": "faktury_online", **login}

    def add(self, mark):
        # The suite fails each request in turn, which would never end if polls kept growing.
        for code in self.service.read:
            self.service.created_on[code] = days_ago(100)
        self.service.add(customer=mark, invoice_paid="ano")

    def revoke(self):
        self.service.key = "x" * 32

    def restore(self):
        self.service.key = KEY


class TestFakturyOnline(SourceSuite):
    @staticmethod
    @contextmanager
    def open_account(_folder):
        with FakturyOnline() as service:
            yield FakturyAccount(service)


@pytest.fixture
def service():
    with FakturyOnline() as service:
        yield service


@pytest.fixture
def rig(service):
    return SourceRig(**FakturyAccount(service).settings())


def failing_for(text, reply):
    return lambda request, right: reply if text in request.path + request.query["data"] else right()


def test_created_and_updated(service, rig):
    service.add()
    assert rig.poll() == []
    code = service.add(invoice_amount=Decimal("90071992547409.90"))
    [created] = rig.poll()
    assert (created.event_type, created.entity_id) == ("faktury.invoice.created", code)
    assert created.event_id == f"faktury:{code}:created"
    assert created.data == {"invoice": {"status": 1, **service.invoices[code]}}
    assert b":90071992547409.90," in encode_json(created.data)
    service.invoices[code]["items"] = []
    [updated] = rig.poll()
    assert updated.event_type == "faktury.invoice.updated"
    assert updated.data == {
        "changes": {"items": {"before": [{"item_name": "Práca"}], "after": []}},
        "snapshot": {"status": 1, **service.invoices[code]},
    }


def test_a_change_that_comes_back_is_another_event(service, rig):
    code = service.add()
    rig.poll()
    for paid in ["ano", "nie", "ano"]:
        service.invoices[code]["invoice_paid"] = paid
        assert len(rig.poll()) == 1


def test_a_page_that_was_not_stored_gives_the_same_ids_again(service, rig):
    code = service.add()
    rig.poll()
    service.invoices[code]["invoice_paid"] = "ano"
    service.add()
    before = dict(rig.snapshots[EMAIL])
    assert len(rig.poll()) == 2
    rig.snapshots[EMAIL].clear(), rig.snapshots[EMAIL].update(before)
    assert rig.poll() == []
    assert len(rig.pages[-1].events) == 2


def test_late_payments_are_seen_and_settled_invoices_left_alone(service, rig, monkeypatch):
    codes = [service.add(age=400), service.add()]
    service.add(age=400, invoice_paid="ano")
    rig.poll()
    pass_days(monkeypatch, 100)
    assert rig.poll() == []
    for paid in ["ciastocne", "ano"]:
        for code in codes:
            service.invoices[code]["invoice_paid"] = paid
        seen = [(it.entity_id, it.data["changes"]["invoice_paid"]["after"]) for it in rig.poll()]
        assert seen == [(code, paid) for code in codes]
    service.requests.clear()
    rig.poll()
    assert [it.path for it in service.requests] == ["/api/init", "/api/list/created"]


@pytest.mark.parametrize("failing", ["/init", "/list", "2000-01-01", "/status"])
def test_a_failed_first_poll_is_no_baseline(service, rig, failing):
    service.add(), service.add(age=50)
    service.intercept = failing_for(failing, Reply(b"{}"))
    with pytest.raises(Unavailable):
        rig.poll()
    service.intercept = pass_through
    assert rig.poll() == []


def test_a_payment_during_the_first_poll_is_seen(service, rig):
    code = service.add(age=50)
    rig.poll(most_pages=1)
    service.invoices[code]["invoice_paid"] = "ano"
    assert rig.poll()[0].data["changes"] == {"invoice_paid": {"before": "nie", "after": "ano"}}


def test_a_longer_window_creates_nothing_and_an_outage_loses_nothing(service, rig, monkeypatch):
    service.add(age=50, invoice_paid="ano")
    rig.poll()
    rig.settings["max_days_back"] = 60
    assert rig.poll() == []
    code = service.add()
    pass_days(monkeypatch, 200)
    assert [it.entity_id for it in rig.poll()] == [code]


def test_every_turn_makes_progress(service, rig, monkeypatch):
    monkeypatch.setattr(faktury_online, "PAGE_SIZE", 2)
    rig.poll()
    codes = [service.add() for _ in range(5)]
    turns = [[it.entity_id for it in rig.poll(most_pages=1)] for _ in range(3)]
    assert turns == [codes[:2], codes[2:4], codes[4:]]


def test_an_invoice_that_cannot_be_read_blocks_no_other(service, rig, monkeypatch):
    rig.poll()
    bad, good = service.add(invoice_paid="ano"), service.add()
    service.intercept = failing_for(bad, Reply(b"<b>Fatal error</b>"))
    with pytest.raises(Unavailable, match="Invoice 20270001"):
        rig.poll()
    assert [it.entity_id for it in rig.events] == [good]
    service.intercept = failing_for(bad, Reply({"status": 999}))
    for _ in range(2):
        pass_days(monkeypatch, 20)
        assert rig.poll() == []
    service.intercept = pass_through
    assert [it.entity_id for it in rig.poll()] == [bad]


def test_a_deleted_invoice_is_given_up_quietly(service, rig, monkeypatch):
    code = service.add()
    rig.poll()
    del service.invoices[code]
    for _ in range(3):
        service.requests.clear()
        assert (rig.poll(), rig.pages[-1].problem) == ([], "")
        pass_days(monkeypatch, 31)
    assert len(service.requests) == 2


def test_a_row_without_a_code_is_told_of(service, rig):
    rig.poll()
    rows = [{"invoice_number": "1"}]
    service.intercept = failing_for("/list", Reply({"status": 1, "invoices": rows}))
    with pytest.raises(Unavailable, match="no invoice has a code"):
        rig.poll()
    rows.append({"code": service.add()})
    assert len(rig.poll()) == 1
    assert "no code" in rig.pages[-1].problem


def test_a_session_that_ends_is_renewed(service, rig):
    rig.poll()
    service.add()

    def end_session_after_listing(request, right_reply):
        reply = right_reply()
        if "list" in request.path:
            service.sessions.clear()
        return reply

    service.intercept = end_session_after_listing
    assert len(rig.poll()) == 1


def test_check_names_the_fault_and_not_the_key(service, rig):
    rig.source().check()
    service.key = "x" * 32
    with pytest.raises(CredentialsRejected, match="email or the key is wrong") as caught:
        rig.source().check()
    assert "Ab3" not in str(caught.value)


def test_a_session_cookie_that_changes_is_followed(service, rig):
    def change_session(request, right_reply):
        reply = right_reply()
        if "list" not in request.path:
            return reply
        service.sessions = {"PHPSESSID=next"}
        return Reply(reply.body, headers={"Set-Cookie": "PHPSESSID=next"})

    service.add()
    service.intercept = change_session
    rig.poll()
    assert [it.path for it in service.requests].count("/api/init") == 1


def test_a_session_that_never_holds_is_not_a_deleted_invoice(service, rig):
    service.add(age=50)
    service.intercept = failing_for("/status", Reply({"status": 506}))
    with pytest.raises(Unavailable, match="session"):
        rig.poll()


@pytest.mark.parametrize("body", [{"status": 1}, {"status": 1, "invoices": None}])
def test_a_reply_without_a_list_moves_no_cursor(service, rig, monkeypatch, body):
    service.intercept = failing_for("/list", Reply(body))
    assert rig.poll() == []
    code = service.add()
    pass_days(monkeypatch, 50)
    assert rig.poll() == []
    service.intercept = pass_through
    assert [it.entity_id for it in rig.poll()] == [code]


def test_an_invoice_that_stays_unreadable_is_reported_once(service, rig):
    rig.poll()
    code, counts = service.add(), []
    service.intercept = failing_for(code, Reply(b"<b>Fatal error</b>"))
    for _ in range(3):
        rig.forget_event_ids()
        with pytest.raises(Unavailable):
            rig.poll()
        counts.append(len(rig.events))
    assert counts == [0, 1, 1]
    assert (rig.events[0].event_type, rig.events[0].data["code"]) == (
        "faktury.error.unreadable_invoice",
        code,
    )
