"""Which vertex is in which part of a run's split, in a form that outlives changes to the data."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rhgnn._native import calls
from rhgnn.training._errors import option, warn
from rhgnn.training._split import NONE

_DTYPES = np.int64, np.int32, np.int32, np.int8
# What Go's roster.Changes counts. The first three suggest that names have passed to other vertices.
_CHANGES = (
    "vertices are new, while others of the checkpoint's split are missing",
    "vertices have the features that others had",
    "vertices have other labels, and only their numbers to be known by",
    "vertices have other labels than in the checkpoint",
    "vertices have other features than in the checkpoint",
    "vertices keep their part of the checkpoint's split, although the data gives another",
)


class Roster(NamedTuple):
    """An entry for each vertex of the data, and then for each that the run had and the data lacks.

    Checkpoints and shards store ``keys`` and ``marks``, so their hashes are part of those formats.
    Both are empty for a folder of shards that was written without them.
    """

    keys: NDArray[np.int64]  # from the name
    marks: NDArray[np.int32]  # from the row of features; 0 without features
    labels: NDArray[np.int32]  # the last known class, or a hash of another task's target, or -1
    parts: NDArray[np.int8]  # a vertex keeps its part while it has no label

    def split(self, labels: NDArray[Any]) -> NDArray[np.int8]:
        """The parts, among the vertices that have one of these labels."""
        return np.where(labels >= 0, self.parts[: len(labels)], NONE)


def roster_of(
    names: Sequence[Any], features: Tensor | None, labels: NDArray[Any], parts: NDArray[np.int8],
    targets: Tensor | None = None,
) -> Roster:  # fmt: skip
    """``targets`` are floats in a task without classes, whose ``labels`` say which are known."""
    marks = np.zeros(len(labels), np.int32) if features is None else marks_of(features)
    known = labels.astype(np.int32)
    if targets is not None and targets.is_floating_point():
        # A row's mark is of float32, which would miss a small change in a large number.
        digits = targets if targets.dim() == 2 else (targets + 0.0).view(torch.int16).view(-1, 4)
        known = np.where(known < 0, known, marks_of(digits) & np.int32(2**31 - 1))
    return Roster(keys_of(names), marks, known, parts)


def keys_of(names: Sequence[Any]) -> NDArray[np.int64]:
    """Distinct numbers. Vertices that share a name are told apart by their order."""
    if isinstance(names, range) and names.step == 1 and 0 <= names.start <= names.stop <= 10**18:
        return np.arange(names.start, names.stop, dtype=np.int64)
    keys = np.fromiter((_key(str(name)) for name in names), np.int64, len(names))
    calls.call("roster_distinguish", len(keys), keys)
    return keys


def _key(name: str) -> int:
    """7 and "7" are one vertex: a file's ids all become strings once one of them is a word."""
    if name.isdecimal() and len(name) <= 18 and str(int(name)) == name:
        return int(name)
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def marks_of(features: Tensor) -> NDArray[np.int32]:
    """A hash of each row, which is the same whether the matrix is dense or sparse."""
    x, ids, marks = features.float(), list[Any]([None, None]), np.empty(len(features), np.int32)
    if x.layout != torch.strided:
        x = x.to_sparse_csr()
        x, ids = x.values(), [t.long().numpy() for t in (x.crow_indices(), x.col_indices())]
    calls.call("roster_mark", *features.shape, x.numel(), x.contiguous().numpy(), *ids, marks)
    return marks


def carried_over(old: Roster, new: Roster, declared: bool, trusted: bool = False) -> Roster:
    """The roster with which a run goes on, given the data's own. It warns of what has changed.

    A vertex keeps the part that its name had, and one that had none takes the data's. ``declared``
    says that the data's split is stored in it, and not drawn for this run. ``trusted`` is the
    user's word that no name has passed to another vertex.
    """
    named = [roster for roster in (old, new) if len(roster.keys)]
    if len(named) < 2:
        before, now = old.labels, new.labels
        if len(before) != len(now) or ((before != now) & (before >= 0) & (now >= 0)).any():
            raise ValueError(
                "cannot resume: these shards, or the checkpoint's, have no vertex names, and the "
                "vertices or their labels differ. Resume on the data that the run had."
            )
        if named:
            warn(
                "these shards, or the checkpoint's, have no vertex names, so the split is matched "
                "by position. If the vertices were reordered, trained ones may be tested."
            )
        keys, marks = named[0][:2] if named else (np.arange(len(old.parts)), 0 * old.labels)
        old, new = (roster._replace(keys=keys, marks=marks) for roster in (old, new))
    # A stored roster may hold anything, and Go takes the types and the lengths on trust.
    given = [
        np.ascontiguousarray(array, dtype).reshape(len(roster.parts))
        for roster in (old, new)
        for array, dtype in zip(roster, _DTYPES, strict=True)
    ]
    sizes, counts = (len(old.parts), len(new.parts)), np.zeros(2 + len(_CHANGES), np.int64)
    carried = [np.empty(sum(sizes), dtype) for dtype in _DTYPES]
    calls.call("roster_carry", *sizes, *given, *carried, counts)
    length, trained, *changed = counts.tolist()
    changes = [f"{n:,} {text}" if n else "" for n, text in zip(changed, _CHANGES, strict=True)]
    for sign in () if trusted else filter(None, changes[:3]):
        raise ValueError(
            f"cannot resume: {sign}. If vertices were renamed or renumbered, trained ones would "
            "be tested: restore them, or start a new run. If not, pass "
            f"{option('same_vertices', True)}."
        )
    if not trained:
        raise ValueError("cannot resume: none of the checkpoint's training vertices has a label")
    for change in filter(None, changes[3:] if declared else changes[3:-1]):
        warn(change)
    roster = Roster._make(array[:length] for array in carried)
    return roster if named else roster._replace(keys=roster.keys[:0], marks=roster.marks[:0])
