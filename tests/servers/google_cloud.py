"""A stand-in for Google's token service and APIs, all at one `base_url`.

An API is an object with a `name`, such as "gmail", and a Python method for each of its own:
`gmail.users.history.list` calls `users_history_list(call, *values_in_the_path)`. That returns the
reply's body or a `Reply`, or raises `ApiError`. Requests, scopes and replies are checked against
the API's discovery document.
"""

import time
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

from postbell.testing.sources import Account
from postbell.testing.stand_in import Reply, Request, StandIn
from tests.servers.discovery import discovery
from tests.servers.google_tokens import GoogleTokens

ADA = "ada@example.org"


class ApiError(Exception):
    def __init__(self, status, reason, message, headers=()):
        cause = {"domain": "global", "reason": reason, "message": message}
        body = {"error": {"code": status, "message": message, "errors": [cause]}}
        self.reply = Reply(body, status, dict(headers))


@dataclass
class Call(Request):
    user: str | None = None
    """Whose token it came with."""


class GoogleCloud(StandIn):
    def __init__(self, folder, *apis):
        super().__init__()
        self.apis = list(apis)
        self.tokens = GoogleTokens(folder)
        self.pages = {}
        """Further paths, such as that of Google's keys, each with a function of the request."""
        self.calls = []
        """The id of each API method that was called."""

    def __enter__(self):
        self.tokens.url = super().__enter__().url
        return self

    def token_file(self, user, *scopes):
        """`scopes` are without their prefix."""
        scope = " ".join(f"https://www.googleapis.com/auth/{it}" for it in scopes)
        refresh_token = self.tokens.issue(user, scope, refreshable=True)["refresh_token"]
        info = self.tokens.client | {"refresh_token": refresh_token}
        return self.tokens.write(f"{user}.json", info)

    def handle(self, request):
        if request.path in self.pages:
            return self.pages[request.path](request)
        for api in self.apis:
            if found := discovery(api.name).find(request):
                try:
                    return self._call(api, request, *found)
                except ApiError as error:
                    return error.reply
        assert request.path.startswith(("/token", "/o/oauth2/")), "No API has this method."
        fields = request.query | dict(parse_qsl(request.body.decode()))
        status, headers, body = self.tokens.answer(request.path, fields)
        return Reply(body, status, headers)

    def _call(self, api, request, method, values):
        contract = discovery(api.name)
        contract.check_request(method, request)
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        issued = self.tokens.access_tokens.get(token)
        if not issued or issued.expires < time.time():
            raise ApiError(401, "authError", "Request had invalid authentication credentials.")
        if not set(issued.scope.split()) & set(method["scopes"]):
            text = "Request had insufficient authentication scopes."
            raise ApiError(403, "insufficientPermissions", text)
        self.calls.append(method["id"])
        handler = getattr(api, "_".join(method["id"].split(".")[1:]))
        body = handler(Call(**vars(request), user=issued.user), *map(unquote, values))
        if body is None or isinstance(body, Reply):
            return body
        contract.check(body, method["response"])
        return Reply(body)


class GoogleAccount(Account):
    """What the three sources' accounts share. A subclass sets `service`."""

    @property
    def secrets(self):
        return [*self.service.tokens.secrets, self.service.tokens.client["client_secret"]]

    def revoke(self):
        self._grants = dict(self.service.tokens.refresh_tokens)
        self.service.tokens.revoke()

    def restore(self):
        self.service.tokens.refresh_tokens |= self._grants

    def throttled(self):
        wait = {"Retry-After": "30"}
        return ApiError(403, "userRateLimitExceeded", "User Rate Limit Exceeded", wait).reply
