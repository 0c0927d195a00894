"""A stand-in for Fio Banka's `/periods`, with its gate, its limits and its errors."""

import itertools
import re
import time
from datetime import date, timedelta
from decimal import Decimal

from postbell.sources import money
from postbell.testing.stand_in import Reply, StandIn

TOKEN = "Tk" * 32
_PATH = re.compile(r"/v1/rest/periods/([^/]+)/([\d-]{10})/([\d-]{10})/transactions\.json")
_COLUMNS = (22, 0, 1, 14, 2, 10, 3, 12, 4, 5, 6, 7, 16, 8, 9, 18, 25, 26, 17)


def days_ago(days):
    return money.now().date() - timedelta(days)


class FioBank(StandIn):
    def __init__(self):
        super().__init__()
        self.accounts = {TOKEN: "2000000001"}
        self.movements = []
        self.gate_seconds = 30
        self.last_calls = {}
        self.most_movements = 50_000
        self.is_unlocked = False
        self._ids = itertools.count(26_000_000_001)
        self._empty_lists = itertools.cycle([None, {"transaction": []}])

    def add(self, amount="1.00", age=0, account="2000000001", **columns):
        """`columns` are such as `c16="text"`. Returns the movement, which a test may edit."""
        day = days_ago(age)
        values = {22: next(self._ids), 0: f"{day}+0100", 1: Decimal(amount), 14: "CZK", 17: 7}
        values |= {int(name[1:]): value for name, value in columns.items()}
        movement = {f"column{n}": None for n in _COLUMNS} | {
            f"column{n}": {"value": value, "name": f"Sloupec {n}", "id": n}
            for n, value in values.items()
        }
        with self.lock:
            self.movements.append((account, day, movement))
        return movement

    def handle(self, request):
        if not (match := _PATH.fullmatch(request.path)):
            return Reply(b"", 404)
        token, first, last = match[1], date.fromisoformat(match[2]), date.fromisoformat(match[3])
        if not (account := self.accounts.get(token)):
            return Reply(f"<p>Error at {request.path}</p>".encode(), 500)
        previous, self.last_calls[token] = self.last_calls.get(token), time.monotonic()
        if previous and time.monotonic() - previous < self.gate_seconds:
            return Reply(b"", 409)
        if first < days_ago(90) and not self.is_unlocked:
            return Reply(f"Data není možné poskytnout bez autorizace: {token}".encode(), 422)
        found = [it for its, day, it in self.movements if its == account and first <= day <= last]
        if len(found) > self.most_movements:
            return Reply(b"", 413)
        info = {
            "accountId": account,
            "bankId": "2010",
            "currency": "CZK",
            "iban": f"CZ002010000000{account}",
            "bic": "FIOBCZPPXXX",
            "openingBalance": Decimal("0.00"),
            "closingBalance": Decimal("1234.50"),
            "dateStart": f"{first}+0100",
            "dateEnd": f"{last}+0100",
        } | dict.fromkeys(["yearList", "idList", "idFrom", "idTo", "idLastDownload"])
        listed = {"transaction": found} if found else next(self._empty_lists)
        return Reply({"accountStatement": {"info": info, "transactionList": listed}})
