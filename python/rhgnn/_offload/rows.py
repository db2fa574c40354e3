"""Matrices, as the pipeline reads and writes them a stretch of rows at a time."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from .._sparse.cache import same

Spans = list[tuple[int, int]]

# Rows that have to be copied to be compared are copied in pieces of about so many bytes.
_PIECE = 16 << 20


def even_spans(rows: int, size: int) -> Spans:
    return [(begin, min(begin + size, rows)) for begin in range(0, rows, size)]


class Rows:
    """Row i is ``matrix[i]``, or with an index ``matrix[index[i]]``.

    With a ``rest``, which is usually on the device, the rows from ``split`` on are those of that.
    """

    index: "Rows | None" = None
    rest: "Rows | None" = None
    on_device, is_file, split = False, False, 0

    def __init__(
        self, matrix: Tensor, index: "Rows | None" = None, on_device: bool = False
    ) -> None:
        self.matrix, self.index, self.on_device = matrix, index, on_device
        self.dtype, self.shape = matrix.dtype, tuple(matrix.shape[1:])
        # Whether the matrix's own device can work on a slice of it, with no copy.
        self.in_place = index is None and matrix.is_contiguous()

    def __len__(self) -> int:
        if self.index is not None:
            return len(self.index)
        return len(self.matrix) if self.rest is None else self.split + len(self.rest)

    @property
    def size(self) -> int:
        """The bytes of a row."""
        return math.prod(self.shape) * self.dtype.itemsize

    def by(self, index: "Rows | None") -> "Rows":
        """The rows that the index lists, which must all be before the split unless that is 0."""
        if index is None:
            return self
        if self.rest is not None and self.split == 0:
            return self.rest.by(index)
        return Rows(self.matrix, index, self.on_device)

    def continued(self, split: int, rest: "Rows | None") -> "Rows":
        self.split, self.rest = split, rest
        return self

    def parts(self, begin: int, end: int) -> Iterator[tuple["Rows", int, int]]:
        """Who holds the rows from begin to end, and under which numbers."""
        stop = end if self.rest is None else min(end, self.split)
        if begin < stop:
            yield self, begin, stop
        if self.rest is not None and end > self.split:
            yield from self.rest.parts(max(begin - self.split, 0), end - self.split)

    def read(self, begin: int, end: int, into: Tensor) -> Tensor:
        if self.index is None:
            return into.copy_(self.matrix[begin:end])
        if self.matrix.is_contiguous():
            return torch.index_select(self.matrix, 0, self.index.matrix[begin:end], out=into)
        # index_select would copy the whole matrix first.
        return into.copy_(self.matrix[self.index.matrix[begin:end]])

    def write(self, begin: int, end: int, rows: Tensor) -> None:
        if self.index is None:
            self.matrix[begin:end] = rows
        else:
            self.matrix.index_copy_(0, self.index.matrix[begin:end].long(), rows)

    def pieces(self, copy: Tensor) -> Iterator[tuple[int, int, Tensor]]:
        """Spans of the last rows, each with its part of a copy of those."""
        first = len(self) - len(copy)
        for begin, end in even_spans(len(copy), _PIECE // max(self.size, 1) + 1):
            yield first + begin, first + end, copy[begin:end]

    def ends_with(self, copy: Tensor) -> bool:
        """Whether the last rows have the very bits of the copy."""
        for begin, end, kept in self.pieces(copy):
            if self.in_place:
                given = self.matrix[begin:end]
            else:
                given = self.read(begin, end, torch.empty_like(kept))
            if not same([given], [kept]):
                return False
        return True
