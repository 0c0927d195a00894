"""The parameters of Content-Type and Content-Disposition."""

import re
from urllib.parse import unquote_to_bytes

from postbell.mail.charsets import decode_text, encode_text
from postbell.mail.headers import decode_words

# A value may lack its quotes, hold stray ones, or run into the next parameter with no semicolon.
_NEXT = r"(?i:charset|format|delsp|boundary|type|(?:file)?name[*\d]{0,8})="
_PARAMETER = re.compile(
    rf"""(?<![^;\s"])([\w*-]++)\s*+=\s*+(?:
        "((?>[^"\\]++|\\.?|"(?!\s*+(?:[;(]|$)|\s++[\w*-]++=|{_NEXT}))*+)"?
        |((?>[^;\s]++|\s++(?!{_NEXT}))*+)
    )""",
    re.X,
)
_QUOTED_PAIR = re.compile(r"\\(.)")
_SECTION = re.compile(r"\*([0-9]{1,6})(\*?)")


def unescape(quoted: str) -> str:
    return _QUOTED_PAIR.sub(r"\1", quoted) if "\\" in quoted else quoted


def read_parameters(value: str) -> dict[str, str]:
    """Values by lower-case name. RFC 2231 sections stay apart, as `name*0` and so on."""
    parameters: dict[str, str] = {}
    if "=" in value:
        for name, quoted, bare in _PARAMETER.findall(value):
            parameters.setdefault(name.lower(), unescape(quoted) or bare.strip(" \t"))
    return parameters


def parameter_text(parameters: dict[str, str], name: str) -> str:
    """One parameter, with RFC 2231 sections joined and either kind of encoding undone."""
    sections = sorted(
        (int(section[1]), bool(section[2]), value)
        for key, value in parameters.items()
        if key.startswith(name) and (section := _SECTION.fullmatch(key, len(name)))
    )
    if whole := parameters.get(f"{name}*"):
        sections = [(0, True, whole)]
    if not any(is_encoded for _, is_encoded, _ in sections):
        return decode_words("".join(value for *_, value in sections) or parameters.get(name, ""))
    charset, data = "", bytearray()
    for index, (_, is_encoded, value) in enumerate(sections):
        if index == 0 and is_encoded and value.count("'") >= 2:
            charset, _, value = value.split("'", 2)
        section_bytes = encode_text(value, charset)
        data += unquote_to_bytes(section_bytes) if is_encoded else section_bytes
    return decode_words(decode_text(bytes(data), charset) or parameters.get(name, ""))
