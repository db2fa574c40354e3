"""Each op of ``torch.ops.rhgnn`` off the CPU: its checks, and the call of what runs it.

Nothing below checks a shape or a device, and a wrong pointer would end the process's CUDA context.
"""

from typing import Any

import torch
from torch import Tensor

from .._aggregate import check_device
from .._native.graph import Graph
from .._native.library import DriverError
from .._ops import links, maps
from .._ops.registry import borrowed
from .._structure import resolve
from . import choice, fallback, streams
from .pattern import Pattern

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def _run(name: str, x: Tensor, *args: Any) -> Any:
    if x.dtype not in _DTYPES or x.layout != torch.strided:
        raise TypeError(f"the kernels take dense floating-point tensors, not {x.type()}")
    x, kernels = x.contiguous(), choice.kernels_for(x)
    if kernels is not None:
        try:
            return getattr(kernels, name)(x, *args)
        except DriverError as error:
            choice.give_up(x.device, str(error))
    return getattr(fallback, name)(x, *args)


def _beside(tensor: Tensor, x: Tensor, name: str, *shape: int) -> Tensor:
    check_device(tensor, x, name)
    return borrowed(tensor, x, *shape)


def _seed(seed: Tensor | None, rate: float, x: Tensor) -> int:
    if rate > 0 and streams.is_capturing(x.device):
        raise RuntimeError(
            "rhgnn draws dropout's seed on the host, so a CUDA graph would drop the same elements "
            "on every replay. Capture the model in eval mode, or with a drop rate of 0."
        )
    return 0 if seed is None else int(seed)


def _check_rows(x: Tensor, rows: int) -> None:
    if x.dim() != 2 or x.shape[0] != rows:
        raise ValueError(f"expected a matrix with {rows} rows, not one of shape {tuple(x.shape)}")


def _mapped(x: Tensor, code: int, rows: int, args: tuple[Any, ...]) -> Graph:
    """The graph, once it is known that the map takes x to so many rows."""
    graph, hops = resolve(*args), code & maps.HOPS
    taken = graph.num_active if code & maps.COMPACT_IN else graph.num_v
    given = graph.num_active if code & maps.COMPACT_OUT else graph.num_v
    _check_rows(x, graph.num_e if hops == maps.TO_VERTICES else taken)
    if rows != (graph.num_e if hops == maps.TO_EDGES else given):
        raise ValueError(f"the map {code} does not give {rows} rows")
    if not graph.differentiated and torch._C._current_graph_task_id() != -1:
        graph.differentiated = True
    return graph


def propagate(x: Tensor, code: int, rows: int, *args: Any) -> Tensor:
    return _run("propagate", x, _mapped(x, code, rows, args), code, rows)


def finish(
    x: Tensor, bias: Tensor | None, residual: Tensor | None, code: int, bias_map: int,
    relu: bool, rate: float, seed: Tensor | None, active: int, *args: Any,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    graph, width = _mapped(x, code, args[3], args), x.shape[1]
    if bias is not None:
        bias = _beside(bias, x, "the bias", width)
    if residual is not None:
        residual = _beside(residual, x, "the residual", graph.num_v, width)
    ending = relu, rate, _seed(seed, rate, x)
    return _run("finish", x, graph, bias, residual, code, bias_map, *ending)


def activate(
    x: Tensor, vertices: Tensor | None, first_column: int,
    relu: bool, rate: float, seed: Tensor | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    rows, _ = x.shape
    if vertices is not None:
        if vertices.dtype != torch.int64 or vertices.shape != (rows,):
            raise ValueError(f"expected an int64 vertex id for each of the {rows} rows")
        if not vertices.is_cpu:
            check_device(vertices, x, "the list of vertices")
        vertices = vertices.to(x.device).contiguous()
    return _run("activate", x, vertices, first_column, relu, rate, _seed(seed, rate, x))


def gate(
    grad: Tensor, mask: Tensor, bias_map: int, rate: float, wants_bias: bool, rows: int, *args: Any
) -> tuple[Tensor, Tensor]:
    (in_rows, width), graph = grad.shape, None
    check_device(mask, grad, "the mask")
    if mask.numel() and (mask.shape != (in_rows, (width + 15) // 16) or mask.dtype != torch.int16):
        raise ValueError(f"a mask of shape {tuple(mask.shape)} does not fit {tuple(grad.shape)}")
    # The hypergraph matters only where isolated vertices are left out.
    if bias_map or rows != in_rows:
        graph = None if args[0] is None else resolve(*args)
        if graph is None or in_rows != graph.num_v or rows not in (in_rows, graph.num_active):
            raise ValueError(f"{rows} rows of {in_rows} are not the active vertices")
    bits = mask.contiguous() if mask.numel() else None
    return _run("gate", grad, graph, bits, bias_map, rate, wants_bias, rows)


def _hop(name: str, x: Tensor, values: Tensor | None, to_edges: bool, *args: Any) -> Tensor:
    graph = resolve(*args)
    _check_rows(x, graph.num_v if to_edges else graph.num_e)
    if values is not None:
        values = _beside(values, x, "the incidences' weight", graph.incidences)
    return _run(name, x, graph, values, to_edges)


def weighted_sum(*args: Any) -> Tensor:
    return _hop("weighted_sum", *args)


def argmax(*args: Any) -> Tensor:
    return _hop("argmax", *args)


def dots(vertices: Tensor, edges: Tensor, *args: Any) -> Tensor:
    graph = resolve(*args)
    _check_rows(vertices, graph.num_v)
    edges = _beside(edges, vertices, "the hyperedges' matrix", graph.num_e, vertices.shape[1])
    return _run("dots", vertices, graph, edges)


def softmax(scores: Tensor, to_edges: bool, *args: Any) -> Tensor:
    graph = resolve(*args)
    return _run("softmax", borrowed(scores, scores, graph.incidences), graph, to_edges)


def attend(
    vertex: Tensor, edge: Tensor, to_edges: bool, slope: float, low: float | None,
    high: float | None, rate: float, seed: Tensor | None, *args: Any,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    graph = resolve(*args)
    edge = _beside(edge, vertex, "the hyperedges' score", graph.num_e)
    clamp = -torch.inf if low is None else low, torch.inf if high is None else high
    return _run(
        "attend", borrowed(vertex, vertex, graph.num_v), graph, edge, to_edges, slope, *clamp,
        rate, _seed(seed, rate, vertex),
    )  # fmt: skip


def ends_like(like: Tensor, *args: Any) -> Tensor:
    return Pattern(resolve(*args), like.device).ends.clone()


def ends(members: Tensor, *args: Any) -> Tensor:
    return ends_like(members, members, *args)


def resident(like: Tensor, constant: Tensor) -> Tensor:
    storage: Any = constant.untyped_storage()
    key = constant.data_ptr(), constant.shape, constant.stride(), like.dtype
    copies = vars(storage).setdefault("_rhgnn_copies", {})
    # A copy that was the constant itself would keep the storage that it hangs on alive.
    return streams.kept(
        copies, key, like.device, lambda: constant.to(like.dtype, copy=True)
    ).clone()


def extremes(scores: Tensor, *args: Any) -> Tensor:
    """HyperGCN's links are made on the host, so this waits for the device."""
    return links.extremes(scores.detach().cpu().double(), *args)


def smooth_links(x: Tensor, chosen: Tensor, rule: int, *args: Any) -> Tensor:
    if not chosen.is_cpu:
        raise ValueError(f"the extremes must stay on the CPU, but are on device {chosen.device}")
    matrix = links.matrix_of(resolve(*args), chosen, rule)
    wide = x if x.dtype == torch.float64 else x.float()
    return weighted_sum(wide, resident(wide, matrix.values), False, *matrix.structure.args).to(
        x.dtype
    )


def compress(x: Tensor, rows: Tensor | None) -> Tensor:
    """A scan for zeros would wait for the device, so the token carries nothing."""
    return torch.zeros(1, dtype=torch.uint8, device=x.device)


def _selected(x: Tensor, rows: Tensor | None) -> Tensor:
    if rows is None:
        return x
    return (x if x.layout == torch.strided else x.to_sparse()).index_select(
        0, rows.to(x.device).long()
    )


def project(x: Tensor, weight: Tensor, rows: Tensor | None, token: Tensor | None) -> Tensor:
    check_device(weight, x, "the weight")
    with torch.autocast(x.device.type, enabled=False):
        return torch.mm(_selected(x, rows), weight.t()).contiguous()


def weight_grad(x: Tensor, grad: Tensor, rows: Tensor | None, token: Tensor | None) -> Tensor:
    check_device(grad, x, "the gradient")
    with torch.autocast(x.device.type, enabled=False):
        return torch.mm(_selected(x, rows).t(), grad).t().contiguous()
