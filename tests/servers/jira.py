"""Stand-ins for Jira Cloud and Jira Data Center, with a search index that can lag."""

import itertools
import re
from base64 import b64encode
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import wraps

from postbell.testing.stand_in import Reply, StandIn
from tests.servers.jira_jql import BadQuery, Query

EMAIL = "ada@example.org"
PEOPLE = {"ada": "Ada Example", "bob": "Bob Example"}
FIELD_NAMES = {
    "summary": "Summary",
    "description": "Description",
    "status": "Status",
    "assignee": "Assignee",
    "priority": "Priority",
    "resolution": "Resolution",
    "issuetype": "Issue Type",
    "project": "Project",
    "labels": "Labels",
    "components": "Components",
    "comment": "Comment",
    "updated": "Updated",
    "customfield_10016": "Story Points",
    "customfield_10020": "Team",
    "customfield_10021": "Team",
}
_NAMED = ("status", "priority", "resolution", "issuetype", "project")
_NEW_ISSUE = {
    **dict.fromkeys(FIELD_NAMES.keys() - {"comment", "updated"}),
    "status": "To Do",
    "assignee": "ada",
    "priority": "Medium",
    "issuetype": "Task",
    "project": "Operations",
    "labels": [],
    "components": [],
}


@dataclass
class Issue:
    id: str
    key: str
    values: dict
    histories: list = field(default_factory=list)
    comments: list = field(default_factory=list)

    def searchable(self):
        resolution = self.values["resolution"] or "Unresolved"
        return {**self.values, "id": self.id, "key": self.key, "resolution": resolution}


def error(status, message, headers=None):
    return Reply({"errorMessages": [message], "errors": {}}, status, headers or {})


def _locked(method):
    @wraps(method)
    def locked(self, *arguments, **options):
        with self.lock:
            return method(self, *arguments, **options)

    return locked


class _Jira(StandIn):
    """Each change takes a second of the server's own clock, unless `tick` is changed."""

    context_path = ""
    api_version = 0

    def __init__(self):
        super().__init__()
        self.token = "jira-token-4f9a1c77"
        self.logins = {self.token: "ada"}
        self.issues, self.index = {}, {}
        self.index_lags = False
        """While true, searches do not see changes. `catch_up` ends it."""
        self.search_cap = 100
        self.detail_cap = 100
        self.renamed = {}
        self.zone, self.tick = UTC, timedelta(seconds=1)
        self._now = datetime(2026, 3, 15, 10, tzinfo=UTC)
        self._ids = itertools.count(10001)

    def settings(self):
        return {"type": "jira", "url": self.url + self.context_path, "api_token": self.token}

    @_locked
    def create(self, summary, **values):
        number = next(self._ids)
        issue = Issue(str(number), f"OPS-{number - 10000}", _NEW_ISSUE | values)
        issue.values["summary"] = summary
        self.issues[issue.id] = issue
        self.touch(issue)
        return issue

    @_locked
    def edit(self, issue, **values):
        items = [item for it in values.items() for item in self._items(issue, *it)]
        issue.values |= values
        history = {"id": str(next(self._ids)), "created": self.touch(issue), "items": items}
        issue.histories.append(history)

    @_locked
    def comment(self, issue, body):
        now = self.touch(issue)
        issue.comments.append(
            {"id": str(next(self._ids)), "body": body, "created": now, "updated": now}
        )
        return issue.comments[-1]

    @_locked
    def edit_comment(self, issue, comment, body):
        comment |= {"body": body, "updated": self.touch(issue)}

    @_locked
    def delete(self, issue):
        del self.issues[issue.id]
        if not self.index_lags:
            del self.index[issue.id]

    @_locked
    def touch(self, issue):
        self._now += self.tick
        issue.values["updated"] = self._now
        if not self.index_lags:
            self.index[issue.id] = issue.searchable()
        return self._now

    @_locked
    def catch_up(self):
        self.index_lags = False
        self.index = {issue.id: issue.searchable() for issue in self.issues.values()}

    def stamp(self, time):
        return time.astimezone(self.zone).strftime("%Y-%m-%dT%H:%M:%S.000%z")

    def handle(self, request):
        root = re.match(rf"{self.context_path}/rest/api/[2{self.api_version}]/", request.path)
        if not root:
            return Reply(b"<html>Oops, you've found a dead link.</html>", 404)
        user = self._user(request.headers.get("authorization"))
        reply = self._route(request, request.path[root.end() :].split("/"), user)
        return Reply(reply.body, reply.status, self._login_headers(user))

    def _route(self, request, path, user):
        match path:
            case ["serverInfo"]:
                return Reply(self._server_info)
            case ["myself"] if user:
                return Reply(self._person(user))
            case ["myself"]:
                return Reply(b"Client must be authenticated to access this resource.", 401)
            case ["field"]:
                return Reply([{"id": it, "name": name} for it, name in FIELD_NAMES.items()])
            case ["search", *rest]:
                asked = request.json if request.method == "POST" else request.query
                if request.method == "GET" and "fields" in asked:
                    asked["fields"] = ",".join(request.queries["fields"]).split(",")
                try:
                    return self._search(rest, asked, Query(asked["jql"], user), user)
                except BadQuery as fault:
                    return error(400, str(fault))
            case ["issue", name, *rest]:
                by_key = (it for it in self.issues.values() if it.key == name)
                if not user or not (issue := self.issues.get(name) or next(by_key, None)):
                    return error(404, "Issue does not exist or you do not have permission.")
                return self._about(issue, rest, request.query)
        return error(404, "No such resource.")

    def _about(self, issue, path, query):
        start = int(query.get("startAt", 0))
        most = min(int(query.get("maxResults", 50)), self.detail_cap)
        if path == ["comment"]:
            return Reply(self._comments(issue, start, most))
        if path == ["changelog"] and self.api_version == 3:
            page = self._page("values", issue.histories, start, most, self._history)
            return Reply(page | {"isLast": start + most >= page["total"]})
        if path:
            return error(404, "No such resource.")
        shown = self._shown(issue.searchable(), issue.values)
        shown["fields"]["comment"] = self._comments(issue, 0, self.detail_cap)
        if "changelog" in query.get("expand", ""):
            shown["changelog"] = self._embedded_changelog(issue)
        return Reply(shown)

    def _found(self, query, index, user):
        rows = [row for row in index.values() if user and query.matches(row)]
        return sorted(rows, key=lambda row: (row[query.order], row["id"]), reverse=query.descending)

    def _shown(self, row, field_ids):
        values = row | {"resolution": row["resolution"].removeprefix("Unresolved") or None}
        wanted = [it for it in values if it in FIELD_NAMES] if "*all" in field_ids else field_ids
        return {
            "id": row["id"],
            "key": row["key"],
            "self": f"{self.url}{self.context_path}/rest/api/{self.api_version}/issue/{row['id']}",
            "fields": {it: self._value(it, values[it]) for it in wanted},
        }

    def _value(self, field_id, value):
        if value is None:
            return None
        if field_id in _NAMED:
            return {"id": str(sum(value.encode())), "name": self.renamed.get(value, value)}
        convert = {
            "assignee": self._person,
            "updated": self.stamp,
            "description": self._rich_text,
            "components": lambda names: [{"name": name} for name in names],
        }
        return convert.get(field_id, lambda it: it)(value)

    def _items(self, issue, field_id, new):
        old, is_custom = issue.values[field_id], field_id.startswith("customfield_")
        name, steps = FIELD_NAMES[field_id] if is_custom else field_id, [(old, new)]
        if field_id == "components":
            name, steps = "Component", [(it, None) for it in old if it not in new]
            steps += [(None, it) for it in new if it not in old]

        def text(value):
            value = " ".join(value) if isinstance(value, list) else value
            return value and PEOPLE.get(str(value), str(value))

        return [
            {"field": name, "fieldtype": "custom" if is_custom else "jira"}
            | ({"fieldId": field_id} if self.api_version == 3 else {})
            | {"from": None, "fromString": text(before), "to": None, "toString": text(after)}
            for before, after in steps
        ]

    def _history(self, history):
        return history | {"author": self._person("bob"), "created": self.stamp(history["created"])}

    def _comments(self, issue, start, most):
        def show(comment):
            shown = {it: self.stamp(comment[it]) for it in ("created", "updated")}
            shown |= {"author": self._person("bob"), "body": self._rich_text(comment["body"])}
            return comment | shown

        return self._page("comments", issue.comments, start, most, show)

    def _page(self, key, items, start, most, show):
        shown = [show(item) for item in items[start : start + most]]
        return {"startAt": start, "maxResults": most, "total": len(items), key: shown}


class JiraCloud(_Jira):
    api_version = 3
    _SEARCH_KEYS = frozenset(
        ["jql", "nextPageToken", "maxResults", "fields", "expand", "properties", "reconcileIssues"]
    )

    def __init__(self):
        super().__init__()
        self._server_info = {"deploymentType": "Cloud", "versionNumbers": [1001, 0, 0]}
        self.page_tokens = {}

    def settings(self):
        return super().settings() | {"email": EMAIL}

    def _user(self, authorization):
        for token, user in self.logins.items():
            if authorization == f"Basic {b64encode(f'{EMAIL}:{token}'.encode()).decode()}":
                return user
        return None

    def _login_headers(self, user):
        return {} if user else {"X-Seraph-LoginReason": "AUTHENTICATED_FAILED"}

    def _person(self, user):
        return {"accountId": f"5b10:{user}", "displayName": self.renamed.get(user, PEOPLE[user])}

    def _rich_text(self, text):
        if not isinstance(text, str):
            return text
        paragraph = {"type": "paragraph", "content": [{"type": "text", "text": text}]}
        return {"type": "doc", "version": 1, "content": [paragraph]}

    def _embedded_changelog(self, issue):
        return self._page("histories", issue.histories[::-1], 0, self.detail_cap, self._history)

    def _search(self, path, asked, query, user):
        if path != ["jql"]:
            return error(410, "The requested API has been removed.")
        if not asked.keys() <= self._SEARCH_KEYS:
            return error(400, "Invalid request payload.")
        if not query.is_bounded:
            return error(400, "Unbounded JQL queries are not allowed here.")
        token = asked.get("nextPageToken")
        if token and token not in self.page_tokens:
            return error(400, "The provided next page token is invalid or expired.")
        fresh = [self.issues.get(str(number)) for number in asked.get("reconcileIssues", ())]
        rows = self._found(query, self.index | {it.id: it.searchable() for it in fresh if it}, user)
        start = self.page_tokens.get(token, 0)
        is_padding = self.pads_pages and not token
        end = (
            start if is_padding else start + min(int(asked.get("maxResults", 50)), self.search_cap)
        )
        shown = [self._shown(row, asked.get("fields", ())) for row in rows[start:end]]
        if end >= len(rows):
            return Reply({"issues": shown, "isLast": True})
        token = f"Ch{len(self.page_tokens)}=="
        self.page_tokens[token] = end
        return Reply({"issues": shown, "isLast": False, "nextPageToken": token})


class JiraDataCenter(_Jira):
    api_version = 2
    context_path = "/jira"

    def __init__(self):
        super().__init__()
        self._server_info = {"deploymentType": "Server", "versionNumbers": [9, 12, 0]}

    def _user(self, authorization):
        scheme, _, token = (authorization or "").partition(" ")
        return self.logins.get(token) if scheme == "Bearer" else None

    def _login_headers(self, user):
        return {"X-AUSERNAME": user or "anonymous"}

    def _person(self, user):
        name = self.renamed.get(user, PEOPLE[user])
        return {"name": user, "key": f"JIRAUSER-{user}", "displayName": name}

    def _rich_text(self, text):
        return text

    def _embedded_changelog(self, issue):
        return self._page("histories", issue.histories, 0, len(issue.histories), self._history)

    def _search(self, path, asked, query, user):
        if path:
            return error(404, "No such resource.")
        if asked.get("validateQuery", True) and not set(query.ids) <= self.issues.keys():
            return error(
                400, f"A value with ID '{query.ids[0]}' does not exist for the field 'id'."
            )
        start = int(asked.get("startAt", 0))
        most = min(int(asked.get("maxResults", 50)), self.search_cap)
        rows, fields = self._found(query, self.index, user), asked.get("fields", ["*all"])
        return Reply(self._page("issues", rows, start, most, lambda row: self._shown(row, fields)))
