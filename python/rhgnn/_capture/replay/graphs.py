"""A CUDA graph of a forward pass, and those of its backward passes, as one node of autograd.

The pass is captured on private leaves, and its autograd graph is kept. What that graph has saved is
refilled by each replay. So it can serve any backward pass that no CUDA graph has been made for.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._native import cuda_graphs, torch_internals
from ..._native.agreement import agree
from ..anchors import Gradients, Subgraph
from ..lazy import real

Work = Callable[[list[Tensor]], list[Tensor]]
Pattern = tuple[bool, ...]  # which results have a gradient
_MOST_PATTERNS = 4


def _span(tensor: Tensor) -> Tensor:
    """All the memory between its first and last elements, which has no gaps or overlaps."""
    if tensor.is_contiguous():
        return tensor
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.as_strided((1 + sum((size - 1) * step for size, step in steps),), (1,))


def _address(tensor: Tensor) -> Any:
    if tensor.layout is torch.strided:
        return tensor.data_ptr()
    return [*map(_address, torch_internals.arrays(tensor))]


def _room_for(tensor: Tensor) -> Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).detach()


def _leaves(result: Tensor) -> list[Tensor]:
    nodes: list[Any] = [result.grad_fn]
    seen, found = set(), [result] if result.is_leaf else []
    for node in nodes:
        if node is not None and node not in seen:
            seen.add(node)
            nodes += [successor for successor, _ in node.next_functions]
            found += [node.variable] if type(node).__name__ == "AccumulateGrad" else []
    return found


class _Backward:
    """The backward pass for one pattern."""

    def __init__(self, saved: set[int]) -> None:
        self.saved = saved  # the places of the inputs that it reads
        self.graph: Any = None
        self.grads: list[Tensor] = []
        self.results: Gradients = ()
        self.is_tried = self.is_checked = False


class Graphs:
    """Making one changes nothing. It raises RuntimeError unless a replay equals the eager pass."""

    def __init__(
        self, device: torch.device, work: Work, given: list[Tensor], moving: set[int],
        edited: list[int],
    ) -> None:  # fmt: skip
        self.device, self.pool = device, cuda_graphs.new_pool()
        # `data` has its own count of edits, so the optimiser's steps do not spoil the kept graph.
        held = [_room_for(t) if i in moving else t.data for i, t in enumerate(given)]
        self.copied = [(i, _span(held[i])) for i in moving]
        self.addresses = {i: _address(t) for i, t in enumerate(given) if i not in moving}
        self.backwards: dict[Pattern, _Backward] = {}
        self.is_given_away, self._read = False, set[int]()
        self._user: Callable[[], Any] = lambda: None  # the pass whose activations it holds
        inputs: list[Tensor] = []
        places = {torch_internals.storages(held[i])[-1]: i for i in self.addresses}
        read = self._read

        def pack(tensor: Tensor) -> tuple[Tensor, int | None]:
            storage = torch_internals.storages(tensor)[-1]
            return tensor.detach(), places.get(storage)

        def unpack(packed: tuple[Tensor, int | None]) -> Tensor:
            read.update(() if packed[1] is None else packed[1:])  # type: ignore[arg-type]
            return packed[0]

        def run(is_captured: bool) -> list[Tensor]:
            inputs[:] = [t.data.requires_grad_(given[i].requires_grad) for i, t in enumerate(held)]
            if not is_captured:
                return work(inputs)
            with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
                return work(inputs)

        self._copy_in(given)
        self.graph, self.outputs = cuda_graphs.capture_checked(
            device, self.pool, run, [held[i] for i in edited]
        )
        # A replay counts no edit, so those that torch has counted are counted for it.
        self.counted = [i for i in edited if torch_internals.edit_count(inputs[i])]
        # Autograd visits each input of a node, so one that no gradient reaches must not be any.
        numbers = {id(tensor): i for i, tensor in enumerate(inputs)}
        reached = [
            {numbers[id(leaf)] for leaf in _leaves(t)} for t in self.outputs if t.requires_grad
        ]
        self.tracked = sorted(set[int]().union(*reached))
        self.partial = [i for i in self.tracked if not all(i in each for each in reached)]
        self.leaves = [inputs[i] for i in self.tracked]
        self.values = [*map(Tensor.detach, self.outputs)]
        self.differentiable = tuple(output.requires_grad for output in self.outputs)
        copies = torch_internals.copies(self.values)
        if [*map(Tensor.stride, self.values)] != [*map(Tensor.stride, copies)]:
            raise RuntimeError("a result has gaps between its elements")

    def moved(self, given: list[Tensor]) -> set[int]:
        return {i for i, address in self.addresses.items() if _address(given[i]) != address}

    def suits(self, given: list[Tensor]) -> bool:
        """Whether nothing would notice a visit without a gradient, to an input of some results."""
        for place in self.partial:
            if not given[place].is_leaf or torch_internals.has_gradient_hooks(given[place]):
                return False
        return True

    def is_idle(self) -> bool:
        return self._user() is None and not self.is_given_away

    def _copy_in(self, given: list[Tensor]) -> None:
        for place, room in self.copied:
            room.copy_(_span(given[place].detach()))

    def run(self, given: list[Tensor]) -> Sequence[Tensor]:
        for pattern, backward in self.backwards.items():
            if not backward.is_tried:
                # The engine would hand the forward pass's modes on to the nodes.
                with (
                    torch.inference_mode(False),
                    torch.autocast("cuda", enabled=False),
                    torch.autocast("cpu", enabled=False),
                ):
                    self._capture_backward(pattern, backward)
        self._copy_in(given)
        self.graph.replay()
        for place in self.counted:
            torch.autograd.graph.increment_version(given[place])
        if True not in self.differentiable:
            return torch_internals.copies(self.values)
        with torch.enable_grad():
            return _apply((self, given), *[given[i] for i in self.tracked])

    def _eager_gradients(self, pattern: Pattern, grads: Sequence[Tensor]) -> Gradients:
        outputs = [output for output, has in zip(self.outputs, pattern, strict=True) if has]
        return torch.autograd.grad(outputs, self.leaves, grads, True, allow_unused=True)

    def _capture_backward(self, pattern: Pattern, backward: _Backward) -> None:
        """A pass that has run eagerly is captured between two steps, on the program's thread."""
        backward.is_tried = True
        grads = [torch.zeros_like(v) for v, has in zip(self.values, pattern, strict=True) if has]
        generator = cuda_graphs.generator(self.device)
        start = cuda_graphs.state_of(generator)
        try:
            with cuda_graphs.on_side_stream(self.device), cuda_graphs.watching_for_waits() as waits:
                self._eager_gradients(pattern, grads)
            if not waits and cuda_graphs.state_of(generator) == start:
                backward.graph, backward.results = cuda_graphs.capture(
                    self.device, self.pool, lambda: self._eager_gradients(pattern, grads)
                )
                backward.grads = grads
        except RuntimeError:
            pass  # this pass stays eager
        finally:
            cuda_graphs.restore(generator, start)

    def gradients(self, pattern: Pattern, grads: list[Tensor]) -> tuple[Gradients, set[int]]:
        """The inputs' gradients, which are the caller's, and the inputs that were read for them."""
        backward, found = self.backwards.get(pattern), None
        if backward is not None and backward.graph is not None:
            for room, grad in zip(backward.grads, grads, strict=True):
                room.copy_(grad)
            backward.graph.replay()
            found = _copied(backward.results)
            if backward.is_checked:
                return found, backward.saved
        self._read.clear()
        expected = _copied(self._eager_gradients(pattern, grads))
        if backward is None and len(self.backwards) < _MOST_PATTERNS:
            self.backwards[pattern] = _Backward(self._read.copy())
        elif backward is not None and found is not None:
            backward.is_checked = agree(found, expected)
            backward.graph = backward.graph if backward.is_checked else None
        return expected, self._read


def _copied(grads: Gradients) -> Gradients:
    copies = iter(torch_internals.copies([grad for grad in grads if grad is not None]))
    return [None if grad is None else next(copies) for grad in grads]


class RhgnnReplay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Graphs, list[Tensor]], *_: Tensor) -> tuple[Tensor, ...]:
        ctx.graphs, ctx.given = graphs, given = call
        ctx.counts, ctx.awaited = [*map(torch_internals.edit_count, given)], graphs.differentiable
        graphs._user = weakref.ref(ctx)
        results = torch_internals.copies(graphs.values)
        ctx.set_materialize_grads(False)
        if False in graphs.differentiable:
            pairs = zip(results, graphs.differentiable, strict=True)
            ctx.mark_non_differentiable(*[result for result, has in pairs if not has])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        graphs, pattern = ctx.graphs, tuple([grad is not None for grad in grads])
        if True not in pattern:
            return (None,) * len(ctx.needs_input_grad)
        if any(has and not awaits for has, awaits in zip(pattern, ctx.awaited, strict=True)):
            raise RuntimeError(
                "Trying to backward through the graph a second time. Pass retain_graph=True to the "
                "first backward pass."
            )
        given = [grad.to_dense() if grad.is_sparse else grad for grad in grads if grad is not None]
        if (
            torch.is_grad_enabled()
            or torch_internals.is_transformed()
            or any(map(torch_internals.is_batched, given))
        ):
            # The gradients' own graph reads the activations, so no replay may refill them.
            graphs.is_given_away, subgraph = True, Subgraph()
            subgraph.adopt(
                graphs.outputs, graphs.leaves, [real(ctx.given[i]) for i in graphs.tracked]
            )
            graphs._read.clear()
            found, read = subgraph.gradients(grads), graphs._read
        else:
            found, read = graphs.gradients(pattern, given)
        if any(torch_internals.edit_count(ctx.given[i]) != ctx.counts[i] for i in read):
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                "inplace operation, between the model's call and its backward pass"
            )
        if not torch_internals.retains_graph():
            ctx.awaited = [a and not has for has, a in zip(pattern, ctx.awaited, strict=True)]
            if True not in ctx.awaited:
                ctx.graphs, ctx.given, graphs._user = None, None, lambda: None
        return None, *found


_apply = torch_internals.direct_apply(RhgnnReplay)
