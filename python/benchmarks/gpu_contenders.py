"""rhgnn, cuSPARSE and PyG on one device, each as a smoothing and as a network."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import rhgnn
from benchmarks.contenders.csr_product import transposed
from benchmarks.contenders.handwritten import Layer
from benchmarks.contenders.interface import DROPOUT, Bound, Map, Stack, state_dict
from benchmarks.datasets import Incidence
from benchmarks.pyg_import import import_pyg
from benchmarks.scalings import scalings
from benchmarks.tensors import LayerWeights, csr, hyperedge_index

MODELS = ("hgnn", "hgcn")


class Contender(NamedTuple):
    """Both take a hypergraph with no equal hyperedges, and features that are on the device."""

    smoothing: Callable[[Incidence, Tensor], Map]
    network: Callable[[Incidence, Tensor, str, Sequence[LayerWeights]], nn.Module]
    # Whether an epoch's forward and backward pass are replayed as a CUDA graph.
    graphed: bool = False


def _hypergraph(h: Incidence, x: Tensor) -> rhgnn.Hypergraph:
    return rhgnn.Hypergraph.from_csr(h.num_v, h.indptr, h.indices, device=x.device)


def _our_network(h: Incidence, x: Tensor, model: str, weights: Sequence[LayerWeights]) -> nn.Module:
    kind = rhgnn.models.HGNN if model == "hgnn" else rhgnn.models.HGCN
    hidden, into = weights[0][0].shape
    network = kind(into, hidden, len(weights[-1][1]), drop_rate=DROPOUT, num_layers=len(weights))
    network.load_state_dict(state_dict(model, weights))
    hyperedges = _hypergraph(h, x) if model == "hgnn" else hyperedge_index(h).to(x.device)
    return Bound(network, x, hyperedges)


class _TwoProducts(torch.autograd.Function):
    """Keeps the transposes, which torch would otherwise make in every backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrices: list[Tensor]) -> Tensor:
        ctx.matrices = matrices
        return matrices[1] @ (matrices[0] @ x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.matrices[3] @ (ctx.matrices[2] @ grad.contiguous()), None


def _csr_map(h: Incidence, x: Tensor, model: str = "hgnn") -> Map:
    """The scalings are folded into int32 CSR matrices, which torch hands to cuSPARSE."""
    before, between, after = scalings(model, h)
    v2e = csr(h.indptr, h.indices, between[h.hyperedges] * before[h.indices], h.num_v)
    back = csr(h.indptr, h.indices, after[h.indices], h.num_v)
    matrices = [m.to(x.device) for m in (v2e, transposed(back), back, transposed(v2e))]
    return lambda x: _TwoProducts.apply(x, matrices)


def _csr_network(h: Incidence, x: Tensor, model: str, weights: Sequence[LayerWeights]) -> nn.Module:
    aggregate = _csr_map(h, x, model)
    return Bound(Stack([Layer(model, layer, aggregate) for layer in weights]), x)


def _pyg_map(h: Incidence, x: Tensor, model: str = "hgnn") -> Map:
    before, between, after = (torch.from_numpy(s)[:, None].to(x.device) for s in scalings(model, h))
    add, index = import_pyg().nn.SimpleConv(aggr="sum"), hyperedge_index(h).to(x.device)
    flipped = index.flip(0)

    def smooth(x: Tensor) -> Tensor:
        y = add((x * before, None), index, size=(h.num_v, h.num_e)).mul_(between)
        return add((y, None), flipped, size=(h.num_e, h.num_v)).mul_(after)

    return smooth


def _pyg_network(h: Incidence, x: Tensor, model: str, weights: Sequence[LayerWeights]) -> nn.Module:
    if model != "hgcn":
        smooth = _pyg_map(h, x, model)
        return Bound(Stack([Layer(model, layer, smooth) for layer in weights]), x)
    network = Stack([import_pyg().nn.HypergraphConv(w.shape[1], w.shape[0]) for w, _ in weights])
    network.load_state_dict(state_dict(model, weights))
    # Without num_edges, PyG would wait for the device to count them in every layer.
    return Bound(network, x, hyperedge_index(h).to(x.device), x.new_ones(h.num_e), None, h.num_e)


def _scatter_map(h: Incidence, x: Tensor, model: str = "hgnn") -> Map:
    """A gather and a scatter for each hop, as in PyG's message passing."""
    before, between, after = (torch.from_numpy(s)[:, None].to(x.device) for s in scalings(model, h))
    vertices, edges = hyperedge_index(h).to(x.device)

    def hop(x: Tensor, senders: Tensor, receivers: Tensor, rows: int) -> Tensor:
        messages = x.index_select(0, senders)
        index = receivers[:, None].expand_as(messages)
        return x.new_zeros(rows, x.shape[1]).scatter_add_(0, index, messages)

    def smooth(x: Tensor) -> Tensor:
        y = hop(x * before, vertices, edges, h.num_e).mul_(between)
        return hop(y, edges, vertices, h.num_v).mul_(after)

    return smooth


def _scatter_network(
    h: Incidence, x: Tensor, model: str, weights: Sequence[LayerWeights]
) -> nn.Module:
    smooth = _scatter_map(h, x, model)
    return Bound(Stack([Layer(model, layer, smooth) for layer in weights]), x)


def available() -> dict[str, Contender]:
    """rhgnn comes first. Where PyG is not installed, plain torch takes its place."""
    ours = Contender(lambda h, x: _hypergraph(h, x).smoothing_with_HGNN, _our_network)
    found = {
        "rhgnn": ours,
        "rhgnn+graph": ours._replace(graphed=True),
        "cusparse": Contender(_csr_map, _csr_network),
    }
    if importlib.util.find_spec("torch_geometric"):
        found["pyg"] = Contender(_pyg_map, _pyg_network)
    else:
        found["scatter"] = Contender(_scatter_map, _scatter_network)
    return found
