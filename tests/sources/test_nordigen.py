"""The `nordigen` source."""

from contextlib import contextmanager
from decimal import Decimal

import pytest
from pydantic import ValidationError

from postbell.errors import CredentialsRejected, NotYet, Unavailable
from postbell.events import encode_json
from postbell.testing.sources import Account, SourceSuite
from postbell.testing.stand_in import Reply
from tests.servers import gocardless
from tests.servers.fio import days_ago
from tests.servers.gocardless import ACCOUNT, SECRET, GoCardless
from tests.sources.rig import SourceRig
from tests.sources.test_money import pass_days


class BankAccount(Account):
    def __init__(self, service):
        self.service = service
        service.daily_limit = 10**6  # The suite skips waits.
        service.consent()

    @property
    def secrets(self):
        return [*SECRET.values(), *self.service.access, *self.service.refresh]

    def settings(self):
        return {"type": "nordigen", "account_id": ACCOUNT, "base_url": self.service.url, **SECRET}

    def add(self, mark):
        self.service.add(remittanceInformationUnstructured=mark)

    def revoke(self):
        self.service.bank_reply = gocardless.EXPIRED

    def restore(self):
        self.service.bank_reply = None

    def throttled(self):
        return gocardless.RATE_LIMITED


class TestNordigen(SourceSuite):
    @staticmethod
    @contextmanager
    def open_account(_folder):
        with GoCardless() as service:
            yield BankAccount(service)


@pytest.fixture
def bank():
    with GoCardless() as service:
        yield service


@pytest.fixture
def rig(bank):
    return SourceRig(**BankAccount(bank).settings())


def amounts(rig):
    rig.quota.clear()
    return [event.data.get("amount", event.event_type) for event in rig.poll()]


def test_an_event_is_as_inboxclaws(bank, rig):
    rig.settings["label"] = "Main"
    sent = bank.add("-90071992547409.90", 2, internalTransactionId="a1", transactionId="b", x=None)
    [event] = rig.poll()
    assert (event.event_id, event.entity_id) == (f"nordigen_{ACCOUNT}_a1", None)
    assert event.event_type == "nordigen.transaction.debit"
    assert event.occurred_at.isoformat() == f"{days_ago(2)}T00:00:00+00:00"
    assert b'"amount":-90071992547409.90,' in encode_json(event.data)
    del sent["x"]
    assert event.data == sent | {
        "account_id": ACCOUNT,
        "account_label": "Main",
        "status": "booked",
        "amount": Decimal("-90071992547409.90"),
        "currency": "EUR",
    }


def test_settings(rig):
    rig.settings["poll_interval"] = "1m"
    assert rig.source().settings.freq == 6 * 3600
    rig.settings["secret_key"] = ""
    with pytest.raises(ValidationError, match="postbell nordigen auth"):
        rig.source()


def test_pending_and_booked_are_two_events(bank, rig):
    bank.add(status="pending", transactionId="t")
    assert [it.event_type for it in rig.poll()] == ["nordigen.transaction.credit.pending"]
    bank.transactions["pending"].clear()
    bank.add(transactionId="t")
    [booked] = rig.poll()
    assert (booked.event_type, booked.event_id) == (
        "nordigen.transaction.credit",
        f"nordigen_{ACCOUNT}_t",
    )


@pytest.mark.parametrize("ids", [{}, {"transactionId": " "}, {"transactionId": "reused"}])
def test_payments_that_look_alike_stay_apart(bank, rig, ids):
    bank.add("-3.50", **ids), bank.add("-3.50", **ids)
    assert len(rig.poll()) == 2
    bank.add("-3.50", **ids)
    assert len(rig.poll()) == 1
    bank.add("-3.50", creditorName="Other", **ids)
    assert [it.data["creditorName"] for it in rig.poll()] == ["Other"]
    bank.transactions["booked"].reverse()
    assert rig.poll() == []


def test_a_revised_transaction_is_not_another(bank, rig):
    sent = bank.add("5.5", internalTransactionId="a")
    rig.poll()
    sent |= {"debtorName": "Ada", "transactionAmount": {"amount": "5.50", "currency": "EUR"}}
    assert rig.poll() == []


def test_back_dated_bookings_arrive_and_older_history_does_not(bank, rig):
    rig.settings["initial_history_days"] = 7
    bank.add("1", age=8), bank.add("2", age=7)
    assert amounts(rig) == [2]
    bank.add("3", age=60)
    assert amounts(rig) == [3]


def test_a_quiet_account_repeats_nothing(bank, rig, monkeypatch):
    bank.requisitions.clear()
    bank.add("1"), bank.add("2", status="pending")
    rig.poll()
    for _ in range(3):
        pass_days(monkeypatch, 70)
        rig.forget_event_ids()
        bank.add("3")
        assert amounts(rig) == [3]
    assert len(rig.snapshots[ACCOUNT]) == 6  # What is old and unlisted is forgotten.


def test_a_consent_that_covers_less_history(bank, rig):
    bank.history_days = 30
    bank.add("1", age=20)
    assert amounts(rig) == [1]


def test_a_bad_transaction_is_reported_and_blocks_nothing(bank, rig):
    bank.add("NaN"), bank.add("2", age=1)
    assert amounts(rig) == [2, "nordigen.error.unreadable_transaction"]
    assert amounts(rig) == []
    assert "amount" in rig.pages[-1].problem


def test_tokens_are_kept_refreshed_and_made_anew(bank, rig):
    def token_calls():
        bank.requests.clear()
        rig.poll()
        return [it.path.split("/")[-2] for it in bank.requests if "token" in it.path]

    rig.settings["refresh_token"] = "from last year"
    assert token_calls() == ["refresh", "new"]
    assert token_calls() == []
    bank.access.clear()
    assert token_calls() == ["refresh"]
    bank.access.clear(), bank.refresh.clear()
    assert token_calls() == ["refresh", "new"]
    assert rig.events == []


def test_a_wrong_secret_is_not_lost_consent_and_is_not_shown(rig):
    rig.settings["secret_key"] = "wrong-but-secret"
    with pytest.raises(CredentialsRejected, match="secret_key") as caught:
        rig.poll()
    assert "wrong-but-secret" not in str(caught.value)
    assert rig.events == []


def test_four_calls_a_day_and_errors_are_free(bank, rig):
    bank.bank_reply = gocardless.BANK_FAILED
    for _ in range(5):
        with pytest.raises(Unavailable, match="500"):
            rig.poll()
    bank.bank_reply = None
    for _ in range(4):
        rig.poll(), rig.source().check()
    with pytest.raises(NotYet):
        rig.poll()
    assert len(bank.calls_to("/transactions/")) == 9


def test_the_servers_own_count_is_obeyed(bank, rig):
    bank.daily_limit = 2
    rig.poll(), rig.poll()
    assert [page.wait for page in rig.pages] == [0, 7200]
    with pytest.raises(Unavailable) as caught:
        rig.poll()
    assert caught.value.retry_after == 7200


def test_the_tenth_failure_takes_a_week(bank, rig):
    bank.bank_reply, waits = gocardless.BANK_FAILED, []
    for _ in range(9):
        with pytest.raises(Unavailable) as caught:
            rig.poll()
        waits.append(caught.value.retry_after)
    assert bank.failures == 9
    assert waits[0] <= 60 and sum(waits) > 6.5 * 86400


@pytest.mark.parametrize(
    ("reply", "types"),
    [
        (gocardless.EXPIRED, ["nordigen.error.access_expired"]),
        (
            gocardless.error(401, "End User Agreement (EUA) 1 has expired", "EUA was valid"),
            ["nordigen.error.access_expired"],
        ),
        (gocardless.FORBIDDEN, ["nordigen.error.access_forbidden"]),
        (gocardless.SUSPENDED, []),
    ],
)
def test_lost_access_is_told_once_and_spared_until_a_new_consent(bank, rig, reply, types):
    bank.bank_reply = reply
    for _ in range(12):
        with pytest.raises(CredentialsRejected, match="postbell nordigen connect"):
            rig.poll()
    assert [it.event_type for it in rig.events] == types
    assert len(bank.calls_to("/transactions/")) == 4
    bank.bank_reply = None
    bank.consent()
    bank.add("1")
    assert len(rig.poll()) == 1


def test_one_warning_before_each_consent_ends(bank, rig, monkeypatch):
    bank.requisitions.clear()
    for _ in range(3):
        bank.consent(days_left=2, accounts=["another"])
    for _ in range(2):
        bank.consent(days_left=90)
        assert amounts(rig) == []
        pass_days(monkeypatch, 80)
        assert amounts(rig) == ["nordigen.warning.consent_expiring"]
        assert rig.events[-1].data["expires_at"].startswith(str(days_ago(-10)))
        rig.forget_event_ids()
        assert amounts(rig) == []


def test_transactions_arrive_though_the_consent_cannot_be_looked_up(bank, rig, caplog):
    bank.intercept = lambda it, right: Reply(b"", 404) if "requisitions" in it.path else right()
    bank.add("1")
    assert amounts(rig) == [1]
    assert "consent_unknown" in caplog.text


def test_check_tells_of_lost_access(bank, rig):
    bank.bank_reply = gocardless.EXPIRED
    with pytest.raises(CredentialsRejected, match="expired"):
        rig.source().check()


def test_a_pending_payment_that_equals_a_settled_one_is_another(bank, rig):
    for _ in range(3):
        bank.add("-3.50", status="pending")
        assert (amounts(rig), amounts(rig)) == ([Decimal("-3.50")], [])
        bank.transactions["pending"].clear()
        assert amounts(rig) == []


def test_all_that_the_bank_gives_for_the_period_is_emitted(bank, rig):
    held = {"transactionAmount": {"amount": "7", "currency": "EUR"}, "valueDate": days_ago(120)}
    bank.bank_reply = Reply({"transactions": {"booked": [], "pending": [held]}})
    assert amounts(rig) == [7]


def test_a_401_that_does_not_name_the_token_is_lost_consent(bank, rig):
    bank.bank_reply = gocardless.error(401, "Access has expired", "Connect the account again.")
    with pytest.raises(CredentialsRejected):
        rig.poll()
    assert [it.event_type for it in rig.events] == ["nordigen.error.access_expired"]
    assert sum("transactions" in it.path for it in bank.requests) == 1


def test_an_agreement_with_a_blank_time_counts_from_its_requisition(bank, rig):
    rig.settings["consent_warning"] = "1000d"
    for agreement in bank.agreements.values():
        agreement["accepted"] = ""
    assert amounts(rig) == ["nordigen.warning.consent_expiring"]
