"""Reads users' indices as Incidences, and again only when their contents differ.

Pairs on a device are checked and sorted there. The host reads them, for a plan, once they are
reused. Inside a CUDA graph, every replay checks and sorts what they then hold.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._native import streams, tracing
from .._native.torch_internals import (
    assert_on_device,
    may_be_repeated,
    unwrapped,
    without_transforms,
)
from . import arrays, cache
from .incidences import CSR, INDEX, LISTED, PAIRS, Incidences

_MATRIX = "If it is an incidence matrix, pass rhgnn.from_incidence(H)."
# Of a pair, and of a row: its copy, both orientations in Go, and a plan each way.
_BYTES = 48
# A device aggregates so quickly that one step's uses must never have the host read an index.
_DEVICE_USES_PER_STEP = 32


def footprint(pairs: Incidences) -> int:
    """Roughly the bytes that they keep alive."""
    return _BYTES * (pairs.count + pairs.num_v + pairs.num_e)


def check_ids(ids: Tensor, name: str) -> None:
    if not isinstance(ids, Tensor) or ids.dtype not in (torch.int64, torch.int32):
        kind = ids.dtype if isinstance(ids, Tensor) else type(ids).__name__
        raise TypeError(f"{name} must be an int64 or int32 tensor, not {kind}")
    if ids.dim() != 1 or ids.layout != torch.strided:
        raise ValueError(f"{name} must be a dense vector, but has shape {tuple(ids.shape)}")


def rows_for(ids: Tensor) -> int:
    """Enough rows for the largest id."""
    if not (ids.is_cpu or torch.compiler.is_compiling()) and streams.is_capturing(ids.device):
        raise RuntimeError("a CUDA graph cannot wait for the largest id, so give the size")
    return max(int(ids.max()) + 1, 0) if ids.shape[0] else 0


def cached(
    key: tuple[Any, ...], tensors: Sequence[Tensor], read: Callable[..., Incidences], *args: Any
) -> Incidences:
    """``read(*args)``, unless tensors with these contents have been read under this key."""
    if (entry := cache.find(key, tensors)) is None:
        with torch.inference_mode(False), without_transforms():
            pairs = read(*args)
            # The pairs' own arrays serve as the private copies where they can.
            is_plain = read is read_pairs and pairs.members.device == tensors[0].device
            copies: Any = (pairs.members, pairs.edges) if is_plain else None
            entry = cache.add(key, tensors, pairs, footprint(pairs), copies=copies)
    if (pairs := entry.value).is_on_device and should_read(pairs):
        pairs = entry.value = on_host(pairs)
    return pairs


def should_read(pairs: Incidences) -> bool:
    """Readies pairs on a device for one more use, and says whether the host should now read them.

    A checkpoint's two passes must take the same route, so there it always should.
    """
    pairs.forms.ready()
    if streams.is_capturing(pairs.members.device):
        return False
    return pairs.forms.is_reused(_DEVICE_USES_PER_STEP) or may_be_repeated()


def on_host(pairs: Incidences) -> Incidences:
    """The same pairs, for a plan. Inside a CUDA graph they stay on their device."""
    if not pairs.is_on_device or pairs.edges is None or streams.is_capturing(pairs.edges.device):
        return pairs
    if pairs.is_transposed:
        return on_host(pairs.t()).t()
    source, target = torch.stack([pairs.members, pairs.edges]).cpu()
    read = pairs_of(source, target, pairs.num_v, pairs.num_e)
    # The step without a plan has been made, so the search comes next.
    read.as_hop()[0].graph().differentiated |= pairs.forms.differentiated
    return read


def pairs_of(source: Any, target: Any, senders: int, receivers: int | None) -> Incidences:
    """The incidences whose vertices are the sources, and whose hyperedges are the targets.

    The ids have passed ``check_ids``, and one side may be None for every row in turn. With no
    number of receivers there are just enough. It raises IndexError for an id out of range.
    """
    args = source, target, senders, receivers
    if source is not None and target is not None and receivers is not None:
        return cached(("pairs", senders, receivers), (source, target), read_pairs, *args)
    given = [ids for ids in (source, target) if ids is not None]
    return cached(("pairs", senders, receivers, source is None), given, _completed, *args)


def _completed(source: Any, target: Any, senders: int, receivers: int | None) -> Incidences:
    if source is None:
        source = torch.arange(len(target), device=target.device)
    elif target is None:
        target = torch.arange(len(source), device=source.device)
    return pairs_of(source, target, senders, rows_for(target) if receivers is None else receivers)


def read_pairs(source: Tensor, target: Tensor, senders: int, receivers: int) -> Incidences:
    """``pairs_of``, for a caller that keeps the result itself."""
    if swapped := cache.find(("pairs", receivers, senders), (target, source)):
        return swapped.value.t()
    count = arrays.count(len(source), "the number of pairs")
    sizes = [arrays.count(size, "the number of rows") for size in (senders, receivers)]
    stays = not source.is_cpu and count > 0 and 0 < min(sizes) <= max(sizes) < arrays.LIMIT
    ids = torch.empty(2, count, dtype=torch.int32, device=source.device if stays else "cpu")
    if stays and streams.is_capturing(source.device):
        for row, given, size in zip(ids, (source, target), sizes, strict=True):
            row.copy_(given.clamp(0, size - 1))
            assert_on_device((row == given).all(), "an index given to rhgnn is out of range")
    elif count:
        _check_range(source, target, senders, receivers)
        ids[0], ids[1] = source, target
    if not stays:
        return Incidences.of_pairs(ids, senders, receivers)
    vertices, edges = ids
    edges = vertices if source is target else edges  # which then are sorted once
    return Incidences.sorted_on_device(vertices, edges, senders, receivers)


@tracing.whole
def _check_range(source: Tensor, target: Tensor, senders: int, receivers: int) -> None:
    bounds = torch.stack([*source.aminmax(), *target.aminmax()]).cpu().tolist()
    for place, bound in enumerate(bounds):
        name, size = (("source", senders), ("target", receivers))[place // 2]
        if not 0 <= bound < size:
            name = "the index" if source is target and senders == receivers else name
            raise IndexError(f"{name} holds {bound}, which is out of range for {size} rows")


def listed_if_new(
    source: Tensor, target: Tensor, senders: int, receivers: int | None
) -> Incidences | None:
    """Counts a use of pairs on the CPU. It is None once they have come in an earlier step.

    A checkpoint's two passes must take the same route, so there it always is.
    """
    if may_be_repeated():
        return None
    if (usage := cache.usage_of(source, target)).is_reused():
        return None
    pairs = listed(source, target, senders, rows_for(target) if receivers is None else receivers)
    if pairs.kind == LISTED:
        pairs.forms = usage
    return pairs


def listed(source: Tensor | None, target: Tensor, senders: int, receivers: int) -> Incidences:
    """``pairs_of``, for sums on the CPU over ids that will not come again. Nothing is kept."""
    target, count = unwrapped(target), target.shape[0]
    source = torch.arange(count, device="cpu") if source is None else unwrapped(source)
    if not count or max(count, senders, receivers) >= arrays.LIMIT:
        return pairs_of(source, target, senders, receivers)
    _check_range(source, target, senders, receivers)
    members, edges = (ids.to(torch.int32, copy=True) for ids in (source, target))
    return Incidences(LISTED, senders, receivers, members, edges=edges)


def from_index(index: Tensor, num_v: int, num_e: int | None, may_list: bool = False) -> Incidences:
    """The incidences of a PyG ``hyperedge_index``, which if allowed are LISTED while new."""
    if not isinstance(index, Tensor) or index.dtype not in (torch.int64, torch.int32):
        kind = index.dtype if isinstance(index, Tensor) else type(index).__name__
        raise TypeError(f"hyperedge_index must be an int64 or int32 tensor, not {kind}. {_MATRIX}")
    if index.dim() != 2 or index.shape[0] != 2 or index.layout != torch.strided:
        raise ValueError(
            f"hyperedge_index must have shape (2, incidences) and be dense, but has shape "
            f"{tuple(index.shape)}. {_MATRIX}"
        )
    if torch.compiler.is_compiling():
        num_e = rows_for(index[1]) if num_e is None else num_e
        return Incidences(INDEX, num_v, num_e, index[0], edges=index[1])
    key = "index", num_v, num_e
    if may_list and index.is_cpu:
        if entry := cache.find(key, (index,)):
            return entry.value
        with contextlib.suppress(IndexError):  # reading them raises a better error
            size = None if num_e is None else arrays.count(num_e, "the number of hyperedges")
            if pairs := listed_if_new(index[0], index[1], num_v, size):
                return pairs
    return cached(key, (index,), _read_index, index, num_v, num_e)


def _read_index(index: Any, num_v: int, num_e: int | None) -> Incidences:
    vertices, edges = index[0], index[1]
    if num_e is None and not edges.is_cpu and streams.is_capturing(edges.device):
        # The largest id is unknown, so ranks stand for the ids. A negative one stays negative.
        ascending, places = edges.sort()
        ranks = (ascending.diff(prepend=ascending[:1]) != 0).cumsum(0)
        edges, num_e = ranks.scatter(0, places, ranks).masked_fill_(edges < 0, -1), len(ranks)
    num_e = arrays.count(rows_for(edges) if num_e is None else num_e, "the number of hyperedges")
    try:
        return pairs_of(vertices, edges, arrays.count(num_v, "num_v"), num_e)
    except IndexError:
        # Go's check raises an error that names the hyperedge and the likely cause.
        arrays.from_pairs(num_v, num_e, vertices, edges)
        raise


def resolved(parts: Incidences) -> Incidences:
    """The incidences whose parts a running op has got from the dispatcher."""
    num_v, num_e, members, indptr = parts.num_v, parts.num_e, parts.members, parts.indptr
    parts.forms = getattr(members.untyped_storage(), "_rhgnn_forms", None)
    if parts.forms is not None or parts.is_on_device:
        found = parts
    elif parts.kind == PAIRS:
        found = on_host(pairs_of(members, parts.edges, num_v, num_e))
    elif parts.kind == INDEX:
        found = on_host(_read_index((members, parts.edges), num_v, num_e))
    elif parts.kind == CSR and indptr is not None and parts.weights is not None:
        # The arrays have been copied, as by saving an exported program.
        tensors = indptr, members, parts.weights
        found = cached(("csr", num_v), tensors, _read_csr, num_v, *tensors)
    else:
        raise ValueError("a product or a hypergraph with real values cannot be copied as tensors")
    graph = None if found.is_on_device else found.graph()
    if graph and (graph.num_v, graph.num_e, graph.incidences) != (num_v, num_e, parts.count):
        raise ValueError(f"the arrays do not describe {num_v} vertices and {num_e} hyperedges")
    return found


def _read_csr(num_v: int, indptr: Tensor, members: Tensor, weights: Tensor) -> Incidences:
    by_edge = arrays.weights(weights, len(indptr) - 1, "weights", "hyperedge")
    return Incidences.of(num_v, *arrays.normalise(num_v, indptr, members), by_edge)
