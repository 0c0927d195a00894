"""The calls to Jira, and where Cloud and Data Center differ in them."""

import re
from base64 import b64encode
from collections.abc import Iterator, Set
from contextlib import suppress
from typing import Any

import msgspec

from postbell.errors import CredentialsRejected, PostbellError, Unavailable
from postbell.http.service import Service, paged, segment
from postbell.http.transport import Response, host_of
from postbell.nesting import is_too_deep
from postbell.sources.jira.issues import Comment, History, Issue, Listed, Reading, moment
from postbell.sources.jira.jql import narrowed_to
from postbell.sources.jira.settings import JiraSettings

MOST_ISSUES = 50_000
_MOST_LEVELS = 150
"""Of JSON. A list within a list within a table takes about 20."""
_SEARCH_PAGE = 1000
_DETAIL_PAGE = 100
_OUT_OF_SIGHT = (403, 404)
_USER_NAMES = ("accountId", "key", "name", "emailAddress", "displayName")
_FAILED_LOGIN = re.compile(r"AUTHENTICATED_FAILED|AUTHENTICATION_DENIED", re.I)
_LOGIN_PAGE = re.compile(r"log-?[io]n|sign[-_]?in|saml|\bsso\b|auth", re.I)


class QueryRefused(Unavailable):
    """Jira calls the JQL invalid."""


class NoSuchPath(Unavailable):
    """The address is wrong, or the path is the other product's."""


class _Field(msgspec.Struct):
    id: str
    name: str | None = None


class _Row(msgspec.Struct):
    id: str
    key: str | None = None
    fields: dict[str, Any] | None = None


class _CloudRows(msgspec.Struct, rename="camel"):
    issues: list[_Row]
    next_page_token: str | None = None


class _DataCenterRows(msgspec.Struct):
    issues: list[_Row]
    total: int


class _Histories(msgspec.Struct, rename={"items": "values"}):
    items: list[History]
    total: int


class _Comments(msgspec.Struct, rename={"items": "comments"}):
    items: list[Comment]
    total: int


class _EmbeddedHistories(msgspec.Struct):
    histories: list[History] = []
    total: int | None = None


class _EmbeddedComments(msgspec.Struct):
    comments: list[Comment] = []
    total: int | None = None


class _CommentField(msgspec.Struct):
    comment: _EmbeddedComments | None = None


class _Embedded(msgspec.Struct):
    """What comes along with an issue. Either list may be cut short."""

    fields: _CommentField
    changelog: _EmbeddedHistories | None = None


class _Complaint(msgspec.Struct, rename="camel"):
    error_messages: list[str] = []
    errors: dict[str, Any] = {}
    message: str = ""


class Jira(Service):
    vendor = "Jira"

    def __init__(self, settings: JiraSettings, is_cloud: bool, login_timeout: float | None) -> None:
        version = 3 if is_cloud else 2
        super().__init__(f"{settings.url}/rest/api/{version}", settings, login_timeout)
        self.settings = settings
        self.is_cloud = is_cloud

    def user(self) -> str:
        """Who is logged in. Unlike a search, this never falls back to anonymous access."""
        user = self.get("/myself", dict[str, Any])
        if identity := next(filter(None, map(user.get, _USER_NAMES)), None):
            return str(identity)
        raise Unavailable("Jira sent a reply that cannot be read: it names no user.")

    def field_names(self) -> dict[str, str]:
        return {field.id: field.name or field.id for field in self.get("/field", list[_Field])}

    def listing(self) -> dict[str, Listed]:
        """The issues of the query, by id."""
        found: dict[str, Listed] = {}
        for row in self._search(self.settings.jql):
            found[row.id] = Listed(row.key or row.id)
            with suppress(ValueError):  # Then the issue is read, and fails alone if it must.
                updated = str((row.fields or {}).get("updated"))
                moment(updated)
                found[row.id].updated = updated
            if len(found) > MOST_ISSUES:
                raise Unavailable(f"`jql` finds more than {MOST_ISSUES:,} issues; narrow it.")
        return found

    def try_query(self) -> None:
        next(self._search(self.settings.jql), None)

    def matches(self, issue_id: str) -> bool:
        """Asked of one issue, so that paging cannot hide it, nor on Cloud a lagging index."""
        number = int(issue_id)
        exact = {"reconcileIssues": [number]} if self.is_cloud else {}
        rows = self._search(narrowed_to(number, self.settings.jql), **exact)
        return any(row.id == issue_id for row in rows)

    def reading(self, issue_id: str, key: str, known_histories: Set[str]) -> Reading | None:
        """None if the issue is deleted or hidden. This does not go through the index."""
        for name in dict.fromkeys([key, issue_id]):  # Unlike the id, a key can go out of date.
            reading = self._reading(f"/issue/{segment(name)}", known_histories)
            if reading and reading.issue.id == issue_id:
                return reading
        return None

    def _reading(self, path: str, known_histories: Set[str]) -> Reading | None:
        response = self.request("GET", path, {"expand": "changelog"}, allow=_OUT_OF_SIGHT)
        if response.status in _OUT_OF_SIGHT:
            return None
        issue, embedded = self.read(response, Issue), self.read(response, _Embedded)
        histories = self._histories(path, embedded.changelog, known_histories)
        new = [history for history in histories if history.id not in known_histories]
        # Cloud embeds the newest first; within one millisecond only the ids tell the order.
        new.sort(key=lambda history: (moment(history.created), len(history.id), history.id))
        comments = self._comments(path, embedded.fields.comment)
        if is_too_deep([issue.fields, *(comment.body for comment in comments)], _MOST_LEVELS):
            raise Unavailable(f"Its content is nested more than {_MOST_LEVELS} levels deep.")
        return Reading(issue, new, comments)

    def _search(self, jql: str, **options: object) -> Iterator[_Row]:
        query = {"jql": jql, "fields": ["updated"], "maxResults": _SEARCH_PAGE, **options}

        def from_token(token: str | None) -> _CloudRows:
            place = {"nextPageToken": token} if token else {}
            return self.post("/search/jql", _CloudRows, query | place)

        if self.is_cloud:
            for page in paged(from_token, lambda page: page.next_page_token):
                yield from page.issues
            return
        start = 0
        while True:
            rows = self.post("/search", _DataCenterRows, query | {"startAt": start})
            yield from rows.issues
            start += len(rows.issues)
            if not rows.issues or start >= rows.total:
                return

    def _histories(
        self, path: str, embedded: _EmbeddedHistories | None, known: Set[str]
    ) -> list[History]:
        if not self.is_cloud:  # It embeds them all, and has no other way to read them.
            if embedded is None:
                raise Unavailable("Jira sent a reply that cannot be read: it has no changelog.")
            return embedded.histories
        embedded = embedded or _EmbeddedHistories()
        at_hand = known | {history.id for history in embedded.histories}
        if embedded.total is not None and len(at_hand) >= embedded.total:
            return embedded.histories
        histories = self._every(f"{path}/changelog", _Histories)
        return histories[: embedded.total]  # Any more are newer than the fields we have.

    def _comments(self, path: str, embedded: _EmbeddedComments | None) -> list[Comment]:
        if embedded and embedded.total == len(embedded.comments):
            return embedded.comments
        return self._every(f"{path}/comment", _Comments)

    def _every(self, path: str, shape: type[_Histories | _Comments]) -> list[Any]:
        items: list[Any] = []
        while True:
            page = self.get(path, shape, startAt=len(items), maxResults=_DETAIL_PAGE)
            items += page.items
            if not page.items or len(items) >= page.total:
                return items

    def authorization(self, refused: str | None) -> str:
        token = self.settings.api_token.get_secret_value()
        if not self.is_cloud:
            return f"Bearer {token}"
        return f"Basic {b64encode(f'{self.settings.email}:{token}'.encode()).decode()}"

    def complaint(self, response: Response) -> str:
        said = self.read(response, _Complaint)
        return " ".join([*said.error_messages, *map(str, said.errors.values()), said.message])

    def failure(self, response: Response) -> PostbellError | None:
        if "captcha" in response.headers.get("x-authentication-denied-reason", "").lower():
            return CredentialsRejected("Jira asks for a CAPTCHA; log in once with a browser.")
        if _is_logged_out(response):
            return CredentialsRejected(f"{self._refusal(response)} {self._login_advice()}")
        if response.status == 400:
            return QueryRefused(f"{self.describe(response)} Check `jql`.")
        if 300 <= response.status < 400:
            host = host_of(response.headers.get("location", "")) or "another path"
            return Unavailable(f"Jira redirects to {host}. Check `url`.")
        if response.status in (404, 410):
            return NoSuchPath(f"{self.describe(response)} Check `url` and `deployment`.")
        return super().failure(response)

    def _refusal(self, response: Response) -> str:
        return self.describe(response) if response.status >= 400 else "Jira ignored the login."

    def _login_advice(self) -> str:
        if self.is_cloud:
            return "Check `email`, and whether `api_token` has expired."
        return "Check whether `api_token` has expired. If this is Jira Cloud, set `email`."


def log_in(
    settings: JiraSettings, was_cloud: bool | None = None, timeout: float | None = None
) -> tuple[Jira, str]:
    """The site's API and the user. Where the product is not known yet, each is tried."""
    known = was_cloud if settings.is_cloud is None else settings.is_cloud
    failures: list[PostbellError] = []
    for is_cloud in (True, False) if known is None else (known,):
        jira = Jira(settings, is_cloud, timeout)
        try:
            return jira, jira.user()
        except (CredentialsRejected, NoSuchPath) as error:
            failures.append(error)
    raise next((it for it in failures if isinstance(it, CredentialsRejected)), failures[0])


def _is_logged_out(response: Response) -> bool:
    """Jira may serve a request with a bad token as anonymous, and say so only in a header."""
    if response.status == 429 or response.status >= 500:
        return False
    headers = response.headers
    return bool(
        response.status in (401, 403)
        or _FAILED_LOGIN.search(headers.get("x-seraph-loginreason", ""))
        or headers.get("x-ausername") == "anonymous"
        or (response.status >= 300 and _LOGIN_PAGE.search(headers.get("location", "")))
    )
