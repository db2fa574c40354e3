"""The gradients of tensors that every rank holds whole.

Every rank must end up with the whole gradient of such a tensor. A loss that all ranks compute alike
gives them that. The terms of ``mean`` are each rank's own, so they give only its share, and the
shares must be added up.
"""

from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ._axes import Axis, LinearMap

# In an autograd node's metadata: what made a whole tensor, or None if shares are summed.
_KEY = "rhgnn"
# The parameters of which every rank has a plain copy.
REPLICAS = WeakIdKeyDictionary()


def sum_shares(x: Tensor, world: Axis) -> Tensor:
    """x, for use in a rank's own terms. The backward pass adds up the ranks' gradients."""
    if not x.requires_grad:
        return x
    return mark_whole(LinearMap.apply(x, lambda x: x.view_as(x), world.summed), None)


def mark_whole(x: Tensor, source: str | None) -> Tensor:
    """Notes that x is a result whose backward pass expects the whole gradient."""
    node: Any = x.grad_fn
    if node is not None:
        node.metadata[_KEY] = source
    return x


def refuse_shares(own: Tensor, world: Axis) -> None:
    """Makes the backward pass of a rank's own term fail if it would give a whole tensor a share."""
    pending: list[Any] = [own.grad_fn] if world.size > 1 else []
    seen = set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable") and node.variable in REPLICAS:
            source = "a parameter of net.module"
            break
        if _KEY not in node.metadata:
            pending += [following for following, _ in node.next_functions]
        elif (source := node.metadata[_KEY]) is not None:
            break
    else:
        return

    def refuse(_: Tensor) -> None:
        raise RuntimeError(
            f"this rank's own values come from {source}, which would get only this rank's share "
            "of its gradient. Wrap that in net.replicated(...) there, or detach() it."
        )

    own.register_hook(refuse)
