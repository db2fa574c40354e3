"""What capture takes on a GPU, in each precision, and that a step with it is still two graphs."""

# ruff: noqa: F401, F811 - fixtures are imported, as the GPU kit runs without conftest.py

import contextlib
import copy
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rhgnn
from rhgnn._capture import dropout
from rhgnn._capture.replay import tape
from rhgnn._native import tracing
from rhgnn._sparse import cache
from support import pretend
from support.capturing import at_any_size, captured
from support.devices import ON_GPU, standin
from support.oracles import assert_close
from support.replaying import assert_two_graphs, gpu, on_host, replays, stepping, twins
from support.scatter_ops import torch_scatter

pytestmark = pytest.mark.filterwarnings("ignore")
NUM_V, NUM_E, COUNT, COLUMNS, WIDTH = 24, 10, 60, 40, 8
STEADY = 7  # the calls after which every step is replayed


class Net(nn.Module):
    """``body(self, x)``. No hyperedge has the last three vertices."""

    def __init__(self, body):
        super().__init__()
        torch.manual_seed(0)
        self.body, vertex, edge = body, torch.randint(NUM_V - 3, (COUNT,)), torch.arange(COUNT) // 6
        self.vertex, self.edge = nn.Buffer(vertex), nn.Buffer(edge)
        self.scale = nn.Buffer(torch.rand(COUNT, 1) + 0.5)
        self.matrix = nn.Buffer(torch.rand(NUM_V, NUM_V) * (torch.rand(NUM_V, NUM_V) < 0.1))
        self.first, self.wide = nn.Linear(COLUMNS, WIDTH), nn.LayerNorm(COLUMNS)
        self.pair, self.norm = nn.Linear(2 * WIDTH, WIDTH), nn.LayerNorm(2 * WIDTH)

    def forward(self, x):
        return self.body(self, x)

    def sums(self, rows):
        return rows.new_zeros(NUM_E, *rows.shape[1:]).index_add_(0, self.edge, rows)

    def pairs(self, x):
        z = self.first(x)
        return torch.cat([z[self.vertex], z.tanh()[:NUM_E][self.edge]], -1)


def _attention(m, x):
    z = m.first(x)
    scores = (z[m.vertex] * z.tanh()[:NUM_E][m.edge]).view(COUNT, 2, 4).sum(-1)
    index = m.edge[:, None].expand_as(scores)
    top = scores.new_zeros(NUM_E, 2).scatter_reduce(
        0, index, scores.detach(), "amax", include_self=False
    )
    shares = (scores - top[m.edge]).exp()
    shares = shares / m.sums(shares)[m.edge]
    return m.sums(z.view(NUM_V, 2, 4)[m.vertex] * shares[..., None])


def _dot_products(m, x):
    z = m.first(x)
    return m.sums(z[m.vertex] * (z[m.vertex] * z.tanh()[:NUM_E][m.edge]).sum(-1, True))


def _batch(m, x):
    rows = m.first(x).view(NUM_V, 2, 4).transpose(0, 1).contiguous()[:, m.vertex]
    return rows.new_zeros(2, NUM_E, 4).index_add(1, m.edge, rows)


def _written_out(m, x):
    ids = torch.stack([m.edge, m.vertex])
    matrix = torch.sparse_coo_tensor(ids, m.scale[:, 0], (NUM_E, NUM_V), check_invariants=False)
    return matrix.to_dense() @ m.first(x)


SUM, ZEROS = "gather and scatter by sum", "projection of mostly zeros"
PROGRAMS = {
    "features": (lambda m, x: m.first(x).relu(), ZEROS),
    "heads": (lambda m, x: x @ m.first.weight.view(2, 4, COLUMNS).mT, ZEROS),
    "dropped features": (lambda m, x: F.dropout(x, 0.4) @ m.first.weight.t(), ZEROS),
    "dropped, and gathered": (lambda m, x: m.first(m.sums(F.dropout(x, 0.4)[m.vertex])), SUM),
    "normalised features": (
        lambda m, x: m.first(m.wide(F.dropout(x, 0.4))), "norm and projection of mostly zeros"
    ),
    "a norm alone": (lambda m, x: m.first(m.wide(x)), "norm and projection of mostly zeros"),
    "a dense matrix": (lambda m, x: (m.matrix @ m.first(x)).relu(), "product with a dense matrix"),
    "a matrix made dense": (_written_out, "product with a dense matrix"),
    "a batch": (_batch, SUM),
    "a table": (
        lambda m, x: m.first(x)[m.vertex.view(NUM_E, -1)].mean(1), "gather and scatter by mean"
    ),
    "a division": (lambda m, x: m.sums(m.first(x)[m.vertex] / m.scale), SUM),
    "a pair's message": (lambda m, x: m.sums(m.pair(m.pairs(x))), "linear map of gathered rows"),
    "its tanh": (lambda m, x: m.sums(m.pair(m.pairs(x)).tanh()), "linear map of gathered rows"),
    "its norm": (
        lambda m, x: m.sums(m.pair(m.norm(m.pairs(x)))), "norm and linear map of gathered rows"
    ),
    "dot products": (_dot_products, "dot products of gathered rows"),
    "attention": (_attention, "softmax over an index"),
}  # fmt: skip


def words(seed=0):
    """Its first row is empty."""
    random = torch.Generator().manual_seed(seed)
    x = torch.rand(NUM_V, COLUMNS, generator=random)
    return (x * (torch.rand(x.shape, generator=random) < 0.1)).index_fill(0, torch.tensor(0), 0)


def results(model, x, seed=0, mode=contextlib.nullcontext, grad=None):
    torch.manual_seed(seed)
    with mode():
        y = model(x)
    grad = torch.arange(y.numel()).sin().view(y.shape) if grad is None else grad
    grads = torch.autograd.grad(y, [*model.parameters()], grad.to(y), allow_unused=True)
    return on_host([y, *grads, torch.rand(2, device=x.device)])


def compared(pair, x, tolerance=1e-4, steps=STEADY, **how):
    """What the last of some steps captured. Each must give torch's results."""
    for step in range(steps):
        with rhgnn.profile() if step == steps - 1 else contextlib.nullcontext() as report:
            found = results(pair[1], x, step, **how)
        for ours, theirs in zip(found, results(pair[0], x, step, **how), strict=True):
            assert getattr(ours, "dtype", None) == getattr(theirs, "dtype", None)
            if theirs is not None:
                assert_close(ours.double(), theirs.double(), tolerance)
    return captured(report)


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_captured_and_replayed(gpu, replays, name):
    (body, operation), x = PROGRAMS[name], words().to(gpu.device)
    pair = twins(Net(body), gpu.device)
    assert operation in compared(pair, x)
    assert replays[-2:] == [None] * 2
    assert_two_graphs(gpu, stepping(pair[1], x))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, torch.float16) for name in ("features", "a dense matrix", "a division")),
        *((name, torch.bfloat16) for name in ("dropped features", "a pair's message", "attention")),
    ],
)
def test_under_autocast(gpu, replays, name, dtype):
    (body, operation), x = PROGRAMS[name], words().to(gpu.device)
    pair, mode = twins(Net(body), gpu.device), lambda: torch.autocast("cuda", dtype)
    with contextlib.nullcontext() if ON_GPU else pretend.obeying_cudas_autocast():
        with mode():
            assert pair[0].first(x).dtype == dtype
        assert operation in compared(pair, x, 16 * torch.finfo(dtype).eps, mode=mode)
        assert replays[-2:] == [None] * 2
        assert_two_graphs(gpu, stepping(pair[1], x, mode=mode))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sums_and_counts_are_float32(gpu, dtype):
    """A sum of ones stops growing at 256 in bfloat16, and at 2,048 in float16."""

    def mean(_, x):
        rows = x[members]
        index = torch.zeros_like(members)[:, None].expand_as(rows)
        return x.new_zeros(2, 4).scatter_reduce(0, index, rows, "mean", include_self=False)

    members, x = (torch.arange(5000) % 3).to(gpu.device), torch.ones(3, 4).to(gpu.device, dtype)
    model = rhgnn.accelerate(Net(mean))
    with rhgnn.profile() as report:
        y = [model(x) for _ in range(4)][-1]
    assert "gather and scatter by mean" in captured(report)
    assert y.dtype == dtype and y.cpu().tolist() == [[1] * 4, [0] * 4]


@pytest.mark.parametrize("name", ["features", "a dense matrix"])
def test_a_skipped_zero_hides_no_nan(gpu, replays, name):
    """The gradient's NaN is in a row that the matrix has no entry for."""
    net, x = Net(lambda m, x: m.first(x) if name == "features" else m.matrix @ m.first(x)), words()
    net.matrix[0], x[:, 0] = 0, 0
    pair, x, grad = twins(net, gpu.device), x.to(gpu.device), torch.ones(NUM_V, WIDTH)
    assert PROGRAMS[name][1] in compared(pair, x)
    grad[0, 2] = torch.nan
    for model in pair:
        model.first.weight.data[5, 0].fill_(torch.inf)
    for ours, theirs in zip(*(results(m, x, grad=grad)[:2] for m in pair[::-1]), strict=True):
        assert theirs.isnan().any() and not theirs.isnan().all()
        assert ours.isnan().equal(theirs.isnan())
    assert replays[-1] is None


@pytest.mark.parametrize("name", ["softmax", "max", "min"])
def test_the_ops_of_torch_scatter(gpu, replays, name, monkeypatch):
    def body(m, x):
        if name == "softmax":
            return library.scatter_softmax((m.first(x)[m.vertex] + m.scale).tanh(), m.edge, 0)
        rows = (m.first(x) + m.odd)[m.vertex]
        return getattr(torch.ops.torch_scatter, f"scatter_{name}")(rows, m.edge, 0, None, NUM_E)[0]

    monkeypatch.setitem(sys.modules, "torch_scatter", library := torch_scatter())
    net, x = Net(body), words().to(gpu.device)
    net.odd = nn.Buffer(torch.rand(NUM_V, WIDTH))
    net.odd[::2, 0], net.odd[:, 1] = torch.nan, torch.inf if name == "min" else -torch.inf
    found = compared(pair := twins(net, gpu.device), x)
    assert (
        "softmax over an index" if name == "softmax" else f"gather and scatter by {name}"
    ) in found
    assert_two_graphs(gpu, stepping(pair[1], x))


def test_edited_features_and_matrices_are_seen(gpu):
    pair, x = twins(Net(PROGRAMS["a dense matrix"][0]), gpu.device), words().to(gpu.device)
    compared(pair, x)
    x.data[0, :3].fill_(2)
    compared(pair, x, steps=1)
    for model in pair:
        model.matrix.data[1].fill_(0.5)
    compared(pair, x, steps=2)


def _dropping(m, x):
    return F.dropout(m.sums(m.first(F.dropout(x, 0.4))[m.vertex]).relu(), 0.5)


def test_a_mask_is_the_same_whether_a_call_is_watched_replayed_or_neither(gpu, replays):
    net, x = Net(_dropping).to(gpu.device), words().to(gpu.device)
    unwatched, model = (rhgnn.accelerate(copy.deepcopy(net)) for _ in range(2))
    with nn.modules.module.register_module_forward_hook(lambda *_: None), rhgnn.profile() as report:
        expected = results(unwatched, x)
    assert not captured(report) and not expected[0].equal(results(net, x)[0])
    with rhgnn.profile() as report:
        for _ in range(STEADY):
            for ours, theirs in zip(results(model, x), expected, strict=True):
                assert ours is theirs is None or ours.allclose(theirs, atol=1e-5)
    assert {"dropout", ZEROS} <= captured(report) and replays[-1] is None
    assert_two_graphs(gpu, stepping(model, x))


def test_a_small_dropout_keeps_torchs_mask(gpu, monkeypatch):
    monkeypatch.setattr(dropout, "FEWEST_ON_DEVICE", NUM_V * COLUMNS + 1)
    net = Net(_dropping).to(gpu.device)
    found = compared((net, rhgnn.accelerate(copy.deepcopy(net))), words().to(gpu.device))
    assert ZEROS in found and "dropout" not in found


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_tape_shares_the_packed_copy_of_features(gpu, replays, monkeypatch, dtype):
    slots, keep = [], tape.Slot.keep_copy
    monkeypatch.setattr(tape.Slot, "keep_copy", lambda *both: slots.append(both[0]) or keep(*both))
    pair, x = (
        twins(Net(lambda m, x: m.first(x)).to(dtype), gpu.device),
        words().to(gpu.device, dtype),
    )
    compared(pair, x, 1e-2)
    (packed,) = cache.find("entries", (x,)).copies
    assert slots[-1].copies[0] is packed and packed.nbytes < x.nbytes / 2
    x.data[0, :3].fill_(2)
    compared(pair, x, 1e-2, steps=1)
    assert replays[-2:] == [None, "a constant has changed"]


@pytest.mark.parametrize("name", ["HGNN", "UniGCNII"])
def test_our_own_models_skip_zeros_when_they_are_replayed(gpu, replays, name, monkeypatch):
    def noting(linear):
        return lambda x, *args, **more: widths.append(x.shape[-1]) or linear(x, *args, **more)

    monkeypatch.setattr("rhgnn._core.projection.most_entries", lambda spec: NUM_V * COLUMNS)
    # As on a real GPU, whose tensors are ordinary ones.
    monkeypatch.setattr("rhgnn._core.projection.is_direct", lambda _: not tracing.local.tracer)
    monkeypatch.setattr(F, "linear", noting(F.linear))
    torch.manual_seed(0)
    widths, hg = [], rhgnn.Hypergraph(NUM_V, [[i, i + 1, i + 3] for i in range(20)])
    model, x = getattr(rhgnn.models, name)(COLUMNS, WIDTH, 3).to(gpu.device), words().to(gpu.device)
    hg = hg.to(gpu.device)
    monkeypatch.setattr("rhgnn._ops.backends.torch_ops.TORCH.project", None)
    found = []
    for step in range(STEADY + 1):
        torch.manual_seed(0)
        y = model(x, hg)
        found.append(on_host([y, *torch.autograd.grad(y.sin().sum(), [*model.parameters()])]))
        assert (COLUMNS in widths) == (step == 0)
        widths.clear()
    for ours, theirs in zip(found[-1], found[0], strict=True):
        assert_close(ours, theirs, 1e-4)
    assert replays[-2:] == [None] * 2
    assert_two_graphs(gpu, stepping(model, x, hg))
