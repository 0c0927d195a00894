"""A stand-in for Faktury Online: sessions, the list of created invoices, and their details."""

import itertools
import json
import secrets
from decimal import Decimal

from postbell.testing.stand_in import Reply, StandIn
from tests.servers.fio import days_ago

KEY = "k*@!" + "Ab3" * 9 + "z"
EMAIL = "ucto+api@example.org"
UNKNOWN_INVOICE = 404
"""Made up: the vendor's number for this is not known."""
_IN_ROWS = ("invoice_number", "customer", "invoice_amount", "invoice_paid", "invoice_paid_amount")


class FakturyOnline(StandIn):
    def __init__(self):
        super().__init__()
        self.key = KEY
        self.invoices, self.created_on = {}, {}
        self.sessions, self.read = set(), set()
        self._numbers = itertools.count(1)

    def add(self, age=0, **fields):
        number = next(self._numbers)
        code = f"code{number}"
        with self.lock:
            self.created_on[code] = days_ago(age)
            self.invoices[code] = {
                "invoice_number": f"2027{number:04}",
                "customer": "Example s.r.o.",
                "invoice_amount": Decimal("100.10"),
                "invoice_currency": "EUR",
                "invoice_paid": "nie",
                "invoice_paid_amount": 0,
                "items": [{"item_name": "Práca"}],
            } | fields
        return code

    def handle(self, request):
        assert request.method == "GET" and list(request.query) == ["data"]
        data = json.loads(request.query["data"])
        if len(data.get("key", "")) != 32:
            return Reply({"status": 103})
        if (data["key"], data["email"]) != (self.key, EMAIL):
            return Reply({"status": 106, "request": data})
        if request.path == "/api/init":
            self.sessions.add(session := f"PHPSESSID={secrets.token_hex(8)}")
            cookies = f"lang=sk\n{session}; path=/\nserver=2; HttpOnly"
            return Reply({"status": 1}, headers={"Set-Cookie": cookies})
        if self.sessions.isdisjoint(request.headers.get("cookie", "").split("; ")):
            return Reply({"status": 506})
        if request.path == "/api/status":
            self.read.add(data["code"])
            invoice = self.invoices.get(data["code"])
            return Reply({"status": 1, **invoice} if invoice else {"status": UNKNOWN_INVOICE})
        assert request.path == "/api/list/created"
        rows = [
            {"code": code} | {key: invoice[key] for key in _IN_ROWS}
            for code, invoice in self.invoices.items()
            if str(self.created_on[code]) >= data.get("from", "")
        ]
        return Reply({"status": 1, "invoices": rows})
