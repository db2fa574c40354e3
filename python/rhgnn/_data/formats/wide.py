"""Finds the header, the names and the padding around a hyperedge a row."""

import collections
import dataclasses

from .. import dialect, headers, names
from ..cells import Sheet
from ..dataset import Dataset
from ..errors import option, some
from ..options import Options
from ..source import Source
from . import lines
from .sample import (
    Rows,
    all_numbers,
    column_of,
    has_header,
    has_words,
    numbered,
    serial,
)


def read(source: Source, sheet: Sheet, rows: Rows, known: bool, options: Options) -> Dataset:
    """Reads a hyperedge a row, which may have a header above it and a name before it."""
    first, header = rows[0], options.header
    if header is None:
        over_numbers = len(rows) > 1 and all(map(all_numbers, rows[1:])) and not options.as_names
        header = known or (has_header(rows) and (has_words(first[:1]) or over_numbers))
        if source.suffix in dialect.SPREADSHEETS and not header:
            header = _stands_apart(rows)
        if header and not known and (len(first) > 1 or not has_words(first)):
            source.warn(f"is taken as the header: {some(first)}", sheet.line(0))
    titles = first if header else [""] * max(map(len, rows))
    members = numbered(rows) if header else []
    others = [c for c, text in enumerate(titles) if members and c not in members and text]
    column = None
    if options.edge_column is not None:
        column = headers.find(source.path, titles, options.edge_column, "edge_column")
    elif len(titles) > 1 and (named := headers.best(titles, (*headers.EDGE, "id tid"))):
        column = named[0]
    elif (members and members[0] > 0) or (header and len(first) > 1 and not first[0]):
        column = 0
    elif options.format is None and _starts_with_names(rows[header:]):
        column = 0
        source.warn(
            f"the first cell of each row, such as {some(column_of(rows[header:], 0), 1)}, is taken "
            f"as the hyperedge's name. If it is a vertex, pass {option('format', 'lines')}"
        )
    elif options.format is None and (what := _counts(rows[header:])):
        source.warn(
            f"the first cell of each row is read as a vertex, but may be {what}. If so, pass "
            f"{option('edge_column', 1)}; {option('format', 'lines')} confirms"
        )
    if members and members[0] > 0 and not titles[0] and column != 0:
        others.insert(0, 0)  # pandas's index
    if left_out := tuple(c for c in others if c != column):
        source.warn(f"not used: columns {headers.listed(titles, left_out)}")
    if options.weight_column is not None:
        source.warn(f"{option('weight_column')} has no effect with a hyperedge a row")
    if len(sheet) == header:
        raise source.error("has no rows below its header")
    options = dataclasses.replace(options, header=header or options.header)
    return lines.read(source, sheet.rows(header), options, column, left_out, _padding(rows))


def _stands_apart(rows: Rows) -> bool:
    """Whether the first of many rows is pandas's column numbers, or words that no other has."""
    first, below = rows[0], collections.Counter(text for row in rows[1:] for text in row[1:])
    if len(rows) < 20 or len(first) < max(3, *map(len, rows)):
        return False
    numbers = first[not first[0] :]
    shared = sum(count for count in below.values() if count > 1) > 0.8 * below.total()
    return numbers == list(map(str, range(len(numbers)))) or (shared and has_header(rows))


def _starts_with_names(rows: Rows) -> bool:
    """Whether each row starts with something of its own, unlike the rest of it."""
    leads, later = column_of(rows, 0), [text for row in rows for text in row[1:] if text]
    if len(rows) < 2 or len(set(leads)) < len(rows):
        return False
    apart = len(rows) >= 20 and set(later).isdisjoint(leads) and 2 * len(set(later)) < len(later)
    return apart or serial(leads, later)


def _counts(rows: Rows) -> str | None:
    """What the numbers that start the rows seem to count."""
    leads = column_of(rows, 0)
    if len(rows) < 8:
        return None
    if leads in ([str(r + base) for r in range(len(rows))] for base in (0, 1)):
        return "its number"
    return "its size" if leads == [str(len(row) - 1) for row in rows] else None


def _padding(rows: Rows) -> str | None:
    """What R and others fill short rows with. A name would not come twice in a row."""
    ends = (row[-1] for row in rows if len(row) > 2 and row[-1] == row[-2])
    return next((text for text in ends if text.casefold() in names.MISSING), None)
