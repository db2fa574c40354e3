"""The calls of torch's that run on sharded rows."""

import math
import re
from typing import Any

import torch
from torch import Tensor

from .._core.epilogue import activated
from .._native.torch_internals import leaves, map_leaves, pointwise_names, without_torch_function
from .._ops.activate import draw_seed
from ._columns import product
from ._rows import Rows, laid_out, miniature, outline, part, require, rule

# Torch draws a mask in one piece. No rank is asked to hold one of more elements than this.
_LARGEST_MASK = 1 << 26
_BY_IDS = "only one tensor of ids can pick some of them"
_USUAL_DIM = {"stack": 0, "cosine_similarity": 1, "topk": -1, "sort": -1, "argsort": -1}


def _broadcast(x: Rows, func: Any, args: Any, kwargs: Any) -> Any:
    """The call on this rank's part of each operand, with their last dimensions aligned."""
    back = x.axis - x.dim()
    args, kwargs = map_leaves(
        Tensor, lambda t: part(t, x.rows, back if t.dim() >= -back else None), (args, kwargs)
    )
    return func(*args, **kwargs)


@rule(" ".join(pointwise_names()))
@rule("""where masked_fill masked_fill_ zero_ fill_ copy_ clone detach data cpu to_dense contiguous
float double long int bool requires_grad_ zeros_like ones_like empty_like full_like conj relu6 elu
elu_ leaky_relu leaky_relu_ selu celu gelu silu mish softplus hardtanh hardswish log_sigmoid""")
def _pointwise(func: Any, *args: Any, **kwargs: Any) -> Tensor:
    name, x = func.__name__, next(t for t in leaves((args, kwargs)) if isinstance(t, Rows))
    edits = re.fullmatch("__i(?!nvert).*|[^_].*_", name)  # as __iadd__ and add_ do
    require(not edits or x is args[0], "it writes into a whole tensor")
    require(name != "where" or len(args) > 1)
    y = map_leaves(Tensor, lambda y: x.like(y, x.axis - x.dim()), _broadcast(x, func, args, kwargs))
    if name == "__set__":  # The new data brings its strides.
        with without_torch_function():
            return func(x, Rows(x.local, x.rows, x.axis, args[1].stride()))
    return y if edits else laid_out(y, func, args, kwargs, miniature)


@rule("new_zeros new_ones new_full new_tensor layout is_sparse requires_grad is_leaf grad_fn")
@rule("retains_grad")
def _local(func: Any, x: Rows, *args: Any, **kwargs: Any) -> Any:
    return func(x.local, *args, **kwargs)


@rule("to type_as")
def _cast(func: Any, *args: Any, **kwargs: Any) -> Tensor:
    own, options = map_leaves(Rows, lambda t: t.local, (args, kwargs))
    y, x = func(*own, **options), args[0]
    return laid_out(x.like(y), func, args, kwargs, miniature) if isinstance(x, Rows) else y


@rule("view reshape flatten unflatten squeeze unsqueeze expand expand_as view_as repeat")
def _reshaped(func: Any, x: Any, *args: Any, **kwargs: Any) -> Tensor:
    require(torch.dtype not in map(type, args))
    func = Tensor.reshape if func.__name__ == "view" else func  # Ranks may differ in their strides.
    outlines = map_leaves(Rows, outline, (x, *args))
    whole, expands = func(*outlines, **kwargs), func.__name__.startswith(("expand", "repeat"))
    if not isinstance(x, Rows):
        return whole
    before, last = math.prod(x.shape[: x.axis]), x.axis + len(shape := [*whole.shape]) - x.dim()
    axes = [last] if expands else [i for i in range(len(shape)) if math.prod(shape[:i]) == before]
    require(axes := [i for i in axes if shape[i] == x.rows.total])
    if func.__name__ == "repeat":
        return _pointwise(func, x, *args, **kwargs)
    shape[axes[0]] = len(x.rows.ids)
    y = x.like(x.local.expand(shape) if expands else x.local.reshape(shape), axes[0])
    return laid_out(y, func, (x, *args), kwargs, outline, permutes=expands)


@rule("t T transpose permute chunk split unbind __getitem__")
def _viewed(func: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """The rows are wherever the one stride that is not zero ends up."""
    if func.__name__ == "__getitem__":
        keys = args[0] if type(args[0]) is tuple else args
        if len(keys) == 1 and isinstance(keys[0], Tensor):
            y = _looked_up(x, keys[0], wraps=True)
            return laid_out(y, lambda x, ids: x[ids.zero_()], (x, keys[0]), {}, miniature)
        is_view = all(k is None or k is ... or type(k) in (int, slice) for k in leaves(args))
        require(is_view and list not in map(type, leaves(args, lambda k: type(k) is list)), _BY_IDS)
    strides = [2 * (axis == x.axis) for axis in range(x.dim())]
    whole = leaves(func(torch.empty_strided(x.shape, strides, device="meta"), *args, **kwargs))[0]
    axes = [i for i, n in enumerate(whole.shape) if (n, whole.stride(i)) == (x.rows.total, 2)]
    require(axes, _BY_IDS)
    # A new dimension in front of a single row has that row's size and stride too.
    y = map_leaves(Tensor, lambda y: x.like(y, axes[-1]), func(x.local, *args, **kwargs))
    return laid_out(y, func, (x, *args), kwargs, outline, permutes=True)


def _looked_up(table: Any, ids: Tensor, dim: int = 0, wraps: bool = False) -> Rows:
    """``table[ids]``. Each row goes only to the rank that holds that row of the result."""
    is_ids = ids.dim() and ids.dtype in (torch.int32, torch.int64)
    require(is_ids and not getattr(table, "axis", 0) and dim in (0, -table.dim()), _BY_IDS)
    require(wraps or (ids >= 0).all(), "an id is negative")
    if not isinstance(ids, Rows):
        rows = table.rows if len(ids) == len(table) else table.rows.even(len(ids))
        ids = Rows(part(ids, rows), rows)
    if isinstance(table, Rows):
        return ids.like(table.rows.take(table.local, ids.local))
    return ids.like(part(table, ids.rows, None)[ids.local].contiguous())


@rule("__setitem__")
def _masked(_: Any, x: Tensor, mask: Any, value: Any) -> None:
    is_mask = isinstance(mask, Tensor) and (mask.dtype, mask.shape) == (torch.bool, x.shape)
    require(is_mask and isinstance(value, int | float), "only x[mask] = number is sharded")
    x.masked_fill_(mask, value)


@rule("embedding")
def _embedded(func: Any, ids: Tensor, weight: Tensor, padding_idx: Any, **options: Any) -> Tensor:
    is_plain = padding_idx is None and not (options["max_norm"] or options["scale_grad_by_freq"])
    require(is_plain, "it has a padding_idx, a max_norm or scale_grad_by_freq")
    return _looked_up(weight, ids)


@rule("""sum mean var std amax amin max min argmax argmin logsumexp any all norm linalg_vector_norm
softmax log_softmax cumsum cumprod prod median sort argsort topk glu cosine_similarity normalize cat
concat stack""")
def _along(func: Any, *args: Any, **kwargs: Any) -> Any:
    """A call along some dimensions. It may include the rows only if a sum over them gives it."""
    name, x = func.__name__, next(t for t in leaves((args, kwargs)) if isinstance(t, Rows))
    place, stacks = 1 + name.endswith(("norm", "topk", "similarity")), name == "stack"
    named = kwargs.get("dim", kwargs.get("axis", _USUAL_DIM.get(name)))
    if isinstance(dim := (*args[place:], named)[0], Tensor) and name in ("max", "min"):
        return _pointwise(func, *args, **kwargs)
    require(all(t.dim() <= x.dim() for t in leaves((args, kwargs)) if isinstance(t, Tensor)))
    dims = [int(d) % (x.dim() + stacks) for d in leaves(dim) if not isinstance(d, bool | None)]
    if not dims and (dim is None or name not in ("any", "all")):  # These two take () as no dims.
        dims = list(range(x.dim()))
    if stacks or x.axis not in dims:
        y = _broadcast(x, func, args, kwargs)
        shift = dims[0] <= x.axis if stacks else -sum(d < x.axis for d in dims)
        y = map_leaves(Tensor, lambda y: x.like(y, x.axis + shift * (y.dim() != x.dim())), y)
        return laid_out(y, func, args, kwargs, outline if name in ("topk", "glu") else miniature)
    if name == "mean":
        return torch.sum(*args, **kwargs) / math.prod(x.shape[d] for d in dims)
    if name == "sum":
        return x.rows.summed(_broadcast(x, func, args, kwargs))
    if name in ("any", "all"):
        votes = x.rows.summed((own := _broadcast(x, func, args, kwargs)).long())
        return (votes >= (1 if name == "any" else x.rows.world.size)).to(own.dtype)
    order = args[1] if len(args) > 1 else kwargs.get("p", kwargs.get("ord", 2))
    require(name.endswith("norm") and order in (2, "fro"))
    squares = x.rows.summed(_broadcast(x, func, args, kwargs).square())
    return squares.masked_fill(squares == 0, 0).sqrt()  # A norm of 0 has the gradient 0.


def _contracted(call: Any, operands: Any, inputs: list[str], output: str) -> Tensor:
    """A product whose dimensions have letters, as in einsum."""
    pairs = list(zip(operands, inputs, strict=True))
    x, row = next((t, letters[t.axis]) for t, letters in pairs if isinstance(t, Rows))
    for t, letters in pairs:  # A whole operator, as in G @ h, would give every rank a whole matrix.
        require(letters.count(row) <= (row in output or isinstance(t, Rows)))
    y = call(*(part(t, x.rows, s.index(row) if row in s else None) for t, s in pairs))
    return x.like(y, output.index(row)) if row in output else x.rows.summed(y)


@rule("matmul __matmul__ mm bmm")
def _matmul(func: Any, a: Tensor, b: Tensor) -> Tensor:
    first, second = "abcdefghik"[-a.dim() :], "abcdefghkj"[-b.dim() :] if b.dim() > 1 else "k"
    return _contracted(func, (a, b), [first, second], "".join(sorted({*first, *second} - {"k"})))


@rule("einsum")
def _einsum(func: Any, equation: str, *operands: Any) -> Tensor:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    require(arrow and "." not in equation, "its equation does not name every dimension")
    y = _contracted(lambda *parts: func(equation, *parts), operands, inputs.split(","), output)
    return laid_out(y, func, (equation, *operands), {}, outline, permutes=True)


@rule("linear")
def _linear(func: Any, x: Any, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not isinstance(x, Rows) or (x.dim(), x.axis, weight.dim()) != (2, 0, 2):
        y = x @ weight.t()
    elif isinstance(weight, Rows) and x.layout != torch.strided:  # it has a column for each vertex
        entries = x.local.to_sparse().coalesce()
        (rows, columns), values = entries.indices(), entries.values().unsqueeze(1)
        terms = values * weight.rows.take(part(weight, weight.rows, 1).t(), columns)
        y = x.like(terms.new_zeros(len(entries), len(weight)).index_add_(0, rows, terms))
    else:  # A dense x reads all of such a weight's columns.
        weight = weight.full_tensor() if isinstance(weight, Rows) and weight.axis else weight
        y = x.like(product(x.local, part(weight, x.rows, None)))
    return y if bias is None else y.add_(bias)


@rule("layer_norm rms_norm group_norm prelu")
def _by_sample(func: Any, x: Any, *args: Any, **kwargs: Any) -> Tensor:
    spanned = len(args[0]) if isinstance(args[0], list | tuple) else 0
    require(isinstance(x, Rows) and not x.axis and spanned < x.dim())
    own, options = map_leaves(Tensor, lambda t: part(t, x.rows, None), (args, kwargs))
    y = x.like(func(x.local, *own, **options))
    if func.__name__ == "group_norm":  # Its parameters have no say in the order.
        return laid_out(y, func, (x, 1), {}, miniature)
    return laid_out(y, func, (x, *args), kwargs, outline)


@rule("batch_norm")
def _batch_norm(
    _: Any, x: Any, running_mean: Any, running_var: Any, weight: Tensor | None,
    bias: Tensor | None, training: bool, momentum: float, eps: float,
) -> Tensor:  # fmt: skip
    require(isinstance(x, Rows) and (x.dim(), x.axis) == (2, 0), "they are not a matrix's rows")
    if not training:
        x, variance = x - running_mean, running_var
    elif len(x) < 2:
        raise ValueError(f"batch norm needs at least 2 rows to train, not {len(x)}")
    else:
        variance = (x := x - (mean := x.mean(0))).square().mean(0)
        if running_mean is not None:
            running_mean.lerp_(mean.detach(), momentum)
            running_var.lerp_(variance.detach() * len(x) / (len(x) - 1), momentum)
    scale = (variance + eps).rsqrt()
    x = x * (scale if weight is None else scale * weight)
    return (x if bias is None else x.add_(bias)).contiguous()


@rule("dropout")
def _dropout(func: Any, x: Rows, p: float, training: bool = True, inplace: bool = False) -> Tensor:
    if not training or p == 0:
        return x
    if x.layout != torch.strided:
        y = x.local.to_sparse().coalesce().clone()
        func(Rows(y.values(), x.rows.entries(y.indices()[0])), p, True, True)
        return x.like(y)
    if x.numel() <= _LARGEST_MASK or x.axis:  # Torch draws in the order of memory.
        ones = torch.ones_like(outline(x), dtype=x.dtype, device=x.device)
        mask = func(ones, p, True, *[True] * inplace)
    else:
        ones = x.local.new_ones(len(x.local), x.numel() // len(x))
        mask = x.like(activated(ones, False, p, draw_seed(p), x.rows.ids).view_as(x.local))
    return x.mul_(mask) if inplace else x * mask


@rule("rand_like randn_like")
def _drawn(func: Any, x: Rows, **kwargs: Any) -> Tensor:
    whole = func(torch.empty_like(outline(x), dtype=x.dtype, device=x.device), **kwargs)
    return Rows(part(whole, x.rows, x.axis), x.rows, x.axis, whole.stride()).clone()  # to reorder


rule("index_select")(lambda _, input, dim, index: _looked_up(input, index, dim))
