"""The `fio` source."""

from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal

import fiobank
import pytest

from postbell.errors import CredentialsRejected, NotYet, Unavailable
from postbell.events import encode_json
from postbell.sources import fio
from postbell.store import jobs, keys
from postbell.testing.running import SOURCE
from postbell.testing.sources import Account, SourceSuite
from postbell.testing.stand_in import Reply, pass_through
from postbell.testing.waiting import wait_until
from tests.servers.fio import TOKEN, FioBank, days_ago
from tests.sources.rig import SourceRig
from tests.sources.test_money import pass_days


class FioAccount(Account):
    secrets = (TOKEN,)

    def __init__(self, service):
        self.service = service
        service.gate_seconds = 0  # The suite skips waits.

    def settings(self):
        return {"type": "fio", "token": TOKEN, "base_url": self.service.url}

    def add(self, mark):
        self.service.add(c16=mark)

    def revoke(self):
        self._accounts, self.service.accounts = self.service.accounts, {}

    def restore(self):
        self.service.accounts = self._accounts

    def throttled(self):
        return Reply(b"", 409)


class TestFio(SourceSuite):
    @staticmethod
    @contextmanager
    def open_account(_folder):
        with FioBank() as bank:
            yield FioAccount(bank)

    def test_a_revoked_login_keeps_the_cursor(self, scene):
        """It takes a second 500, and the suite's skipping of waits would forget the first."""
        running, redis = scene.running, scene.running.store.redis
        scene.account.revoke()
        try:
            scene.add(1)
            assert running.poll()["state"] == "failing"
            redis.delete(min(redis.keys(f"{keys.QUOTA}*"), key=redis.ttl))  # The gate.
            redis.hdel(keys.SOURCE + SOURCE, "hold_until")
            jobs.request_poll(running.store, SOURCE)
            wait_until(lambda: running.status()["state"] == "needs_login")
        finally:
            scene.account.restore()
        scene.assert_recovers()


@pytest.fixture
def bank():
    with FioBank() as bank:
        yield bank


@pytest.fixture
def rig(bank):
    return SourceRig(type="fio", token=TOKEN, base_url=bank.url)


@pytest.fixture
def poll(bank, rig):
    """One whole poll, with each gate waited out. Gives the amounts of the new events."""

    def poll():
        start = len(rig.events)
        for _ in range(40):
            rig.quota.clear()
            bank.last_calls.clear()
            try:
                rig.poll()
            except NotYet:
                continue
            return [it.data.get("amount", it.event_type) for it in rig.events[start:]]
        raise AssertionError("The poll does not end.")

    return poll


def test_an_event_is_as_inboxclaws(bank, rig):
    bank.add("-90071992547409.90", c22=42, c5="0012", c10="Jana Nová", c7=" ", c27="ref")
    [event] = rig.poll()
    assert (event.event_id, event.entity_id) == ("fio_42", "42")
    assert event.event_type == "fio.transaction.expense"
    assert event.occurred_at.isoformat() == f"{days_ago(0)}T00:00:00+00:00"
    assert event.summary == "-90071992547409.90 CZK Jana Nová"
    assert b'"amount":-90071992547409.90,' in encode_json(event.data)
    assert event.data == {
        "id": "42",
        "date": str(days_ago(0)),
        "amount": Decimal("-90071992547409.90"),
        "currency": "CZK",
        "counterpart_name": "Jana Nová",
        "variable_symbol": "0012",
        "instruction_id": "7",
        "payer_reference": "ref",
        "account_id": "2000000001",
        "bank_id": "2010",
        "account_currency": "CZK",
        "closing_balance": Decimal("1234.50"),
    }


def test_the_sign_gives_the_type(bank, rig):
    bank.add("0.01"), bank.add("0.00")
    assert [it.event_type for it in rig.poll()] == ["fio.transaction.income", "fio.transaction"]


def test_the_fiobank_client_reads_the_stand_in_as_we_do(bank, rig):
    bank.gate_seconds = 0
    client = fiobank.FioBank(TOKEN, decimal=True, base_url=f"{bank.url}/v1/rest/")
    for _ in range(2):  # Both shapes of an empty list.
        assert not list(client.period(days_ago(1), days_ago(0)))
    texts = {f"c{n}": f"0{n}" for n in (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 18, 25, 26, 27)}
    bank.add("-130.10", **texts)
    info, [theirs] = client.transactions(days_ago(1), days_ago(0))
    [ours] = [event.data for event in rig.poll()]
    their_names = {
        "id": "transaction_id",
        "counterpart_account": "account_number",
        "counterpart_name": "account_name",
        "counterpart_bank_code": "bank_code",
        "counterpart_bank_name": "bank_name",
        "counterpart_bic": "bic",
        "authorized_by": "executor",
        "payer_reference": "reference",
    }
    theirs |= {"account_id": info["account_number"], "bank_id": info["bank_code"]}
    theirs |= {"account_currency": info["currency"], "closing_balance": info["balance"]}
    theirs["date"] = str(theirs["date"])
    assert ours == {key: theirs[their_names.get(key, key)] for key in fio.DATA_KEYS}


@pytest.mark.parametrize("utc_hour", [22, 23])
def test_an_epoch_date_is_pragues_midnight(bank, rig, utc_hour):
    eve = days_ago(1)
    bank.add(
        c0=int(datetime(eve.year, eve.month, eve.day, utc_hour, tzinfo=UTC).timestamp()) * 1000
    )
    assert rig.poll()[0].data["date"] == str(days_ago(0))


def test_back_dated_and_future_movements_hide_nothing(bank, rig, poll, monkeypatch):
    rig.settings["max_days_back"] = 2
    bank.add("1", age=5), bank.add("2", age=2), bank.add("3", age=-5)
    assert poll() == [2, 3]
    pass_days(monkeypatch, 1)
    bank.add("4", age=0), bank.add("5", age=10)
    assert poll() == [4, 5]


def test_a_long_outage_loses_and_repeats_nothing(bank, rig, poll, monkeypatch):
    bank.add("1")
    poll()
    bank.add("2", age=-10)
    pass_days(monkeypatch, 80)
    rig.forget_event_ids()
    assert poll() == [2]


def test_history_past_90_days_is_reported_and_read_once_unlocked(bank, rig, poll, monkeypatch):
    bank.add("1")
    poll()
    pass_days(monkeypatch, 200)
    rig.forget_event_ids()
    bank.add("2", age=150), bank.add("3", age=80)
    assert poll() == [3, "fio.error.history_locked"]
    bank.add("4")
    assert poll() == [4]
    assert "Unlock" in [page.problem for page in rig.pages if page.problem is not None][-1]
    bank.is_unlocked = True
    assert poll() == [2]
    assert rig.pages[-1].problem == ""
    assert poll() == []


def test_a_period_with_too_many_movements_is_split(bank, poll):
    bank.most_movements = 2
    for age in range(7):
        bank.add(str(age), age=age * 2)
    assert sorted(poll()) == list(range(7))


def test_a_turn_may_end_inside_a_reply(bank, rig, poll, monkeypatch):
    monkeypatch.setattr(fio, "PAGE_SIZE", 2)
    for amount in "12345":
        bank.add(amount)
    assert len(rig.poll(most_pages=1)) == 2
    rig.forget_event_ids()
    assert poll() == [3, 4, 5]


def test_one_gate_for_a_token_whoever_asks(bank, rig, monkeypatch):
    rig.poll()
    other = SourceRig("other", **rig.settings)
    other.quota = rig.quota
    with pytest.raises(NotYet) as caught:
        other.poll()
    assert caught.value.retry_after > 20
    assert len(bank.requests) == 1
    waits = []

    def wait(seconds):
        waits.append(seconds), rig.quota.clear(), bank.last_calls.clear()

    monkeypatch.setattr(fio.time, "sleep", wait)
    other.source().check()
    assert waits[0] > 20
    with pytest.raises(NotYet):
        rig.poll()


def test_a_renewed_token_keeps_the_cursor_and_another_account_does_not(
    bank, rig, poll, monkeypatch
):
    bank.accounts |= {"renewed": "2000000001", "other": "2000000002"}
    poll()
    pass_days(monkeypatch, 40)
    bank.add("1", age=30)
    rig.settings["token"] = "renewed"
    assert poll() == [1]
    rig.settings |= {"token": "other", "max_days_back": 60}
    bank.add("2", age=50, account="2000000002")
    assert poll() == [2]


def test_a_bad_movement_is_reported_and_blocks_nothing(bank, rig, poll):
    bad = bank.add(c1="much")
    bank.add("2")
    assert poll() == ["fio.error.unreadable_transaction", 2]
    assert "amount" in rig.pages[-1].problem
    bad["column1"]["value"] = 1
    assert poll() == [1]


@pytest.mark.parametrize("status", [200, 302, 404, 409, 422, 500, 503])
def test_an_error_keeps_the_cursor_and_shows_no_token(bank, rig, poll, status):
    bank.intercept = lambda request, _: Reply({"accountStatement": request.path}, status)
    with pytest.raises(CredentialsRejected if status == 500 else Unavailable) as caught:
        rig.poll()
    assert TOKEN[:8] not in str(caught.value)
    assert (len(bank.requests), rig.cursors) == (1, {})
    bank.intercept = pass_through
    bank.add("1")
    assert poll() == [1]


def test_once_an_hour_a_500_is_taken_for_the_banks_own_fault(bank, rig):
    rig.poll()
    bank.accounts.clear()
    for _ in range(2):
        rig.quota.clear()
        with pytest.raises(Unavailable, match="500") as caught:
            rig.poll()
        assert caught.value.retry_after == fio.GATE_SECONDS
        del rig.quota[f"fio {TOKEN}"]
        with pytest.raises(CredentialsRejected):
            rig.poll()
