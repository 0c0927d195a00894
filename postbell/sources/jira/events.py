"""The events of a Jira issue."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from postbell.events import Event
from postbell.sources.base import EventTypes
from postbell.sources.jira.changes import Edit, Fields, edits_between
from postbell.sources.jira.issues import Comment, Issue, Reading, Tracked, moment
from postbell.sources.jira.values import plain

EVENT_TYPES: EventTypes = {
    f"jira.{kind}": {"issue_key", "summary", *keys.split()}
    for kind, keys in {
        "task_assigned": "status priority issue_type project full_issue",
        "task_unassigned": "status priority assignee issuetype project last_known_state",
        "task_status_changed": "status_before status_after changelog full_issue",
        "task_reassigned": "assignee_before assignee_after changelog full_issue",
        "task_updated": "diff changelog full_issue",
        "comment_added": "comment_id author body created",
        "comment_updated": "comment_id author body_before body_after updated",
        "error.unreadable_issue": "error",
    }.items()
}
_OWN_EVENTS = {
    "status": ("task_status_changed", "status"),
    "assignee": ("task_reassigned", "reassigned"),
}
"""Fields whose change has its own event type, and that type's word in an id."""


def entered(issue: Issue, returns: int) -> Event:
    data = {field_id: issue.value(field_id) for field_id in ("status", "priority", "project")}
    data |= {"issue_type": issue.value("issuetype"), "full_issue": issue}
    time = None if returns else issue.updated
    return _event(issue, "task_assigned", _visit(issue, returns), time, "now watched", data)


def left(issue: Issue, returns: int, *, by_edit: bool) -> Event:
    shown = ("status", "priority", "assignee", "issuetype", "project")
    data = {field_id: issue.value(field_id) for field_id in shown} | {"last_known_state": issue}
    tail, time = f"unassigned-{_visit(issue, returns)}", issue.updated if by_edit else None
    return _event(issue, "task_unassigned", tail, time, "no longer watched", data)


def unreadable(key: str, title: str | None, since: int, error: str) -> Event:
    return Event(
        event_id=f"jira-{key}-unreadable-{since}",
        event_type="jira.error.unreadable_issue",
        entity_id=key,
        occurred_at=datetime.fromtimestamp(since, UTC),
        summary=f"{key} cannot be read. {error}",
        data={"issue_key": key, "summary": title, "error": error},
    )


def since(tracked: Tracked, reading: Reading, fields: Fields) -> list[Event]:
    """Every edit and comment since the issue was last read, in the order they happened."""
    issue = reading.issue
    events = [
        event
        for edit in edits_between(tracked.issue, reading, fields)
        for event in _of_edit(issue, edit, fields)
    ]
    for comment in reading.comments:
        events += _of_comment(issue, comment, tracked.comments.get(comment.id))
    return sorted(events, key=lambda event: event.occurred_at or moment(issue.updated))


def _of_edit(issue: Issue, edit: Edit, fields: Fields) -> Iterator[Event]:
    context = {"changelog": edit.changelog, "full_issue": issue}
    diff: dict[str, Any] = {}
    for field_id, change in edit.changes.items():
        before, after = change.before, change.after
        if field_id in _OWN_EVENTS:
            kind, word = _OWN_EVENTS[field_id]
            data = {f"{field_id}_before": before, f"{field_id}_after": after, **context}
            what = f"{field_id} {before or 'none'} → {after or 'none'}"
            yield _event(issue, kind, f"{word}-{edit.stamp}", edit.time, what, data)
        else:
            name = fields.name(field_id)
            name = f"{name} ({field_id})" if name in diff else name
            diff[name] = {"field_id": field_id, "before": before, "after": after}
    if diff:
        what = f"{', '.join(diff)} changed"
        yield _event(issue, "task_updated", edit.stamp, edit.time, what, {"diff": diff, **context})


def _of_comment(issue: Issue, comment: Comment, known_text: str | None) -> Iterator[Event]:
    author, text = plain(comment.author), comment.text
    data = {"comment_id": comment.id, "author": author}
    what = f"comment by {author or 'an anonymous user'}"
    if known_text is None:
        data |= {"body": text, "created": comment.created}
        tail = f"comment-{comment.id}-created"
        yield _event(issue, "comment_added", tail, comment.created, what, data)
    elif known_text != text:
        data |= {"body_before": known_text, "body_after": text, "updated": comment.updated}
        tail = f"comment-{comment.id}-updated-{comment.updated}"
        yield _event(issue, "comment_updated", tail, comment.updated, f"{what} edited", data)


def _visit(issue: Issue, returns: int) -> str:
    return f"{issue.updated}-return-{returns}" if returns else issue.updated


def _event(
    issue: Issue, kind: str, id_tail: str, time: str | None, what: str, data: dict[str, Any]
) -> Event:
    title = issue.value("summary")
    return Event(
        event_id=f"jira-{issue.key}-{id_tail}",
        event_type=f"jira.{kind}",
        entity_id=issue.key,
        occurred_at=moment(time) if time else datetime.now(UTC),
        summary=" ".join(f"{issue.key} {title or ''}: {what}".split()),
        data={"issue_key": issue.key, "summary": title, **data},
    )
