"""The aggregating methods of a ``dhg.Hypergraph``, called from a user's own layer."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.sparse import Factor, product
from .._hypergraph.hypergraph import structure_of
from .._hypergraph.messages import Messages
from .._hypergraph.overrides import HOPS, SMOOTHING, is_overridden
from .._native import streams, torch_internals
from .._sparse import Incidences, maps
from .calls import Call, leaves
from .chains import Hop
from .gathers import as_source
from .lazy import Lazy, node_of, real
from .rules import rule
from .session import WHOLE, Session, is_dense, local

# Each method's map, and what a mean adds to that. ``v2v`` calls these, and any other method is seen
# as the sparse products that it makes.
_METHODS = {
    "smoothing_with_HGNN": (maps.HGNN, 0),
    "v2e": (maps.TO_EDGES | maps.EDGE_WEIGHT, maps.EDGE_MEAN),
    "v2e_aggregation": (maps.TO_EDGES, maps.EDGE_MEAN),
    "e2v": (maps.TO_VERTICES, maps.OUT_INVERSE),
    "e2v_aggregation": (maps.TO_VERTICES, maps.OUT_INVERSE),
}
_signature = functools.cache(inspect.signature)


def _scales(structure: Incidences, code: int, device: torch.device) -> Sequence[Tensor]:
    """A map's scales on its inputs, its hyperedges and its outputs."""

    def make() -> Tensor:
        return torch.from_numpy(np.concatenate(maps.scalings(structure.graph(), code))).float()

    scales = streams.kept(structure.forms.on_devices, ("scales", code), device, make)
    return scales.split([structure.num_v, structure.num_e, structure.num_v])


def _aggregate(session: Session, *args: Any, **kwargs: Any) -> Tensor | None:
    method = session.call.func
    given = _signature(method).bind(*args, **kwargs).arguments
    hg, x, aggr = given.pop("self"), given.pop("X"), given.pop("aggr", "mean")
    operation, (code, mean) = f"Hypergraph.{method.__name__}", _METHODS[method.__name__]
    code |= mean if aggr == "mean" else 0
    drops = given.pop("drop_rate", 0) != 0
    if drops or aggr not in ("mean", "sum") or any(value is not None for value in given.values()):
        return session.decline(operation, "it has weights, dropout or a softmax of its own")
    if is_overridden(hg, HOPS | SMOOTHING):
        return session.decline(operation, "the hypergraph has methods or matrices of its own")
    if not is_dense(x) or x.dim() != 2 or x.dtype != torch.float32 or not x.numel():
        return None
    hops = code & maps.HOPS
    if x.device != torch.device(hg.device) or not hg.num_e:
        return None
    if x.shape[0] != (hg.num_e if hops == maps.TO_VERTICES else hg.num_v):
        return None
    session.check()
    try:
        structure = structure_of(hg)
        into, edges, out = _scales(structure, maps.both_hops(code), x.device)
    except ValueError as error:  # dhg takes what we refuse, such as a negative degree
        return session.decline(operation, str(error))
    factor, x = Factor(structure), session.stable(as_source(x))
    chain: list[Any] = [(factor, into, edges)] if hops != maps.TO_VERTICES else []
    chain += [(factor.t(), None, out)] if hops != maps.TO_EDGES else []
    session.habits.aggregates = True
    session.note(operation)
    for hop in chain:
        # The call does not name the hypergraph, which the program may edit before it is made.
        call = Call(functools.partial(product, factors=hop[:1], scales=hop[1:]), (x,), {})
        shape = hop[0].pairs.num_e, x.shape[1]
        x = node_of(result := session.defer(Hop(x, *hop), shape, x, call, contiguous=True))
    return result


def _our_method(session: Session, method: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    session.note_ours(f"Hypergraph.{method.__name__}")
    return Call(method, args, kwargs).run(real)


def _dhg_method(session: Session, method: Any, /, *args: Any, **kwargs: Any) -> Tensor | None:
    if torch_internals.is_any_autocast_enabled():
        return None  # its products are seen one by one, with their casts
    has_lazy = any(type(item) is Lazy for item in leaves((args, kwargs)))
    return session.captured(method, args, kwargs, has_lazy)


WHOLE.update({_our_method: False, _dhg_method: True})


def _watched(method: Callable[..., Any], is_ours: bool) -> Callable[..., Any]:
    """The method, which does as before wherever no session is running."""

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        session = None if torch.compiler.is_compiling() else local.session
        if session is None or not session.is_watching():
            return method(*args, **kwargs)
        result = session.whole(_our_method if is_ours else _dhg_method, method, *args, **kwargs)
        return method(*args, **kwargs) if result is None else result

    return wrapper


_watching: set[type] = set()


def watch() -> None:
    """Lets sessions see the methods of dhg's class, once that has been imported, and of ours."""
    for kind in (Messages, getattr(sys.modules.get("dhg"), "Hypergraph", Messages)):
        if kind not in _watching and (kind is Messages or not issubclass(kind, Messages)):
            _watching.add(kind)
            for name in (*_METHODS, "v2v") if kind is Messages else _METHODS:
                method = getattr(kind, name)
                setattr(kind, name, _watched(method, kind is Messages))
                if kind is not Messages:
                    rule(method)(_aggregate)
