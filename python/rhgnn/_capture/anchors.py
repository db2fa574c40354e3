"""Nodes of the autograd graph that are made before the calls that they stand for.

Autograd fixes a node's edges when the node is made. So a tensor that has no value yet can have a
place in the graph only as an anchor: a node with the right edges, whose gradient comes from a
subgraph that is filled in once torch's calls have been made.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._native import torch_internals

Gradients = Sequence[Tensor | None]


class Subgraph:
    """A graph of its own, from private leaves to some outputs. Only its anchor runs it."""

    def __init__(self) -> None:
        self.outputs: list[Tensor] = []
        self.is_freed = False
        self._leaves: list[Tensor] = []
        self._inputs: list[Tensor] = []  # for each leaf, its place in the program's graph
        self._is_shared = False  # whether the graph of a gradient leads into this one

    def leaf_for(self, tensor: Tensor) -> Tensor:
        """The tensor as the next input. The leaf shares its memory and its count of edits."""
        self._inputs.append(torch_internals.with_fixed_history(tensor))
        self._leaves.append(tensor.detach().requires_grad_())
        return self._leaves[-1]

    def adopt(self, outputs: list[Tensor], leaves: list[Tensor], inputs: list[Tensor]) -> None:
        """Stands for a graph that exists already, and that others use too."""
        self.outputs, self._leaves, self._inputs, self._is_shared = outputs, leaves, inputs, True

    def anchor(self, make: Callable[[], Any], inputs: Sequence[Tensor]) -> Any:
        """What ``make`` returns, with the gradient of the outputs that this subgraph will have."""
        return torch_internals.unprofiled(_Anchor.apply, self, make, *inputs)

    def free(self) -> None:
        """As torch frees what a node has saved, for a program may keep its losses."""
        self.is_freed |= bool(self.outputs)
        self.outputs, self._leaves, self._inputs = [], [], []

    def gradients(self, grads: Gradients) -> Gradients:
        if self.is_freed:
            raise RuntimeError(
                "Trying to backward through the graph a second time. Pass retain_graph=True to the "
                "first backward pass."
            )
        if not self.outputs:
            raise RuntimeError(
                "a C++ extension or another thread took a tensor that rhgnn had yet to compute, "
                "and its gradient would be lost. Pass it `tensor.clone()`."
            )
        outputs = [each for each, g in zip(self.outputs, grads, strict=True) if g is not None]
        given = [grad for grad in grads if grad is not None]
        if torch.is_grad_enabled():
            return self._differentiable_gradients(outputs, given)
        retains = self._is_shared or torch_internals.retains_graph()
        return torch.autograd.grad(outputs, self._leaves, given, retains, allow_unused=True)

    def _differentiable_gradients(self, outputs: list[Tensor], given: list[Tensor]) -> Gradients:
        """The gradients are a subgraph too, so no pass enters this one but through an anchor."""
        inner = Subgraph()
        inner._leaves, inner._inputs = [*self._leaves], [*self._inputs]
        inner._is_shared = self._is_shared = True
        given = [inner.leaf_for(grad) if grad.requires_grad else grad for grad in given]
        found = torch.autograd.grad(outputs, self._leaves, given, True, True, allow_unused=True)
        inner.outputs = [grad for grad in found if grad is not None and grad.requires_grad]
        if not inner.outputs:
            return found
        anchored = iter(inner.anchor(lambda: (*map(Tensor.detach, inner.outputs),), inner._inputs))
        return [next(anchored) if g is not None and g.requires_grad else g for g in found]


class _Anchor(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, subgraph: Subgraph, make: Callable[[], Any], *_: Tensor) -> Any:
        ctx.subgraph = subgraph
        ctx.set_materialize_grads(False)
        return make()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        found: Gradients = [None] * (len(ctx.needs_input_grad) - 2)
        if any(grad is not None for grad in grads):
            found = ctx.subgraph.gradients(grads)
        if not torch_internals.retains_graph():
            ctx.subgraph.free()
        return None, None, *found


class WithDetour(torch.autograd.Function):
    """The value, whose gradient goes to the anchor instead if the subgraph is ever filled in."""

    @staticmethod
    def forward(ctx: Any, subgraph: Subgraph, value: Tensor, anchor: Tensor) -> Tensor:
        ctx.subgraph = subgraph
        ctx.set_materialize_grads(False)
        return value.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        is_taken = ctx.subgraph.outputs or ctx.subgraph.is_freed
        return (None, None, grads[0]) if is_taken else (None, grads[0], None)
