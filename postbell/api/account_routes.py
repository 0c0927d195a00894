"""The routes that add, change and remove sources while Postbell runs."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import msgspec
import redis
from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from postbell.api.accounts import AccountBook, Mode, Taken
from postbell.api.wire import Name, Parameters, json_reply
from postbell.config.accounts import Draft, Invalid
from postbell.engine.node import Node


async def _body(request: Request) -> bytes:
    return await request.body()


Body = Annotated[bytes, Depends(_body)]


class SourceQuery(Parameters):
    limit: int | None = Field(None, ge=1, description="Most sources in the reply. Absent: all.")
    after: Name = Field("", description="The `next` of the previous page.")


def _takes(media_type: str, example: object) -> dict[str, Any]:
    """The body is read by us, since FastAPI's errors would know nothing of rows or secrets."""
    return {"requestBody": {"required": True, "content": {media_type: {"example": example}}}}


def _draft(body: bytes, name: str | None) -> Draft:
    try:
        given = msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=dict[str, Any])
    except (ValueError, RecursionError):
        raise Invalid("The body must be a JSON object of the source's settings.") from None
    named = given.pop("name", name)
    if not isinstance(named, str):
        raise Invalid("The body needs a `name`, as text.")
    if name not in (None, named):
        raise Invalid("A source cannot be renamed; add one under the new name.")
    return Draft(named, given)


def account_routes(node: Node) -> APIRouter:
    router = APIRouter(tags=["sources"])
    book = AccountBook(node.vaults, node.config.source_names)
    example = {"type": "imap", "host": "imap.example.org", "username": "ada", "password": "..."}

    def changing(change: Callable[[], Response]) -> Response:
        try:
            response = change()
        except Invalid as error:
            reply = {"detail": str(error), "problems": error.problems}
            return json_reply(reply, 409 if isinstance(error, Taken) else 422)
        with suppress(redis.RedisError):  # So that a new source's URL answers here at once.
            node.accounts.catch_up()
        return response

    def save(body: bytes, name: str | None, mode: Mode) -> Response:
        def change() -> Response:
            draft = _draft(body, name)
            status = 201 if book.save(draft, mode) == "added" else 200
            return json_reply(book.show(draft.name), status)

        return changing(change)

    @router.get("/sources")
    def list_sources(query: Annotated[SourceQuery, Query()]) -> Response:
        """All sources by name, with the settings of those added here. Credentials are masked."""
        names = [name for name in book.names() if name > query.after]
        page = names[: query.limit]
        last = page[-1] if len(page) < len(names) else None
        return json_reply({"sources": book.describe(page), "next": last})

    @router.post(
        "/sources",
        status_code=201,
        openapi_extra=_takes("application/json", {"name": "ada"} | example),
    )
    def add_source(body: Body) -> Response:
        """Add a source: its `name`, and its settings as in the config file."""
        return save(body, None, "add")

    @router.post("/sources/import", openapi_extra=_takes("text/csv", "name,host,username,password"))
    def import_sources(body: Body) -> Response:
        """Add or replace a source for each row of a CSV file: all of them, or none."""
        return changing(lambda: json_reply(book.import_table(body)))

    @router.get("/sources/{name:path}")
    def show_source(name: Name) -> Response:
        """One source."""
        return json_reply(book.show(name))

    @router.put("/sources/{name:path}", openapi_extra=_takes("application/json", example))
    def put_source(name: Name, body: Body) -> Response:
        """Add a source or replace its settings. Its credentials stay, if its address does."""
        return save(body, name, "put")

    @router.patch("/sources/{name:path}", openapi_extra=_takes("application/json", {"freq": "5m"}))
    def patch_source(name: Name, body: Body) -> Response:
        """Change some settings; null removes one. A new address needs the credentials again."""
        return save(body, name, "patch")

    @router.delete("/sources/{name:path}", status_code=204)
    def remove_source(name: Name) -> Response:
        """Remove a source. Its cursor stays until `postbell forget`."""

        def change() -> Response:
            book.remove(name)
            return Response(status_code=204)

        return changing(change)

    return router
