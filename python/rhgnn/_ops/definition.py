"""Makes a ``torch.ops.rhgnn`` op out of a class that describes it."""

import dataclasses
import re
import typing
import weakref
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

from .._native import torch_internals, tracing
from .._sparse import Incidences
from .._sparse.pairs import resolved
from . import standard
from .backends import choice
from .backends.interface import Backend

P = ParamSpec("P")
R = TypeVar("R")

# An integer that compiled code may treat as a symbol, such as a number of rows.
Size = Annotated[int, "SymInt"]
# By the names of the arguments that they belong to.
Gradients = dict[str, Tensor | None]

_TENSORS: dict[Any, str] = {Tensor: "Tensor", Tensor | None: "Tensor?"}
_TYPES: dict[Any, str] = {
    **_TENSORS, Size: "SymInt", int: "int", bool: "bool", float: "float", float | None: "float?"
}  # fmt: skip
_STRUCTURE = (
    "int kind, SymInt num_v, SymInt num_e, Tensor? members, Tensor? indptr, Tensor? weights, "
    "Tensor? owners, Tensor? lists, bool is_transposed"
)
_NO_STRUCTURE = -1, 0, 0, None, None, None, None, None, False
# Inductor must not capture the ops: a replay would keep the plan of its capture, even for another
# hypergraph. It captures what lies between them.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe)
_library = torch.library.Library("rhgnn", "DEF")


class Op(Generic[R]):
    """One call of an op. A subclass is a dataclass, whose fields are the op's arguments.

    The first field is the tensor whose device chooses the back end. A hypergraph comes last, as
    ``structure``. R is a tensor or a pair of them.
    """

    # Whether the second result only serves the backward pass, and has no gradient.
    has_auxiliary: ClassVar[bool] = False
    # In `save` and `gradient`: the names of the arguments that need a gradient.
    wanted: set[str]
    first_rows: int  # and the rows of the first field

    def run(self, backend: Backend) -> R:
        """Checks the arguments, and has the back end compute the result."""
        raise NotImplementedError

    def fake(self) -> R:
        """An empty result of the right shape, for the compiler."""
        raise NotImplementedError

    def save(self, result: R) -> tuple[Tensor | None, ...]:
        """The tensors that ``gradient`` needs. From here on, the fields hold no tensors."""
        return (result[1],) if self.has_auxiliary else ()  # type: ignore[index]

    def save_factors(self, first: str, second: str) -> tuple[Tensor | None, Tensor | None]:
        """Two fields that are multiplied. Each is needed only for the gradient of the other."""
        return (
            getattr(self, first) if second in self.wanted else None,
            getattr(self, second) if first in self.wanted else None,
        )

    # gradient(self, *gradients of the results, *saved tensors), if the op has one.
    gradient: ClassVar[Callable[..., Gradients]]


def run(op: Op[R], first: Tensor) -> R:
    """Runs an op on the back end of its first tensor."""
    return op.run(choice.backend_for(first))


def is_direct(*tensors: Tensor | None) -> bool:
    """Whether these are ordinary tensors in eager code, with nothing to intercept their ops."""
    return not torch.compiler.is_compiling() and torch_internals.describe_call(tensors) is not None


class Held:
    """A hypergraph that a backward pass needs, until one that frees the saved tensors.

    It is not among those tensors: hooks may copy them, and would lose its plans.
    """

    __slots__ = ("counts", "released", "structure")

    def __init__(self, structure: Incidences) -> None:
        self.structure: Incidences | None = structure
        self.released = weakref.ref(structure)
        self.counts = _edit_counts(structure) if structure.forms is None else None

    def in_backward(self) -> Incidences:
        if (structure := self.released()) is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time, but its hypergraph has "
                "been freed. Specify retain_graph=True in the first call of backward."
            )
        if self.counts and self.counts != _edit_counts(structure):
            raise RuntimeError("an index was edited in place before its gradient was computed")
        if not torch_internals.retains_graph():
            self.structure = None
        return structure


def _edit_counts(parts: Incidences) -> list[int | None]:
    """Where only the parts are known they may be the user's ids, which a gradient reads again."""
    tensors = parts.members, parts.edges
    return [torch_internals.edit_count(ids) for ids in tensors if ids is not None]


def define(kind: Callable[P, Op[R]]) -> Callable[P, R]:
    """Registers an op, and returns the function that calls it.

    The dispatcher costs more than a small aggregation does. So where it would only pass ordinary
    tensors through, the function calls the same ``run`` and ``gradient`` itself.
    """
    definition = Definition(kind)
    names, tensors, has_structure = definition.names, definition.tensors, definition.has_structure
    registered, function = definition.register(), definition.function()
    make: Any = kind

    def dispatch(args: tuple[Any, ...]) -> Any:
        if standard.is_exporting() and make.__name__ in standard.FORWARDS:
            return standard.FORWARDS[make.__name__](make(*args))
        if not has_structure:
            return registered(*args)
        return registered(*args[:-1], *(_NO_STRUCTURE if args[-1] is None else args[-1].parts))

    def call(*args: Any, **named: Any) -> Any:
        if named:
            args = (*args, *[named[name] for name in names[len(args) :]])
        if torch.compiler.is_compiling():
            return dispatch(args)
        # The Function refuses a tangent, which the dispatcher or `run` would lose in silence.
        tracked = torch_internals.in_forward_ad()
        is_observed = torch_internals.is_intercepted() or torch_internals.is_profiled()
        if is_observed or torch.overrides.has_torch_function(args[:1]):
            if tracing.local.tracer is not None:
                return tracing.local.tracer.whole(call, args, {})
            if tracked:
                raise NotImplementedError("rhgnn has no forward-mode derivatives, as for jvp")
            return dispatch(args)
        if has_structure and args[-1] is not None and args[-1].forms is None:
            return dispatch(args)
        for place in tensors:
            if (tensor := args[place]) is not None:
                if not torch_internals.is_ordinary(tensor):
                    return dispatch(args)
                tracked = tracked or (tensor.requires_grad and torch.is_grad_enabled())
        if tracked and function is not None:
            return function.apply(*args)
        return run(make(*args), args[0])

    return call


class Definition:
    """What torch needs to know of an op, derived from its class."""

    def __init__(self, kind: Any) -> None:
        self.kind, fields = kind, dataclasses.fields(kind)
        self.name = re.sub("(?<=.)(?=[A-Z])", "_", kind.__name__).lower()
        self.names = [field.name for field in fields]
        self.tensors = [place for place, field in enumerate(fields) if field.type in _TENSORS]
        self.has_structure = self.names[-1] == "structure"
        arguments = ", ".join(
            _STRUCTURE if field.name == "structure" else f"{_TYPES[field.type]} {field.name}"
            for field in fields
        )
        (result,) = typing.get_args(kind.__orig_bases__[0])
        results = "Tensor" if result is Tensor else "(Tensor, Tensor)"
        self.schema = f"{self.name}({arguments}) -> {results}"

    def register(self) -> Callable[..., Any]:
        name = f"rhgnn::{self.name}"
        _library.define(self.schema, tags=_TAGS)
        _library.impl(self.name, self._kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(
            name, lambda *args: self._from_schema(args).fake(), lib=_library
        )
        if hasattr(self.kind, "gradient"):

            def setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
                self._save(ctx, self._from_schema(inputs), output)

            torch.library.register_autograd(name, self._backward, setup_context=setup, lib=_library)
        return getattr(torch.ops.rhgnn, self.name).default

    def function(self) -> Any:
        """The op as an ``autograd.Function``, if it has a gradient."""

        def forward(ctx: Any, *args: Any) -> Any:
            result = run(op := self.kind(*args), args[0])
            self._save(ctx, op, result)
            return result

        methods = {"forward": staticmethod(forward), "backward": staticmethod(self._backward)}
        function = type(f"Rhgnn{self.kind.__name__}", (torch.autograd.Function,), methods)
        return function if hasattr(self.kind, "gradient") else None

    def _from_schema(self, args: tuple[Any, ...]) -> Any:
        if not self.has_structure:
            return self.kind(*args)
        own, parts = args[: -len(_NO_STRUCTURE)], args[-len(_NO_STRUCTURE) :]
        return self.kind(*own, None if parts[0] == _NO_STRUCTURE[0] else Incidences(*parts))

    def _kernel(self, *args: Any) -> Any:
        op = self._from_schema(args)
        if self.has_structure and op.structure is not None:
            op.structure = resolved(op.structure)
        return run(op, args[0])

    def _save(self, ctx: Any, op: Any, result: Any) -> None:
        needs = zip(self.names, ctx.needs_input_grad, strict=False)
        op.wanted = {name for name, needed in needs if needed}
        op.first_rows, saved = getattr(op, self.names[0]).shape[0], op.save(result)
        ctx.save_for_backward(*saved)
        for place in self.tensors:
            setattr(op, self.names[place], None)
        if op.has_auxiliary:
            ctx.mark_non_differentiable(result[1])
        # Of two results that have gradients, the second may be the only one that is used.
        ctx.set_materialize_grads(isinstance(result, tuple) and not op.has_auxiliary)
        ctx.op, ctx.has_saved, ctx.held = op, bool(saved), None
        if self.has_structure and op.structure is not None:
            ctx.held, op.structure = Held(op.structure), None

    def _backward(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        op, saved = ctx.op, ctx.saved_tensors if ctx.has_saved else ()
        if ctx.held is not None:
            op.structure = ctx.held.in_backward()
        found: Gradients = {}
        if grads[0] is not None:
            grads = (grads[0].to_dense(), *grads[1:]) if grads[0].is_sparse else grads
            found = op.gradient(*(grads[:1] if op.has_auxiliary else grads), *saved)
        if ctx.held is not None:
            op.structure = None
        own = [found.get(name) if name in op.wanted else None for name in self.names]
        return *own, *[None] * (len(ctx.needs_input_grad) - len(own))
