"""Random programs, under random changes of their state, inputs, modes and order of calls."""

# ruff: noqa: F401, F811 - fixtures are imported, as the GPU kit runs without conftest.py

import contextlib
import os
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rhgnn
from support.capturing import at_any_size
from support.devices import standin
from support.replaying import assert_alike, device, replays, twins

pytestmark = pytest.mark.filterwarnings("ignore")
NUM_V, NUM_E, COUNT, WIDTH, STEPS = 14, 6, 40, 4, 50


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


def _hops(m, x):
    sums = x.new_zeros(int(m.edge.max()) + 1, WIDTH).index_add_(0, m.edge, x[m.vertex])
    counts = torch.zeros(len(sums), device=x.device).index_add_(0, m.edge, m.weights)
    return torch.zeros_like(x).index_add(0, m.vertex, (sums / (counts[:, None] + 1))[m.edge]) / 4


def _layer(m, x):
    """The projection is let go of, so it makes one layer with the hops. So may the input's."""
    y = _hops(m, m.linear(x)).relu()
    return m.drop(y) + _hops(m, m.linear(m.x))


def _attention(m, x):
    shares = (x @ m.row)[m.vertex].sigmoid()
    sums = x.new_zeros(NUM_E, WIDTH).index_add_(0, m.edge, x[m.vertex] * shares[:, None])
    return x + x.new_zeros(NUM_V, WIDTH).index_add_(0, m.vertex, sums[m.edge]) / 16


def _stored(m, x):
    m.stored = x.tanh()
    return m.stored * 2


def _returned(m, x):
    m.returned.append(hidden := x.sin())
    return x + hidden


def _returned_view(m, x):
    m.returned.append(column := (x * 1)[:, 1])
    return x * column[:, None].cos()


def _numpy(m, x):
    """The array is edited between its two uses, with no call of torch's."""
    first = x * torch.from_numpy(m.array).to(x.device)
    m.array += m.shift
    second = x * torch.from_numpy(m.array).to(x.device)
    m.array -= m.shift
    return (first + second) / 4


def _no_grad(m, x):
    with torch.no_grad():
        m.average.lerp_(x.mean(0), 0.25)
        centre = m.average * 1
    return x - centre


def _same_mask_twice(m, x):
    seed = int(torch.randint(99, ())) if m.flag else 7
    torch.manual_seed(seed)
    first = F.dropout(x, 0.3)
    torch.manual_seed(seed)
    return first + F.dropout(x.cos(), 0.3)


def _in_place(m, x):
    y = x * 1
    y[:, 0] = y[:, 1] * m.scale
    y += 1
    return y.relu_()


def _caught(m, x):
    try:
        return x @ (m.row if m.flag else m.row[:-1])[:, None] + x
    except RuntimeError:
        return -x


PARTS = [
    _hops, _hops, _attention, _stored, _returned, _returned_view, _numpy, _no_grad, _in_place,
    _same_mask_twice, _caught, _layer, _layer,
    lambda m, x: m.linear(x).tanh(),
    lambda m, x: m.norm(x),
    lambda m, x: m.drop(x.relu()),
    lambda m, x: F.dropout(x, m.rate, m.training),
    lambda m, x: x * m.scale,
    lambda m, x: x.sin() if m.flag else x.cos(),
    lambda m, x: x + torch.tensor([0.5, m.scale, 1, 2]).to(x.device),
    lambda m, x: x + torch.rand(NUM_V, 1).to(x.device),
    lambda m, x: x + torch.rand_like(x),
    lambda m, x: x * m.number,
    lambda m, x: x / 2 if x[0].sum() > 0 else x / 3,  # a whole sum is 0 after a batch norm
    lambda m, x: x + x[x[:, 0] > 0].sum(0) / 8,
    lambda m, x: x if x.is_meta else x[m.order],  # the pretend device takes no lists
    lambda m, x: x * m.mask[:, None],
    lambda m, x: Doubled.apply(x),
    lambda m, x: torch.utils.checkpoint.checkpoint(m.linear, x, use_reentrant=False),
    lambda m, x: x + x.max(1, keepdim=True).values + x.detach().sort(1)[0],
    lambda m, x: torch.cat(x.chunk(2, 1)[::-1], 1),
    lambda m, x: x + m.conv(x, m.hg),
    lambda m, x: x + m.hg.v2v(x, "mean"),
    lambda m, x: x + m.convolution(x, torch.stack([m.vertex, m.edge])),
]  # fmt: skip


class Model(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.parts = [_hops, *draw.choices(PARTS, k=draw.randint(2, 6))]
        draw.shuffle(self.parts)
        self.register_buffer("vertex", torch.randint(NUM_V, (COUNT,)))
        self.register_buffer("edge", torch.arange(COUNT) % NUM_E)
        self.register_buffer("weights", torch.rand(COUNT))
        self.register_buffer("mask", torch.rand(NUM_V) < 0.8)
        self.register_buffer("average", torch.zeros(WIDTH))
        self.linear, self.norm, self.drop = (
            nn.Linear(WIDTH, WIDTH),
            nn.BatchNorm1d(WIDTH),
            nn.Dropout(),
        )
        self.conv = rhgnn.nn.HGNNConv(WIDTH, WIDTH, drop_rate=0)
        self.convolution = rhgnn.nn.HypergraphConv(WIDTH, WIDTH)
        self.row = nn.Parameter(torch.randn(WIDTH))
        self.scale, self.rate, self.flag, self.shift = 0.5, 0.25, True, draw.choice([0, 1])
        self.number, self.array = torch.tensor(0.5), np.ones(WIDTH, np.float32)
        self.order, self.stored = [*range(NUM_V)][::-1], None

    def forward(self, x):
        self.returned = []
        x = self.linear(x)
        for part in self.parts:
            x = part(self, x)
        return x, *self.returned


def _hook(m, draw):
    module = draw.choice([m.linear, m.norm, m.drop, m.conv.theta])
    if m.hooks:
        m.hooks.pop().remove()
    else:
        m.hooks.append(module.register_forward_hook(lambda _, __, out: out * 0.9))


def _replace(m, name, tensor):
    setattr(m, name, tensor.to(m.row.device))


CHANGES = [
    _hook,
    lambda m, draw: setattr(m, "scale", draw.choice([0.5, 1, 0.0, -0.0, 2.0])),
    lambda m, draw: setattr(m, "rate", draw.choice([0.0, 0.25, 0.5])),
    lambda m, draw: setattr(m, "flag", not m.flag),
    lambda m, draw: setattr(m, "shift", 1 - m.shift),
    lambda m, draw: setattr(m.drop, "p", draw.choice([0.1, 0.5])),
    lambda m, draw: setattr(m.conv, "is_last", not m.conv.is_last),
    lambda m, draw: m.norm.train(not m.norm.training),
    lambda m, draw: m.vertex.data[draw.randrange(COUNT)].fill_(draw.randrange(NUM_V)),
    lambda m, draw: m.edge.clamp_(max=NUM_E - 2),
    lambda m, draw: m.weights.data.mul_(1.5),
    lambda m, draw: m.mask.logical_not_(),
    lambda m, draw: m.number.data.add_(0.25),
    lambda m, draw: m.array.__imul__(0.5),
    lambda m, draw: draw.shuffle(m.order),
    lambda m, draw: m.x.data.mul_(-1),
    lambda m, draw: m.hg.add_hyperedges([draw.sample(range(NUM_V), 3)]),
    lambda m, draw: _replace(m, "vertex", torch.randint(NUM_V, (COUNT,))),
    lambda m, draw: _replace(m, "vertex", m.vertex.clone()),
    lambda m, draw: _replace(m, "x", torch.randn(NUM_V, WIDTH)),
    lambda m, draw: _replace(m, "x", torch.randn(WIDTH, NUM_V).t()),
    lambda m, draw: setattr(m, "row", nn.Parameter(m.row.detach() + 1)),
    lambda m, draw: m.row.requires_grad_(not m.row.requires_grad),
    lambda m, draw: setattr(m, "is_x_new", not m.is_x_new),
    lambda m, draw: m.parts.append(m.parts.pop(0)),
    lambda m, draw: rhgnn.empty_cache(),
]


def _loss(results):
    return sum((result * (i + 1)).sin().mean() for i, result in enumerate(results))


def _plain(m, x):
    _loss(results := m(x)).backward()
    return results


def _evaluated(m, x):
    with torch.no_grad():
        return m(x)


def _two_forward_passes(m, x):
    first, second = m(x), m(x)
    (_loss(first) * _loss(second)).backward()
    return *first, *second


def _two_backward_passes(m, x):
    results = m(x)
    results[0].sum().backward(retain_graph=True)
    _loss(results).backward()
    return results


def _second_derivative(m, x):
    results = m(x)
    (grad,) = torch.autograd.grad(_loss(results), m.linear.weight, create_graph=True)
    grad.square().sum().backward()
    return *results, grad


def _watched(m, x):
    results = m(x)
    held = [t for t in (*results[1:], m.stored) if t is not None and t.requires_grad]
    for tensor in held:
        tensor.register_hook(lambda grad: grad.clamp(-0.01, 0.01))
        tensor.retain_grad()
    _loss(results[:1]).backward()
    return *results, *(tensor.grad for tensor in held)


def _edited_result(m, x):
    results = m(x)
    _loss(results).backward()
    return [result.detach().mul_(2) for result in results[:1]]


def _never_differentiated(m, x):
    return m(x)


CALLS = [
    _plain, _evaluated, _two_forward_passes, _two_backward_passes, _second_derivative, _watched,
    _edited_result, _never_differentiated,
]  # fmt: skip


def history(seed):
    def step(m, number):
        draw = random.Random(1000 * seed + number)
        if draw.random() < 0.15:
            draw.choice(CHANGES)(m, draw)
        usual = random.Random(seed).choice(CALLS[:4])
        call = draw.choice(CALLS) if draw.random() < 0.3 else usual
        if draw.random() < 0.1:
            m.train(not m.training)
        if draw.random() < 0.7:
            m.zero_grad()
        x, m.stored = torch.randn(NUM_V, WIDTH).to(m.x.device) if m.is_x_new else m.x, None
        # The pretend device has no views in inference mode.
        is_inference = call is _evaluated and draw.random() < 0.2 and not x.is_meta
        with torch.inference_mode() if is_inference else contextlib.nullcontext():
            results = call(m, x)
        with torch.no_grad():
            for parameter in m.parameters():
                parameter.mul_(0.99)
        kept, m.kept = m.kept, results[0]  # no later step may write to it
        return kept, *results, m.stored, *(parameter.grad for parameter in m.parameters())

    return step


@pytest.mark.parametrize("first", range(0, int(os.environ.get("RHGNN_HISTORIES", 24)), 6))
def test_random_histories(device, replays, first):
    for seed in range(first, first + 6):
        torch.manual_seed(seed)
        pair, x = twins(Model(random.Random(seed)), device), torch.randn(NUM_V, WIDTH)
        for m in pair:
            m.x, m.is_x_new, m.hooks, m.kept = x.to(device, copy=True), seed % 4 == 0, [], None
            m.hg = rhgnn.Hypergraph(NUM_V, [[0, 1, 2], [2, 3, 5, 8], [8, 13]]).to(device)
        try:
            assert_alike(pair, history(seed), STEPS, tolerance=2e-3)
        except Exception as error:
            raise AssertionError(f"history {seed}") from error
    assert replays.count(None) >= STEPS and any(replays)
