"""A model as plain steps, for the executors that hold only part of each matrix."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from . import models
from ._ops import maps
from ._structure import Structure
from .models._stacks import Stack
from .nn import HGNNConv, HGNNPConv, HypergraphConv, UniGCNConv, UniGINConv, UniSAGEConv
from .nn._submodules import is_stock

_CODES: dict[type[nn.Module], int] = {
    HGNNConv: maps.HGNN,
    HGNNPConv: maps.MEAN,
    UniGCNConv: maps.UNIGCN,
    UniSAGEConv: maps.MEAN_THEN_SUM,
    UniGINConv: maps.MEAN_THEN_SUM,
}
_SUPPORTED = "HGNN, HGNNP, HGCN, UniGCN, UniSAGE and UniGIN"


class Recipe(NamedTuple):
    """dropout(bn(act(L Z + own · Z + bias_last))), where Z = X weightᵀ + bias_first.

    L is the map ``code``, which ``scalings`` spells out. A part that is None is left out.
    """

    code: int
    weight: Tensor
    bias_first: Tensor | None
    bias_last: Tensor | None
    own: Tensor | float | None
    act: nn.Module | None
    bn: nn.Module | None
    dropout: nn.Module | None


class Scalings(NamedTuple):
    """L = diag(out) H diag(edges) Hᵀ diag(into), where H counts a repeated member each time."""

    into: NDArray[np.float64]
    edges: NDArray[np.float64]
    out: NDArray[np.float64]


def recipes(model: nn.Module) -> list[Recipe]:
    """Reads the model as it is now. A TypeError names any part that is not such a step."""
    if isinstance(model, models.HGCN) and is_stock(model, models.HGCN):
        return [_of_hgcn(model, i) for i in range(len(model.layers))]
    if isinstance(model, Stack) and is_stock(model, Stack):
        return [_of_conv(layer) for layer in model.layers]
    if isinstance(model, tuple(_CODES)):
        return [_of_conv(model)]
    if isinstance(model, HypergraphConv):
        return [_of_pyg(model, None, None, None)]
    raise _refusal(model)


def _refusal(module: nn.Module) -> TypeError:
    return TypeError(
        f"{type(module).__name__} cannot be run in parts. That works for rhgnn's {_SUPPORTED}, "
        "without attention, hooks or a replaced forward."
    )


def _linear(linear: Any) -> tuple[Tensor, Tensor | None]:
    if not is_stock(linear, nn.Linear) or linear._modules:
        raise _refusal(linear)
    return linear.weight, linear.bias


def _of_conv(layer: Any) -> Recipe:
    kind = next((kind for kind in _CODES if is_stock(layer, kind)), None)
    if kind is None:
        raise _refusal(layer)
    own = 1 + layer.eps if kind is UniGINConv else 1.0 if kind is UniSAGEConv else None
    tail = (None, None, None) if layer.is_last else (layer.act, layer.bn, layer.drop)
    return Recipe(_CODES[kind], *_linear(layer.theta), None, own, *tail)


def _of_hgcn(model: Any, i: int) -> Recipe:
    if i == len(model.layers) - 1:
        return _of_pyg(model.layers[i], None, None, None)
    return _of_pyg(model.layers[i], model.act, model.bns[i] if model.bns else None, model.drop)


def _of_pyg(layer: Any, *tail: nn.Module | None) -> Recipe:
    if not is_stock(layer, HypergraphConv) or not layer._is_fixed():
        raise _refusal(layer)
    code = maps.MEAN if layer.variant == "paper" else maps.MEAN & ~maps.EDGE_WEIGHT
    return Recipe(code, *_linear(layer.lin), layer.bias, None, *tail)


def scalings(structure: Structure, code: int) -> Scalings:
    """The three diagonals of a map of both hops."""
    graph = structure.graph()
    into, edges, out = (np.empty(n) for n in (graph.num_v, graph.num_e, graph.num_v))
    graph.owner.call("scalings", graph.value, code, *(a.ctypes.data for a in (into, edges, out)))
    return Scalings(into, edges, out)
