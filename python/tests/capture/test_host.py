"""What ``install`` does outside the models: fused optimisers, and the backward pass's thread."""

import copy
import sys
import threading

import pytest
import torch
from torch import nn, optim

import rhgnn
from rhgnn._capture import host, optimisers
from rhgnn._native import torch_internals

CHOICES = [
    (optim.Adam, {}),
    (optim.Adam, {"weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    (optim.Adam, {"amsgrad": 1, "maximize": 0}),
    (optim.AdamW, {"weight_decay": 0.1, "betas": (0.5, 0.8), "eps": 1e-3}),
    (optim.SGD, {"weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True, "maximize": True, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.9, "dampening": 0.5, "nesterov": 0}),
    (optim.Adagrad, {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
]


@pytest.fixture
def fused(monkeypatch):
    """The names of the fused kernels that have run."""
    names, usual = [], torch_internals.fused_update

    def noting(name, device_type):
        names.append(name)
        return usual(name, device_type)

    monkeypatch.setattr(torch_internals, "fused_update", noting)
    yield names
    rhgnn.uninstall()


def parameters(dtype=torch.float64):
    torch.manual_seed(0)
    return [nn.Parameter(torch.randn(shape, dtype=dtype)) for shape in ((37, 5), (3,), (), (0,))]


def train(optimiser, steps, change=None):
    """One parameter misses some steps, so that the counts differ."""
    params = [param for group in optimiser.param_groups for param in group["params"]]
    for step in steps:
        optimiser.zero_grad()
        used = [param for i, param in enumerate(params) if i != 1 or step % 3 != 2]
        sum((param * (step + 1)).sin().abs().sum() for param in used).backward()
        if change:
            change(params, step)
        optimiser.step()
    return [*params, *(param.grad for param in params if param.grad is not None)]


def assert_like_torch(run, **tolerances):
    """``run()`` gives tensors and an optimiser."""
    expected, theirs = run()
    rhgnn.install()
    actual, ours = run()
    rhgnn.uninstall()
    torch.testing.assert_close(actual, expected, **tolerances)
    ours, theirs = ours.state_dict(), theirs.state_dict()
    assert repr(ours["param_groups"]) == repr(theirs["param_groups"])
    torch.testing.assert_close(ours["state"], theirs["state"], **tolerances)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("kind", "options"), CHOICES)
def test_a_fused_step_leaves_all_as_torch_does(kind, options, dtype, fused):
    def run():
        params = parameters(dtype)
        optimiser = kind([{"params": params[:3]}, {"params": params[3:], "lr": 1}], 0.01, **options)
        schedule = optim.lr_scheduler.StepLR(optimiser, 2, 0.5)
        return train(optimiser, range(7), lambda _, step: step and schedule.step()), optimiser

    assert_like_torch(run, **({"rtol": 1e-10, "atol": 1e-12} if dtype == torch.float64 else {}))
    assert set(fused) == {kind.__name__.lower()} and len(fused) >= 12


@pytest.mark.parametrize(
    "options", [{"foreach": False}, {"foreach": True}, {"fused": False}, {"lr": torch.tensor(0.1)}]
)
def test_a_choice_of_the_programs_stands(options, fused):
    def run():
        return train(optimiser := optim.Adam(parameters(), **options), range(3)), optimiser

    assert_like_torch(run, rtol=0, atol=0)
    assert not fused


def transposed(tensor):
    return tensor.t().contiguous().t()


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
@pytest.mark.parametrize(
    "odd",
    [
        lambda p: [nn.Parameter(transposed(p.data))],
        lambda p: [nn.Parameter(p.data[:, ::2])],
        lambda p: [nn.Parameter(p.data.to(torch.complex128))],
        lambda p: [nn.Parameter(p.data.bfloat16())],
        lambda p: [p, nn.Parameter(p.data.float())],
        lambda p: [p, p],
    ],
)
def test_what_the_kernels_would_misread_stays_in_torch(odd, fused):
    def run():
        return train(optimiser := optim.Adam(odd(parameters()[0])), range(2)), optimiser

    assert_like_torch(run, rtol=0, atol=0)
    assert not fused


@pytest.mark.parametrize(
    ("kind", "convert"),
    [
        (optim.Adam, transposed),
        (optim.Adam, lambda grad: grad[:1].expand_as(grad)),
        (optim.SGD, torch.Tensor.to_sparse),
        (optim.Adagrad, torch.Tensor.to_sparse),
    ],
)
def test_the_choice_is_made_at_each_step(kind, convert, fused):
    def change(params, step):
        params[0].grad = convert(params[0].grad) if step % 2 else params[0].grad

    def run():
        return train(optimiser := kind(parameters(), 0.01), range(5), change), optimiser

    assert_like_torch(run)
    assert len(fused) == 3


def test_torchs_errors_stay(fused):
    rhgnn.install()
    train(optimiser := optim.Adam(params := parameters()), range(1))
    params[0].data, params[0].grad = torch.ones(90, 5).double(), None
    with pytest.raises(RuntimeError, match="size"):
        train(optimiser, range(1))
    params[0].grad = params[0].grad.to_sparse()
    with pytest.raises(RuntimeError, match="sparse gradients"):
        optimiser.step()


@pytest.mark.parametrize("kind", [optim.Adam, optim.SGD, optim.Adagrad])
def test_the_edit_is_counted(kind, fused):
    rhgnn.install()
    params = parameters()
    earlier = params[0].square().sum()
    train(kind(params), range(1))
    assert fused
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        earlier.backward()


def test_subclasses_hooks_closures_and_a_scaler(fused):
    class Halved(optim.AdamW):
        def step(self, closure=None):
            self.param_groups[0]["lr"] /= 2
            return super().step(closure)

    def run():
        seen, optimiser = [], Halved(params := parameters(torch.float32), 0.1)
        optimiser.register_step_post_hook(lambda *_: seen.append(params[1].detach().clone()))
        scaler = torch.amp.GradScaler("cpu")
        for factor in (1.0, float("inf"), 2.0):
            optimiser.zero_grad()
            scaler.scale(params[1].square().sum() * factor).backward()
            scaler.step(optimiser)
            scaler.update()
        seen.append(optimiser.step(lambda: params[0].sum().backward() or torch.ones(1)))
        return [*params, *seen], optimiser

    assert_like_torch(run)
    assert len(fused) == 3


def test_plain_torch_resumes_from_a_fused_run_and_uninstall_undoes_it(fused):
    usual = sys.modules["torch.optim.adam"].adam
    expected = train(optim.Adam(parameters(), 0.1), range(7))
    rhgnn.install()
    rhgnn.install()
    train(first := optim.Adam(params := parameters(), 0.1), range(4))
    rhgnn.uninstall()
    (second := optim.Adam(params)).load_state_dict(copy.deepcopy(first.state_dict()))
    torch.testing.assert_close(train(second, range(4, 7)), expected)
    assert len(fused) == 4 and sys.modules["torch.optim.adam"].adam is usual


def test_a_count_may_be_an_integer(fused):
    def run():
        train(optimiser := optim.Adam(parameters()), range(1))
        for state in optimiser.state.values():
            state["step"] = torch.tensor(5)
        return train(optimiser, range(2)), optimiser

    assert_like_torch(run)
    assert len(fused) == 3


def test_zero_grad_does_as_torchs_does(fused):
    rhgnn.install()
    train(optimiser := optim.Adam(params := parameters()), range(1))
    optimiser.zero_grad(set_to_none=False)
    assert not params[0].grad.any()
    torch.compile(lambda: optimiser.zero_grad(False), backend="eager")()
    assert params[0].grad is not None
    optimiser.zero_grad()
    assert all(param.grad is None for param in params)
    with torch.autograd.profiler.profile() as events:
        optimiser.zero_grad()
    assert "zero_grad" in events.function_events[0].name


def test_a_compiled_step_is_left_to_the_compiler(fused):
    def run():
        optimiser = optim.Adam(parameters()[:1])
        optimiser.step = torch.compile(optimiser.step, backend="eager")
        return train(optimiser, range(2)), optimiser

    assert_like_torch(run)
    assert not fused


def test_a_device_gets_each_count_once_as_float32(monkeypatch):
    full = torch.full
    monkeypatch.setattr(torch, "full", lambda *args, device, **options: full(*args, **options))
    steps = list(torch.tensor([4.0, 2.0, 4.0], dtype=torch.float64))
    copies = optimisers._for_kernel(steps, torch.device("cuda"))
    assert [(each.item(), each.dtype) for each in copies] == [(n, torch.float32) for n in (4, 2, 4)]
    assert copies[0] is copies[2]


def is_handed_over():
    """Whether a backward pass would use autograd's thread for a device."""
    x, seen = torch.ones(1, requires_grad=True), []
    x.register_hook(lambda _: seen.append(torch.autograd.is_multithreading_enabled()))
    x.sum().backward()
    assert torch.autograd.is_multithreading_enabled()
    return seen[0]


@pytest.mark.parametrize("gpus", [0, 1, 2])
def test_only_one_gpus_backward_pass_stays_on_its_thread(gpus, monkeypatch, fused):
    monkeypatch.setattr(torch_internals, "count_gpus_in_use", lambda: gpus)
    monkeypatch.setattr(host, "_threads", set())
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: False)
    rhgnn.install()
    assert is_handed_over() == (gpus != 1)
    with monkeypatch.context() as patch:
        patch.setattr(torch.distributed, "is_initialized", lambda: True)
        assert is_handed_over()
    rhgnn.uninstall()
    assert is_handed_over()
    rhgnn.install()
    (other := threading.Thread(target=is_handed_over)).start()
    other.join()
    assert is_handed_over()
