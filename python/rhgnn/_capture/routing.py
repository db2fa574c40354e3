"""Steps in when a module or its method is called, and runs an accelerated one in a Session."""

import collections
import contextlib
import functools
import gc
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from .. import models
from .._native import streams, torch_internals
from .._native.torch_internals import is_torchs_layer
from . import extension, hypergraphs, methods, patches, profile
from .calls import leaves
from .dropout import scope, scoped
from .history import History, Turn
from .lazy import make_real
from .session import WHOLE, Session, local
from .swap import as_it_was, let_pyg_explain, swap_layers

_MARK = "_rhgnn_accelerated"
# One slow call proves nothing: many models build their hypergraph in the first.
_MOST_LOSSES = 2
# In eval mode these have a path of their own, which any mode turns off. It gives padding zeros.
_WITH_FAST_PATH = nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention
_TOO_MANY_CALLS = "it makes too many small calls to gain"
# A method that reaches for one module or method more often is taken for a loop over batches.
_MOST_REPEATS = 64

# What is called: a function of the module's class, or with None the module itself.
Method = FunctionType | None


class Accelerated:
    """The attribute that marks a module, and that stays with it through a pickle or a copy."""

    def __init__(self, dropout: bool, is_swapped: bool = False, replay: bool = True) -> None:
        self.dropout, self.is_swapped, self.replay = dropout, is_swapped, replay
        # Only the model that was asked for warns. DataParallel's replicas share this object.
        self.may_warn = False
        self.settled: weakref.WeakSet[type] = weakref.WeakSet()
        _start()

    def __reduce__(self) -> tuple[Any, ...]:
        return Accelerated, (self.dropout, self.is_swapped, self.replay)


class _MethodCall(contextlib.ExitStack):
    """The running call of an outermost method, which may yet turn out to be a loop."""

    def __init__(self, history: History) -> None:
        super().__init__()
        self.history = history
        self.session: Session | None = None
        self.callees: collections.Counter[Any] = collections.Counter()

    def before(self, module: nn.Module, method: Method) -> None:
        """Notes an inner call. In a loop it steps out, for the rest of the method."""
        self.callees[id(module), method] += 1
        self.history.is_loop |= self.callees[id(module), method] > _MOST_REPEATS
        if not self.history.is_loop:
            return
        if (session := self.session) is not None:
            if local.session is not session or torch_internals.top_mode() is not session:
                return
            session.retire("the method is a loop, whose steps are accelerated one by one")
            self.enter_context(session.suspended())
        _local.is_inside, _local.method_call = False, None
        profile.clocks.own.switch(None)


class _Local(threading.local):
    is_inside = False  # whether a routed module is running
    method_call: _MethodCall | None = None


_local = _Local()
# It stands for no request of the program's, so nothing in torch is patched for it.
_OWN = object.__new__(Accelerated)
vars(_OWN).update(dropout=None, is_swapped=False, replay=True, may_warn=False)
_histories: dict[int, dict[Method, History]] = {}
_everything: Accelerated | None = None
_sees_compiled_code = False


def mark(model: nn.Module, swapped: list[nn.Module], dropout: bool, replay: bool) -> None:
    """Marks the model, and each part that may be called by itself and has something to gain."""
    for module in model.modules():
        if module is model or not is_torchs_layer(module) or isinstance(module, nn.Dropout):
            vars(module)[_MARK] = Accelerated(dropout, _is_swapped(module), replay)
            _reach(module)
    _mark_swapped(swapped, dropout, replay)
    vars(model)[_MARK].may_warn = True


def _mark_swapped(swapped: list[nn.Module], dropout: bool, replay: bool) -> None:
    for module in swapped:
        vars(module)[_MARK] = Accelerated(dropout, True, replay)


def accelerate_all(settings: Accelerated | None) -> None:
    global _everything
    _everything = settings
    type(scope).everywhere = settings is not None and settings.dropout
    if settings is None:
        return methods.restore()
    for kind in {type(each) for each in gc.get_objects() if issubclass(type(each), nn.Module)}:
        methods.reach(kind, _route_method, for_good=False)


def _is_swapped(module: nn.Module) -> bool:
    return getattr(vars(module).get(_MARK), "is_swapped", False)


def _is_ours(module: nn.Module) -> bool:
    forward = getattr(type(module), "forward", None)  # a scripted module's class has none
    return str(getattr(forward, "__module__", "")).startswith("rhgnn.")


@functools.cache
def _start() -> None:
    torch_internals.route_module_calls(_route, nn.Module)
    patches.install(_before_backward)
    torch_internals.before_reading_functions(methods.unwrapped)
    for name in ("__init__", "__setstate__"):
        patches.after(nn.Module, name, _reach)


def _reach(module: nn.Module) -> None:
    """An unpickled module may have been marked in another process."""
    if (is_marked := _MARK in vars(module)) or _everything:
        methods.reach(type(module), _route_method, for_good=is_marked)


def _before_backward() -> None:
    if (method_call := _local.method_call) is not None:
        method_call.history.is_loop = True


def _retire() -> None:
    if (session := local.session) is not None:
        session.retire("torch.compile has part of the model")


def _route(module: nn.Module, method: Method = None) -> Callable[..., Any] | None:
    if (method_call := _local.method_call) is not None and (method or not is_torchs_layer(module)):
        method_call.before(module, method)
        if _everything and method is None and None not in _histories.get(id(module), ()):
            _meet(module, module.__dict__.get(_MARK) or _everything, None)
    settings = (own := module.__dict__.get(_MARK)) or _everything
    if _local.is_inside:
        if own is not None and own.dropout != scope.is_ours:
            return scoped(own.dropout)(functools.partial(_call_inner, module, method))
        if method is not None:
            return None
        session = local.session
        is_special = settings is not None and settings.is_swapped
        if not is_special and session is not None:
            is_special = (
                profile.active or not is_torchs_layer(module) or torch_internals.has_hooks(module)
            )
        return functools.partial(_call_inner, module, None) if is_special else None
    if settings is None or (settings is _everything and is_torchs_layer(module)):
        return None
    return functools.partial(_call_timed if profile.active else _call, module, method, settings)


def _call_timed(module: nn.Module, method: Method, /, *args: Any, **kwargs: Any) -> Any:
    history = _histories.get(id(module), {}).get(method)
    is_step = method is None or not (history.is_loop if history else _is_being_built(module))
    with profile.calling(module) if is_step else contextlib.nullcontext():
        return _call(module, method, *args, **kwargs)


def _route_own(module: nn.Module) -> Callable[..., Any] | None:
    """Our own models replay on a GPU without being asked to."""
    if _local.is_inside or _everything or _MARK in module.__dict__:
        return _route(module)
    return functools.partial(_call_own, module)


def _call_own(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], Tensor) and not args[0].is_cpu and _is_ours(module):
        return (_call_timed if profile.active else _call)(module, None, _OWN, *args, **kwargs)
    return torch_internals.call_unrouted(module, args, kwargs)


def route_own_models() -> None:
    for name in models.__all__:
        torch_internals.route_module_calls(_route_own, getattr(models, name))


torch_internals.when_cuda_starts(route_own_models)


def _route_method(owner: Any, method: FunctionType) -> Callable[..., Any] | None:
    """A mixin may serve other objects than modules."""
    return _route(owner, method) if isinstance(owner, nn.Module) else None


def _run(module: nn.Module, method: Method, args: Any, kwargs: dict[str, Any]) -> Any:
    if method is None:
        return torch_internals.call_unrouted(module, args, kwargs)
    return method(module, *args, **kwargs)


def _needs_torch(module: nn.Module) -> bool:
    """Whether something is running that our ops do not support."""
    return bool(
        torch_internals.is_traced()
        or torch_internals.in_forward_ad()
        or vars(module).get("explain")
        or ("torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export())
    )


def _call_inner(module: nn.Module, method: Method, /, *args: Any, **kwargs: Any) -> Any:
    if method is None and _is_swapped(module) and _needs_torch(module):
        module = as_it_was(module) or module
    session = local.session
    if session is None or not session.is_watching():
        return _run(module, method, args, kwargs)
    session.modules.append(module)
    try:
        if method is None and _is_ours(module):
            return session.whole(_call_ours, module, *args, **kwargs)
        is_opaque = _is_opaque(module)
        if is_opaque or session.losses.get(id(module), 0) >= _MOST_LOSSES:
            if not is_opaque:
                session.note("the whole module", _TOO_MANY_CALLS)
            session.settle()
            with session.suspended():
                return _run(module, method, args, kwargs)
        counts = session.calls, session.elements
        result = _call_watched(module, method, args, kwargs)
        if session.has_cost_more(*counts):
            session.losses[id(module)] = session.losses.get(id(module), 0) + 1
            session.calls, session.elements = counts
        else:
            session.losses.pop(id(module), None)
        return result
    finally:
        session.modules.pop()


def _call_ours(session: Session, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    session.note_ours(type(module).__name__)
    for item in leaves((args, kwargs)):
        session.before_write(item)  # one of its parts may be the user's
    return torch_internals.call_unrouted(module, args, kwargs)


WHOLE[_call_ours] = False


def _is_opaque(module: nn.Module) -> bool:
    """Whether it must run with no mode on."""
    has_fast_path = isinstance(module, _WITH_FAST_PATH) and not module.training
    return has_fast_path or isinstance(module, getattr(torch.jit, "ScriptModule", ()))


def _call_watched(module: nn.Module, method: Method, args: Any, kwargs: dict[str, Any]) -> Any:
    if method is not None:
        return method(module, *args, **kwargs)
    if not torch_internals.has_hooks(module):
        return torch_internals.call_unrouted(module, args, kwargs)
    make_real(args, kwargs)
    with module.register_forward_hook(lambda _, __, out: make_real(out), prepend=True):
        return torch_internals.call_unrouted(module, args, kwargs)


def _call(
    module: nn.Module, method: Method, settings: Accelerated, /, *args: Any, **kwargs: Any
) -> Any:
    """The call of an outermost module, or of its method."""
    history = _histories.get(id(module), {}).get(method)
    outer = scope.is_ours
    is_ours = outer if settings in (_everything, _OWN) and outer is not None else settings.dropout
    if method is not None and (history.is_loop if history else _is_being_built(module)):
        with scoped(is_ours):
            return method(module, *args, **kwargs)
    history = history or _meet(module, settings, method)
    turn = Turn(history, module, settings.replay, args, kwargs)
    is_watched = turn.is_replayed or (turn.is_watched and (method or not _is_ours(module)))
    _local.is_inside, scope.is_ours = True, is_ours
    try:
        if method is not None:
            _local.method_call = _MethodCall(history)
        if (is_watched or profile.active) and _can_watch(module):
            return _watch(module, method, settings, turn, args, kwargs)
        if _is_swapped(module):
            return _call_inner(module, method, *args, **kwargs)
        return _run(module, method, args, kwargs)
    finally:
        _local.is_inside, _local.method_call, scope.is_ours = False, None, outer


def _is_being_built(module: nn.Module) -> bool:
    """Whether a module's ``__init__`` is running. What that calls is no step of the model."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        code = frame.f_code
        is_init = code.co_name == "__init__" and code.co_argcount
        if is_init and isinstance(frame.f_locals.get(code.co_varnames[0]), nn.Module):
            return True
    return "training" not in vars(module)


def _can_watch(module: nn.Module) -> bool:
    return not (
        _needs_torch(module)
        or torch.compiler.is_compiling()
        or streams.is_capturing_anywhere()
        or type(module).__module__.startswith("torch._dynamo")
        or torch_internals.has_global_hooks()
    )


def _watch(
    module: nn.Module, method: Method, settings: Accelerated, turn: Turn, args: Any,
    kwargs: dict[str, Any],
) -> Any:  # fmt: skip
    global _sees_compiled_code
    _sees_compiled_code = _sees_compiled_code or torch_internals.before_compiled_code(_retire)
    if settings is not _OWN:
        hypergraphs.watch()
        extension.watch()

    def forward() -> Any:
        if (method_call := _local.method_call) is None:
            return _call_inner(module, method, *args, **kwargs)
        method_call.session = local.session
        with method_call:
            return _call_inner(module, method, *args, **kwargs)

    result = turn.run(forward)
    # Most methods, such as `reset_parameters`, are not meant to have anything to capture.
    is_decided = turn.gains is not None and (
        turn.gains or not method or method.__name__ == "forward"
    )
    if is_decided and not turn.is_replayed and _take_warning(module, settings) and not turn.gains:
        warnings.warn(
            f"rhgnn found nothing to accelerate in {type(module).__name__}, which runs as "
            "before. `rhgnn.profile()` or `rhgnn run --profile` says what stayed in torch.",
            stacklevel=4,
        )
    return result


def _take_warning(module: nn.Module, settings: Accelerated) -> bool:
    """Whether the model has yet to give its one warning. Under ``install`` a class has one."""
    if settings is not _everything:
        may_warn, settings.may_warn = settings.may_warn, False
        return may_warn
    is_new = type(module) not in settings.settled
    settings.settled.add(type(module))
    return is_new and next(module.parameters(), None) is not None


def _meet(module: nn.Module, settings: Accelerated, method: Method) -> History:
    # A method may be called before the program has hooked its layers, so they wait for their call.
    if settings is _everything and method is None:
        swapped = swap_layers(module, settings.dropout, is_unasked=True)
        _mark_swapped(swapped, settings.dropout, settings.replay)
    let_pyg_explain(_is_swapped)
    if id(module) not in _histories:
        weakref.finalize(module, _histories.pop, id(module), None)
    history = _histories.setdefault(id(module), {})[method] = History()
    return history
