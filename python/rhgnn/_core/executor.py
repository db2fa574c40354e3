"""Runs a Step in the memory of one device: as a bound layer where it can, or else as ops."""

from typing import Any

import torch
from torch import Tensor, nn

from .._native.torch_internals import describe_call, describe_modules, traced_size
from .._ops.activate import draw_seed
from .._ops.backends import choice, compressed
from .._ops.backends.cpu import CPU
from .._ops.backends.cuda import Cuda
from .._ops.backends.products import suits_go
from .._ops.checks import check_factor
from .._ops.layer import Layer, keep_bound
from .._ops.map import propagate, propagate_epilogue
from .._ops.placement import lay_out, place_by_sizes
from .._sparse import Incidences, maps
from .._sparse.incidences import LISTED, SORTED
from .aggregate import linear as mapped
from .checks import check_features
from .config import settings
from .epilogue import NO_EPILOGUE, Epilogue
from .modules import MUST_BE_CALLED
from .precision import dense, narrowed, summable, widened
from .projection import (
    dense_product,
    is_constant,
    multipliable,
    project,
    sparse_multiplier,
    usable_weight,
)
from .reuse import strategy_bits
from .sharded import Sharded
from .step import Step

# Below this share of active vertices, separate passes leave the others out.
_COMPACT_BELOW = 0.85


def run(step: Step, x: Tensor, structure: Incidences) -> Tensor:
    if structure.kind in (SORTED, LISTED) or structure.is_sharded:
        return _run_unplanned(step, x, structure)
    code, linear, bias, own, epilogue = step
    if not isinstance(x, Tensor):
        check_features(x, structure.num_v, "vertices")
    planned = code | strategy_bits(structure, code, x.is_cpu)
    if own is None and settings.fuse and not torch.compiler.is_compiling():
        y = _run_bound(step, planned, x, structure)
        if y is not None:
            return y
    if isinstance(x, Sharded):  # The hop's error will say that these are not its hyperedges.
        return _run_unplanned(step, x, structure)
    check_features(x, structure.num_v, "vertices")
    weight = usable_weight(linear, x) if own is None else None
    if weight is not None and (bias is None or linear.bias is None):
        bias, bias_map = (linear.bias, code) if bias is None else (bias, 0)
        return _convolve(x, weight, bias, planned, bias_map, epilogue, structure)
    z, residual = project(linear, x), None
    if own is not None:
        residual = z if not isinstance(own, Tensor) and own == 1 else own * z
    return _aggregate(structure, z, planned, epilogue, bias, residual)


def _run_bound(step: Step, code: int, x: Tensor, structure: Incidences) -> Tensor | None:
    """The step's output, or None if no bound layer can give it.

    The guard is read afresh in every call, and holds all that ``_bind`` and the layer decide by.
    The hypergraph's part of it is the graph, which an edit or a fork replaces.
    """
    _, linear, bias, _, epilogue = step
    modules = describe_modules((linear, *epilogue), MUST_BE_CALLED)
    # Reading a weight that has a parametrisation, which is a submodule, would run that.
    if not modules[0] or modules[0][2]:
        return None
    weight, inner = getattr(linear, "weight", None), getattr(linear, "bias", None)
    if not isinstance(weight, Tensor) or (bias is not None and inner is not None):
        return None
    bias, bias_map = (inner, step.code) if bias is None else (bias, 0)
    if (described := describe_call((x, weight, bias))) is None:
        return None
    dropout: Any = epilogue.dropout
    drops = modules[3] and modules[3][1] is nn.Dropout.forward
    rate = (float(dropout.p), dropout.training) if drops else None
    guard = code, bias_map, modules, described, rate, choice.backend_for(x)
    graph = structure.graph()
    if (bound := graph.layers.get(guard)) is None:
        bound = keep_bound(graph, guard, _bind(step, guard, x, bias, structure))
    layer, is_whole = bound
    if layer is None:
        return None
    x = x if x.layout is torch.strided else multipliable(x)
    y = layer.apply(x, weight, bias, structure, graph)
    return y if y is None or is_whole else epilogue.split()[2].apply_modules(y)


def _bind(
    step: Step, guard: tuple[Any, ...], x: Tensor, bias: Tensor | None, structure: Incidences
) -> tuple[Layer | None, bool]:
    """Checks a call, and binds its layer if it can. Says too whether that is the whole epilogue."""
    check_features(x, structure.num_v, "vertices")
    code, bias_map, _, (is_repeated, *_), _, backend = guard
    weight, graph = usable_weight(step.projection, x), structure.graph()
    kernels = backend if isinstance(backend, Cuda) else None
    if weight is None or weight.layout != torch.strided or not (kernels or backend is CPU):
        return None, False
    # A checkpoint's two passes differ in grad mode, and must make the same choices.
    varies, (out_width, in_width) = x.requires_grad or is_repeated, weight.shape
    compressible = not varies and in_width >= compressed.NARROWEST
    takes_dense = kernels or compressible or suits_go(weight.numel())
    takes_x = takes_dense if x.layout == torch.strided else not x.requires_grad
    if not (takes_x and code & maps.HOPS == maps.BOTH and weight.numel() and graph.num_active):
        return None, False
    if bias is not None:
        check_factor(bias, weight, "the bias", out_width)
    relu, rate, rest = step.epilogue.split()
    layer = Layer(
        graph, kernels, code, bias_map, (x, weight, bias), relu, rate, varies=varies,
        active=_active(structure) if kernels else graph.num_active, compressible=compressible,
    )  # fmt: skip
    return layer, rest is NO_EPILOGUE


def _run_unplanned(step: Step, x: Tensor, structure: Incidences) -> Tensor:
    """``run``, for hyperedges that are unread by the host, sharded, or will not come again."""
    check_features(x, structure.num_v, "vertices")
    code, linear, bias, own, epilogue = step
    z = project(linear, x)
    y = mapped(structure, wide := widened(z), code)
    for term in (None if own is None else own * wide, bias):
        y = y if term is None else y + term
    return epilogue.apply(narrowed(y, z))


def aggregate(
    structure: Incidences, z: Tensor, code: int, epilogue: Epilogue, residual: Tensor | None = None
) -> Tensor:
    """epilogue(map(z) + residual), for a map onto the vertices."""
    if structure.is_sharded:
        y = mapped(structure, z, code)
        return epilogue.apply(y if residual is None else y + dense(residual))
    planned = code | strategy_bits(structure, code, z.is_cpu)
    return _aggregate(structure, z, planned, epilogue, None, residual)


def _aggregate(
    structure: Incidences, z: Tensor, code: int, epilogue: Epilogue, bias: Tensor | None,
    residual: Tensor | None,
) -> Tensor:  # fmt: skip
    # A bias or a residual in full precision must not be rounded before it is added.
    exact = z.is_cpu or any(term is not None and term.dtype != z.dtype for term in (bias, residual))
    wide, (relu, rate, rest) = widened(z) if exact else summable(z), epilogue.split()
    bias = None if bias is None else bias.to(wide.dtype)
    if residual is not None:
        residual = wide if residual is z else dense(residual).to(wide.dtype)
    seed, active = draw_seed(rate, z), _active(structure)
    y, _ = propagate_epilogue(wide, bias, residual, code, 0, relu, rate, seed, active, structure)
    return rest.apply_modules(narrowed(y, z))


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, code: int, bias_map: int, epilogue: Epilogue,
    structure: Incidences,
) -> Tensor:  # fmt: skip
    """A step with no self term and at most one bias, whose projection can go anywhere."""
    (relu, rate, rest), num_v, active = epilogue.split(), structure.num_v, _active(structure)
    if (times := sparse_multiplier(x, weight)) is not None:
        z, after = times(weight, None), code
    else:
        sizes: Any = num_v, active, structure.num_e, structure.count, *weight.shape[::-1]
        sizes = tuple([traced_size(size) for size in sizes])
        placement = place_by_sizes(sizes, is_constant(x), not x.is_cpu)
        before, after, _, rows = lay_out(placement, code, num_v, active, structure.num_e)
        z = dense_product(propagate(x, before, rows, structure) if before else x, weight)
    seed = draw_seed(rate, x)
    y, _ = propagate_epilogue(z, bias, None, after, bias_map, relu, rate, seed, active, structure)
    return rest.apply_modules(y)


def _active(structure: Incidences) -> int:
    """The vertex rows worth computing."""
    if torch.compiler.is_compiling():
        return structure.num_v
    active = structure.graph().num_active
    return active if active < _COMPACT_BELOW * structure.num_v else structure.num_v
