"""The webhook sink: many POSTs at once from one thread, on libcurl's multi interface."""

import time
from contextlib import closing
from http.client import responses
from urllib.parse import urlsplit

import pycurl

from postbell.errors import EventRefused, PostbellError, Unavailable
from postbell.events import Delivery
from postbell.http import curl
from postbell.http.headers import parse_headers, retry_after
from postbell.http.standard_webhooks import Signer
from postbell.sinks.base import Batch, Outcome, Sink, Unreachable
from postbell.sinks.json_array import json_array
from postbell.sinks.webhook_body import content_type, reshaped
from postbell.sinks.webhook_settings import WebhookSettings

_REFUSALS = (400, 413, 422)
_NOT_CONNECTED = (
    pycurl.E_COULDNT_RESOLVE_PROXY,
    pycurl.E_COULDNT_RESOLVE_HOST,
    pycurl.E_COULDNT_CONNECT,
    pycurl.E_SSL_CONNECT_ERROR,
    pycurl.E_PEER_FAILED_VERIFICATION,
)
_LARGEST_RESPONSE = 1_000_000
"""Past this many bytes of a response's body, a new connection costs less than reading on."""
_LONGEST_SELECT = 0.01
"""`select` sees neither libcurl's timers nor descriptors above 1023, so it must not sleep long."""


class _Request(pycurl.Curl):
    """A libcurl handle, used again for one delivery after another."""

    batch: Batch
    response_headers: list[bytes]

    def clear(self) -> None:
        """Let go of the event, which may be large."""
        del self.batch
        self.setopt(pycurl.POSTFIELDS, b"")
        self.response_headers.clear()


class WebhookSink(Sink[WebhookSettings]):
    settings_class = WebhookSettings

    def __init__(self, name: str, settings: WebhookSettings) -> None:
        super().__init__(name, settings)
        # The rest of the URL can hold secrets, so errors name only this.
        self._address = urlsplit(settings.url.get_secret_value()).netloc.rpartition("@")[2]
        self._signer = Signer([secret.get_secret_value() for secret in settings.secret or ()])
        self._reshapes = bool(settings.payload) or settings.format != "postbell"
        self._header_lines = _header_lines(settings)
        self._multi: pycurl.CurlMulti | None = None
        self._idle: list[_Request] = []
        self._busy: set[_Request] = set()

    @property
    def concurrency(self) -> int:
        return self.settings.concurrency

    @property
    def ordered(self) -> bool:
        return self.concurrency == 1

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size or 1

    def prepare(self, delivery: Delivery) -> None:
        if self._reshapes:
            delivery.body = reshaped(delivery, self.settings)

    def start(self, batch: Batch) -> None:
        body = json_array(batch) if self.settings.batch_size else batch[0].body
        if self._multi is None:
            self._multi = pycurl.CurlMulti()
            # By default, the pool shrinks whenever few requests are under way.
            self._multi.setopt(pycurl.M_MAXCONNECTS, self.concurrency)
        request = self._idle.pop() if self._idle else self._new_request()
        request.batch = batch
        request.setopt(pycurl.HTTPHEADER, self._header_lines + self._signer.headers(batch, body))
        request.setopt(pycurl.POSTFIELDS, body)
        self._multi.add_handle(request)
        self._busy.add(request)

    def finished(self, wait: float) -> list[Outcome]:
        multi = self._multi
        if multi is None or not self._busy:
            return []
        deadline = time.monotonic() + wait
        while multi.perform()[1] == len(self._busy):
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                return []
            if multi.select(min(remaining, _LONGEST_SELECT)) <= 0:
                time.sleep(0.001)  # With no descriptor to watch, `select` returns at once.
        _, complete, broken = multi.info_read()
        outcomes = []
        for request, code, reason in [*((request, 0, "") for request in complete), *broken]:
            assert isinstance(request, _Request)
            outcomes.append((request.batch, self._verdict(request, code, reason)))
            multi.remove_handle(request)
            request.clear()
            self._busy.remove(request)
            self._idle.append(request)
        return outcomes

    def close(self) -> None:
        for request in [*self._busy, *self._idle]:
            request.close()
        if self._multi is not None:
            self._multi.close()
        self._multi, self._idle, self._busy = None, [], set()

    def check(self) -> None:
        with closing(self._new_request()) as request:
            request.setopt(pycurl.CONNECT_ONLY, True)
            try:
                request.perform()
            except pycurl.error as error:
                raise self._no_answer(*error.args) from None

    def _new_request(self) -> _Request:
        request = _Request()
        request.response_headers = []
        curl.aim(request, self.settings.url.get_secret_value(), self.settings.timeout)
        curl.trust(request, self.settings.ca_file, and_public=False)
        request.setopt(pycurl.MAXFILESIZE, _LARGEST_RESPONSE)
        # Built-in callbacks run no Python code. `len` tells libcurl that the body was consumed.
        request.setopt(pycurl.WRITEFUNCTION, len)
        request.setopt(pycurl.HEADERFUNCTION, request.response_headers.append)
        return request

    def _verdict(self, request: _Request, code: int, reason: str) -> PostbellError | None:
        # Once the status has arrived it decides, whatever becomes of the response's body.
        status = request.getinfo(pycurl.RESPONSE_CODE)
        if status < 200:
            return self._no_answer(code, reason)
        if status < 300:
            return None
        answer = f"{self._address} answered {status} {responses.get(status, '')}".rstrip()
        if status in _REFUSALS:
            return EventRefused(f"{answer}.")
        if status < 400:
            answer += "; redirects are not followed, so set `url` to the final address"
        wait = retry_after(parse_headers(request.response_headers))
        return Unavailable(f"{answer}.", retry_after=wait)

    def _no_answer(self, code: int, reason: str) -> Unavailable:
        failure = Unreachable if code in _NOT_CONNECTED else Unavailable
        return failure(f"No answer from {self._address}: {curl.explain(code, reason)}.")


def _header_lines(settings: WebhookSettings) -> list[bytes]:
    given = {name: value.get_secret_value() for name, value in settings.headers.items()}
    replaced = {name.lower() for name in given}
    usual = {"content-type": content_type(settings), "user-agent": "Postbell"}
    defaults = {name: value for name, value in usual.items() if name not in replaced}
    lines = [f"{name}: {value}".encode() for name, value in (defaults | given).items()]
    # An empty value keeps libcurl from waiting for a "100 Continue" before a large body.
    return [*lines, b"Expect:"]
