"""The calendars that an account has, for `postbell google list-calendars`."""

import msgspec

from postbell.http.service import paged
from postbell.oauth.supply import TokenSupply
from postbell.sources.google.api import GoogleApi
from postbell.sources.google.settings import GoogleSourceSettings


class _Calendar(msgspec.Struct, rename="camel"):
    id: str
    summary: str = ""
    summary_override: str = ""


class _Listing(msgspec.Struct, rename="camel"):
    items: list[_Calendar] = []
    next_page_token: str | None = None


def calendars_of(settings: GoogleSourceSettings, tokens: TokenSupply) -> list[tuple[str, str]]:
    """Each one's name, as one printable line, and its id."""
    api = GoogleApi("https://www.googleapis.com/calendar/v3", settings, tokens)
    replies = paged(
        lambda token: api.get("/users/me/calendarList", _Listing, pageToken=token),
        lambda reply: reply.next_page_token,
    )
    return [
        ("".join(filter(str.isprintable, it.summary_override or it.summary)), it.id)
        for reply in replies
        for it in reply.items
    ]
