"""Compares every kernel with the CPU on a small problem. It leaves torch's generators alone."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from ..._native.buffers import NOTHING
from ..._native.graph import Graph
from ..._sparse import Incidences, arrays, entries, maps
from . import compressed, dropout
from .cpu import CPU
from .cuda import Cuda
from .interface import Attention, Backend, Chosen, RowEpilogue, Seed

# Relative to the largest element: a few roundings of the result.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# Whole quads in two tiles of a warp each, whole quads in part of a warp, and broken quads.
_WIDTHS = (132, 8, 7)
_SEED, _RATE = 0x1234_5678_9ABC_DEF, 0.25
_NUM_V, _ISOLATED = 90, 5
# At each width, its plan has flat stages and one that is not.
_CODE = maps.MEAN | maps.STRATEGIES["paper"]


def _structure(random: np.random.RandomState) -> Incidences:
    """It has a hyperedge that is cut, partial sums to share, hot rows and isolated vertices.

    Its plan has a stage of short rows, which is flat, and one of longer rows.
    """
    used = _NUM_V - _ISOLATED
    edges = [np.arange(used)]
    edges += [np.append(np.arange(6 + e % 4), random.randint(used, size=e % 5)) for e in range(24)]
    indptr = arrays.pointers_of(np.array([len(edge) for edge in edges]))
    members = arrays.normalise(_NUM_V, indptr, np.concatenate(edges))
    return Incidences.of(_NUM_V, *members, random.uniform(0.5, 1, len(edges)))


def _results(
    backend: Backend, graph: Graph, device: torch.device, dtype: torch.dtype, is_float32: bool
) -> Iterator[tuple[str, Tensor]]:
    """What each kernel makes of seeded inputs, which every dtype holds exactly."""
    random = np.random.RandomState(1)

    def draw(*shape: int) -> Tensor:
        return torch.from_numpy(random.randint(-32, 33, shape) / 32).to(dtype).to(device)

    n = graph.num_v
    stored = _SEED if backend is CPU else torch.tensor(_SEED, device=device)
    for width in _WIDTHS:
        x, bias = draw(n, width), draw(width)
        # It outweighs the rest, so that no rounding can change a sign, and with it the mask.
        residual = torch.where(draw(n, width) < 0, -3.0, 3.0).to(dtype)
        mask = dropout.new_mask(x, n, True, _RATE)
        epilogue = RowEpilogue(mask, True, _RATE, stored, bias, maps.MEAN, residual)
        for name, code in (("propagate", _CODE), ("propagate with no plan", maps.MEAN)):
            yield name, backend.propagate(x, graph, code, n, epilogue)
            yield name, mask
        back = epilogue._replace(mask=dropout.packed(residual > 0))
        if is_float32 and width % 4 == 0:
            yield "propagate with a mask", _gated_map(backend, x, graph, back)
        if width == _WIDTHS[1]:  # the other kernels have no form of their own for it
            continue
        yield from (("gate", part) for part in backend.gate(x, graph, back, True, graph.num_active))
        epilogue = RowEpilogue(dropout.new_mask(x, n, True, _RATE), True, _RATE, _SEED)
        yield "activate", backend.activate(x, epilogue, torch.arange(n, device=device) * 3, 5)
        yield "activate", epilogue.mask
        # The last list is long enough for a whole block to sum it.
        offsets, listed = np.array([0, 0, 1, 3, 6, 10, 19, 540]), random.randint(n, size=540)
        lists = (torch.from_numpy(ids).int().to(device) for ids in (offsets, listed))
        yield "block_sums", backend.block_sums(x, *lists)
    yield from _segment_results(backend, device, draw, stored, is_float32)
    yield from _feature_results(backend, draw, stored)
    yield "compare", _comparisons(backend, draw(1203))


def _gated_map(backend: Backend, grad: Tensor, graph: Graph, epilogue: RowEpilogue) -> Tensor:
    if isinstance(backend, Cuda):
        return backend.propagate_gated(grad, graph, _CODE, epilogue)
    gated, _ = backend.gate(grad, graph, epilogue, False, graph.num_v)
    return backend.propagate(gated, graph, _CODE, graph.num_v, None)


def _feature_results(
    backend: Backend, draw: Callable[..., Tensor], seed: Seed
) -> Iterator[tuple[str, Tensor]]:
    """Products with a sparse matrix after dropout. One of its columns is cut."""
    values = draw(count := 100)
    rows = torch.arange(count, device=values.device)
    ids = torch.stack([rows, (rows - count + 7).clamp_min(0)])
    x = torch.sparse_coo_tensor(ids, values, (count, 7), device=ids.device, check_invariants=False)
    if (features := backend.features(x, _RATE, seed)) is None:  # it multiplies x as it is
        x = backend.activate(x.to_dense(), RowEpilogue(NOTHING, rate=_RATE, seed=seed), None, 0)
    token = compressed.token_for(x, features)
    yield "project", backend.project(x, draw(12, 7), token, draw(12))
    yield "weight_grad", backend.weight_grad(x, draw(count, 12), token)
    # As in a CUDA graph, whose replay finds that the features have become another matrix.
    token = compressed.token_for(other := draw(count, 7).relu(), None)
    if isinstance(features, compressed.DeviceFeatures):
        check = other, torch.ones(1, dtype=torch.float32, device=other.device)
        token = compressed.token_for(other, features._replace(check=check))
    yield "project", backend.project(other, draw(12, 7), token, draw(12))
    yield "weight_grad", backend.weight_grad(other, draw(count, 5), token)


def _comparisons(backend: Backend, x: Tensor) -> Tensor:
    """Whether ids and numbers differ from equal copies, and from copies with another last one."""
    ids = torch.arange(1200, device=x.device)[::2]
    other, x = ids + (ids == 1198), x.relu()
    cases = [(ids, ids.int()), (ids, other.int()), (ids, other)]
    for kept in (x, torch.cat([x[:-1], x[-1:] + 1])):
        places = kept.nonzero()[:, 0]
        cases += (x, kept), (x, entries.packed(places, kept[places], len(x)))
    differs = ids.new_full((len(cases), 2), 7, dtype=torch.float32)
    for case, out in zip(cases, differs, strict=True):
        backend.compare(*case, out)
    return differs.amax(1)


def _pairs() -> Tensor:
    """Receiver 0's list is cut. The last one's is empty."""
    random, count = np.random.RandomState(2), 160
    ids = random.randint(20, size=count), random.randint(-60, 6, count).clip(0)
    return torch.from_numpy(np.stack(ids)).int()


def _segment_results(
    backend: Backend,
    device: torch.device,
    draw: Callable[..., Tensor],
    seed: Seed,
    is_float32: bool,
) -> Iterator[tuple[str, Tensor]]:
    read = unread = Incidences.of_pairs(pairs := _pairs(), 20, 7)
    if backend is not CPU:
        unread = Incidences.sorted_on_device(pairs[0].to(device), pairs[1].to(device), 20, 7)
    # The other types take the same kernels, and only load and store otherwise.
    for graph, heads, columns in ((unread, 2, 6), (read, 2, 3), (read, 3, 44))[: 2 + is_float32]:
        x, y = draw(20, heads * columns), draw(7, heads * columns)
        weights = draw(graph.count, heads)
        yield "segment_sum", backend.segment_sum(x, graph, weights, None, True)
        for only_first in (False, True):
            best, mask = backend.segment_max(x, graph, weights, only_first, only_first, True)
            yield from (("segment_max", best), ("segment_max", mask))
        yield "segment_sum", backend.segment_sum(y, graph, weights, Chosen(mask, True), False)
        yield "pair_dots", backend.pair_dots(x, graph, y, Chosen(mask, True), heads)
        yield "totals", backend.totals(weights, graph, True)
        yield "segment_softmax", backend.segment_softmax(weights, graph, True)
        attention = Attention(0.25, -0.1, 0.7, _RATE, seed)
        for part in backend.pair_scores(draw(20, heads), graph, draw(7, heads), attention):
            yield "pair_scores", part


def _agrees(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    if not expected.is_floating_point():
        return torch.equal(actual.cpu(), expected)
    return bool((actual.cpu().float() - expected).abs().max() <= tolerance * expected.abs().max())


def run(backend: Backend, device: torch.device) -> dict[str, bool]:
    """Whether each kernel, in each dtype, agrees."""
    graph, agreements = _structure(np.random.RandomState(0)).graph(), dict[str, bool]()
    for dtype, tolerance in _TOLERANCES.items():
        is_float32 = dtype == torch.float32
        actual = _results(backend, graph, device, dtype, is_float32)
        expected = _results(CPU, graph, torch.device("cpu"), torch.float32, is_float32)
        for (name, ours), (_, theirs) in zip(actual, expected, strict=True):
            key = f"{name} in {str(dtype).removeprefix('torch.')}"
            agreements[key] = _agrees(ours, theirs, tolerance) and agreements.get(key, True)
    return agreements


def complaint(agreements: dict[str, bool]) -> str | None:
    wrong = [name for name, agrees in agreements.items() if not agrees]
    return f"the results of {', '.join(wrong)} differ from the CPU's" if wrong else None
