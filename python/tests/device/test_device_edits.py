"""A device gives torch's results after edits that torch does not count."""

# ruff: noqa: F401, F811 - fixtures are imported, as the GPU kit runs without conftest.py

import types

import pytest
import torch
from torch import nn
from torch.optim.adam import adam

import rhgnn
from rhgnn._core.sparse import factor_of, product
from rhgnn._native.graph import Graph
from support.capturing import at_any_size
from support.devices import capturing, place, standin
from support.oracles import assert_close

SENDERS, RECEIVERS, COUNT = 31, 13, 150


class Sums(nn.Module):
    def __init__(self, learns=False, is_parameter=False):
        super().__init__()
        ends = [torch.randint(size, (COUNT,)) for size in (RECEIVERS, SENDERS)]
        self.register_buffer("ends", torch.stack(ends))
        if learns or is_parameter:
            self.values = nn.Parameter(torch.rand(COUNT), requires_grad=learns)
        else:
            self.register_buffer("values", torch.rand(COUNT))

    def expected(self, x):
        matrix = torch.zeros(RECEIVERS, SENDERS, dtype=torch.float64)
        values = self.values.detach().cpu().double()
        return matrix.index_put_(tuple(self.ends.cpu()), values, accumulate=True) @ x.cpu().double()


class Scatters(Sums):
    def forward(self, x):
        rows = x[self.ends[1]] * self.values.unsqueeze(1)
        return x.new_zeros(RECEIVERS, x.shape[1]).index_add_(0, self.ends[0], rows)


class Aggregates(Sums):
    def forward(self, x):
        return rhgnn.aggregate(x, self.ends[1], self.ends[0], RECEIVERS, weight=self.values)


class Multiplies(Sums):
    """A COO matrix shares its arrays' memory, under a count of edits of its own."""

    def forward(self, x):
        if x.is_cuda:
            matrix = torch.sparse_coo_tensor(self.ends, self.values, (RECEIVERS, SENDERS))
            return torch.sparse.mm(matrix, x)
        if self.values.requires_grad and torch.is_grad_enabled():
            return Scatters.forward(self, x)
        # The pretend device has no sparse tensors. This is what capture does with one.
        matrix = types.SimpleNamespace(
            dim=lambda: 2, dense_dim=lambda: 0, dtype=x.dtype, shape=(RECEIVERS, SENDERS),
            is_cpu=False, layout=torch.sparse_coo, _indices=lambda: self.ends.data,
            _values=lambda: self.values.data,
        )  # fmt: skip
        return product(x, [factor_of(matrix)])


def made(kind, place, **options):
    torch.manual_seed(0)
    model = kind(**options).to(place.device)
    is_ours = kind is Aggregates or (kind is Multiplies and place.pretence)
    return model if is_ours else rhgnn.accelerate(model), place.put(torch.randn(SENDERS, 40))


@pytest.fixture
def exports(monkeypatch):
    """The names of the exports that have made Go's graphs."""
    names, usual = [], Graph.__init__
    monkeypatch.setattr(Graph, "__init__", lambda *args: names.append(args[2]) or usual(*args))
    return names


EDITS = {
    "values in place": lambda model: model.values.mul_(3),
    "a loaded state": lambda model: model.load_state_dict(
        Sums().to(model.ends.device).state_dict()
    ),
    "values through data": lambda model: model.values.data.mul_(3),
    "ids through data": lambda model: model.ends.data.copy_(model.ends.flip(1)),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("is_parameter", [False, True])
@pytest.mark.parametrize("kind", [Scatters, Aggregates, Multiplies])
def test_an_edit_after_the_plan_is_seen(place, capturing, kind, is_parameter, edit):
    model, x = made(kind, place, is_parameter=is_parameter)
    for _ in range(5):
        model(x.requires_grad_()).sum().backward()
    with torch.no_grad():
        edit(model)
        assert_close(model(x).cpu().double(), model.expected(x), 1e-4)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("kind", [Scatters, Aggregates, Multiplies])
def test_learned_values_are_seen_after_each_step(place, capturing, kind, fused):
    model, x = made(kind, place, learns=True)
    state = [[torch.zeros_like(model.values)] for _ in range(2)]
    steps = [torch.zeros((), device=place.device if fused else "cpu")]
    for _ in range(6):
        (grad,) = torch.autograd.grad(model(x).square().mean(), model.values)
        with torch.no_grad():
            adam(
                [model.values], [grad], *state, [], steps, fused=fused, foreach=False,
                amsgrad=False, beta1=0.9, beta2=0.999, lr=0.1, weight_decay=0, eps=1e-8,
                maximize=False,
            )  # fmt: skip
            for _ in range(3):
                assert_close(model(x).cpu().double(), model.expected(x), 1e-4)


@pytest.mark.parametrize("kind", [Scatters, Aggregates])
@torch.no_grad()
def test_the_script_s_own_graph_reads_each_batch(place, capturing, kind):
    model, x = made(kind, place)
    for _ in range(45):
        model(x)
    y, replay = place.captured(lambda: model(x))
    model.ends.copy_(model.ends.flip(1))
    replay()
    assert_close(y.cpu().double(), model.expected(x), 1e-4)


@pytest.mark.parametrize("kind", [Scatters, Aggregates])
def test_buffers_that_are_broadcast_in_every_step_get_their_plan(place, capturing, kind, exports):
    model, x = made(kind, place)
    for _ in range(6):
        for buffer in model.buffers():
            buffer.copy_(buffer.clone())  # as DistributedDataParallel does
        (y := model(x.requires_grad_())).sum().backward()
    assert_close(y.detach().cpu().double(), model.expected(x.detach()), 1e-4)
    assert exports.count("listed_graph") == exports.count("product_graph") == 1


@pytest.mark.parametrize("kind", [Scatters, Aggregates])
@pytest.mark.parametrize("learns", [False, True])
@torch.no_grad()
def test_a_parameter_is_never_baked(place, capturing, kind, learns, exports):
    model, x = made(kind, place, learns=learns, is_parameter=True)
    for _ in range(50):
        model(x)
    assert exports == ["listed_graph"]
