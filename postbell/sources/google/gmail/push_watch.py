"""Keeps a mailbox's `users.watch` alive, and stops it when no source needs it any more.

Gmail keeps one watch for each mailbox and Cloud project, so a mailbox's sources share theirs.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from pydantic import ValidationError

from postbell.errors import CredentialsRejected, Unavailable
from postbell.oauth.supply import TokenSupply
from postbell.sources.base import Source, Vault
from postbell.sources.google.api import GoogleApi
from postbell.sources.google.gmail.push_login import Login
from postbell.sources.google.gmail.push_watchers import WATCH_SECONDS, Watchers, Wish

if TYPE_CHECKING:
    from postbell.sources.google.gmail.settings import GmailSettings

RENEW_SECONDS = 86400
_FIRST_RETRY_SECONDS = 5
_LONGEST_RETRY_SECONDS = 300
_ADVICE = {
    400: "The topic must be in the OAuth client's project, where a mailbox can have one watch.",
    403: "Gmail may not publish to the topic; run `postbell setup gmail-push`.",
    404: "The topic does not exist; run `postbell setup gmail-push`.",
}


@dataclass(frozen=True)
class WatchResult:
    state: Any
    """A JSON value, to be kept in the cursor."""
    poll_within: float | None = None
    """For the last page's `poll_within`."""
    problem: str = ""
    """For the last page's `problem`; empty if there is none."""


class _State(msgspec.Struct, omit_defaults=True):
    wish: Wish | None
    """None while the watch has yet to be stopped."""
    due: float
    failures: int = 0
    problem: str = ""


class _Note(msgspec.Struct):
    address: str
    login: dict[str, Any]


class _Profile(msgspec.Struct, rename="camel"):
    email_address: str


class _Watch(msgspec.Struct):
    expiration: int


def keep_watch(source: "Source[GmailSettings]", api: GoogleApi, state: Any) -> WatchResult:
    """Call it in every poll, also without `push`, once the history has been read to its end.

    `state` is that of the last result, at first None. No request is made while the watch is
    fresh. A watch that Gmail refuses is only a `problem`; what concerns the whole account, a
    rate limit or a dead login, is raised.
    """
    push = source.settings.push
    wish = Wish(push.topic, push.label_ids, push.exclude_label_ids) if push else None
    current: _State | None = msgspec.convert(state, _State | None)
    if not current or current.wish != wish:
        current = _State(wish, due=0) if current or wish else None
    if current and current.due <= time.time():
        current = _attempt(source, api, current)
    if not current:
        return WatchResult(None)
    wait = max(current.due - time.time(), 0)
    return WatchResult(msgspec.to_builtins(current), wait, current.problem)


def stop_watch(name: str, note: bytes, vault: Vault) -> None:
    """The source's `clean_up`. `keep_watch` has left the note."""
    left = msgspec.json.decode(note, type=_Note)
    watchers = Watchers(vault, left.address)
    with watchers.lock():
        try:
            if _is_last(name, watchers):
                _stop(_login_in(left).gmail(name, vault))
        except CredentialsRejected:
            watchers.remove(name)  # It is forgotten all the same; Gmail ends the watch in a week.
            raise
        watchers.remove(name)


def mailbox_address(api: GoogleApi) -> str:
    """As notifications have it. A `username` may be missing, or an alias."""
    return api.get(_link(api, "profile"), _Profile).email_address


def _attempt(source: "Source[GmailSettings]", api: GoogleApi, state: _State) -> _State | None:
    try:
        address = mailbox_address(api)
        watchers = Watchers(source.vault, address)
        with watchers.lock():
            if not state.wish:
                _withdraw(source.name, api, watchers)
                return None
            _prepare_for_removal(source, api, address)
            lasts = _renew(source.name, api, watchers, state.wish)
        return _State(state.wish, time.time() + min(lasts / 2, RENEW_SECONDS))
    except Unavailable as error:
        if error.retry_after:
            raise
        wait = min(_FIRST_RETRY_SECONDS << min(state.failures, 10), _LONGEST_RETRY_SECONDS)
        problem = f"Push could not be {'set up' if state.wish else 'stopped'}: {error}"
        return _State(state.wish, time.time() + wait, state.failures + 1, problem)


def _prepare_for_removal(source: "Source[GmailSettings]", api: GoogleApi, address: str) -> None:
    login = Login.of(source.settings).model_dump(mode="json", exclude_defaults=True)
    source.leave_note(msgspec.json.encode(_Note(address, login)))
    # Tokens are filed under their scopes, and taking `push` out must not need a new sign-in.
    if source.settings.push_scopes and (tokens := api.tokens.stored()):
        without_push = source.settings.model_copy(update={"push": None})
        TokenSupply(source.name, without_push, source.vault).replace(tokens)


def _renew(name: str, api: GoogleApi, watchers: Watchers, wish: Wish) -> float:
    """Returns the seconds that the watch lasts."""
    before = watchers.wishes()
    sharing = {other: it for other, it in before.items() if it.project == wish.project}
    body = {"topicName": wish.topic, **_label_filter((sharing | {name: wish}).values())}
    watch = partial(api.request, "POST", _link(api, "watch"), json=body, allow=_ADVICE)
    # Listed first, since a notification can come before the reply.
    watchers.add(name, before.get(name, wish))
    response = watch()
    if response.status == 400 and any(it.topic != wish.topic for it in sharing.values()):
        _stop(api)  # Gmail refuses a second topic. Either one wakes all of the mailbox's sources.
        response = watch()
    if failure := api.failure(response):
        if name not in before:
            watchers.remove(name)  # So that a watch that is not ours is never stopped.
        if isinstance(failure, Unavailable) and not failure.retry_after:
            raise Unavailable(f"{failure} {_ADVICE[response.status]}")
        raise failure
    watchers.add(name, wish)
    lasts = api.read(response, _Watch).expiration / 1000 - time.time()
    return lasts if lasts > 0 else WATCH_SECONDS  # Or a wrong clock would renew it without end.


def _label_filter(wishes: Collection[Wish]) -> dict[str, object]:
    """One that lets through what any of the sources waits for."""
    if all(wish.label_ids for wish in wishes):
        labels, behavior = {it for wish in wishes for it in wish.label_ids}, "include"
    else:
        labels = set.intersection(*(set(wish.exclude_label_ids) for wish in wishes))
        behavior = "exclude"
    return {"labelIds": sorted(labels), "labelFilterBehavior": behavior} if labels else {}


def _withdraw(name: str, api: GoogleApi, watchers: Watchers) -> None:
    if _is_last(name, watchers):
        _stop(api)
    watchers.remove(name)


def _is_last(name: str, watchers: Watchers) -> bool:
    """Whether this source has a watch, and no other source shares it."""
    wishes = watchers.wishes()
    own = wishes.pop(name, None)
    return own is not None and all(it.project != own.project for it in wishes.values())


def _stop(api: GoogleApi) -> None:
    api.request("POST", _link(api, "stop"))


def _login_in(note: _Note) -> Login:
    try:
        return Login.model_validate(note.login)
    except ValidationError:
        raise CredentialsRejected("Its `service_account_file` or `ca_file` is gone.") from None


def _link(api: GoogleApi, method: str) -> str:
    return f"{api.origin}/gmail/v1/users/me/{method}"
