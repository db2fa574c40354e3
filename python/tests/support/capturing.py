"""Runs a function as a model's ``forward``, with and without capture."""

import copy

import pytest
import torch
from torch import nn

import rhgnn
from rhgnn._capture import dense, densified, dropout, indices, matrices, session
from support.oracles import assert_close

NUM_V, NUM_E, COUNT, WIDTH = 23, 11, 90, 8


@pytest.fixture
def at_any_size(monkeypatch):
    """Captures what is really too small to gain, so that tests can be small."""
    monkeypatch.setattr(indices, "SMALLEST", 1)
    monkeypatch.setattr(indices, "PAYS_AT_ONCE", 1)
    monkeypatch.setattr(dense, "_LEAST_WORK", 1)
    monkeypatch.setattr(matrices, "FEWEST_STORED", 1)
    monkeypatch.setattr(densified, "FEWEST", 1)
    monkeypatch.setattr(densified, "most_entries", lambda spec: spec.vertices * spec.in_width // 5)
    monkeypatch.setattr(dropout, "FEWEST_ON_DEVICE", 1)
    monkeypatch.setattr(session.Session, "has_paid", lambda self: self.has_captured)


class Program(nn.Module):
    """``body(self, x)``, with some parameters and a hypergraph that leaves a few ids out."""

    def __init__(self, body, seed=0, dtype=torch.float64):
        super().__init__()
        torch.manual_seed(seed)
        self.body = body
        self.register_buffer("vertex", torch.randint(NUM_V - 3, (COUNT,)))
        self.register_buffer("edge", torch.randint(NUM_E - 1, (COUNT,)))
        self.register_buffer("constant", torch.rand(COUNT) + 0.5)
        self.register_buffer("by_vertex", torch.rand(NUM_V, 1) + 0.5)
        self.register_buffer("by_edge", torch.rand(NUM_E, 1) + 0.5)
        self.learned = nn.Parameter(torch.rand(COUNT, 2) + 0.5)
        self.row = nn.Parameter(torch.randn(WIDTH))
        self.square, self.pair = nn.Linear(WIDTH, WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.to(dtype)

    def forward(self, x):
        return self.body(self, x)

    def incidence(self, values=None):
        values = self.constant if values is None else values
        index = torch.stack([self.vertex, self.edge])
        return torch.sparse_coo_tensor(index, values, (NUM_V, NUM_E), check_invariants=False)


def features(seed=0, dtype=torch.float64):
    return torch.randn(NUM_V, WIDTH, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def to_edges(self, rows):
    return rows.new_zeros(NUM_E, *rows.shape[1:]).index_add_(0, self.edge, rows)


def to_vertices(self, rows):
    return rows.new_zeros(NUM_V, *rows.shape[1:]).index_add_(0, self.vertex, rows)


def step(model, x):
    """The results, and then the gradients of the input and the parameters."""
    x = x.clone().requires_grad_()
    results = model(x * 1)
    results = list(results) if isinstance(results, tuple | list) else [results]
    assert all(type(result) is torch.Tensor for result in results)
    loss = sum((result * (i + 1)).sin().sum() for i, result in enumerate(results))
    inputs = [x, *model.parameters()]
    if not loss.requires_grad:
        return results
    grads = torch.autograd.grad(loss, inputs, materialize_grads=True)
    return [*results, *(grad.contiguous() for grad in grads)]


def layout(tensor):
    """The strides that make a difference."""
    if tensor.layout != torch.strided:
        return tensor.layout
    return [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def captured(report):
    return {entry.operation for entry in report.entries if entry.reason is None}


def assert_same(original, x=None, steps=6, tolerance=1e-9, between=None, step=step, replay=True):
    """Compares some steps, enough for plans and a replay to take over. It returns the profile."""
    x = features() if x is None else x
    model = rhgnn.accelerate(copy.deepcopy(original), dropout=False, replay=replay)
    with rhgnn.profile() as report:
        for _ in range(steps):
            torch.manual_seed(1)
            expected = step(original, x)
            torch.manual_seed(1)
            for ours, theirs in zip(step(model, x), expected, strict=True):
                assert ours.dtype == theirs.dtype and ours.requires_grad == theirs.requires_grad
                assert layout(ours) == layout(theirs)
                assert torch.equal(ours.isnan(), theirs.isnan())
                assert_close(
                    ours.nan_to_num(0, 1e6, -1e6), theirs.nan_to_num(0, 1e6, -1e6), tolerance
                )
            for each in (original, model) if between else ():
                between(each)
    return report
