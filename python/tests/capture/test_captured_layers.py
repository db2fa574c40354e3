"""A projection and the constant hops after it run as one bound layer, with torch's results."""

import copy
import itertools
import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import rhgnn
from rhgnn._ops import passes
from support.capturing import NUM_V, Program, assert_same, to_edges, to_vertices
from support.counting import counts, needs_vectors

pytestmark = [
    pytest.mark.usefixtures("at_any_size"),
    pytest.mark.filterwarnings("ignore"),
    needs_vectors,
]


def _two_hops(m, z):
    sums = to_edges(m, (z * m.by_vertex)[m.vertex]) * m.by_edge
    return to_vertices(m, sums[m.edge])


HOPS = {
    "two hops": _two_hops,
    "one hop": lambda m, z: to_vertices(m, z[m.edge + 5] * m.constant[:, None]),
    "sparse": lambda m, z: torch.sparse.mm(m.operator, z),
    "dense": lambda m, z: m.dense @ z,
}


def _features(kind):
    random = torch.Generator().manual_seed(1)
    width = {"narrow": 8, "wide": 40, "mostly zero": 64}[kind]
    x = torch.randn(NUM_V, width, generator=random, dtype=torch.float64)
    return x * (torch.rand(x.shape, generator=random) < 0.05) if kind == "mostly zero" else x


def _network(hop, x, bias="inner", after=lambda m: None):
    def body(m, x):
        y = HOPS[hop](m, F.linear(x, m.first.weight, m.first.bias if bias != "outer" else None))
        after(m)
        y = (y if bias == "inner" else y + m.row).relu()
        return HOPS[hop](m, m.square(y))

    model = Program(body)
    model.first, model.returns_z = nn.Linear(x.shape[1], 8).double(), False
    dense = torch.rand(NUM_V, NUM_V).double() * (torch.rand(NUM_V, NUM_V) < 0.1)
    dense[3], dense[:, 4] = 0, 0
    model.register_buffer("dense", dense)
    model.register_buffer("operator", dense.to_sparse())
    return model


def _step(model, x, poison=None, order=1):
    """An evaluation, whose sums the training step after it may take up, and that step."""
    with torch.no_grad():
        evaluated = model(x)
    y, parameters = model(x), [*model.parameters()]
    loss = (y.sin() if poison is None else y * poison).sum()
    for _ in range(order - 1):
        grads = torch.autograd.grad(loss, parameters, create_graph=True, materialize_grads=True)
        loss = sum(grad.tanh().sum() for grad in grads)
    grads = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return [evaluated, y, *(grad.contiguous() for grad in grads)]


@pytest.fixture
def layers(monkeypatch):
    """For each forward pass of a bound layer, whether it took up a kept aggregation."""
    seen, forward = [], passes.HostPass.forward

    def watched(self, x, weight, bias, seed, features, recalled, verify):
        seen.append(bool(recalled and recalled[1].mapped is not None))
        return forward(self, x, weight, bias, seed, features, recalled, verify)

    monkeypatch.setattr(passes.HostPass, "forward", watched)
    return seen


@pytest.mark.parametrize("kind", ["narrow", "wide", "mostly zero"])
@pytest.mark.parametrize("hop", HOPS)
def test_layers_give_torchs_results(hop, kind, layers):
    def learn(model):
        model.first.weight.data.mul_(0.9)

    for bias, order in (("inner", 1), ("outer", 1), ("both", 1), ("inner", 2)):
        x = _features(kind)
        step = lambda model, x, order=order: _step(model, x, order=order)  # noqa: E731
        assert_same(_network(hop, x, bias), x, 8, between=learn, step=step)
    assert bool(layers) == ((hop, kind) != ("dense", "wide"))
    assert any(layers) == (kind == "narrow")


@pytest.mark.parametrize("kind", ["narrow", "mostly zero"])
@pytest.mark.parametrize("hop", HOPS)
def test_numbers_that_are_not_finite_spread_as_in_torch(hop, kind):
    """The last vertex is in no hyperedge. Row 3 and column 4 of the matrices are empty."""
    places = [("x", 4), ("x", NUM_V - 1), ("x", 7), ("weight", 2), ("bias", 1)]
    for (name, row), value in itertools.product(
        [*places, ("loss", 3), ("loss", NUM_V - 1), ("loss", 7)], [math.nan, math.inf]
    ):
        x, calls = _features(kind), itertools.count()

        def body(m, x):
            return HOPS[hop](m, m.first(x))

        def step(model, x, name=name, row=row, value=value, calls=calls):
            poison = torch.ones(NUM_V, 8, dtype=x.dtype)
            if next(calls) >= 12:
                tensor = {"x": x, "loss": poison}.get(name)
                tensor = getattr(model.first, name).data if tensor is None else tensor
                tensor[(row, 0)[: tensor.dim()]] = value
            return _step(model, x, poison)

        (model := _network(hop, x)).body = body
        assert_same(model, x, 9, step=step)


@pytest.mark.parametrize("kind", ["narrow", "wide", "mostly zero"])
@pytest.mark.parametrize("hop", ["two hops", "dense"])
def test_features_that_numpy_shares_are_read_at_the_projection(hop, kind, layers):
    array, calls = _features(kind).numpy(), itertools.count()
    x, original = torch.from_numpy(array), array.copy()

    def body(m, x):
        array[...] = original * (1 + next(calls) // 24)
        sent = HOPS[hop](m, m.first(x))
        array[...] *= -3
        y = sent.relu().sin()
        array[...] /= -3
        return y

    (model := _network(hop, x)).body = body
    assert_same(model, x, 12, step=_step)
    assert bool(layers) == (kind != "wide")


def test_a_projection_that_two_sums_use_is_made_once(layers):
    def body(m, x):
        rows = m.first(x)[m.vertex]
        first, second = to_vertices(m, rows), to_vertices(m, rows * m.constant[:, None])
        del rows
        return first.sin() * second.sin()

    (model := _network("one hop", x := _features("narrow"))).body = body
    assert_same(model, x, step=_step)
    assert not layers


def test_a_layer_draws_the_mask_that_the_separate_ops_do(layers):
    def body(m, x):
        z = m.first(x)
        return F.dropout(_two_hops(m, z).relu(), 0.4), z if m.returns_z else None

    (model := _network("two hops", x := _features("narrow"))).body = body
    results = []
    for returns_z in (True, False):
        model.returns_z = returns_z
        ours = rhgnn.accelerate(copy.deepcopy(model))
        for _ in range(7):
            torch.manual_seed(3)
            y = ours(x)[0]
            found = y, *torch.autograd.grad(y.sin().sum(), [*ours.first.parameters()])
        assert bool(layers) != returns_z
        results.append(found)
    torch.testing.assert_close(*results)


def test_a_steady_step_of_two_layers_makes_at_most_250_calls():
    """With -s it prints them."""
    found = counts("captured")
    assert len(found) == 2
    for form, calls in found.items():
        print(f"{form}: {sum(calls.values())}")
        assert calls["layer.backward"] == 2
        assert sum(calls.values()) <= 250, f"{form}: {calls}"
