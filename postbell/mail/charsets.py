"""Text from bytes whose charset label may be missing, unknown or wrong."""

import codecs
import re
from contextlib import suppress
from encodings.aliases import aliases
from functools import lru_cache

from turbohtml.detect import detect

_WESTERN = "cp1252"
_JIS = "iso2022_jp_ext"
_MOST_VENDOR_CHARACTERS = 100_000
_DETECTION_SAMPLE = 16_384
# This many continuation bytes do not form valid UTF-8 by chance.
_SURELY_UTF8 = 12

# Mail programs write a narrow charset's name and use the characters of its superset.
_SUPERSETS = {
    "big5": "cp950",
    "euc_kr": "cp949",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "iso2022_jp": _JIS,
    "iso8859_9": "cp1254",
    "iso8859_11": "cp874",
    "latin_1": _WESTERN,
    "shift_jis": "cp932",
    "tis_620": "cp874",
}
_EXTRA_LABELS = {
    "big5": "cnbig5 xbig5",
    "cp866": "dos866",
    "cp874": "cp874 dos874",
    "cp932": "windows31j cswindows31j",
    "euc_kr": "ksc56011989 cseuckr",
    "gb2312": "csgb2312 gb231280",
    "iso2022_jp": "cp50220 cp50221 iso2022jpms",
    "iso8859_6": "iso88596i iso88596e",
    "iso8859_8": "iso88598i iso88598e",
    "koi8_r": "koi8",
    "koi8_u": "koi8u koi8ru",
    "mac_roman": "mac",
    "utf_7": "unicode20utf7",
    "utf_8": "unicode11utf8 utf8mb4",
    "utf_16": "unicode ucs2 iso10646ucs2",
}
_HIGH_BYTES = bytes(range(0x80, 0x100))
_ESCAPED_WESTERN = dict(enumerate(_HIGH_BYTES.decode(_WESTERN, "replace"), 0xDC80))
_SURROGATE = re.compile("[\ud800-\udfff]")
_NON_WESTERN = re.compile(rb"[\x80-\xff]{4}|(?:[\x80-\xff].){4}")


def _simplified(label: str) -> str:
    return re.sub(r"^(?:3d|x-)|[^a-z0-9]", "", label.lower()).replace("windows", "cp")


# A closed table, because `codecs.lookup` also finds zlib and the like, and remembers every miss.
_CODECS = {
    _simplified(label): _SUPERSETS.get(codec, codec)
    for label, codec in [
        *aliases.items(),
        *((codec, codec) for codec in aliases.values()),
        *((label, codec) for codec, labels in _EXTRA_LABELS.items() for label in labels.split()),
    ]
    if not codec.endswith("_codec") and codec not in ("ascii", "mbcs", "rot_13", "tactis")
}


def _vendor_character(error: UnicodeError) -> tuple[str, int]:
    """Read what Windows adds to JIS X 0208, such as circled digits, by way of its Shift JIS."""
    assert isinstance(error, UnicodeDecodeError)
    pair = error.object[error.start : error.start + 2]
    lowest = 0xA1 if error.encoding == "euc_jp" else 0x21
    if len(pair) < 2 or not all(0 <= byte - lowest < 94 for byte in pair):
        return "\ufffd", error.end
    lead, trail = divmod((pair[0] - lowest) * 94 + pair[1] - lowest, 188)
    shifted = bytes([lead + (0x81 if lead < 31 else 0xC1), trail + (0x40 if trail < 63 else 0x41)])
    return _decode_strictly(shifted, "cp932") or "\ufffd", error.start + 2


codecs.register_error("postbell.jis", _vendor_character)


@lru_cache(maxsize=256)
def _codec(label: str) -> str | None:
    return _CODECS.get(_simplified(label))


def decode_text(data: bytes, label: str) -> str:
    """Read text, trusting `label` unless the bytes contradict it. Gives no lone surrogates."""
    codec = _codec(label[:40])
    if codec and codec.startswith(("utf_7", "utf_16", "utf_32")):
        return _decode_wide(data, codec)
    if data.isascii():
        if b"\x1b" in data and codec in (None, _JIS, _WESTERN, "utf_8", "cp932"):
            is_jis = codec == _JIS or b"\x1b$B" in data or b"\x1b$@" in data
            codec = _JIS if is_jis else "ascii"
        elif codec == _JIS:
            codec = "ascii"
        return _decode_leniently(data, codec or "ascii")
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return _decode_legacy(data, codec)
    if codec in (None, "utf_8", _WESTERN, _JIS) or len(data) - len(text) >= _SURELY_UTF8:
        return text.removeprefix("\ufeff")
    return _decode_strictly(data, codec or "ascii") or text


def encode_text(text: str, label: str) -> bytes:
    """Bytes that `decode_text` reads as this text, given this label."""
    if not text.isascii() and (codec := _codec(label[:40])):
        with suppress(UnicodeEncodeError):
            return text.encode(codec)
    return text.encode()


def _decode_wide(data: bytes, codec: str) -> str:
    if codec == "utf_7" and not data.isascii():
        return decode_text(data, "")
    if codec == "utf_16" and not data.startswith((codecs.BOM_LE, codecs.BOM_BE)):
        # RFC 2781 says big-endian; Windows writes the other order, which its zero bytes betray.
        codec = "utf_16_le" if data[1::2].count(0) > data[::2].count(0) else "utf_16_be"
    return _SURROGATE.sub("\ufffd", data.decode(codec, "replace")).replace("\ufeff", "")


def _decode_legacy(data: bytes, codec: str | None) -> str:
    """Read 8-bit text that is not valid UTF-8."""
    if codec is None or codec == _JIS:
        return _decode_leniently(data, guess_charset(data))
    if codec == "cp950" and (text := _decode_strictly(data, codec, "big5hkscs")):
        return text
    if codec == "utf_8" and not _NON_WESTERN.search(data):
        # Western text, often with a footer in the other of the two charsets.
        return data.decode("utf-8", "surrogateescape").translate(_ESCAPED_WESTERN)
    text = _decode_leniently(data, codec)
    damaged = text.count("\ufffd")
    intact = len(text) - len(text.encode("ascii", "ignore")) - damaged
    # A few bad bytes are damage. Mostly bad bytes mean that the label is wrong.
    return text if damaged <= intact else _decode_leniently(data, guess_charset(data))


def _decode_strictly(data: bytes, *candidates: str) -> str | None:
    for codec in candidates:
        try:
            return data.decode(codec)
        except (UnicodeDecodeError, RuntimeError):
            continue
    return None


def _decode_leniently(data: bytes, codec: str) -> str:
    try:
        text = data.decode(codec, "replace")
        if codec in (_JIS, "euc_jp") and 0 < text.count("\ufffd") <= _MOST_VENDOR_CHARACTERS:
            return data.decode(codec, "postbell.jis")
        return text
    except RuntimeError:  # CPython's ISO 2022 decoders fail so on some escape sequences.
        return data.decode("ascii", "replace")


def guess_charset(data: bytes) -> str:
    if data.startswith((codecs.BOM_LE, codecs.BOM_BE)):
        return "utf_16"
    # Scattered accents are too little to go by, and most often Western.
    run = _NON_WESTERN.search(data)
    if not run:
        return _WESTERN
    before = data[max(0, run.start() - 1000) : run.start()].rpartition(b"\n")[2]
    sample = before + data[run.start() : run.start() + _DETECTION_SAMPLE]
    if run.start() + _DETECTION_SAMPLE < len(data):
        sample = sample.rstrip(_HIGH_BYTES)  # Half a character would rule out its charset.
    return _codec(detect(sample).encoding or "") or _WESTERN
