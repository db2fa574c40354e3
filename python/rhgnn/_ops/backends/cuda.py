"""The back end of our CUDA kernels, which Go launches on torch's current stream.

Every temporary comes from torch's allocator on that same stream, so it may be freed as soon as the
launch that uses it is queued.
"""

import ctypes
import os
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._native import streams, tracing
from ..._native.abi import GATE_PARTS, DeviceType, HopCall, LayerSpec, MatrixCall, TableKind
from ..._native.buffers import NOTHING
from ..._native.graph import Graph, address
from ..._native.library import Handle, library
from ..._sparse import Incidences, cache, maps
from ..._sparse.entries import arrays_of, entries_of, is_packed
from ..._sparse.segments import Segments
from . import compressed, dropout, tables
from .compressed import DeviceFeatures
from .interface import Attention, Chosen, RowEpilogue, Seed, matrix_call
from .tables import DeviceTable
from .torch_ops import TORCH

TYPES = {
    torch.float32: DeviceType.FLOAT32,
    torch.float16: DeviceType.FLOAT16,
    torch.bfloat16: DeviceType.BFLOAT16,
}
# At a rate of 1, the gate sums 0 times each row.
_DROP_ALL = RowEpilogue(NOTHING, rate=1.0).as_call()


def blocks_to_compare(elements: int) -> int:
    return min(elements // 2048 + 1, 1024)


def _floats(like: Tensor, *size: int) -> Tensor:
    return like.new_empty(size, dtype=torch.float32)


def _scratch(x: Tensor, rows: int) -> Tensor | None:
    """Room for rows of x's width, each padded to four columns."""
    size = rows * ((x.shape[1] + 3) // 4 * 4)
    return _floats(x, size) if size else None


def _room(x: Tensor, table: DeviceTable, code: int, rows: int) -> tuple[Tensor, Tensor | None]:
    """The output of a map of x, and its scratch."""
    size = table.owner.ask("cuda_map_scratch", table.value, code, x.shape[1])
    return x.new_empty(rows, x.shape[1]), _floats(x, size) if size else None


def _single(vector: Tensor | None) -> Tensor | None:
    return None if vector is None else vector.float()


def _seed(seed: Seed) -> tuple[int, int]:
    """Its value, and where the device holds it instead."""
    return (0, seed.data_ptr()) if isinstance(seed, Tensor) else (seed, 0)


def _mask(chosen: Chosen | None) -> tuple[int, bool]:
    return (0, False) if chosen is None else (chosen.mask.data_ptr(), chosen.strict)


def _comparison(given: Tensor, kept: Tensor) -> tuple[Any, ...]:
    """The export that compares a vector with its private copy, and its first arguments."""
    if is_packed(given, kept):
        pointers = given.data_ptr(), kept.data_ptr()
        return "cuda_compare_nonzeros", TYPES[given.dtype], len(given), *pointers
    ours = given.data_ptr(), given.element_size(), given.stride(0)
    return "cuda_compare", len(given), *ours, kept.data_ptr(), kept.element_size()


class _Prepared(NamedTuple):
    """What serves a feature matrix for as long as its arrays lie where they did and are equal."""

    where: list[Any]
    comparisons: list[tuple[Any, ...]]
    blocks: int
    pairs: Incidences
    # Those of a dense matrix. A sparse one's values are read in every call.
    values: Tensor | None
    hops: tuple[HopCall, HopCall]


class Cuda:
    """One device, with the kernels loaded by the driver at a path."""

    # These are left to torch, as they are plain copies and gathers.
    ends = staticmethod(TORCH.ends)
    resident = staticmethod(TORCH.resident)
    listed_sum = staticmethod(TORCH.listed_sum)
    listed_dots = staticmethod(TORCH.listed_dots)
    spread = staticmethod(TORCH.spread)

    def __init__(self, device: torch.device, driver: str) -> None:
        go, version = library(), ctypes.c_int64()
        opened = go.ask("cuda_open", os.fsencode(driver), device.index or 0, ctypes.byref(version))
        self.device, self.opened = device, Handle(go, opened)
        self.stream, self.is_capturing = streams.probes(device)
        # The generator whose draws the host can make, once that has been checked.
        self.generator: torch.Generator | None = None
        self.driver_version = f"{version.value // 1000}.{version.value % 1000 // 10}"

    def _call(self, name: str, *args: Any) -> None:
        self.opened.owner.call(name, self.opened.value, self.stream(), *args)

    def _table(self, graph: Graph, kind: int, code: int = 0, width: int = 0) -> DeviceTable:
        return tables.table(self.opened, self.device, graph, kind, code, width)

    def tune(self, constant: str, value: int) -> int:
        """Sets one of cuda.Tuning's constants for new hypergraphs, and returns its former value."""
        return self.opened.owner.ask("cuda_tune", self.opened.value, constant.encode(), value)

    def table_of_map(self, graph: Graph, code: int, width: int) -> DeviceTable:
        """A plain map needs no plan: the lists serve every code and width."""
        is_plain = maps.strategy_of(code) == maps.STRATEGIES["plain"] and not graph.has_values
        if is_plain or code & maps.HOPS == maps.STAY:
            return self._table(graph, TableKind.LISTS)
        return self._table(graph, TableKind.PLAN, code, width)

    def reads_gradient(self, spec: LayerSpec, code: int) -> bool:
        """Whether a layer's backward map reads the output's gradient itself, with its mask."""
        return bool(
            library().ask("cuda_reads_gradient", self.opened.value, ctypes.byref(spec), code)
        )

    def table_of_gate(self, graph: Graph) -> DeviceTable | None:
        """The lists that leave isolated vertices out of a gradient, if there are any."""
        return self._table(graph, TableKind.LISTS) if graph.num_active < graph.num_v else None

    def factors(self, graph: Graph, bias_map: int) -> streams.Kept:
        """What a bias that is added before a map gets multiplied by: the map of ones."""

        def make() -> Tensor:
            ones = torch.ones(graph.num_v, 1, dtype=torch.float32, device=self.device)
            return self.propagate(ones, graph, maps.both_hops(bias_map), graph.num_v, None)

        streams.kept(graph.on_devices, key := ("factors", bias_map), self.device, make)
        return graph.on_devices[key, self.device]

    def propagate(
        self, x: Tensor, graph: Graph, code: int, rows: int, epilogue: RowEpilogue | None
    ) -> Tensor:
        table, end = self.table_of_map(graph, code, x.shape[1]), None
        if epilogue is not None:
            epilogue, bias_map = epilogue._replace(bias=_single(epilogue.bias)), epilogue.bias_map
            is_scaled = bias_map and epilogue.bias is not None
            factors = self.factors(graph, bias_map).tensor if is_scaled else None
            end = epilogue.as_call(factors=address(factors))
        out, scratch = _room(x, table, code, rows)
        self._call(
            "cuda_gather", table.value, code, TYPES[x.dtype], matrix_call(x, out, scratch), end
        )
        return out

    def propagate_gated(
        self, grad: Tensor, graph: Graph, code: int, epilogue: RowEpilogue
    ) -> Tensor:
        """A bound layer's planned map of a gated float32 gradient, for the check of its kernels."""
        table = self.table_of_map(graph, code, grad.shape[1])
        out, scratch = _room(grad, table, code, graph.num_v)
        self._call(
            "cuda_gather_gated", table.value, matrix_call(grad, out, scratch), epilogue.as_call()
        )
        return out

    def activate(
        self, x: Tensor, epilogue: RowEpilogue, vertices: Tensor | None, first_column: int
    ) -> Tensor:
        out = x.new_empty(x.shape)
        end = epilogue.as_call(vertices=address(vertices), first_column=first_column)
        self._call("cuda_activate", TYPES[x.dtype], matrix_call(x, out), end)
        return out

    def gate(
        self, grad: Tensor, graph: Graph | None, epilogue: RowEpilogue, wants_bias: bool, rows: int
    ) -> tuple[Tensor, Tensor]:
        (in_rows, width), lists, factors = grad.shape, graph and self.table_of_gate(graph), None
        if graph is not None and epilogue.bias_map and wants_bias:
            factors = self.factors(graph, epilogue.bias_map).tensor
        out, bias_grad = grad.new_empty(rows, width), _floats(grad, width if wants_bias else 0)
        scratch = _scratch(grad, min(in_rows, GATE_PARTS) if wants_bias else 0)
        call = matrix_call(grad, out, scratch), epilogue.as_call(factors=address(factors))
        handle = lists.value if lists else 0
        self._call("cuda_gate", handle, TYPES[grad.dtype], *call, bias_grad.data_ptr())
        return out, bias_grad.to(grad.dtype)

    def block_sums(self, x: Tensor, offsets: Tensor, entries: Tensor) -> Tensor:
        out = x.new_empty(len(offsets) - 1, x.shape[1])
        self._call(
            "cuda_block_sums", TYPES[x.dtype], len(x), *out.shape,
            x.data_ptr(), out.data_ptr(), offsets.data_ptr(), entries.data_ptr(),
        )  # fmt: skip
        return out

    def move_rows(self, block: Tensor, matrix: Tensor, index: Tensor | None, back: bool) -> None:
        """``block[:] = matrix[index]``, or with ``back`` the reverse. The matrix may be pinned."""
        rows, ids = len(block), (address(index), 0 if index is None else index.itemsize)
        pointers = block.data_ptr(), matrix.data_ptr()
        self._call("cuda_move_rows", *pointers, *ids, rows, block.nbytes // max(rows, 1), back)

    def compare(self, given: Tensor, kept: Tensor, differs: Tensor) -> None:
        given = given.contiguous() if is_packed(given, kept) else given
        self._call(*_comparison(given, kept), differs.data_ptr(), len(differs))

    def _hop(self, structure: Incidences, to_edges: bool, lists: Segments) -> HopCall:
        """The lists, the length of the pieces that long rows are cut into, and the most pieces."""
        graph = None if structure.is_on_device else structure.graph()
        known = graph.on_devices if graph else {}
        if (key := (self.device, "pieces", to_edges)) not in known:
            piece, hop = ctypes.c_int64(), (graph.value if graph else 0, to_edges, structure.count)
            most = library().ask("cuda_pieces", self.opened.value, *hop, ctypes.byref(piece))
            known[key] = piece.value, most
        return HopCall(*map(address, (*lists[:3], lists.pair_receivers)), *known[key])

    def _reduce(
        self, name: str, structure: Incidences, to_edges: bool, lists: Segments, x: Tensor,
        out: Tensor, *args: Any,
    ) -> Tensor:  # fmt: skip
        """Launches a kernel that reduces each of these lists to a row of ``out``."""
        scratch = _scratch(out, (hop := self._hop(structure, to_edges, lists)).pieces)
        self._call(name, ctypes.byref(hop), matrix_call(x, out, scratch), *args)
        return out

    def segment_sum(
        self,
        x: Tensor,
        structure: Incidences,
        weights: Tensor | None,
        chosen: Chosen | None,
        to_edges: bool,
    ) -> Tensor:
        weights, heads = _single(weights), 1 if weights is None else weights.shape[1]
        lists = structure.segments(to_edges, x.device)
        out = x.new_empty(structure.size(to_edges), x.shape[1])
        if chosen is None and heads == 1:
            plain = TYPES[x.dtype], address(weights), 0
            return self._reduce("cuda_product", structure, to_edges, lists, x, out, *plain)
        args = TYPES[x.dtype], heads, address(weights), *_mask(chosen)
        return self._reduce("cuda_segment_sum", structure, to_edges, lists, x, out, *args)

    def totals(self, x: Tensor, structure: Incidences, to_edges: bool) -> Tensor:
        lists = structure.segments(to_edges, x.device)
        out = x.new_empty(structure.size(to_edges), x.shape[1])
        lists, args = lists._replace(senders=lists.places), (TYPES[x.dtype], 0, 0)
        return self._reduce("cuda_product", structure, to_edges, lists, x, out, *args)

    def pair_dots(
        self,
        vertices: Tensor,
        structure: Incidences,
        edges: Tensor,
        chosen: Chosen | None,
        heads: int,
    ) -> Tensor:
        pairs, out = structure.segments(True, edges.device), _floats(edges, structure.count, heads)
        tensors = pairs.pair_senders, pairs.pair_receivers, vertices, edges, out
        self._call(
            "cuda_pair_dots", TYPES[edges.dtype], len(vertices), *edges.shape, heads, len(out),
            *map(address, tensors), *_mask(chosen),
        )  # fmt: skip
        return out.to(edges.dtype)

    def segment_max(
        self, x: Tensor, structure: Incidences, weights: Tensor | None,
        largest: bool, only_first: bool, to_edges: bool,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        pairs, weights = structure.segments(to_edges, x.device), _single(weights)
        out = _floats(x, structure.size(to_edges), x.shape[1])
        chosen = dropout.new_mask(x, structure.count, True, 0.0)
        firsts = out.new_empty(out.shape) if only_first else None
        heads = 1 if weights is None else weights.shape[1]
        tensors = weights, chosen, firsts, pairs.pair_senders, pairs.pair_receivers
        args = TYPES[x.dtype], heads, *map(address, tensors), len(chosen), 1 if largest else -1
        self._reduce("cuda_segment_max", structure, to_edges, pairs, x, out, *args)
        return out.to(x.dtype), chosen

    # Scores have only a column for each head, and are widened for their kernels.

    def pair_scores(
        self, vertices: Tensor, structure: Incidences, edges: Tensor, attention: Attention
    ) -> tuple[Tensor, Tensor]:
        pairs, heads = structure.segments(True, edges.device), edges.shape[1]
        scores, slopes = (_floats(edges, structure.count, heads) for _ in range(2))
        ends = pairs.pair_senders, pairs.pair_receivers
        tensors = *ends, vertices.float(), edges.float(), scores, slopes
        self._call(
            "cuda_pair_scores", heads, len(scores), *attention[:-1], *_seed(attention.seed),
            *map(address, tensors),
        )  # fmt: skip
        return scores.to(edges.dtype), slopes.to(edges.dtype)

    def segment_softmax(self, scores: Tensor, structure: Incidences, to_edges: bool) -> Tensor:
        pairs, wide = structure.segments(to_edges, scores.device), scores.float()
        norms = _floats(scores, structure.size(to_edges), 2 * scores.shape[1])
        out = _floats(scores, *scores.shape)
        self._reduce(
            "cuda_segment_softmax", structure, to_edges, pairs, wide, norms, out.data_ptr()
        )
        return out.to(scores.dtype)

    # The rest runs in every step on sparse features, so its usual path calls few functions.

    def features(self, x: Tensor, rate: float = 0.0, seed: Seed = 0) -> DeviceFeatures | None:
        """Features that lie where they did, on the same stream, need only be compared."""
        *given, values = (x, x) if x.layout == torch.strided else arrays_of(x)
        go, stream = self.opened.owner, self.stream()
        where = [self, stream, x.layout, x.shape, x.is_neg(), values.shape]
        for array in given:
            where += array.data_ptr(), array.shape, array.stride(), array.dtype
        entry = getattr(given[-1].untyped_storage(), "_rhgnn_latest", type(None))()
        # A trace has to see the cache's comparison, and a CUDA graph cannot wait for one.
        is_watched = tracing.local.tracer or tracing.local.running or self.is_capturing()
        features = None
        if entry and entry.prepared and entry.prepared.where == where and not is_watched:
            _, comparisons, blocks, pairs, kept, hops = entry.prepared
            differs = torch.empty(len(given), blocks, dtype=torch.float32, device=x.device)
            for (name, *args), flags in zip(comparisons, differs.unbind(), strict=True):
                go.call(name, self.opened.value, stream, *args, flags.data_ptr(), blocks)
            if differs.cpu().any():
                entry.prepared = None
            else:
                cache.touch(entry)
                kept = values.detach() if kept is None else kept
                features = DeviceFeatures(pairs, kept.float().contiguous(), hops)
        features = features or self._read(x, given, None if is_watched else where, rate)
        if features is None or rate == 0:
            return features
        values = self.drop_entries(features.values, features.pairs, rate, seed)
        return features._replace(values=values)

    def drop_entries(self, values: Tensor, pairs: Incidences, rate: float, seed: Seed) -> Tensor:
        lists, out = pairs.segments(True, values.device), torch.empty_like(values)
        tensors = lists.pair_senders, lists.pair_receivers, values, out
        end = RowEpilogue(NOTHING, rate=rate, seed=seed).as_call()
        self._call("cuda_drop_entries", len(out), *map(address, tensors), end)
        return out

    def _read(
        self, x: Tensor, given: list[Tensor], where: list[Any] | None, rate: float
    ) -> DeviceFeatures | None:
        """Asks the cache. If that gives the entry that it gave last, the next call need not ask."""
        if (entries := entries_of(x)) is None or (rate > 0 and entries.unchecked is not None):
            return None
        pairs, entry, check, is_dense = entries.pairs, entries.entry, None, x is given[0]
        back, forth = (self._hop(pairs, to, pairs.segments(to, x.device)) for to in (False, True))
        vectors = [x.detach().as_strided([x.numel()], [1])] if is_dense else given
        blocks = blocks_to_compare(max(map(len, vectors)))
        if entries.unchecked is not None:
            check = x.detach(), _floats(x, blocks)
            self.compare(vectors[0], entries.unchecked, check[1])
        elif where is not None:
            notes = vars(given[-1].untyped_storage())
            if notes.get("_rhgnn_latest", type(None))() is entry:
                comparisons = [*map(_comparison, vectors, entry.copies)]
                kept = entries.values if is_dense else None
                entry.prepared = _Prepared(where, comparisons, blocks, pairs, kept, (back, forth))
            notes["_rhgnn_latest"] = weakref.ref(entry)
        return DeviceFeatures(pairs, entries.values.float().contiguous(), (back, forth), check)

    def compress(self, x: Tensor) -> Tensor:
        return compressed.token_for(x, self.features(x))

    def project(
        self, x: Tensor, weight: Tensor, token: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        if (features := compressed.features_of(x, token, self.features)) is None:
            return TORCH.project(x, weight, None, bias)
        return self.project_features(features, weight, bias)

    def weight_grad(self, x: Tensor, grad: Tensor, token: Tensor | None) -> Tensor:
        if (features := compressed.features_of(x, token, self.features)) is None:
            return TORCH.weight_grad(x, grad, None)
        return self.times(features, False, grad.contiguous()).t().contiguous()

    def project_features(
        self, features: DeviceFeatures, weight: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        """A weight that is not finite makes its whole column NaN, as the zeros would."""
        rows, (width, count) = weight.detach().t().contiguous(), weight.shape
        size = min(count, GATE_PARTS) * width
        scratch, zeros = features.values.new_empty(size), features.values.new_empty(width)
        call = MatrixCall(rows.data_ptr(), 0, scratch.data_ptr(), count, count, width, size)
        args = TYPES[rows.dtype], ctypes.byref(call), _DROP_ALL, zeros.data_ptr()
        self.opened.owner.call("cuda_gate", self.opened.value, self.stream(), 0, *args)
        return self.times(
            features, True, rows, zeros if bias is None else zeros.add_(bias.detach())
        )

    def times(
        self, features: DeviceFeatures, to_rows: bool, x: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        """The features, or their transpose, times a contiguous x. The bias is float32."""
        pairs, values, hops, check = features
        hop, width, kind = hops[to_rows], x.shape[1], TYPES[x.dtype]
        out = x.new_empty(pairs.num_e if to_rows else pairs.num_v, width)
        scratch = values.new_empty(size := hop.pieces * width)
        pointers = x.data_ptr(), out.data_ptr(), scratch.data_ptr()
        call = MatrixCall(*pointers, len(x), *out.shape, size)
        added = 0 if bias is None else bias.data_ptr()
        args = ctypes.byref(hop), ctypes.byref(call), kind, values.data_ptr(), added
        self.opened.owner.call("cuda_product", self.opened.value, self.stream(), *args)
        if check is not None:
            dense, differs = check
            steps = dense.stride() if to_rows else dense.stride()[::-1]
            flags = differs.data_ptr(), len(differs), added
            self._call("cuda_redo_product", args[1], kind, dense.data_ptr(), *steps, *flags)
        return out
