"""One direction of a bound layer, as a handle of Go's and the memory that each call gives it.

The layer's guard has checked every tensor. Each call allocates its own workspace, so calls on
several threads or streams share none. Python's code is seldom still in the processor's cache when
Go returns, so these functions call few others.
"""

from ctypes import byref
from typing import Any

import torch
from torch import Tensor

from .._native import buffers
from .._native.abi import Demand, Known, LayerCall, LayerSpec, PassSpec, Workspace
from .._native.buffers import NOTHING
from .._native.graph import Graph
from .._native.library import Handle
from .._sparse import kept, maps
from .._sparse.features import Features
from .backends import dropout, seeds
from .backends.compressed import DeviceFeatures
from .backends.cuda import Cuda

Grads = tuple[Tensor | None, Tensor | None, Tensor | None]
# The output, its mask if it needs one, and the map of x if the product comes after one.
Results = tuple[Tensor, Tensor | None, Tensor | None]
_NOTHING, _MAPPED, _SUMMED = map(int, Known)


class MisplacedError(Exception):
    """The zeros of this call's input ask for another placement. Nothing has been computed."""


class Pass(Handle):
    """``trains`` says that a backward pass may follow, which needs the mask."""

    def __init__(self, graph: Graph, layer: LayerSpec, spec: PassSpec, trains: bool) -> None:
        self.trains, self.rows, self.placement = trains, spec.rows, spec.placement
        self.num_v, self.widths = graph.num_v, (layer.in_width, layer.out_width)
        has_mask = trains and (layer.relu or layer.rate > 0)
        self.mask = (graph.num_v, dropout.mask_words(layer.out_width)) if has_mask else None
        # Passes with the same use can take up each other's kept work.
        self.use, self.workspace = (spec.before, spec.after, layer.out_width), Workspace()

    def _bind(
        self, graph: Graph, export: str, layer: LayerSpec, spec: PassSpec, *rest: int
    ) -> None:
        structs = map(byref, (layer, spec, self.workspace))
        super().__init__(graph.owner, graph.owner.ask(export, *structs, *rest))


class HostPass(Pass):
    """Go makes the products too, and leaves isolated vertices out of them with no copy."""

    def __init__(self, graph: Graph, layer: LayerSpec, spec: PassSpec, trains: bool) -> None:
        super().__init__(graph, layer, spec, trains)
        for code, width in zip((spec.before, spec.after), self.widths, strict=True):
            if code & maps.HOPS:  # planning here lets Ctrl-C stop a search
                graph.scratch_size(spec.threads, layer.float64, code, width)
        self._bind(graph, "bind", layer, spec, graph.value)
        self.threads, self.maps_input = spec.threads, bool(spec.before & maps.HOPS)
        room = self.workspace
        self.temporaries = [(n,) if n else None for n in (room.product, room.gated, room.mapped)]

    def forward(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, seed: int,
        features: Features | None, recalled: Any, verify: bool,
    ) -> Results:  # fmt: skip
        """``recalled`` is what ``kept.recall`` gave."""
        weight, bias = weight.contiguous(), NOTHING if bias is None else bias.contiguous()
        (in_width, out_width), size = self.widths, self.workspace.scratch
        uses, (mapped, _, sums) = recalled or (None, (None, None, None))
        known = _SUMMED if sums is not None else _NOTHING if mapped is None else _MAPPED
        if uses is not None and self.maps_input and mapped is None:
            with torch.inference_mode(False):  # a later training step saves it
                mapped = buffers.empty(weight, self.rows, in_width)
        if known == _SUMMED or (known == _MAPPED and self.temporaries[0] is None):
            size = 0
        elif features is not None:
            size = max(size, features.scratch_size(self.threads, out_width))
        keeps_sums = uses is not None and sums is None and not self.trains
        new_mapped, new_sums, out, scratch, product = buffers.POOL.allocate(
            weight.dtype, (self.rows, in_width) if self.maps_input and mapped is None else None,
            (self.num_v, out_width) if keeps_sums else None, (self.num_v, out_width),
            (size,) if size else None, None if known == _SUMMED else self.temporaries[0],
        )  # fmt: skip
        mapped, sums = new_mapped if mapped is None else mapped, new_sums if sums is None else sums
        mask = weight.new_empty(self.mask, dtype=torch.int16) if self.mask else NOTHING
        call = LayerCall(
            weight=weight.data_ptr(), bias=bias.data_ptr(), mask=mask.data_ptr(), seed=seed,
            mapped=mapped.data_ptr(), product=product.data_ptr(), sums=sums.data_ptr(),
            out=out.data_ptr(), scratch=scratch.data_ptr(), scratch_size=size, known=known,
        )  # fmt: skip
        if features is None:
            call.x, call.verify = x.data_ptr(), verify
        else:
            call.features = features.value
        self.owner.call("run_pass", self.value, byref(call))
        if call.misplaced:
            raise MisplacedError
        saved = mapped if self.maps_input else None
        if uses is not None and keeps_sums:
            copy = buffers.empty(weight, *weight.shape).copy_(weight.detach())
            uses[self.use] = kept.Work(saved, copy, sums)
        elif uses is not None and self.trains:
            uses[self.use] = kept.Work(saved)  # the step that follows changes the weight
        return out, mask if self.mask else None, saved

    def backward(
        self, grad: Tensor, multiplied: Tensor, weight: Tensor, mask: Tensor | None,
        features: Features | None, wanted: tuple[bool, ...],
    ) -> Grads:  # fmt: skip
        grad, weight = grad.contiguous(), weight.contiguous()
        mask = NOTHING if mask is None else mask.contiguous()
        (in_width, out_width), size = self.widths, self.workspace.scratch
        if features is not None:
            size = max(size, features.scratch_size(self.threads, out_width))
        x_grad, weight_grad, bias_grad, scratch, product, gated, mapped = buffers.POOL.allocate(
            grad.dtype, (self.num_v, in_width) if wanted[0] else None,
            (out_width, in_width) if wanted[1] or not wanted[0] else None,
            (out_width,) if wanted[2] else None, (size,) if size else None, *self.temporaries,
        )  # fmt: skip
        call = LayerCall(
            grad=grad.data_ptr(), weight=weight.data_ptr(), mask=mask.data_ptr(),
            x_grad=x_grad.data_ptr(), weight_grad=weight_grad.data_ptr(),
            bias_grad=bias_grad.data_ptr(), gated=gated.data_ptr(), product=product.data_ptr(),
            mapped=mapped.data_ptr(), scratch=scratch.data_ptr(), scratch_size=size,
        )  # fmt: skip
        if features is None:
            call.x = (multiplied := multiplied.contiguous()).data_ptr()
        else:
            call.features = features.value
        self.owner.call("run_pass", self.value, byref(call))
        return (
            x_grad if wanted[0] else None,
            weight_grad if wanted[1] else None,
            bias_grad if wanted[2] else None,
        )


class DevicePass(Pass):
    """Torch makes the dense products, and Go launches what lies on either side of them."""

    def __init__(
        self, graph: Graph, layer: LayerSpec, spec: PassSpec, trains: bool, kernels: Cuda,
        has_bias: bool, reads_gradient: bool,
    ) -> None:  # fmt: skip
        super().__init__(graph, layer, spec, trains)
        self.kernels, self.device = kernels, kernels.device
        self.maps_input, self.drops = bool(spec.before), layer.rate > 0
        is_forward, before, after, lists = spec.demand == Demand.OUTPUT, None, None, None
        if spec.before:
            before = kernels.table_of_map(graph, spec.before, layer.in_width)
        if spec.after or is_forward:
            after = kernels.table_of_map(graph, spec.after, layer.out_width)
        if not is_forward and (spec.bias_map or layer.active < layer.vertices):
            lists = kernels.table_of_gate(graph)
        factors = kernels.factors(graph, spec.bias_map) if spec.bias_map and has_bias else None
        self.tables = [table for table in (before, after, lists) if table]
        self.memory = [table.memory for table in self.tables] + ([factors] if factors else [])
        handles = [table.value if table else 0 for table in (before, after, lists)]
        handles.append(factors.tensor.data_ptr() if factors else 0)
        self._bind(graph, "cuda_bind", layer, spec, kernels.opened.value, *handles, reads_gradient)
        self.streams: set[int] = set()

    def _start(self, like: Tensor) -> tuple[LayerCall, Tensor, bool]:
        """A call on the current stream, its scratch, and whether a CUDA graph is capturing it."""
        stream, is_capturing = self.kernels.stream(), self.kernels.is_capturing()
        if is_capturing or stream not in self.streams:
            for memory in self.memory:
                memory.ready()
            if not is_capturing:
                self.streams.add(stream)
        scratch = like.new_empty(size) if (size := self.workspace.scratch) else NOTHING
        call = LayerCall(stream=stream, scratch=scratch.data_ptr(), scratch_size=size)
        return call, scratch, is_capturing

    def forward(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, _seed: int,
        features: DeviceFeatures | None, *_: Any,
    ) -> Results:  # fmt: skip
        call, _scratch, is_capturing = self._start(weight)
        (in_width, out_width), mapped = self.widths, None
        if self.maps_input:
            x, mapped = x.contiguous(), weight.new_empty(self.rows, in_width)
            call.x, call.mapped = x.data_ptr(), mapped.data_ptr()
            self.owner.call("run_pass", self.value, byref(call))
        if features is None:
            product = torch.mm(x if mapped is None else mapped, weight.t()).contiguous()
        else:
            product = self.kernels.project_features(features, weight)
        out, mask = weight.new_empty(self.num_v, out_width), None
        call.product, call.out = product.data_ptr(), out.data_ptr()
        if self.mask:
            call.mask = (mask := weight.new_empty(self.mask, dtype=torch.int16)).data_ptr()
        if bias is not None:
            call.bias = (bias := bias.contiguous()).data_ptr()
        if self.drops:
            seed = seeds.draw(self.device, None if is_capturing else self.kernels.generator)
            call.seed, call.stored_seed = (
                (seed, 0) if isinstance(seed, int) else (0, seed.data_ptr())
            )
        self.owner.call("run_pass", self.value, byref(call))
        return out, mask, mapped

    def backward(
        self, grad: Tensor, multiplied: Tensor, weight: Tensor, mask: Tensor | None,
        features: DeviceFeatures | None, wanted: tuple[bool, ...],
    ) -> Grads:  # fmt: skip
        (call, _scratch, _), (in_width, out_width) = self._start(grad), self.widths
        grad, product = grad.contiguous(), grad.new_empty(self.rows, out_width)
        if grad.data_ptr() % 16:  # a mask is read only beside aligned rows
            grad = grad.clone()
        call.grad, call.product = grad.data_ptr(), product.data_ptr()
        x_grad = weight_grad = bias_grad = gated = None
        if self.workspace.gated:
            call.gated = (gated := grad.new_empty(self.workspace.gated)).data_ptr()
        if mask is not None:
            call.mask = (mask := mask.contiguous()).data_ptr()
        if wanted[2]:
            call.bias_grad = (bias_grad := grad.new_empty(out_width)).data_ptr()
        self.owner.call("run_pass", self.value, byref(call))
        del gated  # what follows on this stream may have its memory
        if wanted[1] and features is not None:
            weight_grad = self.kernels.times(features, False, product).t().contiguous()
        elif wanted[1]:
            # A product with `out` keeps its precision, even if backward was called under autocast.
            weight_grad = torch.mm(product.t(), multiplied, out=grad.new_empty(weight.shape))
        if wanted[0]:
            x_grad = mapped = torch.mm(product, weight, out=grad.new_empty(self.rows, in_width))
            if self.maps_input:
                x_grad = grad.new_empty(self.num_v, in_width)
                call.grad, call.mapped, call.x_grad = 0, mapped.data_ptr(), x_grad.data_ptr()
                self.owner.call("run_pass", self.value, byref(call))
        return x_grad, weight_grad, bias_grad
