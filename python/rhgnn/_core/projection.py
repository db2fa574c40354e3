"""A linear layer's product: sparse where the features allow, and into reused memory."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from .._native import tracing
from .._native.abi import LayerSpec
from .._native.torch_internals import is_transformed, is_wrapper, may_be_repeated
from .._ops import project as ops
from .._ops.activate import draw_seed, drop_entries
from .._ops.backends import choice, compressed
from .._ops.backends.cpu import CPU
from .._ops.backends.cuda import Cuda
from .._ops.backends.dropout import seed_value
from .._ops.checks import check_device
from .._ops.definition import is_direct
from .._ops.placement import most_entries
from .._ops.reduce import segment_sum
from .._sparse import entries
from .config import settings
from .epilogue import activated, drop, rate_of
from .modules import is_stock, is_stock_linear
from .precision import FULL_PRECISION, is_autocast, narrowed, widened, without_autocast
from .sharded import Sharded
from .sparse import Factor

# From this many output elements, reusing memory saves more than another op costs.
_REUSE_FROM = 1 << 17


def is_constant(x: Tensor) -> bool:
    """Whether x is input data. Under checkpointing, which hides requires_grad, nothing is."""
    return not x.requires_grad and (torch.compiler.is_compiling() or not may_be_repeated())


def dense_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        torch.compiler.is_compiling()
        or x.shape[0] * max(weight.shape) < _REUSE_FROM
        or not x.is_cpu
    ):
        return torch.nn.functional.linear(x, weight, bias)
    return ops.project(x, weight, None, bias)


def multipliable(x: Tensor) -> Tensor:
    """A sparse matrix in one of the two layouts that products take."""
    if x.dense_dim():
        return x.to_dense().to_sparse()
    return x if x.layout in (torch.sparse_coo, torch.sparse_csr) else x.to_sparse()


def _biased(product: Tensor, bias: Tensor | None) -> Tensor:
    return product if bias is None else product.add_(bias)


def _fits(weight: Tensor, bias: Tensor | None) -> bool:
    return bias is None or (bias.shape == weight.shape[:1] and bias.dtype == weight.dtype)


def sparse_multiplier(
    x: Tensor, weight: Tensor
) -> Callable[[Tensor, Tensor | None], Tensor] | None:
    """What multiplies x by a weight like this and adds a bias, if a sparse product pays."""
    if isinstance(x, Sharded):
        return partial(torch.nn.functional.linear, x)
    if x.layout != torch.strided and x.requires_grad:
        if x.is_cpu:
            return lambda weight, bias: _biased(torch.nn.functional.linear(x, weight), bias)
        return lambda weight, bias: _biased(torch.mm(multipliable(x), weight.t()), bias)
    is_compiling = torch.compiler.is_compiling()
    if x.layout != torch.strided:
        x = multipliable(x)
    elif not is_constant(x) or weight.shape[1] < compressed.NARROWEST:
        return None
    elif is_compiling and (not x.is_cpu or weight.shape[1] <= 2 * weight.shape[0]):
        # Only the op can see whether x is mostly zeros, and by then the projection has been placed
        # first. That is the right place in any case only if the features are wide.
        return None
    elif not is_compiling and (is_transformed() or is_wrapper(x) or is_wrapper(weight)):
        return None  # the compressed rows hang on a tensor's storage, which these tensors lack
    elif not x.is_cpu and not _pays_on_device(x, weight):
        return None
    token = ops.compress(x)
    read = None if is_compiling or not x.is_cpu else choice.backend_for(x).features
    if read and compressed.features_of(x, token, read) is None:
        return None
    return lambda weight, bias: ops.project(x, weight, token, bias)


def _pays_on_device(x: Tensor, weight: Tensor) -> bool:
    most = most_entries(LayerSpec(len(x), in_width=x.shape[1], out_width=len(weight)))
    may_pay = most > 0 and x.dtype != torch.float64 and not tracing.varies(x)
    return may_pay and entries.is_worth_reading(x, weight, most)


def zeros_times(x: Tensor) -> Tensor:
    """What a row of zeros times x gives: NaN in each column that has a NaN or an infinity.

    Added to a product that skips zeros, it spreads those both ways with no check on the host.
    """
    return x.mean(0) * 0


def project_entries(features: Factor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.linear`` of the matrix with these entries. It looks nothing up, and so never waits."""
    pairs, values = features
    assert values is not None
    # By way of a vector, the weight's gradient comes back contiguous.
    rows = widened(weight).flatten().view(weight.shape).t()
    (structure, to_edges), zeros = pairs.as_hop(), zeros_times(rows)
    column = values.to(rows.dtype).unsqueeze(1)
    z = segment_sum(rows.contiguous(), column, None, to_edges, structure)
    return narrowed(z.add_(zeros if bias is None else zeros + bias), weight)


def projected(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.linear``, as a sparse product where that pays."""
    if bias is not None and not _fits(weight, bias):
        return projected(x, weight, None).add_(bias)
    times = sparse_multiplier(x, weight)
    return dense_product(x, weight, bias) if times is None else times(weight, bias)


def usable_weight(linear: nn.Module, x: Tensor) -> Tensor | None:
    """The weight, if our own product may stand in for ``linear(x)``. It raises if neither runs."""
    if not (settings.fuse and is_stock_linear(linear)):
        return None
    weight, dtype = linear.weight, x.dtype
    assert isinstance(weight, Tensor)
    check_device(weight, x, "the layer")
    if is_autocast(x):
        return None
    if dtype != weight.dtype:
        raise TypeError(f"the features have dtype {dtype}, but the layer has {weight.dtype}")
    if x.shape[1] != weight.shape[1]:
        raise ValueError(
            f"the features have {x.shape[1]} columns, but the layer takes {weight.shape[1]}"
        )
    return weight if dtype in FULL_PRECISION else None


def can_project(linear: nn.Module, x: Tensor) -> bool:
    return usable_weight(linear, x) is not None


def project(linear: nn.Linear, x: Tensor) -> Tensor:
    """``linear(x)``."""
    if can_project(linear, x):
        return projected(x, linear.weight, linear.bias)
    if x.layout == torch.strided or x.dtype == torch.float64:
        return linear(x)
    if not (settings.fuse and is_stock_linear(linear)):
        return linear(x)
    # Torch lacks some of the sparse products in half precision.
    dtype = torch.get_autocast_dtype(x.device.type) if is_autocast(x) else x.dtype
    if x.is_cpu or x.requires_grad or choice.kernels_for(x) is None:
        x = x.float()
    bias = None if linear.bias is None else linear.bias.to(x.dtype)
    with without_autocast(x):
        return projected(x, linear.weight.to(x.dtype), bias).to(dtype)


def project_dropped(linear: nn.Linear, dropout: nn.Module, x: Tensor) -> Tensor:
    """``linear(dropout(x))``, for a model's input. Only its non-zeros are drawn for."""
    rate = rate_of(dropout) if is_stock(dropout, nn.Dropout) else 0.0
    is_dense = rate > 0 and x.layout == torch.strided and x.shape[1] >= compressed.NARROWEST
    # A GPU's route is made of ops, which a replay can record.
    is_eager = is_direct(x) or (tracing.local.tracer is not None and not x.is_cpu)
    is_input = is_dense and is_eager and is_constant(x) and can_project(linear, x)
    if not (is_input and (x.is_cpu or _pays_on_device(x, linear.weight))):
        return project(linear, drop(dropout, x))
    seed, backend = draw_seed(rate, x), choice.backend_for(x)
    if backend is CPU and (features := CPU.features(x, rate, seed_value(seed, rate, x))):
        token = compressed.token_for(matrix := features.as_coo(x), features)
        return ops.project(matrix, linear.weight, token, linear.bias)
    if isinstance(backend, Cuda) and (found := entries.entries_of(x)) and found.unchecked is None:
        values = drop_entries(found.values, rate, seed, found.pairs)
        return project_entries(Factor(found.pairs, values), linear.weight, linear.bias)
    return project(linear, activated(x, False, rate, seed))


def _head_dots(z: Tensor, vectors: Tensor) -> Tensor:
    return (widened(z).unflatten(1, vectors.shape) * vectors).sum(2)


def _folded(linear: nn.Linear, x: Tensor, vectors: Tensor) -> Tensor | None:
    """The weight with the vectors folded in, which leaves a product only ``heads`` wide."""
    if not can_project(linear, x) or linear.bias is not None:
        return None
    return (vectors.unsqueeze(1) @ linear.weight.unflatten(0, vectors.shape)).squeeze(1)


def head_scores(linear: nn.Linear, x: Tensor, vectors: Tensor) -> Tensor:
    """Each head's part of ``linear(x)`` times that head's vector, as (rows, heads)."""
    folded = _folded(linear, x, vectors)
    return _head_dots(project(linear, x), vectors) if folded is None else projected(x, folded, None)


def project_with_scores(
    value: nn.Linear, key: nn.Linear, x: Tensor, vectors: Tensor
) -> tuple[Tensor, Tensor]:
    """``value(x)`` and ``head_scores(key, x, vectors)``, with one scan of x for its zeros."""
    folded = _folded(key, x, vectors)
    if folded is None or not can_project(value, x) or not _fits(value.weight, value.bias):
        z = project(value, x)
        return z, _head_dots(z, vectors) if key is value else head_scores(key, x, vectors)
    times = sparse_multiplier(x, value.weight) or partial(dense_product, x)
    return times(value.weight, value.bias), times(folded, None)
