"""What a replay covers, what it costs, and when it stays out."""

# ruff: noqa: F401, F811 - fixtures are imported, as the GPU kit runs without conftest.py

import gc
import itertools
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rhgnn
from rhgnn._capture import session
from rhgnn._capture.replay import player
from rhgnn._native import cuda_graphs
from support.capturing import at_any_size
from support.devices import ON_GPU, capturing, place, replaying, standin
from support.replaying import assert_alike, device, on_host, replays, twins

pytestmark = pytest.mark.filterwarnings("ignore")
NUM_V, NUM_E, COUNT, WIDTH = 20, 8, 60, 40
counted = pytest.mark.skipif(ON_GPU, reason="only the pretend device counts launches")


class Net(nn.Module):
    """Two layers around ``body(self, rows)``, which aggregates by default."""

    def __init__(self, body=None):
        super().__init__()
        torch.manual_seed(0)
        self.body = body or (lambda m, rows: rows)
        self.register_buffer("vertex", torch.randint(NUM_V, (COUNT,)))
        self.register_buffer("edge", torch.arange(COUNT) % NUM_E)
        self.first, self.norm, self.last = nn.Linear(WIDTH, 8), nn.BatchNorm1d(8), nn.Linear(8, 3)

    def hops(self, rows):
        sums = rows.new_zeros(int(self.edge.max()) + 1, 8).index_add_(
            0, self.edge, rows[self.vertex]
        )
        return torch.zeros_like(rows).index_add_(0, self.vertex, sums[self.edge]) / 8

    def forward(self, x):
        rows = self.body(self, self.hops(self.first(x)))
        return self.last(F.dropout(rows.relu(), 0.5, self.training))


def features(device, seed=0):
    return torch.randn(NUM_V, WIDTH, generator=torch.Generator().manual_seed(seed)).to(device)


def training(x):
    def step(model, number):
        model.zero_grad()
        (y := model(x(number) if callable(x) else x)).square().sum().backward()
        return y, *(parameter.grad for parameter in model.parameters())

    return step


def _stores_attention(m, rows):
    m.shares = (rows[m.vertex] * rows[m.edge]).sigmoid()
    return rows.new_zeros(NUM_V, 8).index_add_(0, m.vertex, m.shares)


BODIES = {
    "plain": None,
    "batch norm": lambda m, rows: m.norm(rows),
    "an upload": lambda m, rows: rows * torch.arange(8.0).to(rows.device),
    "a draw on the host": lambda m, rows: m.hops(rows + torch.rand(8).to(rows.device)),
    "a number on the host": lambda m, rows: rows * HALF,
    "a read": lambda m, rows: m.hops(m.hops(rows) * (rows.sum().item() < 1e9)),
    "no gradient": lambda m, rows: rows - torch.no_grad()(rows.mean)(0),
}
HALF = torch.tensor(0.5)


@pytest.mark.parametrize("is_new", [False, True], ids=["same input", "new inputs"])
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_steady_step_is_replayed(device, replays, body, is_new):
    x = (lambda number: features(device, number)) if is_new else features(device)
    assert_alike(twins(Net(body), device), training(x), 12)
    assert replays[-4:] == [None] * 4


def test_training_and_evaluation_take_turns(device, replays):
    def epoch(model, number):
        results = training(x)(model.train(), number)
        torch.optim.SGD(model.parameters(), 1e-3).step()
        with torch.no_grad():
            return *results, model.eval()(x)

    x = features(device)
    assert_alike(twins(Net(BODIES["batch norm"]), device), epoch, 10)
    assert replays[-8:] == [None] * 8


def test_two_views_of_a_hypergraph_each_get_a_tape(device, replays):
    class Viewed(Net):
        def forward(self, x, vertex):
            self.vertex = vertex
            return super().forward(x)

    def step(model, _):
        model.zero_grad()
        (loss := (model(x, views[0]) * model(x, views[1])).sum()).backward()
        return loss, model.first.weight.grad

    x, views = features(device), [torch.randint(NUM_V, (COUNT,)).to(device) for _ in range(2)]
    assert_alike(twins(Viewed(), device), step, 12)
    assert replays[-6:] == [None] * 6


def test_it_goes_on_after_an_edit_that_torch_does_not_count(device, replays):
    def step(model, number):
        if number == 8:
            model.vertex.data[:9].fill_(3)
        return training(x)(model, number)

    x = features(device)
    assert_alike(twins(Net(), device), step, 20)
    assert "a constant has changed" in replays and replays[-3:] == [None] * 3


def test_calls_that_keep_changing_are_soon_left_alone(device, replays):
    def step(model, number):
        model.scale = 1 + number / 100
        return training(x)(model, number)

    x = features(device)
    assert_alike(twins(Net(lambda m, rows: rows.sin() * m.scale), device), step, 60)
    assert None not in replays and 0 < len(replays) <= 8


@pytest.mark.parametrize("way", [rhgnn.accelerate, lambda _, **how: rhgnn.install(**how)])
def test_it_can_be_turned_off(at_any_size, replays, way):
    way(model := Net(), replay=False)
    try:
        with rhgnn.profile() as report:
            for _ in range(8):
                model(features("cpu"))
    finally:
        rhgnn.uninstall()
    assert not replays and "not replayed in 8 calls: it is turned off" in str(report)


def test_the_profile_tells_of_replayed_calls_too(at_any_size):
    model, x = rhgnn.accelerate(Net()), features("cpu")
    for _ in range(6):
        model(x).sum().backward()
    with rhgnn.profile() as report:
        for _ in range(3):
            model(x).sum().backward()
    assert sum(e.calls for e in report.entries if e.operation == "gather and scatter by sum") == 6
    assert "Net was replayed in 3 calls" in str(report)


def test_a_first_replay_that_is_wrong_is_not_handed_out(at_any_size, monkeypatch):
    def spoil(self, held, values, check=player.Player._check):
        return check(self, held, [value + 1 for value in values])

    monkeypatch.setattr(player.Player, "_check", spoil)
    with rhgnn.profile() as report:
        assert_alike(twins(Net(), "cpu"), training(features("cpu")), 8)
    assert "first replay differed" in str(report) and "was replayed" not in str(report)


def test_an_extension_that_takes_a_tensor_unseen_gets_a_real_one(at_any_size, replays):
    def body(m, rows):
        return rows + torch.from_dlpack(torch.utils.dlpack.to_dlpack(rows.detach().sin()))

    assert_alike(twins(Net(body), "cpu"), training(features("cpu")))
    assert not replays


def test_small_batches_are_left_to_torch(monkeypatch):
    class Batched(nn.Module):
        def forward(self, x, vertex):
            seen.append(session.local.session is not None)
            return torch.zeros_like(x).index_add_(0, vertex, x[vertex.flip(0)]).sum(1).sin().cos()

    model, seen = rhgnn.accelerate(Batched()), []
    for size in torch.randint(200, 300, (300,)).tolist():
        model(torch.rand(size, 32), torch.randint(size, (3 * size,)))
    assert sum(seen) <= 16


def test_a_tape_goes_with_its_model_and_with_the_cache(device, replays):
    model, x = twins(Net(), device)[1], features(device)
    for _ in range(6):
        model(x).sum().backward()
    rhgnn.empty_cache()
    count = len(replays)
    model(x)
    assert len(replays) == count > 0
    for _ in range(5):
        model(x).sum().backward()
    left = [weakref.ref(each) for each in (model, x, x.untyped_storage())]
    del model, x
    gc.collect(), gc.collect()
    assert not any(ref() is not None for ref in left)


def _launches(place, model, *inputs):
    for _ in range(10):
        (y := model(*inputs)).sum().backward()
    model.zero_grad()
    grad, pretence = torch.ones_like(y), place.pretence
    pretence.launches.clear(), pretence.waits.clear()
    model(*inputs).backward(grad)
    return pretence.launches, pretence.waits


@counted
@pytest.mark.parametrize("body", [*list(BODIES.values())[:3], _stores_attention])
def test_a_step_is_a_graph_each_way(place, replaying, monkeypatch, body):
    monkeypatch.setattr(session.Session, "has_paid", lambda _: False)
    launches, waits = _launches(place, twins(Net(body), place.device)[1], features(place.device))
    if body is _stores_attention:  # what the model keeps is a node between two segments
        assert launches.count("graph") == 4
    else:
        assert launches.count("graph") == 2 and len(launches) <= 10 and len(waits) <= 1


@counted
@pytest.mark.parametrize("name", sorted({*rhgnn.models.__all__} - {"DHCF", "HyperGCN"}))
def test_our_models_replay_unasked(place, replaying, replays, name):
    def make():
        torch.manual_seed(0)
        heads = (2,) if name == "UniGAT" else ()
        return getattr(rhgnn.models, name)(WIDTH, 8, 4, *heads).to(place.device)

    def step(model, number):
        model.zero_grad()
        (y := model(x, hg)).square().sum().backward()
        return y, *(parameter.grad for parameter in model.parameters())

    x = features(place.device) * (features(place.device, 1) > 1.5)
    hg = rhgnn.Hypergraph(NUM_V, [[i, (3 * i + 1) % NUM_V, 7] for i in range(9, 18)]).to(
        place.device
    )
    assert_alike((rhgnn.accelerate(make(), replay=False), model := make()), step, 9)
    assert replays[-3:] == [None] * 3
    launches, waits = _launches(place, model, x, hg)
    assert launches.count("graph") == 2 and len(launches) <= 10 and len(waits) <= 1


@counted
def test_short_memory_only_ends_the_replay(place, replaying):
    replaying.free = 1000
    with rhgnn.profile() as report:
        assert_alike(twins(Net(), place.device), training(features(place.device)))
    assert "graph" not in place.pretence.launches and "captured" in str(report)


@counted
def test_short_memory_for_a_second_pass_spares_the_first_ones_graphs(place, replaying):
    model, x = twins(Net(), place.device)[1], features(place.device)
    for number in range(7):
        training(x)(model, number)
    # Only the eager pass shows how much the steps allocate.
    allocated = itertools.count(step=replaying.free)
    replaying.memory_stats = lambda _: {"allocated_bytes.all.allocated": next(allocated)}
    (model(x) + model(x)).sum().backward()
    place.pretence.launches = []
    training(x)(model, 0)
    assert place.pretence.launches.count("graph") == 2


def test_a_capture_that_fails_goes_on_without_a_graph(place, replaying, monkeypatch):
    def capture(device, pool, work, *lane, usual=cuda_graphs.capture):
        tried.append(True)
        usual(device, pool, lambda: [torch.ones(2, device=device).sum().item(), *work()], *lane)

    tried = []
    monkeypatch.setattr(cuda_graphs, "capture", capture)
    pair = twins(Net(BODIES["batch norm"]), place.device)
    assert_alike(pair, training(features(place.device)), 10)
    assert tried and (ON_GPU or not replaying.open_pools)


def test_an_edit_between_the_passes_is_refused_as_torch_refuses_it(device):
    model, x = twins(Net(), device)[1], features(device)
    for _ in range(7):
        model(x).sum().backward()
    y = model(x).sum()
    with torch.no_grad():
        model.last.bias.add_(1)
    y.backward(retain_graph=True)
    with torch.no_grad():
        model.last.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
    (y := model(x).sum()).backward()
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward()
