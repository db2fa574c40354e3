"""One hyperedge a line, or a spreadsheet with one a row."""

import numpy as np

from ..._atomic import output
from .. import build, dialect, names
from ..cells import Cells, Index, Sheet
from ..contents import Contents, is_numbering, pieces
from ..dataset import Dataset, Names
from ..errors import FileError, option, quote, some
from ..options import Options
from ..source import Source, suffix_of
from . import ids

# Heads a file of names that we wrote, so that nothing about it has to be guessed.
MARKER = "# one hyperedge a line: names separated by commas"


def read(
    source: Source, body: Sheet, options: Options, edge_column: int | None = None,
    left_out: tuple[int, ...] = (), padding: str | None = None,
) -> Dataset:  # fmt: skip
    """Each cell is a member, but for those of a column of names and of the columns left out."""
    members, edge_names = body.cells(), None
    kept = members.filled()
    if padding is not None and not options.as_names:
        kept[members.where(padding)] = False
        source.warn(f"{quote(padding)} is taken to fill short rows. See {option('as_names', True)}")
    for column in left_out if edge_column is None else (edge_column, *left_out):
        picks = body.column(column).picks
        kept[picks[picks >= 0] - body.starts[0]] = False
    indptr = body.starts - body.starts[0]
    if not kept.all():
        members, indptr = members[kept], np.append(0, np.cumsum(kept))[indptr]
    if edge_column is not None:
        codes, distinct = names.number(body.column(edge_column))
        edge_names = list(map([*distinct, ""].__getitem__, codes.tolist()))
    indices, vertex_names = _vertices(source, body, members, options)
    if len(indices) == len(body) > 1 and options.format is None and options.header is not False:
        source.warn(f"no hyperedge has two vertices. See {option('separator')}")
    if options.header is None and options.skip_rows is None and edge_column is None:
        _doubt_first(source, body, indptr, indices, vertex_names)
    return build.from_rows(
        source.path, indptr, indices, vertex_names, merge=options.merge, edge_names=edge_names
    )


def _vertices(source: Source, body: Sheet, members: Cells, options: Options) -> tuple[Index, Names]:
    # In a spreadsheet, numbers are stock codes and the like.
    as_names = options.as_names or source.suffix in dialect.SPREADSHEETS
    if options.id_base is not None:
        return ids.from_base(source.path, ids.whole(body, members, "a vertex id"), options.id_base)
    if not as_names and 4 * np.count_nonzero(members[:1000].integers() >= 0) > len(members[:1000]):
        values = members.integers()
        # 007 is a name, and not the number 7.
        first = members.bounds[members.picks[values != members.integers(strict=True)]]
        second = members.data[np.minimum(first + 1, len(members.data) - 1)]
        padded = ((members.data[first] == ord("0")) & (second != ord("."))).any()
        if not padded and (values >= 0).all():
            return ids.undeclared(source.path, values, options)
        if not padded and 2 * np.count_nonzero(values >= 0) > len(values):
            at = int(values.argmin())
            raise FileError(
                source.path,
                f"{quote(members.text(at))} is not a vertex id, as most others are. If ids are "
                f"names, pass {option('as_names', True)}",
                body.line_of_cell(members.picks[at]),
            )
    indices, vertex_names, doubts = names.number_and_doubt(members, "vertices")
    for doubt in doubts:
        source.warn(doubt)
    return indices, vertex_names


def _doubt_first(source: Source, body: Sheet, indptr: Index, indices: Index, used: Names) -> None:
    """Warns if the first row has nothing to do with rows that have much in common."""
    if len(body) < 3 or not used or not isinstance(used[0], str):
        return
    counts, first = np.bincount(indices), indices[: indptr[1]]
    if (counts[first] == np.bincount(first)[first]).all() and counts.max() > 1:
        source.warn(
            f"is read as a hyperedge, but no other has {some(used[v] for v in first)}. If it is a "
            f"header or a title, pass {option('header', True)} or {option('skip_rows')}",
            body.line(0),
        )


def write(contents: Contents) -> None:
    contents.keeps("vertex names")
    contents.drop_empty()
    contents.check_vertex_names(names.normal)
    vertices = contents.vertex_names
    numbered = is_numbering(vertices) and suffix_of(contents.path) not in dialect.SPREADSHEETS
    ids.note_isolated(contents, int(vertices[0]) if numbered and vertices else None)
    with output(contents.path) as file:
        if not numbered or contents.num_e == 0:
            file.write(f"{MARKER}\n".encode())
        contents.write_rows(file, pieces(map(names.cell, vertices)), " " if numbered else ",")
