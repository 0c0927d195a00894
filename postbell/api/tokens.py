"""A sink's own token."""

from typing import Annotated

from pydantic import AfterValidator, SecretStr

from postbell.config.model import _token

Token = Annotated[SecretStr, AfterValidator(_token)]
"""Held to the same rule as `server.token`."""
