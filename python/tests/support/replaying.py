"""Runs a model beside its plain twin, on the CPU or on a device that has CUDA graphs."""

import contextlib
import copy

import pytest
import torch

import rhgnn
from rhgnn._capture.replay import player
from support import devices

CPU = torch.device("cpu")


@pytest.fixture(params=["cpu", "kernels-0"])
def device(request, monkeypatch, at_any_size):
    if request.param == "cpu":
        yield CPU
        return
    yield from (place.device for place in _with_graphs(request, monkeypatch))


@pytest.fixture(params=["kernels-0"])
def gpu(request, monkeypatch, at_any_size):
    """The Place of a device that has CUDA graphs."""
    yield from _with_graphs(request, monkeypatch)


def _with_graphs(request, monkeypatch):
    for place in devices.placed(request, monkeypatch):
        devices.let_capture_see(place, monkeypatch)
        devices.with_graphs(place, monkeypatch)
        yield place


def stepping(model, *inputs, mode=contextlib.nullcontext):
    """A forward and a backward pass, with no loss between them."""

    def step():
        model.zero_grad()
        with mode():
            y = model(*inputs)
        y.backward(y.detach())

    return step


def assert_two_graphs(place, step):
    """Counts a steady step, which only the pretend device can."""
    if pretence := place.pretence:
        pretence.launches, pretence.waits = [], []
        step()
        launches, waits = pretence.launches, pretence.waits
        assert launches.count("graph") == 2 and len(launches) <= 10, launches
        assert len(waits) <= 1, waits


@pytest.fixture
def replays(monkeypatch):
    """A list that gets, for each call that had a tape, why it left that, or else None."""
    outcomes, run = [], player.Player.run

    def noting(self, forward):
        try:
            return run(self, forward)
        finally:
            assert not self.is_wrong
            outcomes.append(self.problem)

    monkeypatch.setattr(player.Player, "run", noting)
    return outcomes


def twins(model, device):
    """A plain copy and an accelerated one, which draw the same masks."""
    plain, fast = (copy.deepcopy(model).to(device) for _ in range(2))
    return plain, rhgnn.accelerate(fast, dropout=False)


def on_host(results):
    return [None if r is None else r.detach().to(CPU, copy=True) for r in results]


def assert_alike(pair, step, steps=8, tolerance=1e-4):
    """``step(model, number)`` gives tensors. The generators must end up alike too."""
    device = next(pair[0].parameters()).device
    for number in range(steps):
        found = []
        for model in pair:
            torch.manual_seed(number)
            results = [*step(model, number), torch.rand(2), torch.rand(2, device=device)]
            found.append(on_host([*results, *model.state_dict().values()]))
        for place, (theirs, ours) in enumerate(zip(*found, strict=True)):
            scale = (
                1 if theirs is None else float(theirs.double().nan_to_num(0, 0, 0).abs().max()) + 1
            )
            where = f"result {place} of step {number}: {{}}".format
            torch.testing.assert_close(
                ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=True, msg=where
            )
