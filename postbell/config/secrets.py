"""Finds the secret texts in settings, with the pieces of them that may turn up alone."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, SecretStr

from postbell.templates import Template

_SHORTEST_VARIABLE = 4
"""Masking a shorter value, such as a count, would garble exit codes and ids."""
_SHORTEST_URL_TOKEN = 12
"""Shorter pieces of a URL's path or query are taken for words, such as `webhooks`."""
_SECRET_PARAMETER = re.compile(r"(?:pass|secret|token|key|sig|auth|code)[^=&]*=([^&]+)", re.I)
_LABELLED_TOKEN = re.compile(r"(?:whsec_|(?:bearer|basic|token) +)(\S+)", re.I)


def secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield from filter(None, _with_pieces(value.get_secret_value()))
    elif isinstance(value, Template):
        # A command may print what it was given, and nothing says which of that is secret.
        for text in value.variables.values():
            is_path = text.startswith("/") and os.path.exists(text)  # noqa: PTH110
            if len(text) >= _SHORTEST_VARIABLE and not is_path:
                yield from filter(None, _with_pieces(text))
    elif isinstance(value, BaseModel):
        yield from secrets_in(vars(value))
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from secrets_in(item)


def _with_pieces(secret: str) -> Iterator[str]:
    yield secret
    if labelled := _LABELLED_TOKEN.fullmatch(secret):
        yield labelled[1]
    for url in re.split(r";(?=[\w+]+://)", secret) if "://" in secret else ():
        for piece in _secret_pieces_of_url(url):
            yield from (piece, unquote(piece))


def _secret_pieces_of_url(text: str) -> list[str]:
    try:
        url = urlsplit(text)
    except ValueError:
        return []  # A password that merely has :// in it.
    # A user name without a password is a token.
    pieces = [url.password or url.username or "", *_SECRET_PARAMETER.findall(url.query)]
    if url.scheme in ("http", "https"):
        values = [parameter.split("=", 1)[-1] for parameter in url.query.split("&")]
        candidates = [url.path, url.query, *url.path.split("/"), *values]
        pieces += [piece for piece in candidates if len(piece) >= _SHORTEST_URL_TOKEN]
    return pieces
