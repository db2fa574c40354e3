"""Checks on the index of a gather or a scatter, and whether capturing it would pay."""

import collections
from typing import Any

import torch
from torch import Tensor

from .._native import tracing
from .._sparse import Incidences, cache
from .._sparse.pairs import listed, pairs_of
from .rules import rule
from .session import UNSEEN, Session, is_plain, may_read

# With fewer elements than this in the gathered rows, torch is as quick as a call of ours.
SMALLEST = 1 << 14
# From this many, capture pays even in a step that cannot be replayed, as its index is new.
PAYS_AT_ONCE = 1 << 19
# A model's first step takes its indices to be constant, if torch would move rows this wide.
_WIDE = 32
# An index that comes again only after more steps counts as new, as an epoch's mini-batches do.
_STEPS, _USES_PER_STEP = 8, 32


def is_index(index: Any, device: torch.device) -> bool:
    return (
        is_plain(index) and index.dim() == 1 and index.layout == torch.strided
        and index.dtype in (torch.int64, torch.int32) and index.device == device
    )  # fmt: skip


def is_reused(session: Session, index: Tensor, steps: int = 1) -> bool:
    """Whether an index like this one came in so many of the last steps, or often in this one."""
    if tracing.varies(index):
        return False
    seen, sample = session.habits.indices, cache.sample_of(index)
    if (uses := seen.get(session.number)) is None:
        uses = collections.Counter()
        seen = session.habits.indices = dict([*seen.items()][-_STEPS:]) | {session.number: uses}
    uses[sample] += 1
    return uses[sample] > _USES_PER_STEP or sum(sample in each for each in seen.values()) > steps


def for_sums(
    session: Session, source: Tensor | None, target: Tensor, senders: int, receivers: int
) -> Incidences:
    """The pairs, for sums and dot products. Only those that come again are sorted and kept."""
    given = (ids for ids in (source, target) if ids is not None)
    is_kept = not target.is_cpu or all([is_reused(session, ids) for ids in given])  # noqa: C419
    return (pairs_of if is_kept else listed)(source, target, senders, receivers)


def why_not(session: Session, index: Tensor, width: int, is_reused: bool) -> str | None:
    """Why torch should move rows of this width by this index, if it should."""
    if (elements := index.shape[0] * width) < SMALLEST:
        return "it is too small to gain"
    if not index.is_cpu:
        return None if is_reused else UNSEEN
    # Once one index is new, the step will not be replayed, whatever the others are.
    is_steady = is_reused and not session.is_undecided
    is_first_step = len(session.habits.indices) == 1 and width >= _WIDE
    if is_steady or is_first_step or elements >= PAYS_AT_ONCE:
        return None
    if len(session.habits.indices) == 2 and not is_reused:
        session.habits.aggregates = False  # the first step was wrong
    return UNSEEN


def why_not_real(session: Session, index: Tensor, rows: Any) -> str | None:
    """``why_not``, for a scatter of rows that no lazy gather has made."""
    recurs = rows.numel() >= SMALLEST and is_reused(session, index)
    return why_not(session, index, rows.shape[1:].numel(), recurs)


def is_within(index: Tensor, size: int) -> bool:
    least, most = index.aminmax()
    return int(least) >= 0 and int(most) < size


def same(a: Tensor | None, b: Tensor | None) -> bool:
    if a is None or b is None or a is b:
        return a is b
    return may_read(a) and may_read(b) and a.dtype == b.dtype and torch.equal(a, b)


def by_row(index: Any, shape: torch.Size) -> Tensor | None:
    """The 1-D index that ``gather`` or ``scatter`` was given once for every column, if it was."""
    if not is_plain(index) or index.shape[1:] != shape[1:] or index.dtype != torch.int64:
        return None
    if index.numel() < SMALLEST or index.layout != torch.strided:
        return None
    first = index[(slice(None), *[0] * (index.dim() - 1))]
    if all(
        size == 1 or step == 0 for size, step in zip(shape[1:], index.stride()[1:], strict=True)
    ):
        return first
    column = first.view(-1, *[1] * (index.dim() - 1))
    return first if may_read(index) and torch.equal(index, column.expand_as(index)) else None


@rule("max", "min", "amax", "amin")
def _extreme(session: Session, input: Any) -> Tensor | None:
    """The extremes of an expanded index, which ``torch_scatter`` takes to size each result."""
    if not is_plain(input) or input.is_floating_point() or input.layout != torch.strided:
        return None
    if 0 not in (steps := input.stride()):
        return None
    return session.call.func(input[tuple(slice(None if step else 1) for step in steps)])
