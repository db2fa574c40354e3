"""All that the Python of rhgnn's own layers decides by, so that a replay need not run it."""

from typing import Any

import torch
from torch import Tensor, nn

from ..._hypergraph.foreign import is_dhg_hypergraph
from ..._hypergraph.hypergraph import Hypergraph, of_structure, valued_structure_of
from ..._hypergraph.overrides import HOPS, SMOOTHING, is_overridden
from ..._native import torch_internals
from ..._native.usage import settings
from .tape import LITERALS

# The facts, the tensors that it holds, and the dicts that hold both. None if it may do what they
# do not show.
Description = tuple[list[Any], list[Tensor], list[dict[str, Any]]] | None
_STOCK = "torch.nn.", "rhgnn.", "torch_geometric.nn.", "dhg.nn."
_METHODS, _BOOKKEEPING = HOPS | SMOOTHING, frozenset(vars(nn.Module())) - {"training"}


def is_describable(item: Any) -> bool:
    return isinstance(item, nn.Module | Hypergraph) or is_dhg_hypergraph(item)


def describe(item: Any) -> Description:
    if isinstance(item, nn.Module):
        return _describe_module(item)
    if not is_describable(item) or is_overridden(item, _METHODS):
        return None
    return [type(item), valued_structure_of(item), item.device], [], []


def as_described(item: Any, facts: list[Any]) -> Any:
    """A layer, whose dicts have been put back, or a hypergraph with the hyperedges that it had."""
    if isinstance(item, nn.Module) or valued_structure_of(item) is facts[1]:
        return item
    return of_structure(facts[1], torch.device(facts[2]))


def _describe_module(root: nn.Module) -> Description:
    facts: list[Any] = [settings.strategy, settings.fuse]
    tensors, modules, holders = list[Tensor](), [root], list[dict[str, Any]]()
    for module in modules:
        kind, attributes = type(module), vars(module)
        if not kind.__module__.startswith(_STOCK) or "forward" in attributes:
            return None
        facts += kind, kind.forward
        if (own := torch_internals.members(module)) is None:
            return None
        members = own[0] | own[1] | own[2]
        holders += attributes, *own
        for name in attributes.keys() - _BOOKKEEPING:
            members[name] = attributes[name]
        for name, member in members.items():
            if isinstance(member, LITERALS):
                facts += name, member
            elif isinstance(member, nn.Module):
                facts.append(name)
                modules.append(member)
            elif isinstance(member, Tensor):
                facts.append(name)
                tensors.append(member)
            elif type(member) in (list, tuple):
                facts += name, *[m if isinstance(m, LITERALS) else id(m) for m in member]
            elif callable(member) and not str(getattr(member, "__module__", "")).startswith(_STOCK):
                return None
            else:
                facts += name, id(member)  # the tape must not keep the model alive
    return facts, tensors, holders
