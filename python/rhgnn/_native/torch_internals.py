"""Every private torch API that rhgnn uses. A new release of torch is checked against this file."""

import contextlib
import ctypes
import functools
import inspect
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn
from torch._functorch import pyfunctorch
from torch.nn.modules import module as torch_module
from torch.utils import _python_dispatch, _pytree

P = ParamSpec("P")
T = TypeVar("T")

# The dispatcher


def _key_bits(*names: str) -> int:
    keys = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in names)
    with torch.inference_mode(False):
        bits = torch._C._dispatch_keys(torch.empty(0, device="cpu")).raw_repr()
    for key in keys:
        bits |= key.raw_repr()
    return bits


_CPU_KEYS = _key_bits("SparseCPU", "SparseCsrCPU")
_SPECIAL_KEYS = ~(_CPU_KEYS | _key_bits("CUDA", "AutocastCUDA"))


def is_ordinary(tensor: Tensor) -> bool:
    """Whether it is a dense or sparse tensor on the CPU or CUDA: no subclass, view flag or fake."""
    return not torch._C._dispatch_keys(tensor).raw_repr() & _SPECIAL_KEYS


def describe_call(tensors: tuple[Tensor | None, ...]) -> tuple[Any, ...] | None:
    """All that torch knows of a call with these tensors, but for their contents and strides.

    It is None unless each is ordinary, and no mode, transform, tracer or tangent is about.
    Otherwise it starts with ``may_be_repeated()``. It runs in every call of a layer, and so calls
    nothing that is written in Python.
    """
    state = torch._C
    if (
        torch.autograd.forward_ad._current_level >= 0 or state._len_torch_dispatch_stack()
        or state._are_functorch_transforms_active() or state._get_tracing_state()
        or torch.overrides.has_torch_function(tensors)
    ):  # fmt: skip
        return None
    facts: list[Any] = [
        state._current_graph_task_id() != -1
        or state._autograd._top_saved_tensors_default_hooks(True) is not None
        or not (state._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()),
        torch.is_grad_enabled(), torch.get_num_threads(),
        torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda"),
    ]  # fmt: skip
    for tensor in tensors:
        if tensor is None:
            facts.append(None)
        elif state._dispatch_keys(tensor).raw_repr() & _SPECIAL_KEYS:
            return None
        else:
            facts += tensor.shape, tensor.dtype, tensor.layout, tensor.device, tensor.requires_grad
    return tuple(facts)


# Whether a `torch.func` transform, such as vmap or grad, is running.
is_transformed = torch._C._are_functorch_transforms_active
without_transforms = pyfunctorch.temporarily_clear_interpreter_stack
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
# Inside, autocast is off for every device.
without_any_autocast = torch._C._DisableAutocast
# Inside, the innermost `TorchFunctionMode` sees nothing.
without_top_mode = torch.overrides._pop_mode_temporarily
# Inside, no mode and no subclass sees a call.
without_torch_function = torch._C.DisableTorchFunction
# Inside, only modes do.
without_subclasses = torch._C.DisableTorchFunctionSubclass


def is_intercepted() -> bool:
    """Whether a dispatch mode, a transform or a tracer expects to see each op."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
    )


def is_traced() -> bool:
    """Whether a transform, the JIT's tracer, ``make_fx`` or a fake mode is running."""
    keys = torch._C._TorchDispatchModeKey
    is_faked = any(torch._C._get_dispatch_mode(key) is not None for key in (keys.PROXY, keys.FAKE))
    return is_faked or is_transformed() or torch.jit.is_tracing()


PUSHING_SAVED_TENSOR_HOOKS = torch._C._autograd, "_push_saved_tensors_default_hooks"
RUNNING_BACKWARD = torch.autograd, "_engine_run_backward"


def unseen_calls() -> list[tuple[Any, str]]:
    """The owners and names of calls that no mode is shown, and that must meet no lazy tensor."""
    scripts = (getattr(torch._C, name, None) for name in ("ScriptFunction", "ScriptMethod"))
    return [
        *((kind, "__call__") for kind in scripts if kind), PUSHING_SAVED_TENSOR_HOOKS,
        (torch.utils, "swap_tensors"), (torch._C, "_swap_tensor_impl"), (Tensor, "set_"),
        (nn.Parameter, "__new__"),
    ]  # fmt: skip


def replace_dropout(replacement: Callable[[Any, bool], Any]) -> None:
    """Has ``F.dropout`` call ``replacement(usual, inplace)`` in the place of its kernel."""
    scripting: Any = sys.modules.get("torch.jit._builtins")
    for name in ("dropout", "dropout_"):
        function = replacement(getattr(torch._VF, name), name == "dropout_")  # type: ignore[attr-defined]
        setattr(torch._VF, name, function)  # type: ignore[attr-defined]
        if scripting is not None:
            scripting._register_builtin(function, f"aten::{name}")


def sees_calls(mode: object) -> bool:
    """Whether this ``TorchFunctionMode`` would be shown a call that was made now."""
    stack = map(torch._C._get_function_stack_at, range(torch._C._len_torch_function_stack()))
    return torch._C._is_torch_function_mode_enabled() and any(each is mode for each in stack)


def top_mode() -> object:
    depth = torch._C._len_torch_function_stack()
    return torch._C._get_function_stack_at(depth - 1) if depth else None


def default_devices() -> tuple[torch.device, ...] | None:
    """The devices of the active ``TorchFunctionMode``s, if setting one is all that they do."""
    stack = [*map(torch._C._get_function_stack_at, range(torch._C._len_torch_function_stack()))]
    if stack and any(type(mode).__module__ != "torch.utils._device" for mode in stack):
        return None
    return tuple(map(operator.attrgetter("device"), stack))


# Calls that a mode is shown, though they involve no tensor.
MODE_CALLS = frozenset({torch._C._set_grad_enabled, torch.device})
# Each tells of something that stands between a call and its kernel.
TRANSFORM_PROBES = (
    torch._C._is_fwd_grad_enabled, is_transformed, torch._C._len_torch_dispatch_stack,
    functools.partial(torch._C._autograd._top_saved_tensors_default_hooks, True),
    functools.partial(getattr, torch.autograd.forward_ad, "_current_level"),
    torch._C._get_tracing_state,
)  # fmt: skip
# Each tells of a setting that chooses kernels. Torch 2.9 replaced the first two.
_precision: Any = getattr(torch._C, "_get_fp32_precision_getter", None)
SETTING_PROBES = (
    *([functools.partial(_precision, "cuda", op) for op in ("matmul", "conv")] if _precision else
      [torch._C._get_cublas_allow_tf32, torch._C._get_cudnn_allow_tf32]),
    torch._C._get_deterministic_algorithms, torch.get_default_dtype,
)  # fmt: skip


_KERNEL_CHOICES = [
    getattr(torch._C, f"_get_{name}_enabled")
    for name in ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp", "cudnn", "mkldnn")
]


def kernel_choices() -> tuple[bool, ...]:
    """The libraries that torch may use. They seldom change, and so are not among the probes."""
    return tuple(map(operator.methodcaller("__call__"), _KERNEL_CHOICES))


class DispatchMode(_python_dispatch.TorchDispatchMode):
    """One whose first use does not import the compiler, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def named_arguments(op: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs


def written_by(op: Any, given: dict[str, Any]) -> list[Any]:
    """The arguments that an op edits. The schemas of batch norm leave out its statistics."""
    arguments = op._schema.arguments
    names = [each.name for each in arguments if each.alias_info and each.alias_info.is_write]
    if given.get("training") or given.get("use_input_stats"):
        names += "running_mean", "running_var"
    return [*map(given.get, names)]


is_profiled = torch.autograd._profiler_enabled


def unprofiled(call: Callable[..., T], *args: Any) -> T:
    """Hides a call from the profiler, which would pin its arguments against ``swap_tensors``."""
    if not is_profiled():
        return call(*args)
    torch.autograd._enable_record_function(False)
    try:
        return call(*args)
    finally:
        torch.autograd._enable_record_function(True)


# Autograd


def in_forward_ad() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


# Whether the running backward pass keeps what its nodes have saved.
retains_graph = torch._C._autograd._get_current_graph_task_keep_graph


# Each thread numbers the nodes that it makes.
next_sequence_number = torch._C._autograd._get_sequence_nr


def sequence_number(node: Any) -> int:
    return node._sequence_nr()


def direct_apply(function: Any) -> Callable[..., Any]:
    """An ``autograd.Function``'s ``apply``, without the checks that serve ``torch.func``."""
    return super(torch.autograd.Function, function).apply


def in_function() -> bool:
    """Whether an ``autograd.Function`` is running, in which torch turns forward-mode AD off."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def before_functions(action: Callable[[], None]) -> None:
    """Has ``action`` called as any ``autograd.Function`` is applied, before it links its inputs.

    Replacing ``apply`` would miss ``f = Function.apply``. But every ``apply`` first asks its class
    for ``setup_context``, and a property of the metaclass sees that.
    """
    meta: Any = type(torch.autograd.Function)

    def get(kind: type) -> Any:
        action()
        found = next(vars(each) for each in kind.__mro__ if "setup_context" in vars(each))
        value = found["setup_context"]
        return value.__get__(None, kind) if hasattr(value, "__get__") else value

    def change(how: Callable[..., None], kind: type, *value: Any) -> None:
        del meta.setup_context
        try:
            how(kind, "setup_context", *value)
        finally:
            meta.setup_context = watched

    never_compile(get, with_callees=True)
    meta.setup_context = watched = property(
        get, functools.partial(change, setattr), functools.partial(change, delattr)
    )


def with_each_context(action: Callable[[Any], None]) -> None:
    """Has ``action`` called with the new context of every ``autograd.Function`` that is applied."""
    never_compile(action, with_callees=True)
    torch.autograd.function.BackwardCFunction.__init__ = action  # type: ignore[assignment,method-assign]


def function_of(context: Any) -> type:
    return context._forward_cls


def with_fixed_history(tensor: Tensor) -> Tensor:
    """An alias that keeps its place in the graph when the tensor is edited, as no view does."""
    return torch.ops.aten._unsafe_view.default(tensor, tensor.shape)


def running_function() -> Any:
    """The context of the innermost running ``autograd.Function`` whose ``forward`` is given one."""
    frame: Any = sys._getframe(1)
    while frame := frame.f_back:
        code = frame.f_code
        if code.co_name == "forward" and code.co_argcount and code.co_varnames[0] != "self":
            first = frame.f_locals.get(code.co_varnames[0])
            if isinstance(first, torch.autograd.function.BackwardCFunction):
                return first
    return None


def around_backward(context: Any, manager: Callable[[], AbstractContextManager[Any]]) -> None:
    """Has a Function's backward pass run inside ``manager()``."""
    ref = weakref.ref(context)

    def wrapped(name: str) -> Callable[..., Any]:
        inner, usual = vars(context).get(name), getattr(type(context), name)

        def apply(*grads: Any) -> Any:
            with manager():
                return inner(*grads) if inner else usual(ref(), *grads)

        return apply

    names = [name for name in ("apply", "apply_boxed") if hasattr(context, name)]
    vars(context).update({name: wrapped(name) for name in names})


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def is_checkpointed() -> bool:
    """Whether what is saved now will be dropped, and saved again by a second forward pass."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks is not None and getattr(hooks[0], "__module__", "") == "torch.utils.checkpoint"


@contextlib.contextmanager
def without_tracing() -> Iterator[None]:
    """Computes real tensors during an export, which then takes them as constants."""
    from torch.utils._python_dispatch import _disable_current_modes

    with _disable_current_modes(), without_torch_function():
        yield


def may_be_repeated() -> bool:
    """Whether this call could be a checkpointed forward pass, or its recomputation.

    Those two must make the same choices, though they differ in grad mode and in time.
    """
    state = torch._C
    return (
        state._current_graph_task_id() != -1
        or state._autograd._top_saved_tensors_default_hooks(True) is not None
        or not (state._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    )


# Tensors and modules

# A copy of nested dicts, lists and tuples, with a function applied to each leaf of a kind.
map_leaves = _pytree.tree_map_only
leaves = _pytree.tree_leaves


def edit_count(tensor: Tensor) -> int | None:
    """How many in-place edits torch has seen. It counts none for a tensor of inference mode."""
    return None if tensor.is_inference() else tensor._version


def share_memory(a: Tensor, b: Tensor) -> bool:
    """Whether their storages overlap. A sparse tensor has one for each of its arrays."""
    return any(p < y and x < q for p, q in _extents(a) for x, y in _extents(b))


def arrays(tensor: Tensor) -> Sequence[Tensor]:
    """The dense tensors that hold it."""
    if tensor.layout == torch.strided:
        return [tensor]
    if tensor.layout == torch.sparse_coo:
        return coo_entries(tensor)
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), stored_values(tensor)
    return tensor.ccol_indices(), tensor.row_indices(), stored_values(tensor)


def storages(tensor: Tensor) -> list[Any]:
    return [array.untyped_storage() for array in arrays(tensor)]


def _extents(tensor: Tensor) -> list[tuple[int, int]]:
    return [(start := each.data_ptr(), start + each.nbytes()) for each in storages(tensor)]


def is_struct(result: Any) -> bool:
    """Whether it is one of the named tuples that calls such as ``max`` and ``sort`` give."""
    return type(result).__module__ == "torch.return_types"


def is_batched(tensor: Tensor) -> bool:
    """Whether it is one of the gradients of ``is_grads_batched``."""
    return torch._C._functorch.is_legacy_batchedtensor(tensor)


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def describe_tensor(tensor: Tensor) -> tuple[Any, ...]:
    """All but its contents: first whether it needs a gradient, last whether NumPy may share it."""
    keys = torch._C._dispatch_keys(tensor).raw_repr()
    facts = tensor.requires_grad, type(tensor), keys, tensor.shape, tensor.dtype, tensor.device
    if tensor.layout is torch.strided:
        is_shared = tensor.is_cpu and not tensor.untyped_storage().resizable()
        return *facts, tensor.stride(), is_shared
    parts = [*map(describe_tensor, arrays(tensor))]
    is_coalesced = tensor.layout is torch.sparse_coo and tensor.is_coalesced()
    return *facts, tensor.layout, is_coalesced, parts, any(part[-1] for part in parts)


def copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Clones, which a GPU makes in one launch if they are floating-point tensors of one dtype."""
    if len(tensors) > 1 and all(t.is_floating_point() and not t.is_sparse for t in tensors):
        return [*torch._foreach_mul(tuple(tensors), 1)]
    return [*map(Tensor.clone, tensors)]


def overwrite(tensor: Tensor, contents: Tensor) -> None:
    """``copy_``, also to a tensor that is expanded or was made in inference mode."""
    if tensor.layout == torch.strided and 0 in tensor.stride():
        key = tuple(slice(None if step else 1) for step in tensor.stride())
        tensor, contents = tensor[key], contents[key]
    with torch.inference_mode():
        tensor.copy_(contents)


def stored_values(matrix: Tensor) -> Tensor:
    return matrix._values() if matrix.layout == torch.sparse_coo else matrix.detach().values()


def is_weight(operand: Any) -> bool:
    """Whether it is a parameter, or a view of one."""
    base = operand._base if isinstance(operand, Tensor) else None
    return isinstance(operand if base is None else base, nn.Parameter)


def is_learned(tensor: Tensor) -> bool:
    """Whether it requires a gradient, or is a parameter or a view of one."""
    base = tensor if tensor._base is None else tensor._base
    return tensor.requires_grad or isinstance(base, nn.Parameter)


# Nothing else uses this dispatch key, which comes before autograd's.
_EARLY_KEY = "TESTING_ONLY_GenericWrapper"
_AUTOGRAD_KEYS = torch._C.DispatchKey.AutogradFunctionality, torch._C.DispatchKey.ADInplaceOrView


@functools.cache
def _intercept_ops(
    kind: type, resolve: Callable[[Any], Any]
) -> tuple[Any, list[torch.library.Library]]:
    """The key set that has torch's ops resolve a tensor, and the registrations to keep alive."""

    def kernel(name: str, /, *args: Any, **kwargs: Any) -> Any:
        packet, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, packet), overload or "default")
        with ExitStack() as stack:
            # A batching rule or an extension may have turned autograd off for its own calls.
            for key in () if torch.is_inference_mode_enabled() else _AUTOGRAD_KEYS:
                stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
            args, kwargs = map_leaves(kind, resolve, (args, kwargs))
        return op(*args, **kwargs)

    early = torch._C.DispatchKeySet(torch._C._dispatch_key_parse(_EARLY_KEY))
    # Torch cannot call a fallback that is written in Python on a subclass, so each op is named.
    others, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, _EARLY_KEY)
    for space, _, name in (op.partition("::") for op in torch._C._dispatch_get_all_op_names()):
        if space == "aten":
            aten.impl(name, functools.partial(kernel, name), _EARLY_KEY)
    return early, [others, aten]


def hollow(
    kind: Any,
    shape: torch.Size,
    dtype: torch.dtype,
    device: torch.device,
    resolve: Callable[[Any], Any],
) -> Tensor:
    """A tensor of a subclass, with no memory. C++ code that asks for its address gets an error.

    An op that C++ calls on it gets ``resolve(tensor)`` instead, before autograd sees either.
    """
    with _registering:
        keys = _intercept_ops(kind, resolve)[0]
    tensor = Tensor._make_wrapper_subclass(
        kind, shape, dtype=dtype, device=device, _extra_dispatch_keys=keys
    )
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    return tensor


_registering, _swap_tensor_impl = threading.Lock(), torch._C._swap_tensor_impl


def swap_tensors(a: Tensor, b: Tensor) -> None:
    """Each Python object becomes the other's tensor, and keeps its attributes.

    Unlike torch's, it allows Python's weak references. For one from C++ it raises RuntimeError.
    """
    _swap_tensor_impl(a, b)
    a.__class__, b.__class__ = b.__class__, a.__class__


def reshaped(fresh: Tensor, shape: Sequence[int]) -> Tensor:
    """A result that nothing else refers to, in another shape. Autograd sees no view."""
    if fresh.shape == shape and fresh._base is None:
        return fresh
    return torch.ops.aten._unsafe_view.default(fresh, shape)


def before_storing(kind: Any, action: Callable[[Any], object]) -> None:
    """Has a module call ``action`` on a tensor of this subclass that is assigned to it."""
    # The assignment asks whether the tensor is a Parameter, which torch answers by this attribute.
    kind._is_param = property(lambda tensor: bool(action(tensor)))


def coo_entries(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The indices and values of a COO tensor as they are stored, coalesced or not."""
    return matrix._indices(), matrix._values()


def route_module_calls(route: Callable[[nn.Module], Callable[..., Any] | None], kind: Any) -> None:
    """Has every module of a class ask ``route`` what to call in its place. None is the usual call.

    This is the slot that ``Module.compile`` fills, so ``__call__`` itself stays as it is. Under
    ``torch.compile`` nothing is asked.
    """

    class Slot:
        def __get__(self, module: nn.Module | None, owner: type) -> Callable[..., Any] | None:
            if torch.compiler.is_dynamo_compiling() or frame_compiler() is not None:
                return None
            return None if module is None else route(module)

    never_compile(Slot.__get__)
    kind._compiled_call_impl = Slot()


def before_reading_functions(unwrap: Callable[[Any], Any]) -> None:
    """Has TorchScript and fx read the closure and the code of ``unwrap(function)``."""

    def patch(owner: Any, name: str) -> None:
        usual = getattr(owner, name)
        setattr(owner, name, lambda f, *args: usual(unwrap(getattr(f, "__func__", f)), *args))

    patch(torch.fx._symbolic_trace, "_patch_function")
    if hasattr(torch._jit_internal, "get_closure"):
        patch(torch._jit_internal, "get_closure")


def call_unrouted(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return module._call_impl(*args, **kwargs)


def has_global_hooks() -> bool:
    return bool(torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def has_hooks(module: nn.Module) -> bool:
    """Whether a call of the module runs any hook, of its own or a global one."""
    return bool(
        module._forward_hooks or module._forward_pre_hooks
        or module._backward_hooks or module._backward_pre_hooks
        or torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks or torch_module._global_backward_pre_hooks
    )  # fmt: skip


def describe_modules(modules: tuple[nn.Module | None, ...], mark: str) -> tuple[Any, ...]:
    """What a call of each module would run: its class, that class's forward, and any submodules.

    A module gives None if its call runs a hook, or if it has its own forward or the attribute
    ``mark``. No module gives (). Like ``describe_call``, this calls nothing written in Python.
    """
    has_global = (
        torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks or torch_module._global_backward_pre_hooks
    )  # fmt: skip
    facts: list[Any] = []
    for module in modules:
        if module is None:
            facts.append(())
        elif (
            has_global or not isinstance(module, nn.Module)
            or "forward" in module.__dict__ or mark in module.__dict__
            or module._forward_hooks or module._forward_pre_hooks
            or module._backward_hooks or module._backward_pre_hooks
        ):  # fmt: skip
            facts.append(None)
        else:
            facts.append((type(module), type(module).forward, len(module._modules)))
    return tuple(facts)


def members(module: nn.Module) -> list[dict[str, Any]] | None:
    """Its parameters, buffers and submodules, or None if a call of it runs a hook."""
    return None if has_hooks(module) else [module._parameters, module._buffers, module._modules]


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks)


def is_torchs_layer(module: nn.Module) -> bool:
    """Whether its class is one of torch's, and it has no parts."""
    return type(module).__module__.startswith("torch.") and not module._modules


def has_submodules(module: nn.Module) -> bool:
    return bool(module._modules)


def share_state(module: nn.Module, original: nn.Module) -> None:
    """Makes a module's submodules, parameters and buffers the very ones of another."""
    shared = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set", "training")
    vars(module).update({name: vars(original)[name] for name in shared})


# Optimisers

_ONE = torch.ones((), dtype=torch.int64, device="cpu")


@functools.cache
def fused_update(name: str, device_type: str) -> Callable[..., None] | None:
    """An optimiser's fused kernel, if torch has it for the CPU or the GPU in question."""
    op, key = f"_fused_{name}_", {"cpu": "CPU", "cuda": "CUDA"}.get(device_type)
    exists = key and torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{op}", key)
    return getattr(torch, op) if exists else None


def count_step(steps: list[Tensor]) -> None:
    """Adds 1 to each. On the CPU, a plain number would be made a tensor anew for each."""
    if steps[0].is_cpu:
        torch._foreach_add_(steps, _ONE, alpha=1)
    else:
        torch._foreach_add_(steps, 1)


# Threads and streams


def count_gpus_in_use() -> int:
    """On how many GPUs this process has a context. Asking makes none."""
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    return sum(torch._C._cuda_hasPrimaryContext(index) for index in range(count))


def when_cuda_starts(action: Callable[[], None]) -> None:
    torch.cuda._lazy_call(action)


def cuda_stream(device: torch.device) -> int:
    """The driver's handle of the stream that this thread works on."""
    return torch._C._cuda_getCurrentRawStream(device.index)


def current_cuda_stream(index: int = -1) -> Callable[[], int]:
    """What gives the same with no call of Python's, by default for the current device."""
    return functools.partial(torch._C._cuda_getCurrentRawStream, index)


def cuda_capture_probe() -> Callable[[], bool]:
    """``torch.cuda.is_current_stream_capturing``, with no call of Python's."""
    return torch._C._cuda_isCurrentStreamCapturing


def assert_on_device(condition: Tensor, message: str) -> None:
    """The device fails later if it is false, as in torch's own indexing. The host does not wait."""
    torch._assert_async(condition, message)


def abandon_graph_pool(device: int, pool: Any) -> None:
    """Ends the allocations for a CUDA graph whose capture has failed, unless torch already has."""
    try:
        torch._C._cuda_endAllocateToPool(device, pool)
    except RuntimeError:
        return
    torch._C._cuda_releasePool(device, pool)


def drop_cublas_workspaces() -> None:
    if hasattr(torch._C, "_cuda_clearCublasWorkspaces"):
        torch._C._cuda_clearCublasWorkspaces()


def openmp_entry() -> int | None:
    """The address of GOMP_parallel in the OpenMP library that torch is linked to, if any."""
    try:
        entry = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    return ctypes.cast(entry, ctypes.c_void_p).value


# The compiler. Its public decorators import it, which takes seconds.


# What compiles the frames that start now. It is None outside a call of compiled code.
frame_compiler = torch._C._dynamo.eval_frame.get_eval_frame_callback


def is_compiler_on() -> bool:
    """Whether the compiler is tracing the caller, or would compile what it calls."""
    return torch.compiler.is_dynamo_compiling() or frame_compiler() is not None


def never_compile(function: Callable[..., Any], with_callees: bool = False) -> None:
    """The compiler does not start a graph at this function, nor perhaps at those that it calls."""
    frames: Any = torch._C._dynamo.eval_frame
    skip, usual = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    strategy = frames._FrameExecStrategy(skip, skip if with_callees else usual)
    frames.set_code_exec_strategy(function.__code__, strategy)


def before_compiled_code(action: Callable[[], None]) -> bool:
    """Has ``action`` called whenever compiled code is entered. False if none can exist yet."""
    frames: Any = sys.modules.get("torch._dynamo.eval_frame")
    if (usual := getattr(frames, "_callback_from_stance", None)) is None:
        return False

    def choose(callback: Any) -> Any:
        if callback is not None:
            action()
        return usual(callback)

    never_compile(choose, with_callees=True)
    frames._callback_from_stance = choose
    return True


never_compile(is_compiler_on)


def run_while_tracing(function: Callable[P, T]) -> Callable[P, T]:
    """``torch.compiler.assume_constant_result``: the tracer calls it, and the graph does not."""
    marked: Any = function
    marked._dynamo_marked_constant = True
    return function


# The tracer drops what a `comptime` function returns, so its answer goes by way of this list.
_answers: list[int] = []


def _ask_size(context: Any) -> None:
    size = context.get_local("size")
    _answers.append(
        _hint(size.as_python_constant() if size.is_python_constant() else size.as_fake())
    )


@run_while_tracing
def _answer() -> int:
    return _answers.pop() if _answers else 1


def _hint(size: Any) -> int:
    """A size that depends on a tensor's values has no hint."""
    return int((size.node.hint or 1) if isinstance(size, torch.SymInt) else size)


def traced_size(size: int) -> int:
    """The value that a size has in the call being traced. It may have others in later calls."""
    if not torch.compiler.is_dynamo_compiling():
        return _hint(size)
    from torch._dynamo.comptime import comptime

    comptime(_ask_size)
    return _answer()


def _guard_absent(context: Any) -> None:
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource

    source = context.get_local("owner")._i_will_not_complain_if_bc_breaks_VariableTracker().source
    if source is None:  # it was made by the traced code, which sees all that is set on it
        return
    builder: Any = GuardBuilder
    for name in context.get_local("names").as_python_constant():
        if "invert" in inspect.signature(builder.DICT_CONTAINS).parameters:
            check = functools.partial(builder.DICT_CONTAINS, key=name, invert=True)
            install_guard(AttrSource(source, "__dict__").make_guard(check))
        else:
            check = functools.partial(builder.NOT_PRESENT_IN_GENERIC_DICT, attr=name)
            install_guard(source.make_guard(check))


def recompile_if_set(owner: Any, names: tuple[str, ...]) -> None:
    """While tracing: keeps the compiled code from an object that has its own such attribute.

    Torch 2.8 to 2.11 answer ``name in owner.__dict__`` once, and never check it again.
    """
    from torch._dynamo.comptime import comptime

    comptime(_guard_absent)


# Tensor subclasses


def is_wrapper(tensor: Tensor) -> bool:
    """Whether it is a dense CPU tensor of a subclass that runs its own ops, as PyG's ``Index`` is.

    Such a tensor may have no memory, and then its address is 0.
    """
    if type(tensor) is Tensor or not tensor.is_cpu or tensor.layout != torch.strided:
        return False
    return torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)


def wrapper(
    kind: Any, shape: Sequence[int], strides: Sequence[int] | None, like: Tensor,
    hook: Callable[[Tensor], None],
) -> Any:  # fmt: skip
    """A tensor of a subclass that has no memory, with another's dtype and device.

    ``hook`` is called if a backward pass reaches the wrapper itself.
    """
    made = Tensor._make_wrapper_subclass(kind, shape, strides, dtype=like.dtype, device=like.device)
    if like.is_floating_point() and not torch.is_inference_mode_enabled():
        with without_torch_function():
            made.requires_grad_().register_hook(hook)
    return made


def pointwise_names() -> set[str]:
    """The names of torch's calls that compute each element from its own place in the operands."""
    operators = "add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"
    names = {f"__{side}{name}__" for name in operators for side in ("", "r", "i")}
    names |= {"__eq__", "__invert__"}
    for space, _, op in (op.partition("::") for op in torch._C._dispatch_get_all_op_names()):
        name, _, overload = op.partition(".")
        if space == "aten" and hasattr(Tensor, name):
            tags = getattr(getattr(torch.ops.aten, name), overload or "default").tags
            if torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags:
                names.add(name)
    return names - {"equal"}  # Torch tags it too, but it returns one answer for all elements.


def unwrapped(tensor: Tensor) -> Tensor:
    """The tensor, or a plain copy of a wrapper's values, for Go or NumPy to read."""
    if not is_wrapper(tensor):
        return tensor
    values = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    values.copy_(tensor.detach())
    return values
