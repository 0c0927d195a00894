"""A service's HTTP API as a source sees it: each call gives a good reply or a Postbell error."""

import random
import re
import string
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from functools import cache
from http.client import responses
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote, urlencode, urlsplit, urlunsplit

import msgspec

from postbell.errors import CredentialsRejected, PostbellError, Unavailable
from postbell.events import encode_json
from postbell.http.headers import retry_after
from postbell.http.settings import HttpSourceSettings
from postbell.http.transport import LARGEST_RESPONSE, NoAnswer, Response, host_of, send
from postbell.redaction import Redactor, printable

T = TypeVar("T")
R = TypeVar("R")

THROTTLED_SECONDS = 30
"""The wait after a 429 that names none."""
_PASSING_FAULTS = (500, 502, 503, 504)
_LONGEST_QUOTE = 300
_LONGEST_COMPLAINT = 100_000
_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|(?P<half>ud[89a-f]..))", re.I)
_ORIGIN = re.compile(r"https?://[^/?#]*", re.I)
_USUAL_PORT = re.compile(r"(https://.*):443|(http://.*):80")


def segment(text: str) -> str:
    """An id as one part of a path, whatever characters it has."""
    return quote(text, safe="@").replace(".", "%2E" if not text.strip(".") else ".")


def _plain(origin: str) -> str:
    usual = _USUAL_PORT.fullmatch(origin := origin.lower())
    return usual[1] or usual[2] if usual else origin


def _mended(body: bytes) -> bytes:
    """A service that cuts a text inside an emoji must not make a whole page unreadable."""
    if b"\\ud" not in body and b"\\uD" not in body:
        return body
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape["half"] else escape[0], body)


@cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape, strict=False, float_hook=Decimal)


class Service:
    """Make one for each poll. A subclass adds its vendor's login and its wording of errors."""

    vendor: str = "The service"
    tries: ClassVar[int] = 2
    """How often a GET is sent before a 5xx or a cut connection is left to the source's back-off."""
    headers: Mapping[str, str] = {}
    secrets: Collection[str] = ()
    """Struck from whatever an error quotes of a reply, beside the config's own."""

    def __init__(
        self, url: str, settings: HttpSourceSettings, login_timeout: float | None = None
    ) -> None:
        """`url` is what paths are added to. `login_timeout` limits the first request."""
        parts = urlsplit(url)
        vendors_origin = urlunsplit((*parts[:2], "", "", ""))
        self.origin = settings.base_url or vendors_origin
        # Behind a gateway at `base_url`, the vendor's links still name the vendor's host.
        self._own_origins = {_plain(self.origin), _plain(vendors_origin)}
        self.url = self.origin + parts.path.rstrip("/")
        self.timeout = min(login_timeout or settings.timeout, settings.timeout)
        self._settings = settings
        self._authorization: str | None = None
        self._sent_tokens: set[str] = set()

    def authorization(self, refused: str | None) -> str | None:
        """The `Authorization` header. After a 401 it is asked for another than the `refused`."""
        return None

    def complaint(self, response: Response) -> str:
        """The vendor's own words for an error, if the reply has any."""
        return ""

    def failure(self, response: Response) -> PostbellError | None:
        """What a reply means, or None if it is good."""
        if 200 <= response.status < 300:
            return None
        text = self.describe(response)
        if response.status in (401, 403):
            return CredentialsRejected(text)
        usual = THROTTLED_SECONDS if response.status == 429 else 0
        return Unavailable(text, retry_after=retry_after(response.headers) or usual)

    def describe(self, response: Response) -> str:
        answer = f"{self.vendor} answered {response.status} {responses.get(response.status, '')}"
        words = ""
        with suppress(Unavailable):  # A proxy's error page, say.
            redact = Redactor([*self._sent_tokens, *self.secrets])
            complaint = redact(self.complaint(response)[:_LONGEST_COMPLAINT])
            words = " ".join(printable(complaint).split())
        return f'{answer.rstrip()}: "{words[:_LONGEST_QUOTE]}".' if words else f"{answer.rstrip()}."

    def get(self, path: str, shape: type[T], /, **query: object) -> T:
        return self.read(self.request("GET", path, query), shape)

    def post(self, path: str, shape: type[T], body: object) -> T:
        return self.read(self.request("POST", path, json=body), shape)

    def read(self, response: Response, shape: type[T]) -> T:
        """The JSON body as any type that msgspec reads. Untyped fractions become `Decimal`."""
        try:
            value: T = _decoder(shape).decode(_mended(response.body))  # type: ignore[arg-type]
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise Unavailable(f"{self.vendor} sent a reply that cannot be read: {error}.") from None
        return value

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        *,
        json: object = None,
        headers: Mapping[str, str] | None = None,
        allow: Collection[int] = (),
        most_bytes: int = LARGEST_RESPONSE,
    ) -> Response:
        """Raises the reply's `failure`, unless its status is in `allow`.

        `path` may be a whole link from an earlier reply. In `query`, a list repeats its key and
        None leaves it out.
        """
        url = self._address(path, query or {})
        sent = {"Accept": "application/json", **self.headers, **(headers or {})}
        body = None if method == "GET" else b""
        if json is not None:
            sent["Content-Type"], body = "application/json", encode_json(json)
        for tries_left in reversed(range(self.tries if method == "GET" else 1)):
            try:
                response = self._send_authorized(method, url, sent, body, most_bytes)
                is_passing = response.status in _PASSING_FAULTS and response.status not in allow
                if not (tries_left and is_passing) or retry_after(response.headers):
                    break
            except NoAnswer as error:
                if error.timed_out or not tries_left:
                    raise
            time.sleep(random.uniform(0.1, 0.3))
        self.timeout = self._settings.timeout
        if response.status not in allow and (failure := self.failure(response)):
            raise failure
        return response

    def after_origin(self, link: str) -> str:
        """A link's path and query. One to another host is refused: it would get our credentials."""
        origin = _ORIGIN.match(link)
        if not origin:
            raise Unavailable(f"{self.vendor} sent a link that is no web address.")
        if _plain(origin[0]) not in self._own_origins:
            host = printable(host_of(link))[:_LONGEST_QUOTE]
            raise Unavailable(f"{self.vendor} sent a link to another host, {host}.")
        return link[origin.end() :]

    def _address(self, path: str, query: Mapping[str, object]) -> str:
        start, rest = (
            (self.url, path) if path[:1] == "/" else (self.origin, self.after_origin(path))
        )
        url = start + quote(
            rest, safe=string.punctuation
        )  # libcurl takes only ASCII, and no space.
        given = {
            key: str(value).lower() if isinstance(value, bool) else value
            for key, value in query.items()
            if value is not None
        }
        added = urlencode(given, doseq=True, quote_via=quote)
        return f"{url}{'&' if '?' in url else '?'}{added}" if added else url

    def _send_authorized(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, most_bytes: int
    ) -> Response:
        def send_with(authorization: str | None) -> Response:
            self._authorization = authorization
            self._sent_tokens.add((authorization or "").rpartition(" ")[2])
            return send(
                method,
                url,
                headers={**headers, "Authorization": authorization} if authorization else headers,
                body=body,
                ca_file=self._settings.ca_file,
                timeout=self.timeout,
                most_bytes=most_bytes,
            )

        first = self._authorization or self.authorization(None)
        response = send_with(first)
        if response.status == 401 and (second := self.authorization(first)) != first:
            return send_with(second)
        return response


def paged(
    fetch: Callable[[Any], T], next_token: Callable[[T], object], first: object = None
) -> Iterator[T]:
    """Each reply of a listing. Only a missing token ends it: a page may be short, or empty."""
    token, seen = first, {first}
    while True:
        reply = fetch(token)
        yield reply
        if not (token := next_token(reply)):
            return
        if token in seen:
            raise Unavailable("The service's pages go round in a circle.")
        seen.add(token)


def in_parallel(call: Callable[[T], R], items: Iterable[T], at_once: int) -> list[R]:
    """The results in order. After a failure no further call starts."""
    items = list(items)
    if len(items) < 2:
        return list(map(call, items))
    failures: list[Exception] = []

    def call_unless_failed(item: T) -> R:
        if failures:
            raise failures[0]
        try:
            return call(item)
        except Exception as error:
            failures.append(error)
            raise

    with ThreadPoolExecutor(at_once, "request") as pool:
        return list(pool.map(call_unless_failed, items))
