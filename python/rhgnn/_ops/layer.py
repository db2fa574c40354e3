"""A whole layer, bound once to its hypergraph, its shapes and its device.

It serves eager calls on ordinary tensors. The compiler and transforms get the same layer from the
separate ops, and so does a backward pass that is itself differentiated.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.profiler import record_function

from .._native import streams
from .._native.abi import Demand, LayerSpec, PassSpec, Placement
from .._native.graph import Graph
from .._native.torch_internals import describe_call, direct_apply, is_profiled, retains_graph
from .._sparse import Incidences, entries, kept, maps
from .._sparse.features import Features
from . import placement as placing
from .backends import compressed, dropout, seeds
from .backends.compressed import DeviceFeatures
from .backends.cuda import Cuda
from .backends.products import suits_go
from .checks import check_factor, matrix
from .map import gate, propagate
from .passes import DevicePass, Grads, HostPass, MisplacedError
from .project import compress, project, weight_grad

_COMPRESSED, _FIRST_OF_ALL = int(Placement.COMPRESSED), int(Placement.FIRST_OF_ALL)
# A graph forgets its bound layers at this many, as a schedule may change a rate in every step.
_MOST_LAYERS = 256


def keep_bound(graph: Graph, guard: tuple[Any, ...], bound: Any) -> Any:
    if len(graph.layers) >= _MOST_LAYERS:
        graph.layers.clear()
    graph.layers[guard] = bound
    return bound


class Layer:
    """dropout(relu(map(x · weightᵀ) + bias)), for all calls that pass one guard.

    The bias counts as added before the map ``bias_map``. A sparse x is COO or CSR, and has no
    gradient. ``kernels`` is None on the CPU. A graph keeps its layers, so none refers to it.
    """

    def __init__(
        self, graph: Graph, kernels: Cuda | None, code: int, bias_map: int,
        given: tuple[Tensor, Tensor, Tensor | None], relu: bool, rate: float, *,
        active: int, varies: bool, compressible: bool = False, placement: int | None = None,
    ) -> None:  # fmt: skip
        x, weight, bias = given
        trains = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in given)
        if_constant = Demand.WEIGHT_GRADIENT if trains else Demand.OUTPUT
        self.spec = spec = LayerSpec(
            graph.num_v, active, graph.num_e, graph.incidences, *weight.shape[::-1],
            Demand.INPUT_GRADIENT if varies else if_constant, on_device=bool(kernels),
            float64=x.dtype == torch.float64, compressible=compressible, relu=relu, rate=rate,
        )  # fmt: skip
        self.kernels, self.code, self.bias_map = kernels, code, bias_map
        self.trains, self.rate, self.passes = trains, spec.rate, dict[Any, Any]()
        self.has_bias = bias is not None
        self.listed = graph.active if not kernels and spec.active < spec.vertices else None
        self.suits_go = suits_go(weight.numel())
        self.is_constant = not (varies or kernels)
        self.is_dense = is_dense = x.layout == torch.strided
        self.most_entries = placing.most_entries(spec) if kernels and spec.compressible else 0
        # On the CPU this is only the latest choice, which Go checks against each call's zeros.
        if placement is not None:
            self.placement = placement
        elif kernels:
            self.placement = placing.place(spec) if is_dense else _FIRST_OF_ALL
        elif is_dense and self.suits_go:
            self.placement = placing.place(spec, graph.value, (x := x.contiguous()).data_ptr())
        else:
            self.placement = _COMPRESSED
        self.warmed = self.placement

    def layout(self, placement: int) -> placing.Layout:
        spec = self.spec
        return placing.lay_out(placement, self.code, spec.vertices, spec.active, spec.edges)

    def bind(self, graph: Graph, placement: int, demand: int) -> HostPass | DevicePass:
        before, after, back, rows = self.layout(placement)
        reads_gradient = False
        if demand != Demand.OUTPUT:
            if self.kernels and back:
                reads_gradient = self.kernels.reads_gradient(self.spec, back)
                back = maps.transposed(after) if reads_gradient else back
            before, after = maps.transposed(before) if demand == Demand.INPUT_GRADIENT else 0, back
        threads = torch.get_num_threads()
        spec = PassSpec(placement, demand, threads, before, after, self.bias_map, rows)
        if self.kernels is None:
            return HostPass(graph, self.spec, spec, self.trains)
        return DevicePass(
            graph, self.spec, spec, self.trains, self.kernels, self.has_bias, reads_gradient
        )

    def apply(
        self, given: Tensor, weight: Tensor, bias: Tensor | None, structure: Incidences,
        graph: Graph, decided: tuple[int, int] | None = None, features: Any = None,
        work: kept.WorkByGraph | None = None, exactly: Callable[..., Grads] | None = None,
    ) -> Tensor | None:  # fmt: skip
        """The output, or None if the product proves to be a dense one that torch makes faster.

        A caller may have ``decided`` the placement and the seed, and have compressed ``features``
        or compared x already. ``work`` is then what is kept of it.
        """
        (placement, seed), x, recalled = decided or (self.placement, 0), given, None
        if self.kernels:
            most = self.most_entries
            if not self.is_dense or (most and entries.is_worth_reading(x, weight, most)):
                features = self.kernels.features(x)
            # A CUDA graph can use only the plans that its warm-up did.
            if features is not None:
                placement = self.warmed = _FIRST_OF_ALL
            elif self.warmed != placement and streams.is_capturing(x.device):
                placement = self.warmed
            else:
                self.warmed = placement
        elif placement == _COMPRESSED:
            features = compressed.read(x, self.listed)
            if features is None and not self.suits_go:
                return None
        if features is None and not self.kernels:
            x = x.contiguous()
        if (forward := self.passes.get(placement)) is None:
            forward = self.passes[placement] = self.bind(graph, placement, Demand.OUTPUT)
        if self.rate and not (decided or self.kernels):
            seed = int(torch.randint(seeds.LIMIT, (), device="cpu"))
        if self.is_constant or work is not None:
            work = work if features is None else features.work
            recalled = kept.recall(
                given, work, graph, forward.use, weight, self.trains, forward.maps_input
            )
        rest = seed, features, recalled, not decided
        try:
            if self.trains:
                return _apply(x, weight, bias, (self, forward, structure, rest, exactly))[0]
            if not is_profiled():
                return forward.forward(x, weight, bias, *rest)[0]
            with record_function(RhgnnLayer.__name__):
                return forward.forward(x, weight, bias, *rest)[0]
        except MisplacedError:
            self.placement = placement = placing.place(self.spec, graph.value, x.data_ptr())
        return self.apply(given, weight, bias, structure, graph, (placement, seed))


class _Call(NamedTuple):
    """What a backward pass needs besides tensors. ``features`` stands for a compressed input."""

    layer: Layer
    placement: int
    maps_input: bool
    structure: Incidences
    features: Features | DeviceFeatures | None
    # If given, it takes the place of `_backward_by_ops`, and also any gradient that is not finite.
    exactly: Callable[..., Grads] | None


def _bind_backward(
    call: _Call, wanted: tuple[bool, ...], grad: Tensor, multiplied: Tensor, weight: Tensor,
    mask: Tensor | None,
) -> HostPass | DevicePass:  # fmt: skip
    """Checks the tensors first, as hooks on the saved ones may have changed them."""
    layer, spec, graph = call.layer, call.layer.spec, call.structure.graph()
    matrix(grad, spec.vertices)
    if (grad.dtype == torch.float64, grad.shape[1]) != (spec.float64, spec.out_width):
        raise ValueError(f"a {grad.dtype} gradient of shape {tuple(grad.shape)} is not the layer's")
    check_factor(weight, grad, "the weight", spec.out_width, spec.in_width)
    if multiplied.layout == torch.strided or not (call.features or layer.kernels):
        rows = layer.layout(call.placement).rows if call.maps_input else spec.vertices
        check_factor(multiplied, grad, "the layer's input", rows, spec.in_width)
    expected = (spec.vertices, dropout.mask_words(spec.out_width)), torch.int16, grad.device
    if mask is not None and (mask.shape, mask.dtype, mask.device) != expected:
        raise ValueError(f"a mask of shape {tuple(mask.shape)} does not fit {expected[0]}")
    graph.differentiated = True
    demand = Demand.INPUT_GRADIENT if wanted[0] else Demand.WEIGHT_GRADIENT
    return layer.bind(graph, call.placement, demand)


def _backward_by_ops(
    call: _Call, wanted: tuple[bool, ...], mapped_grad: Tensor | None, grad: Tensor | None,
    multiplied: Tensor, weight: Tensor, mask: Tensor | None,
) -> Grads:  # fmt: skip
    """The backward pass, made of ops that can be differentiated in turn."""
    layer, placement, maps_input, structure, features, _ = call
    (before, _, back, rows), spec = layer.layout(placement), layer.spec
    x_grad = w_grad = bias_grad = None
    if grad is not None:
        mask = dropout.new_mask(weight, spec.vertices, False, 0.0) if mask is None else mask
        bias_map, active = layer.bias_map, spec.active
        grad, bias_grad = gate(grad, mask, bias_map, spec.rate, wanted[2], active, structure)
        if back:
            grad = propagate(grad, back, rows, structure)
        if wanted[1] and features is not None:
            of_all = propagate(grad, maps.transposed(before), spec.vertices, structure)
            w_grad = weight_grad(multiplied, of_all, compress(multiplied))
        elif wanted[1]:
            if before and not maps_input:
                multiplied = propagate(multiplied, before, rows, structure)
            w_grad = weight_grad(multiplied, grad, None)
        if wanted[0]:
            grad = project(grad, weight.t(), None, None)
            mapped_grad = grad if mapped_grad is None else mapped_grad + grad
    if (x_grad := mapped_grad) is not None and before:
        x_grad = propagate(x_grad, maps.transposed(before), spec.vertices, structure)
    return x_grad, w_grad, bias_grad if wanted[2] else None


class RhgnnLayer(torch.autograd.Function):
    """Its first result is the output.

    Where the map of x is saved in place of x, it is a second result. A second derivative then finds
    its way from there back to x.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, bound: Any) -> Any:
        layer, forward, structure, rest, exactly = bound
        out, mask, mapped = forward.forward(x, weight, bias, *rest)
        ctx.save_for_backward(x if mapped is None else mapped, weight, mask)
        ctx.set_materialize_grads(False)
        ctx.call = _Call(layer, forward.placement, mapped is not None, structure, rest[1], exactly)
        return (out, mapped) if mapped is not None and ctx.needs_input_grad[0] else (out,)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, mapped_grad: Tensor | None = None) -> Any:
        grad = grad.to_dense() if grad is not None and grad.is_sparse else grad
        tensors: Any = grad, *ctx.saved_tensors
        call, wanted = ctx.call, ctx.needs_input_grad
        if not retains_graph():
            ctx.call = None  # the hypergraph and the features go with the saved tensors
        is_first_order = grad is not None and mapped_grad is None and not torch.is_grad_enabled()
        if not is_first_order or (described := describe_call(tensors)) is None:
            if call.exactly:
                return *call.exactly(wanted, *tensors), None
            return *_backward_by_ops(call, wanted, mapped_grad, *tensors), None
        layer, features, key = call.layer, call.features, (call.placement, wanted, described)
        # After a fork, the handles of the parent's Go mean nothing.
        if (backward := layer.passes.get(key)) is None or not backward.owner.alive:
            backward = layer.passes[key] = _bind_backward(call, wanted, *tensors)
        if isinstance(features, Features) and not features.owner.alive:
            features = compressed.read(tensors[1], layer.listed)
        if call.exactly is None:
            return *backward.backward(*tensors, features, wanted), None
        # The bias's gradient is a sum over all of the output's, so it shows any NaN or infinity.
        x_grad, w_grad, bias_grad = backward.backward(*tensors, features, (*wanted[:2], True))
        if not math.isfinite(sum(bias_grad.tolist())):
            return *call.exactly(wanted, *tensors), None
        return x_grad, w_grad, bias_grad if wanted[2] else None, None


_apply = direct_apply(RhgnnLayer)
