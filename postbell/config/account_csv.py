"""Reads accounts from a table, as spreadsheets save it."""

import csv
import io
import json
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import Any

from postbell.config.account_rules import SECRET_NAME
from postbell.config.accounts import MOST_DEPTH, Draft, Given, Invalid, put
from postbell.config.problems import Problems

MOST_BYTES = 32_000_000
MOST_ROWS = 100_000

_DELIMITERS = ",;\t|"
_MOST_ROWS_ABOVE_HEADER = 20
_REMARKS = re.compile(r"(?:note|comment|remark)s?|(?:#|x_).*")
_REWRITTEN = re.compile(r"#(?:NAME\?|N/A|(?:REF|VALUE|NUM|DIV/0|ERROR)!)|\d(?:[.,]\d+)?E\+\d\d")
"""What a spreadsheet leaves of text that it took for a formula or a long number."""
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[^\w\r\n]*?(?:\r\n?|\n)', re.I)


def read_table(content: bytes, problems: Problems) -> list[Draft]:
    """Rows are numbered as the spreadsheet shows them."""
    text, delimiters = _decode(content), _DELIMITERS
    if stated := _SEPARATOR_LINE.match(text):
        text, delimiters = text[stated.end() :], stated[1]
    row, delimiter, header = _find_header(text, delimiters)
    keys = [_key(title) for title in header]
    _check_header(keys, row)
    # Spaces around a password are part of it, unless the header shows that cells are padded.
    is_padded = all(title != title.strip() for title in header[1:] if title.strip())
    rows = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=is_padded
    )
    drafts: list[Draft] = []
    try:
        for cells in islice(rows, row, None):
            row += 1
            if any(cell.strip() for cell in cells) and cells != header:
                drafts.append(_draft(keys, cells, row, is_padded, problems))
            if len(drafts) > MOST_ROWS:
                raise Invalid(f"The table has more than {MOST_ROWS} rows; split it.")
    except csv.Error as error:
        raise Invalid(f"Row {row + 1} cannot be read; check its quotes. ({error})") from None
    return drafts


def _decode(content: bytes) -> str:
    if len(content) > MOST_BYTES:
        raise Invalid(f"The table is larger than {MOST_BYTES // 10**6} MB; split it.")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise Invalid('The table is not UTF-8 or UTF-16 text; save it as "CSV UTF-8".') from None


def _key(title: str) -> str:
    parts = title.lower().split(".")
    return ".".join("_".join(part.replace("-", " ").split()) for part in parts)


def _find_header(text: str, delimiters: str) -> tuple[int, str, list[str]]:
    """The first row with `name` and another title, and the delimiter that makes it so."""
    found = []
    for delimiter in delimiters:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        with suppress(csv.Error):
            for row, cells in enumerate(islice(rows, _MOST_ROWS_ABOVE_HEADER + 1), 1):
                titles = [re.sub(r'^(\s+)"(.*)"', r"\1\2", cell) for cell in cells]
                keys = set(map(_key, titles)) - {""}
                if "name" in keys and len(keys) > 1:
                    found.append((row, delimiter, titles))
                    break
    if not found:
        raise Invalid(
            "The table has no header with a column `name`. Start it with a row such as "
            "name,type,host,username,password"
        )
    return min(found)


def _check_header(keys: list[str], row: int) -> None:
    counts = Counter(filter(None, keys))
    for key, count in counts.items():
        if key.count(".") >= MOST_DEPTH:
            raise Invalid(f"Row {row}: a column is nested more than {MOST_DEPTH} deep.")
        if count > 1 or key.rpartition(".")[0] in counts:
            raise Invalid(f"Row {row}: two columns set `{key[:80]}`; keep one.")


def _draft(
    keys: list[str], cells: list[str], row: int, is_padded: bool, problems: Problems
) -> Draft:
    given: Given = {}
    for column, cell in enumerate(cells):
        key = keys[column] if column < len(keys) else ""
        if not cell.strip() or _REMARKS.fullmatch(key):
            continue
        if not key:
            text = f"column {column + 1} has no title; a cell with the delimiter needs quotes"
            problems.add(row, (), text)
        elif "\n" in cell.strip() and not cell.lstrip().startswith("["):
            problems.add(row, (key,), "has a line break; is a closing quote missing?")
        elif _REWRITTEN.fullmatch(cell.strip()):
            text = "the spreadsheet took it for a formula or number; retype it in a text cell"
            problems.add(row, (key,), text)
        elif key == "type":
            given[key] = cell.strip().lower()
        elif key == "name":
            given[key] = cell.strip()
        else:
            is_exact = SECRET_NAME.search(key) and not is_padded
            put(given, key.split("."), read_value(key, cell if is_exact else cell.strip()))
    return Draft(str(given.pop("name", "")), given, row)


def read_value(key: str, text: str) -> Any:
    """A list is written as JSON. All else is text, such as the mailbox `[Gmail]/Sent`."""
    if re.match(r'\[\s*["{\]]', text) and not key.endswith("password"):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text
