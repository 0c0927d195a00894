"""redis+sentinel://[USER:PASSWORD@]HOST[:PORT],.../MASTER[/DB], and its TLS twin."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl, unquote, urlsplit

from postbell.settings import split_url

_DEFAULT_PORT = 26379
_LOGIN = ("username", "password")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_FORM = (
    "must be like redis+sentinel://:password@host1:26379,host2:26379/master_name/0; "
    "in a password, write / ? # as %2F %3F %23"
)


def is_sentinel_url(text: str) -> bool:
    return text.lower().startswith(("redis+sentinel://", "rediss+sentinel://"))


@dataclass(frozen=True)
class SentinelUrl:
    sentinels: list[tuple[str, int]]
    master_name: str
    database: int
    login: dict[str, str] = field(repr=False)
    sentinel_login: dict[str, str] = field(repr=False)
    tls: dict[str, str] | None
    """The files for redis-py, the same for the Sentinels and the master. None without TLS."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises a `ValueError` that quotes nothing of the URL."""
        try:
            url = urlsplit(text)
        except ValueError:
            raise ValueError(_FORM) from None
        path = re.fullmatch(r"/([\w.%-]+)(?:/([0-9]*))?", url.path)
        hosts = [split_url(f"//{host}") for host in url.netloc.rpartition("@")[2].split(",")]
        if not path or url.fragment or not all(host.hostname for host in hosts):
            raise ValueError(_FORM)
        # A plus is common in passwords, and a space is not.
        options = dict(parse_qsl(url.query.replace("+", "%2B")))
        has_tls = url.scheme.startswith("rediss")
        known = [f"sentinel_{name}" for name in _LOGIN] + list(_TLS_FILES if has_tls else ())
        if options.keys() - known:
            raise ValueError(f"has an unknown option; {url.scheme}:// takes {', '.join(known)}")
        return cls(
            [(host.hostname or "", host.port or _DEFAULT_PORT) for host in hosts],
            unquote(path[1]),
            int(path[2] or 0),
            {name: unquote(value) for name in _LOGIN if (value := getattr(url, name))},
            {name: value for name in _LOGIN if (value := options.get(f"sentinel_{name}"))},
            {name: options[name] for name in _TLS_FILES if name in options} if has_tls else None,
        )
