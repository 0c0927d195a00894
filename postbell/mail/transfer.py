"""Content transfer encodings. Damaged input gives what can be saved of it, never an error."""

import binascii
import io
import re
from contextlib import suppress

import pybase64

_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_NOT_BASE64 = bytes(byte for byte in range(256) if not re.match(rb"[A-Za-z0-9+/=]", bytes([byte])))
_CLEAN_ENDING = re.compile(rb"[A-Za-z0-9+/\r\n]*+[=\s]*+")
_BASE64_RUN = re.compile(rb"[^=]{2,}")
# Mailing lists append their footer to an encoded body.
_FOOTER = re.compile(
    rb"\n(?:(?:(?<==\n)|(?<==\r\n)|\r?\n)(?![A-Za-z0-9+/=]*+[ \t\r]*+$)|-- ?\r?$)", re.M
)
_PROSE = re.compile(rb"\s*+(?![A-Za-z0-9+/]{20})[^\n]{0,200}?(?:\w [^\n]{0,40}?\w \w|<[a-zA-Z!])")
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]++(?=\r?\n)")
_DOUBLED_SIGN = re.compile(rb"==")  # Twice as fast as `in`.
_UU_BEGIN = re.compile(rb"^begin [0-7]{3,4} .*\n", re.M)


def decode_transfer(body: bytes, encoding: str) -> bytes:
    """Undo the encoding named by a lower-case Content-Transfer-Encoding."""
    if "base64" in encoding:
        return decode_base64(body)
    if "quoted" in encoding:
        return _decode_quoted_printable(body)
    if "uue" in encoding:
        return _decode_uu(body)
    return body


def is_prose(body: bytes) -> bool:
    """Tell a text that only claims to be base64, because a gateway has decoded it already."""
    return _PROSE.match(body) is not None


def _decode_quoted_printable(body: bytes) -> bytes:
    decoded = binascii.a2b_qp(body)
    if b"=" not in decoded:  # Both faults below leave one.
        return decoded
    # Of equals signs that were left unencoded, binascii would drop every other one.
    if _DOUBLED_SIGN.search(body):
        body = body.replace(b"==", b"=3D=").replace(b"==", b"=3D=")
        decoded = binascii.a2b_qp(body)
    # Looked for in the result, where equals signs are few and the search is quick.
    if not _PADDED_SOFT_BREAK.search(decoded):
        return decoded
    mended = bytearray()
    for line in io.BytesIO(body):
        trimmed = line.rstrip()
        mended += trimmed + b"\n" if trimmed.endswith(b"=") else line
    return binascii.a2b_qp(mended)


def decode_base64(body: bytes) -> bytes:
    # The lenient decoder is ten times as fast as the strict one, but reads on after padding.
    is_plain = not (b"-" in body or b"_" in body or 0 <= body.find(b"=") < len(body) - 100)
    if is_plain and _CLEAN_ENDING.fullmatch(body[-100:]):
        with suppress(binascii.Error):
            return pybase64.b64decode(body)
    return _salvage_base64(body.strip())


def _salvage_base64(body: bytes) -> bytes:
    if footer := _FOOTER.search(body):
        body = body[: footer.start()]
    if b"+" not in body and b"/" not in body:
        body = body.translate(_URL_SAFE)
    decoded = bytearray()
    # Some senders pad each line, so padding ends a run and not the content.
    for run in _BASE64_RUN.finditer(body.translate(None, _NOT_BASE64)):
        digits = run[0][:-1] if len(run[0]) % 4 == 1 else run[0]
        decoded += binascii.a2b_base64(digits + b"==")
    return bytes(decoded)


def _decode_uu(body: bytes) -> bytes:
    begin = _UU_BEGIN.search(body)
    if not begin:
        return body
    decoded = bytearray()
    for line in io.BytesIO(body[begin.end() :]):
        line = line.rstrip(b"\r\n")
        if line.rstrip() == b"end":
            break
        if not line:
            continue
        # The first character counts the line's bytes. Some encoders add a checksum after them.
        length = (line[0] - 32) % 64
        try:
            decoded += binascii.a2b_uu(line[: 1 + (length * 4 + 2) // 3])
        except binascii.Error:
            return body
        if len(decoded) > 2 * len(body):  # Lines that promise more than they hold.
            return body
    return bytes(decoded)
