"""Tells a table of incidences from a file with a hyperedge a row, and finds where either starts.

Only the first rows are looked at. A guess that could be wrong gets a warning, and what could be
read either way is refused.
"""

import dataclasses
import re

from .. import cells, dialect, headers
from ..cells import Sheet
from ..dataset import Dataset
from ..errors import FileError, counted, option, some
from ..options import Options
from ..source import Source
from ..table import TextTable
from . import incidences, lines, wide
from .sample import (
    Rows,
    all_numbers,
    column_of,
    first_rows,
    has_header,
    has_words,
    is_number,
    is_table,
    mixes,
    numbered,
    serial,
)

_TOP = 30  # rows among which a header is looked for
_FLAGS = {"0", "1", "0.0", "1.0", "true", "false", "t", "f", "yes", "no", "y", "n", "x", "?"}
_EITHER = (
    f"Pass {option('format', 'lines')} if each row is a hyperedge, or {option('edge_column')} and "
    f"{option('vertex_column')} if it pairs a hyperedge with a vertex"
)


def read(source: Source, options: Options) -> Dataset:
    text = source.text(options.encoding)
    if text.startswith(lines.MARKER.encode()):
        options = dataclasses.replace(options, header=False, as_names=options.id_base is None)
        return lines.read(source, cells.scan(source.path, text, ",", skip=1), options)
    spreadsheet = source.suffix in dialect.SPREADSHEETS
    sheet = dialect.split(source, text, options, spaces=not spreadsheet)
    del text
    if len(sheet) == 0:
        raise source.error("is empty")
    rows = first_rows(sheet)
    if max(map(len, rows)) == 1 and sheet.widths().max() == 1:
        sheet, options = _unwrapped(source, sheet, options)
        rows = first_rows(sheet)
    known = _known_header(rows, options)
    start = known if known is not None else _below_title(sheet, rows, spreadsheet, options)
    if start:
        source.warn(
            f"{counted(start, 'row')} at the top skipped: {some(rows[0], 1)}. "
            f"See {option('skip_rows')}"
        )
        sheet, rows = sheet.rows(start), rows[start:]
    header = known is not None or has_header(rows) if options.header is None else options.header
    if (options.format or _layout(source, sheet, rows, header, options)) == "lines":
        return wide.read(source, sheet, rows, known is not None, options)
    if header and options.header is None and not has_words(rows[0]) and not _named(options):
        source.warn(
            f"is taken as the header: {some(rows[0])}. If it is data, pass "
            f"{option('header', False)}",
            sheet.line(0),
        )
    table = TextTable(sheet.rows(1), sheet.row(0)) if header else TextTable(sheet, None)
    return incidences.read(table, options)


def _unwrapped(source: Source, sheet: Sheet, options: Options) -> tuple[Sheet, Options]:
    """A spreadsheet that did not know the separator saves each line as one quoted cell."""
    mark = options.member_separator
    guess = mark is None and options.separator is None
    if guess and (mark := dialect.list_mark(sheet.column(0)[:500].texts())):
        source.warn(f"each row is one cell, which is split at {mark!r}")
    if mark is None:
        return sheet, options
    try:
        inner = cells.cut(source.path, sheet.column(0), mark)
    except FileError as error:
        raise sheet.error(error.cause, (error.line or 1) - 1) from None
    if len(inner) == 0:
        raise source.error("is empty")
    inner = dataclasses.replace(inner, lines=sheet.lines[inner.lines - 1])
    return inner, dataclasses.replace(options, member_separator=None)


def _named(options: Options) -> list[str]:
    """The columns that were chosen by header."""
    given = options.edge_column, options.vertex_column, options.weight_column
    return [name for name in given if isinstance(name, str) and not name.isdecimal()]


def _known_header(rows: Rows, options: Options) -> int | None:
    """The first row whose words show it to be the header."""
    if options.header is False:
        return None
    top = rows[: _TOP if options.skip_rows is None else 1]
    if named := _named(options):
        hits = [sum(bool(headers.matches(row, name)) for name in named) for row in top]
        if any(hits):
            return hits.index(max(hits))
    for r, row in enumerate(top):
        if headers.best(row, headers.EDGE) and headers.best(row, headers.VERTEX):
            # A list of words may have "order" and "item" in it too.
            others = {text for other in rows[:r] + rows[r + 1 :] if other != row for text in other}
            if r == 0 or others.isdisjoint(filter(None, row)):
                return r
        if numbered(rows[r:]):
            return r
    return None


def _below_title(sheet: Sheet, rows: Rows, spreadsheet: bool, options: Options) -> int:
    """The first row after a title and export details."""
    if options.skip_rows is not None:
        return 0
    start, top = 0, range(1, min(len(rows), 11))
    wordy = [not is_number(next(filter(None, row), "")) for row in rows]
    numeric = next((r for r in top if not wordy[r]), 0) if wordy[0] else 0
    if numeric and not options.as_names and all(map(all_numbers, rows[numeric:])):
        # The last row of words stays if it is as wide as a header would be.
        widths = [len(row) for row in rows[numeric - 1 :]]
        header = 1 < widths[0] == max(widths) and (spreadsheet or widths[0] == min(widths))
        titles = all(2 * sum(map(is_number, row)) <= len(row) + 1 for row in rows[:numeric])
        if titles and not (widths[0] > 1 and has_words(rows[numeric - 1][:1])):
            return numeric - (header or bool(options.header))
    for r in top:
        above = [text for row in rows[:r] for text in row if text]
        if not {text for row in rows[r:] for text in row}.isdisjoint(above):
            break
        gap, singles = sheet.line(r) - sheet.line(r - 1) > 1, len(above) == r
        table = len(rows) - r > 2 and is_table(rows[r:]) and has_header(rows[r:])
        titled = (singles and " " in above[0]) or any(":" in text for text in above)
        details = singles and all(re.search(r"^# |: ", text) for text in above)
        if (table and (gap or singles)) or (((gap and titled) or details) and len(rows) - r > 1):
            start = r
    return start


def _layout(source: Source, sheet: Sheet, rows: Rows, header: bool, options: Options) -> str:
    first, body = rows[0], rows[header:]
    if options.vertex_column is not None or options.member_separator is not None:
        return "table"
    if numbered(rows):
        return "lines"
    leads = column_of(body, 0)
    repeats = len(set(leads)) < len(leads)
    spreadsheet = source.suffix in dialect.SPREADSHEETS
    if len(first) > 2 and len(body) > 1 and not headers.best(first, headers.VERTEX):
        flags = {text.casefold() for row in body for text in row[1:] if text}
        matrix = header or (set(map(len, rows)) == {len(first)} and flags <= {"0", "1"})
        if matrix and flags <= _FLAGS and options.edge_column is None:
            raise source.error(
                "looks like a matrix of flags. List the pairs instead, with a column of hyperedges "
                "and a column of vertices, or use rhgnn.from_incidence",
                sheet.line(0),
            )
    if header and (has_words(first) or _named(options)):
        # The members may run on past the last header, but a stray separator is rare.
        spills = 5 * sum(len(row) > len(first) for row in body) > len(body)
        if len(first) == 1 or (
            spills and not repeats and not headers.known(first[-1], headers.EDGE)
        ):
            return "lines"
        if len(headers.best(first, headers.VERTEX)) == 1 or not mixes([row[1:] for row in body]):
            return "table"
    widths = set(map(len, rows))
    if options.edge_column is not None:
        return "table" if repeats and max(widths) == 2 else "lines"
    if widths == {2} and not repeats and dialect.list_mark(column_of(body, 1)):
        return "table"
    if widths == {1} or mixes(body):
        if header and options.header is None and spreadsheet and widths == {2}:
            raise source.error(f"has names that are in both of its columns. {_EITHER}")
        return "lines"
    headed = header and len(first) == max(widths)
    if headed and (spreadsheet or repeats or all(map(all_numbers, body))) and is_table(rows):
        return "table"
    if headed and spreadsheet and repeats:
        return "table"
    if len(widths) > 1 or len(rows) == 1:
        if len(rows) > 10 and is_table(rows) and repeats and not all_numbers(rows[-1]):
            raise source.error(f"has rows of almost one length. {_EITHER}")
        _doubt_sizes(source, sheet, rows)
        return "lines"
    if spreadsheet or (repeats and serial(leads, column_of(body, 1))):
        if widths == {2} and repeats and not all(map(all_numbers, rows)):
            return "table"
        raise source.error(f"has no header, and {len(first)} cells in every row. {_EITHER}")
    if widths == {2} and repeats:
        source.warn(
            "each line is read as a hyperedge of two vertices. If it pairs a hyperedge with a "
            f"vertex, pass {option('format', 'table')}; {option('format', 'lines')} confirms"
        )
    return "lines"


def _doubt_sizes(source: Source, sheet: Sheet, rows: Rows) -> None:
    if len(rows[0]) in (2, 3) and str(len(sheet) - 1) in rows[0][:2] and len(sheet) > 4:
        members = [text for row in rows[1:] for text in row]
        if all(re.fullmatch("[0-9]{1,18}", text) for text in rows[0] + members):
            sizes = sorted(map(int, rows[0][:2]), key=lambda size: size == len(sheet) - 1)
            if max(map(int, members)) <= sizes[0]:
                source.warn(
                    f"is read as a hyperedge, but may give the sizes. If so, pass "
                    f"{option('format', 'hgr')} or {option('skip_rows', 1)}",
                    sheet.line(0),
                )
