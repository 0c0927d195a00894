"""Reads the token from an `Authorization` header."""

import base64


def token_in(authorization: str, *, allow_password: bool) -> bytes:
    """The bearer token or, if allowed, the password of basic auth. Empty if there is neither."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode()
    if scheme.lower() != "basic" or not allow_password:
        return b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
