"""A stand-in for GoCardless Bank Account Data: tokens, consents, quotas and suspension."""

import re
import secrets
import uuid
from collections import Counter
from datetime import timedelta

from postbell.sources import money
from postbell.testing.stand_in import Reply, StandIn
from tests.servers.fio import days_ago

SECRET = {"secret_id": "11111111-secret-id", "secret_key": "5ec2e7" * 10}
ACCOUNT = "3fa85f64-5717-4562-b3fc-2c963f66afa6"
BANKS = [
    {
        "id": f"{name.upper()}_GB",
        "name": f"{name} Bank",
        "countries": ["GB"],
        "logo": "https://example.org/logo.png",
        "transaction_total_days": days,
        "max_access_valid_for_days": "180",
    }
    for name, days in [("North", "730"), ("Northern", "60")]
]
_PAGE_SIZE = 2


def error(status, summary, detail, **more):
    return Reply({"summary": summary, "detail": detail, "status_code": status, **more}, status)


def bank_error(status, kind, detail):
    return error(status, "Couldn't update account transactions", detail, type=kind)


BAD_TOKEN = error(401, "Invalid token", "Token is invalid or expired")
EXPIRED = bank_error(401, "AccessExpiredError", "Access has expired or it has been revoked.")
FORBIDDEN = bank_error(403, "AccountAccessForbidden", "Access to account is forbidden.")
BANK_FAILED = bank_error(500, "UnknownRequestError", "Request to Institution returned an error")
SUSPENDED = error(409, "Account suspended", "This account or its requisition was suspended")
RATE_LIMITED = error(
    429,
    "Rate limit exceeded",
    "The rate limit for this resource is 4/day. Please try again in 7200 seconds",
)


class GoCardless(StandIn):
    def __init__(self):
        super().__init__()
        self.access, self.refresh = set(), set()
        self.agreements, self.requisitions = {}, {}
        self.transactions = {"booked": [], "pending": []}
        self.daily_limit = 4
        self.successes = Counter()
        self.failures = 0
        self.bank_reply = None
        """An error for each call for transactions."""
        self.history_days = 730
        self.consenting = [ACCOUNT]
        """The accounts that a new requisition gets. None: the user says no."""

    def add(self, amount="1.00", age=0, status="booked", **fields):
        day = "bookingDate" if status == "booked" else "valueDate"
        transaction = {"transactionAmount": {"amount": amount, "currency": "EUR"}}
        transaction |= {day: str(days_ago(age)), **fields}
        with self.lock:
            self.transactions[status].insert(0, transaction)
        return transaction

    def consent(self, days_left=90, accounts=(ACCOUNT,)):
        accepted = (money.now() - timedelta(90 - days_left)).isoformat()
        agreement = self._agree({"institution_id": "NORTH_GB", "access_valid_for_days": 90}).body
        agreement["accepted"] = accepted
        asked = {"institution_id": "NORTH_GB", "redirect": None, "agreement": agreement["id"]}
        self._requisition(asked).body.update(status="LN", accounts=list(accounts))

    def calls_to(self, ending):
        return [it for it in self.requests if it.path.endswith(ending)]

    def handle(self, request):
        path = request.path.removeprefix("/api/v2")
        if path.startswith("/token/"):
            return self._token(path, request.json)
        if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.access:
            return BAD_TOKEN
        item = re.search(r"[\da-f-]{36}", path)
        match request.method, path.replace(item[0], "{id}") if item else path:
            case "GET", "/accounts/{id}/transactions/":
                return self._transactions(item[0], request.query)
            case "GET", "/accounts/{id}/":
                status = "EXPIRED" if self.bank_reply is EXPIRED else "READY"
                return Reply({"id": item[0], "iban": "GB33BUKB20201555555555", "status": status})
            case "GET", "/institutions/":
                return Reply([it for it in BANKS if request.query["country"] in it["countries"]])
            case "POST", "/agreements/enduser/":
                return self._agree(request.json)
            case "GET", "/agreements/enduser/{id}/":
                return Reply(self.agreements[item[0]])
            case "POST", "/requisitions/":
                return self._requisition(request.json)
            case "GET", "/requisitions/{id}/":
                status = "RJ" if self.consenting is None else "LN"
                self.requisitions[item[0]].update(status=status, accounts=self.consenting or [])
                return Reply(self.requisitions[item[0]])
            case "GET", "/requisitions/":
                return self._requisitions(int(request.query.get("offset", 0)))
        raise AssertionError("no such endpoint")

    def _token(self, path, body):
        grant = {"access": secrets.token_hex(20), "access_expires": 86400}
        if path == "/token/new/":
            if body != SECRET:
                return error(401, "Authentication failed", f"No active account found with {body}")
            grant |= {"refresh": secrets.token_hex(20), "refresh_expires": 2592000}
            self.refresh.add(grant["refresh"])
        elif body["refresh"] not in self.refresh:
            return BAD_TOKEN
        self.access.add(grant["access"])
        return Reply(grant)

    def _agree(self, body):
        [bank] = [it for it in BANKS if it["id"] == body["institution_id"]]
        if body.get("max_historical_days", 90) > int(bank["transaction_total_days"]):
            fault = {"summary": "Incorrect max_historical_days", "detail": "Too many"}
            return Reply({"max_historical_days": fault, "status_code": 400}, 400)
        agreement = {"id": str(uuid.uuid4()), "accepted": None, **body}
        self.agreements[agreement["id"]] = agreement
        return Reply(agreement, 201)

    def _requisition(self, body):
        made = {"id": str(uuid.uuid4()), "created": money.now().isoformat(), "status": "CR"}
        made |= {"accounts": [], "link": f"{self.url}/start/{made['id']}", **body}
        self.requisitions[made["id"]] = made
        return Reply(made, 201)

    def _requisitions(self, offset):
        every, end = list(self.requisitions.values()), offset + _PAGE_SIZE
        more = f"{self.url}/api/v2/requisitions/?offset={end}" if every[end:] else None
        return Reply({"count": len(every), "next": more, "results": every[offset:end]})

    def _transactions(self, account, query):
        first = query.get("date_from", str(days_ago(self.history_days)))
        if first < str(days_ago(self.history_days)):
            return error(400, "Incorrect date range", "The agreement covers less")
        if self.failures >= 10:
            return SUSPENDED
        if self.bank_reply:
            self.failures += self.bank_reply in (EXPIRED, BANK_FAILED)
            return self.bank_reply
        if self.successes[account] >= self.daily_limit:
            return RATE_LIMITED
        self.failures = 0
        self.successes[account] += 1
        listed = {
            status: [it for it in items if it.get("bookingDate", first) >= first]
            for status, items in self.transactions.items()
            if items or status == "booked"
        }
        left = self.daily_limit - self.successes[account]
        headers = {
            f"HTTP_X_RATELIMIT_ACCOUNT_SUCCESS_{name}": str(value)
            for name, value in [("LIMIT", self.daily_limit), ("REMAINING", left), ("RESET", 7200)]
        }
        return Reply({"transactions": listed}, headers=headers)
