"""What the first rows of a file look like."""

import collections
import re

from .. import headers
from ..cells import Sheet

Rows = list[list[str]]

_SAMPLE, _WIDTH = 500, 200  # rows and cells that are looked at
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")


def first_rows(sheet: Sheet) -> Rows:
    return [_trimmed(sheet.row(r, _WIDTH)) for r in range(min(len(sheet), _SAMPLE))]


def _trimmed(row: list[str]) -> list[str]:
    while row and not row[-1]:
        row.pop()
    return row


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def all_numbers(row: list[str]) -> bool:
    return all(is_number(text) for text in row if text)


def column_of(rows: Rows, column: int) -> list[str]:
    return [row[column] for row in rows if column < len(row) and row[column]]


def has_words(row: list[str]) -> bool:
    return bool(headers.best(row, headers.EDGE) or headers.best(row, headers.VERTEX))


def has_header(rows: Rows) -> bool:
    """Whether the first row could name the columns: it has words, and none of them is a value."""
    first = [text for text in rows[0] if text]
    below = {text for row in rows[1:] if row != rows[0] for text in row}
    if any(map(is_number, first)) or not below.isdisjoint(first):
        return False
    shapes = {re.sub(r"\d+", "#", text) for text in column_of(rows[1:], 0)}
    lead = re.sub(r"\d+", "#", rows[0][0]) if rows[0] else ""
    return not ("#" in lead and lead in shapes)


def numbered(rows: Rows) -> list[int]:
    """The columns of a header that counts members, as in item1, item2, item3."""
    parts = [re.fullmatch(r"(\D*)(\d{1,9})", headers.key(text)) for text in rows[0]]
    counting = {c: (part[1], int(part[2])) for c, part in enumerate(parts) if part}
    if len(counting) < 2 or len(rows) < 2:
        return []
    stem, first = min(counting.values())
    if first > 1 or sorted(counting.values()) != [(stem, first + k) for k in range(len(counting))]:
        return []
    below = [headers.key(text) for c in counting for text in column_of(rows[1:50], c)]
    alike = sum(bool(re.fullmatch(rf"{re.escape(stem)}\d+", text)) for text in below)
    return list(counting) if alike == 0 or (not stem and 2 * alike < len(below)) else []


def mixes(rows: Rows) -> bool:
    """Whether a name, other than a number, is both first in a row and later in one."""
    later = {text for row in rows for text in row[1:]}
    return any(text in later and not is_number(text) for text in column_of(rows, 0))


def is_table(rows: Rows) -> bool:
    width, count = collections.Counter(map(len, rows)).most_common(1)[0]
    return width >= 2 and len(rows[0]) == width and count > 0.8 * len(rows) and not mixes(rows)


def serial(leads: list[str], later: list[str]) -> bool:
    """Whether the leads are serial numbers of one pattern, which the later cells are not."""
    shapes = {re.sub(r"\d+", "#", text) for text in leads}
    if len(shapes) != 1 or not later:
        return False
    shape = shapes.pop()
    return "#" in shape and all(re.sub(r"\d+", "#", text) != shape for text in later)
