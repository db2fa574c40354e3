"""The public gather and scatter, and the softmax over an index."""

import math

import torch
from torch import Tensor

from .._native.torch_internals import in_forward_ad, is_intercepted, is_learned
from .._ops.checks import DTYPES, check_device
from .._sparse import Incidences, arrays
from .._sparse.incidences import PAIRS
from .._sparse.pairs import check_ids, listed_if_new, pairs_of, rows_for
from .aggregate import REDUCTIONS
from .checks import checked_choice
from .precision import narrowed, widened
from .sparse import Factor, normalised, product, weighted


def aggregate(
    x: Tensor,
    source: Tensor,
    target: Tensor,
    size: int | None = None,
    reduce: str = "sum",
    weight: Tensor | None = None,
) -> Tensor:
    """Sends ``weight[k] * x[source[k]]`` to row ``target[k]``, and reduces what each row gets.

    It equals ``scatter(x[source] * weight, target)``, but makes no row for each pair, and plans
    the sums of indices that come again.

    Args:
        x: The senders' rows, of any trailing shape.
        source: An int64 or int32 vector of rows of ``x``, in any order, repeats allowed.
        target: As many rows of the result.
        size: The rows of the result. By default, enough for the largest target.
        reduce: ``"sum"``, ``"mean"``, ``"max"`` or ``"min"``. A row that gets nothing is 0. A mean
            divides by the number of pairs. Equal extremes share the gradient.
        weight: One for each pair, or for each pair and head: for an ``x`` of shape
            (senders, heads, columns), it is (pairs,) or (pairs, heads). It may need a gradient.

    Returns:
        A tensor of shape ``(size, *x.shape[1:])``, with the dtype of ``x``.

    Example:
        >>> vertex, edge = hyperedge_index
        >>> means = rhgnn.aggregate(x, vertex, edge, reduce="mean")
        >>> y = rhgnn.aggregate(means, edge, vertex, len(x), weight=attention)
    """
    _check_rows(x, "x")
    check_ids(source, "source")
    _check_index(target, "target", x)
    if source.shape != target.shape:
        raise ValueError(f"{len(source)} sources cannot be paired with {len(target)} targets")
    if not (source.is_cpu and target.is_cpu) and source.device != target.device:
        raise ValueError(f"source is on device {source.device}, but target is on {target.device}")
    checked_choice(reduce, "reduce", REDUCTIONS)
    weight = None if weight is None else _by_head(weight, x, source.shape[0])
    is_sum = reduce in ("sum", "mean") and x.is_cpu
    pairs, shape = _pairs(source, target, x.shape[0], size, is_sum), x.shape[1:]
    rows = x.reshape(x.shape[0], math.prod(shape))
    if (
        weight is not None and weight.shape[1] == 1 and reduce == "sum"
        and pairs.forms is not None and not is_learned(weight)
    ):  # fmt: skip
        y = narrowed(product(widened(rows), [Factor(pairs, weight[:, 0])]), x)
    else:
        y = weighted(rows, pairs, weight, reduce)
    return y if x.dim() == 2 else y.view(pairs.num_e, *shape)


def softmax(scores: Tensor, index: Tensor, size: int | None = None) -> Tensor:
    """Normalises the scores that have the same ``index``, as attention does for each receiver.

    Args:
        scores: One row for each entry of ``index``. Each further element, or head, is normalised
            by itself.
        index: An int64 or int32 vector of groups, in any order.
        size: The number of groups. Giving it saves a pass over ``index``, and a wait on a GPU.

    Example:
        >>> attention = rhgnn.softmax(scores, vertex, len(x))  # scores is (pairs, heads)
    """
    _check_rows(scores, "scores")
    _check_index(index, "index", scores)
    if scores.shape[0] != index.shape[0]:
        raise ValueError(f"scores has {scores.shape[0]} rows, but index has {index.shape[0]}")
    rows = widened(scores).reshape(scores.shape[0], math.prod(scores.shape[1:]))
    # Only the receivers matter, so each group is its own sender.
    size = rows_for(index) if size is None else size
    pairs = _pairs(index, index, size, size, False)
    return narrowed(normalised(rows, pairs), scores).view(scores.shape)


def _pairs(
    source: Tensor, target: Tensor, senders: int, size: int | None, may_list: bool
) -> Incidences:
    """Traced code must hand the ids to the ops as tensors, and not as what they hold now."""
    is_compiling = torch.compiler.is_compiling()
    if size is not None and not is_compiling:
        size = arrays.count(size, "size")
    if is_compiling or is_intercepted() or in_forward_ad():
        size = rows_for(target) if size is None else size
        return Incidences(PAIRS, senders, size, source, edges=target)
    ends = source, target, senders, size
    return (may_list and listed_if_new(*ends)) or pairs_of(*ends)


def _check_rows(x: Tensor, name: str) -> None:
    if not isinstance(x, Tensor) or x.dtype not in DTYPES or x.layout != torch.strided:
        kind = x.type() if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"{name} must be a dense floating-point tensor, not {kind}")
    if x.dim() == 0:
        raise ValueError(f"{name} must have rows, but is a single number")


def _check_index(ids: Tensor, name: str, x: Tensor) -> None:
    check_ids(ids, name)
    if not ids.is_cpu:
        check_device(ids, x, name)


def _by_head(weight: Tensor, x: Tensor, count: int) -> Tensor:
    """The weights as (pairs, heads), where the heads are x's next dimensions."""
    _check_rows(weight, "weight")
    check_device(weight, x, "weight")
    heads = list(weight.shape[1:])
    while heads and heads[-1] == 1:
        heads.pop()
    if weight.shape[0] != count or heads != list(x.shape[1 : 1 + len(heads)]):
        raise ValueError(
            f"weight has shape {tuple(weight.shape)}, but needs a row for each of the {count} "
            f"pairs, and after that only the leading dimensions of {tuple(x.shape[1:])}"
        )
    weight = weight.reshape(count, math.prod(heads))
    # With no heads there is nothing to weigh.
    return weight if weight.shape[1] else weight.sum(1, keepdim=True)
