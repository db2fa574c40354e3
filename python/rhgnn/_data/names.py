"""Turns cells into numbered names, and names into cells."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from .cells import END, Cells, Index, count_distinct
from .dataset import Names
from .errors import some

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--"}

# A spreadsheet runs a cell that starts like this. An apostrophe before it keeps it text.
_FORMULA = r"'*\s*[=+\-@＝＋－＠]|'*[\t\r]"
_NEEDS_GUARD = re.compile(_FORMULA)
_GUARD = re.compile(f"{END}'(?={_FORMULA})")
_WHOLE = re.compile(r"(0|[1-9][0-9]{0,17})(\.0+)?")
_GROUPED = r"[1-9]\d{0,2}(?:[., ]\d{3})+"
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|^[\s#%\ufeff\u200b\x1a]|[\s\ufeff\u200b\x1a]$')


def number(cells: Cells) -> tuple[Index, Names]:
    """Each cell's place among the names, or -1 if it is empty; and the names.

    If all are plain integers they are sorted. Otherwise they are strings, in order of appearance.
    """
    if (numbered := number_integers(cells)) is not None:
        return numbered
    codes, texts = number_strings(cells)
    # pandas writes ids as 7.0 if their column has a gap.
    if any("." in text for text in texts[:64]) and all(map(_WHOLE.fullmatch, texts)):
        places, used = rank(np.array([*(int(text.partition(".")[0]) for text in texts), -1]))
        return places[codes], used
    return codes, texts


def number_integers(cells: Cells) -> tuple[Index, Names] | None:
    head = cells[:64]
    if (head.filled() & (head.integers(strict=True) < 0)).any():
        return None
    values = cells.integers(strict=True)
    if cells[np.flatnonzero(values < 0)].filled().any():
        return None
    if values.max(initial=-1) <= 4 * len(values) + 1024:
        return rank(values)
    codes, joined = cells.intern()
    distinct = np.fromstring(joined.replace(END, " "), np.int64, sep=" ")
    order = np.argsort(distinct)
    places = np.full(len(order) + 1, -1)
    places[order] = np.arange(len(order))
    return places[codes], compact(distinct[order])


def rank(values: Index) -> tuple[Index, Names]:
    """`number` for integers, of which -1 stands for none."""
    top = int(values.max(initial=-1))
    if top > 4 * len(values) + 1024:
        distinct = np.unique(values[values >= 0])
        return np.where(values < 0, -1, distinct.searchsorted(values)), compact(distinct)
    present = np.zeros(top + 2, bool)
    present[values] = True
    places = np.cumsum(present, dtype=np.int32) - 1
    places[-1] = -1
    return places[values], compact(np.flatnonzero(present[:-1]))


def compact(values: Index) -> Names:
    """A range, if the integers make one."""
    if len(values) and not (np.diff(values) == 1).all():
        return list(values.tolist())
    return range(int(values[0]), int(values[-1]) + 1) if len(values) else range(0)


def number_strings(cells: Cells) -> tuple[Index, list[str]]:
    codes, raw = cells.intern()
    joined = normal(raw)
    if "'" in joined and not cells.verbatim:
        joined = _GUARD.sub(END, END + joined)[1:]
    names = joined.split(END)[:-1]
    if joined == raw:
        return codes, names
    places: dict[str, int] = {}
    merged = [places.setdefault(name, len(places)) for name in names]
    return np.array([*merged, -1])[codes], list(places)


def normal(name: str | int) -> str:
    """Without what no one can see: an accent that macOS stores apart, and a no-break space."""
    return unicodedata.normalize("NFC", str(name)).replace("\xa0", " ")


def folded(names: Names) -> list[str]:
    """Names without the differences that people and spreadsheets make by accident."""
    joined = _fold(END + END.join(map(str, names)) + END)
    joined = re.sub(f"{END}{_GROUPED}(?={END})", lambda n: re.sub("[.,]", "", n[0]), joined)
    exponent = rf"(?<={END})\d(\.\d{{1,14}})?e\+(0\d|1[0-4])(?={END})"
    return re.sub(exponent, lambda n: f"{float(n[0]):.15g}", joined).split(END)[1:-1]


def _fold(joined: str) -> str:
    joined = unicodedata.normalize("NFKC", joined).casefold()
    for mark in " _":
        joined = joined.replace(mark, "")
    for ending in (".00", ".0", "."):
        joined = joined.replace(ending + END, END)
    return joined


def doubt(names: Names, what: str, warn: Callable[[str], None]) -> None:
    """Warns of names that were probably mistyped or mangled."""
    if not names or not isinstance(names[0], str):
        return
    joined = END.join(names) + END  # type: ignore[arg-type]
    if "\n" in joined or "\r" in joined:
        broken = (name for name in map(str, names) if "\n" in name or "\r" in name)
        warn(f"some {what} have a line break in them: {some(broken)}. Is a quotation mark astray?")
    if "E+" in joined and (rounded := re.findall(rf"\d[.,]\d+E\+\d\d(?={END})", joined)):
        warn(f"some {what} look like long numbers that a spreadsheet rounded: {some(rounded)}")
    grouped = [name for name in map(str, names[:1000]) if re.fullmatch(_GROUPED, name)]
    if grouped and all(re.fullmatch(rf"{_GROUPED}|\d{{1,3}}", str(n)) for n in names[:1000]):
        warn(f"{what} such as {some(grouped, 1)} are taken as text, not as numbers")
    loose = _fold(joined)
    if loose != joined and count_distinct(loose) < len(names):
        seen: dict[str, Any] = {}
        pairs = zip(loose.split(END), names, strict=False)
        key, name = next((key, name) for key, name in pairs if seen.setdefault(key, name) != name)
        warn(
            f"some {what} differ only in case, spacing or an ending, and are kept apart: "
            f"{some([seen[key], name])}"
        )


def cell(value: Any) -> str:
    """A value as CSV and TSV hold it. Text stays text in a spreadsheet."""
    if not isinstance(value, str):
        if value is None or isinstance(value, int | float | np.number | np.bool_):
            return "" if value is None else str(value)
        value = str(value)
    if _NEEDS_GUARD.match(value):
        value = f"'{value}"
    return '"{}"'.format(value.replace('"', '""')) if _NEEDS_QUOTES.search(value) else value
