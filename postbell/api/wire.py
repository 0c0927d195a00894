"""The parameters and replies that several routes share."""

from typing import Annotated

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field

from postbell.config.loader import MAX_NAME_LENGTH
from postbell.events import encode_json

EventId = Annotated[int, Field(ge=1, lt=10**15)]
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
TypeGlob = Annotated[str, Field(max_length=200, description="Only these types: a glob.")]


class Parameters(BaseModel):
    """Refuses unknown keys: a misspelt one would widen what a request acts on."""

    model_config = ConfigDict(extra="forbid")


def json_reply(value: object, status: int = 200) -> Response:
    """Stored events, given as `msgspec.Raw`, pass byte for byte."""
    return Response(encode_json(value), status, media_type="application/json")
