"""Plain text from HTML, and from format=flowed."""

import re

from turbohtml import TokenType, tokenize

MAX_HTML_TOKENS = 2_000_000
MAX_FLOWED_LINES = 1_000_000

_HIDDEN = {"iframe", "noembed", "noframes", "script", "style", "template", "title", "xml"}
# Tags after which the tokenizer would take markup for text: those that are empty in XHTML, a
# title left open, and noscript, whose content a mail program shows.
_MISLEADING_TAG = re.compile(
    r"<(?:(?:title|style|script)\b[^<>]*+(?<=/)>|title>[^<]*+(?=</head)|/?noscript\b[^<>]*+>)", re.I
)
_PARAGRAPHS = "blockquote dl h1 h2 h3 h4 h5 h6 hr ol p pre table ul"
_LINES = (
    "address article aside caption center dd div dt figcaption figure footer form header li main"
    " nav option section textarea tr"
)
_BREAKS = dict.fromkeys(_PARAGRAPHS.split(), 2) | dict.fromkeys(_LINES.split(), 1)


def html_to_text(html: str) -> tuple[str, bool]:
    """The text that a reader sees, and whether that is all of it.

    Works on tokens, because building an HTML tree takes quadratic time on deep nesting.
    """
    pieces: list[str] = []
    hidden_by = None
    is_preformatted = needs_space = False
    breaks = 0
    for count, token in enumerate(tokenize(_MISLEADING_TAG.sub("", html))):
        if count == MAX_HTML_TOKENS:
            return "".join(pieces), False
        tag = token.tag
        if hidden_by:
            if (tag == hidden_by and token.type is TokenType.END_TAG) or tag == "body":
                hidden_by = None
        elif token.type is TokenType.TEXT:
            data = token.data or ""
            words = data if is_preformatted else " ".join(data.split())
            if words:
                if pieces and (breaks or needs_space or data[0] != words[0]):
                    pieces.append("\n" * breaks or " ")
                pieces.append(words)
                breaks = 0
            needs_space = not words or data[-1] != words[-1]
        elif tag in _BREAKS:
            breaks = max(breaks, _BREAKS[tag])
            if tag == "pre":
                is_preformatted = token.type is TokenType.START_TAG
        elif tag == "br":
            breaks = min(breaks + 1, 2)
        elif tag in ("td", "th"):
            needs_space = True
        elif tag in _HIDDEN and token.type is TokenType.START_TAG:
            hidden_by = tag
    return "".join(pieces), True


def unwrap_flowed(text: str, *, delete_space: bool) -> str:
    """Join the lines that the sender wrapped (RFC 3676)."""
    if text.count("\n") > MAX_FLOWED_LINES:
        return text
    pieces: list[str] = []
    flowing_depth = None
    for line in text.split("\n"):
        depth = len(line) - len(line.lstrip(">"))
        content = line[depth:].removeprefix(" ")
        is_signature = content == "-- "
        if depth != flowing_depth or is_signature:
            pieces.append("\n" + line[: len(line) - len(content)] if depth else "\n")
        flows = content.endswith(" ") and not is_signature
        pieces.append(content[:-1] if flows and delete_space else content)
        flowing_depth = depth if flows else None
    return "".join(pieces)[1:]
