"""Small models and hypergraphs to stream, and a training step to compare them by."""

import copy
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rhgnn
from rhgnn._offload import engine
from support.oracles import assert_close, random_edges


def hypergraph(num_v=120, num_e=90, seed=0):
    """It has isolated vertices, repeated members, and a hyperedge far larger than a buffer."""
    edges, weights = random_edges(seed, num_v, num_e)
    return rhgnn.Hypergraph(num_v, [*edges, list(range(num_v // 2))], [*weights, 1], merge=False)


def network(name, columns=12, width=10, dtype=torch.float64, **options):
    torch.manual_seed(0)
    options = {"train_eps": True, **options} if name == "UniGIN" else options
    model = getattr(rhgnn.models, name)(columns, width, 4, num_layers=3, **options).to(dtype)
    for parameter in model.parameters():
        if parameter.dim() == 1:
            nn.init.uniform_(parameter, 0.2, 1)
    return model


def smallest(model):
    # What pytest.raises gives would keep the callers' models in a cycle.
    try:
        rhgnn.offload(model, "cpu", 1)
    except ValueError as refusal:
        return int(re.search(r"too small.*would work is (\d+) bytes", str(refusal))[1])
    pytest.fail("a budget of one byte was accepted")


def offloaded(model, device=None, memory=None, **options):
    """A copy of the model, by default with little more than the smallest budget."""
    model, memory = copy.deepcopy(model), memory or smallest(model) + 8000
    with pytest.MonkeyPatch.context() as patch:
        if device is not None:
            patch.setattr(engine, "transport_for", lambda _: device)
        streamed = rhgnn.offload(model, "cpu", memory, **options)
    if device is not None and "spill_dir" not in options:
        streamed._engine.folder = None  # a GPU's activations stay in RAM
    return streamed


def step(model, x, hg, seed=1):
    """The output, the gradients and the buffers."""
    torch.manual_seed(seed)
    model.zero_grad()
    out = model(x, hg)
    F.cross_entropy(out[::2], torch.arange(len(out[::2])) % out.shape[1]).backward()
    return [out.detach(), *(p.grad for p in model.parameters()), *map(torch.clone, model.buffers())]


def assert_same(actual, expected, tolerance=1e-9):
    for a, e in zip(actual, expected, strict=True):
        assert (a is None) == (e is None)
        if e is not None:
            assert_close(a, e, tolerance)


def features(rows=120, columns=12, dtype=torch.float64):
    return torch.randn(rows, columns, dtype=dtype, generator=torch.Generator().manual_seed(2))
