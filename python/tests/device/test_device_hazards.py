"""What researchers' code does that a tape could get wrong, each against plain torch."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parametrizations, rnn

import rhgnn
from rhgnn._capture.replay import bound
from rhgnn._native import cuda_graphs
from rhgnn.distributed import _world
from support import replay
from support.capturing import at_any_size  # noqa: F401
from support.devices import standin  # noqa: F401
from support.replaying import CPU, assert_alike, device, replays, twins  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.filterwarnings("ignore")
NUM_V, NUM_E, COUNT, WIDTH, STEPS, LATE = 12, 5, 30, 4, 9, 6


class Model(nn.Module):
    """Two hops, which make it worth a tape, and then ``body(self, x, ...)``."""

    def __init__(self, body, part=None):
        super().__init__()
        self.body, self.part, self.is_late, self.kept = body, part, False, {}
        self.linear, self.weight = nn.Linear(WIDTH, WIDTH), nn.Parameter(torch.randn(WIDTH, WIDTH))
        self.register_buffer("vertex", torch.randint(NUM_V, (COUNT,)))
        self.register_buffer("edge", torch.arange(COUNT) % NUM_E)
        self.register_buffer("x", torch.randn(NUM_V, WIDTH))
        self.register_buffer("labels", torch.arange(NUM_V) % 4)

    def forward(self, x, *others):
        x = self.linear(x).tanh()
        sums = x.new_zeros(NUM_E, WIDTH).index_add_(0, self.edge, x[self.vertex])
        x = torch.zeros_like(x).index_add(0, self.vertex, sums[self.edge]) / 8
        return self.body(self, x.sin(), *others)


def pair_of(body, device, make_part=None):
    torch.manual_seed(0)
    return twins(Model(body, make_part and make_part()), device)


def gradients(m):
    return [None if p.grad is None else p.grad.to_dense() for p in m.parameters()]


def train(m, number, *others):
    m.is_late = number >= LATE
    m.zero_grad()
    (out := m(m.x, *others)).sin().sum().backward()
    with torch.no_grad():
        for parameter in m.parameters():
            parameter.mul_(0.99)
    return out, *gradients(m)


def on_cpu_only(device):
    if device != CPU:
        pytest.skip("the pretend device lacks this op")


SIZED = {
    "unique": lambda m, x: len(m.labels.unique()),
    "nonzero": lambda m, x: m.labels.nonzero().size(0),
    "arange": lambda m, x: len(torch.arange(m.lengths[1])),
    "sparse": lambda m, x: (x * 0 + m.labels[:, None]).to_sparse().indices().size(1),
    "packed": lambda m, x: len(rnn.pack_padded_sequence(x.view(6, 2, -1), m.lengths).data),
    "split": lambda m, x: len(x.tensor_split(m.lengths[1:])[0]),
}


@pytest.mark.parametrize("name", SIZED)
def test_sizes_that_come_from_contents(device, name):
    def step(m, number):
        m.lengths = torch.tensor([6, 3 if number < LATE else 2])
        if number == LATE:
            m.labels.sub_(1).clamp_(min=0)
        return train(m, number)

    if name == "packed":
        on_cpu_only(device)
    assert_alike(pair_of(lambda m, x: x / SIZED[name](m, x), device), step, STEPS)


def _mode(m, x):
    m.part.eval()
    out = m.part(x, m.hg)
    m.part.train()
    return x + out


def _functional_call(m, x):
    return torch.func.functional_call(m.part, {"theta.weight": m.weight}, (x, m.hg))


def _hypergraph(m, x):
    first = m.hg.v2v(x, "mean")
    if m.is_late:
        m.hg.add_hyperedges([[1, 5]])
    return first + m.hg.v2v(x, "mean")


def _array(m, x):
    scratch = m.kept.setdefault("scratch", np.empty((1 << 17, WIDTH), np.float32))
    scratch[:] = 1
    out = x * torch.from_numpy(scratch)[:NUM_V].to(x.device)
    scratch[:] = 2
    return out + 1


@pytest.mark.parametrize(
    "body", [_mode, _functional_call, _hypergraph, _array], ids=lambda f: f.__name__[1:]
)
def test_what_is_changed_after_its_use(device, body):
    pair = pair_of(body, device, lambda: rhgnn.nn.HGNNConv(WIDTH, WIDTH, drop_rate=0))
    for m in pair:
        m.hg = rhgnn.Hypergraph(NUM_V, [[0, 1, 2], [2, 3, 5, 8]]).to(device)
    assert_alike(pair, train, STEPS)


def test_a_branch_on_the_exact_type(at_any_size):
    assert_alike(pair_of(lambda m, x: x * 2 if type(x) is torch.Tensor else x, CPU), train)


def _detached(m, x):
    return (x @ m.weight).detach_() * x


def _frozen(m, x):
    m.weight.requires_grad_(False)
    out = x @ m.weight
    m.weight.requires_grad_(True)
    return out @ m.weight


def _perturbed(m, x):
    noise = torch.zeros_like(x).requires_grad_()
    (grad,) = torch.autograd.grad((x + noise).square().sum(), noise)
    return x * grad


@pytest.mark.parametrize("body", [_detached, _frozen, _perturbed], ids=lambda f: f.__name__[1:])
def test_edits_of_a_history(device, replays, body):
    assert_alike(pair_of(body, device), train, STEPS)


def _attention(m, x):
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(*[x[None, None]] * 3) * 2


def test_a_kernel_that_is_chosen_for_a_few_calls(at_any_size):
    """Only this one has a second derivative."""

    def step(m, number):
        (grad,) = torch.autograd.grad(m(m.x).square().sum(), m.linear.weight, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), m.linear.weight)

    assert_alike(pair_of(_attention, CPU), step)


def _on_default_device(m, x):
    with torch.device(x.device):
        noise = torch.rand(NUM_V, WIDTH)
    return (x * noise).cos() if m.is_late else x * noise


def _inference(m, x):
    with torch.inference_mode():
        scale = x.abs().sum()
    return x / scale.clone()


@pytest.mark.parametrize("body", [_on_default_device, _inference], ids=lambda f: f.__name__[1:])
def test_modes_that_end_within_the_call(device, body):
    assert_alike(pair_of(body, device), train, STEPS)


def test_a_tape_goes_with_the_default_device(at_any_size):
    _, fast = pair_of(lambda m, x: (x, torch.ones(2) * 2), CPU)
    for _ in range(LATE):
        fast(fast.x)
    for _ in range(LATE):
        with torch.device("meta"):
            assert fast(fast.x)[1].is_meta


def test_no_hook_runs_for_a_weight_that_gets_no_gradient(device):
    pair = pair_of(lambda m, x: (x.cos() * 2, (x @ m.weight).tanh()), device)
    for m in pair:
        m.weight.register_hook(lambda grad: grad.clamp(-1, 1))

    def step(m, number):
        m(m.x)[0].sum().backward()
        return gradients(m)

    assert_alike(pair, step)


def test_an_input_that_is_only_a_target_keeps_its_graph(device):
    def step(m, number):
        m.zero_grad()
        target = (m.x @ m.weight).tanh()
        m(m.x, target).backward()
        target.sum().backward()
        return gradients(m)

    assert_alike(pair_of(lambda m, x, target: F.mse_loss(x, target.detach()), device), step)


def test_a_head_that_is_trained_later_keeps_its_graph(device):
    def step(m, number):
        m.zero_grad()
        for loss in m(m.x, (m.x @ m.weight).tanh()):
            loss.backward()
        return gradients(m)

    assert_alike(pair_of(lambda m, x, other: (x.sum(), other.cos().sum()), device), step)


def _scatter_into_first(m, x, first, second):
    first += 1
    return x * second


def test_inputs_that_come_to_overlap(device):
    def step(m, number):
        both = torch.ones(NUM_V + 1, WIDTH, device=device)
        second = both[1:] if number >= LATE else both[1:].clone()
        return *train(m, number, both[:-1], second), both

    assert_alike(pair_of(_scatter_into_first, device), step, STEPS)


def test_an_edited_buffer_that_is_also_read_expanded(device, replays):
    def body(m, x):
        wide = m.kept.setdefault("wide", m.part.count.expand(NUM_V, WIDTH))
        x = x + wide
        m.part.count += 1
        return (x + wide) * (2 if m.is_late else 1)

    def make_part():
        part = nn.Module()
        part.register_buffer("count", torch.zeros(WIDTH))
        return part

    assert_alike(pair_of(body, device, make_part), train, LATE + 1)
    assert replays[-2] is None and replays[-1]


def _own_draw(m, x):
    generator = m.kept.setdefault("generator", torch.Generator())
    return torch.rand(WIDTH, generator=generator).to(x.device)


PARTS = {
    "embedding": (lambda: nn.Embedding(NUM_V, WIDTH, max_norm=1), lambda m, x: m.part(m.labels)),
    "sparse": (lambda: nn.Embedding(NUM_V, WIDTH, sparse=True), lambda m, x: m.part(m.labels)),
    "spectral": (
        lambda: parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH)),
        lambda m, x: m.part(x),
    ),
    "attention": (lambda: nn.MultiheadAttention(WIDTH, 2, 0.2), lambda m, x: m.part(x, x, x)[0]),
    "lstm": (lambda: nn.LSTM(WIDTH, WIDTH, 2, dropout=0.5), lambda m, x: m.part(x)[0]),
    "variable": (None, lambda m, x: torch.autograd.Variable(x * 2)),
    "generator": (None, _own_draw),
}


@pytest.mark.parametrize("name", PARTS)
def test_parts_with_state_are_undone_when_a_call_diverges(device, replays, name):
    make, call = PARTS[name]
    pair = pair_of(lambda m, x: (x + call(m, x)) * (2 if m.is_late else 1), device, make)
    assert_alike(pair, train, LATE + 1)
    assert replays[-1]


def _identity(m, x):
    return x


def test_copies_and_casts_in_mid_training(at_any_size, replays):
    def step(m, number):
        if number == LATE:
            m.double()
        results = train(m, number)
        if number == LATE - 1:
            for twin in (copy.deepcopy(m), pickle.loads(pickle.dumps(m))):
                results += train(twin, number)
        return results

    assert_alike(pair_of(_identity, CPU), step, 2 * LATE)
    assert replays[-1] is None


def _keeping(m, x):
    m.kept["hidden"] = x * 2
    return (m.kept["hidden"] @ m.weight).tanh()


def test_an_interrupt_in_a_recorded_step(device, monkeypatch):
    plain, fast = pair = pair_of(_keeping, device)
    assert_alike(pair, train, LATE)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(bound.BoundStep, "__call__", interrupt)
        patch.setattr("rhgnn._capture.replay.graphs.Graphs.run", interrupt)
        fast(fast.x)
    plain(plain.x)
    if device != CPU:
        torch.testing.assert_close(fast.kept["hidden"].cpu(), plain.kept["hidden"].cpu())
    assert_alike(pair, train, 3)


@pytest.mark.parametrize("is_late", [False, True])
def test_nothing_outlives_its_model(device, replays, is_late):
    def body(m, x):
        return m.part(x, m.hg) + m.hg.v2v(x, "mean") * (2 if m.is_late else 1)

    _, fast = pair_of(body, device, lambda: rhgnn.nn.HGNNConv(WIDTH, WIDTH))
    fast.hg = rhgnn.Hypergraph(NUM_V, [[0, 1, 2], [2, 3]]).to(device)
    for number in range(LATE + is_late):
        train(fast, number)
    owned = fast, fast.hg, fast.part, fast.x.untyped_storage(), fast.linear.weight.untyped_storage()
    refs = [*map(weakref.ref, owned)]
    del fast, owned
    for _ in range(2):
        gc.collect()
    assert None in replays and [ref() is None for ref in refs] == [True] * len(refs)


@pytest.mark.parametrize("is_used", [False, True])
def test_an_error_that_the_call_expects(device, is_used):
    def body(m, x):
        try:
            factor = torch.linalg.cholesky(x[:WIDTH] * 0 + m.gram)
        except RuntimeError:
            return x * 2
        return x @ factor if is_used else x

    def step(m, number):
        m.gram = torch.eye(WIDTH).to(device) * (1 if number < LATE else -1)
        return train(m, number)

    assert_alike(pair_of(body, device), step, STEPS)


def test_collectives_and_distributed_data_parallel(at_any_size, replays, tmp_path, monkeypatch):
    def body(m, x):
        torch.distributed.all_reduce(total := x.detach() * 2)
        return x + total

    def step(m, number):
        wrapped[m](m.x).sin().sum().backward()
        return gradients(m)

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    _world.leave()  # an earlier test's grid of one rank
    torch.distributed.init_process_group("gloo", (tmp_path / "store").as_uri(), None, 1, 0)
    try:
        pair, parallel = pair_of(body, CPU), nn.parallel.DistributedDataParallel
        wrapped = {m: parallel(m, find_unused_parameters=True) for m in pair}
        assert_alike(pair, step)
    finally:
        torch.distributed.destroy_process_group()
    assert replays[-1] is None


def test_a_lazy_input_of_our_layer(at_any_size, replays):
    model = Model(lambda m, x: m.part(F.dropout(x.relu()), m.hg), rhgnn.nn.HGNNConv(WIDTH, WIDTH))
    model.hg = rhgnn.Hypergraph(NUM_V, [[0, 1, 2], [2, 3]])
    pair = [rhgnn.accelerate(copy.deepcopy(model), replay=replay) for replay in (False, True)]
    assert_alike(pair, train)
    assert None in replays


@pytest.fixture
def pretend(device):
    if not isinstance(cuda_graphs.cuda, replay.RecordingCuda):
        pytest.skip("it looks into the stand-in's graphs")
    return device


def test_a_failed_capture_leaves_the_generator_its_state(pretend, monkeypatch):
    """Each earlier graph draws from the state that the generator had when it was captured."""
    swaps = []
    monkeypatch.setattr(replay.Generator, "graphsafe_set_state", swaps.append, raising=False)
    with pytest.raises(ZeroDivisionError):
        cuda_graphs.capture(pretend, cuda_graphs.new_pool(), lambda: 1 / 0)
    assert not swaps


def test_no_capture_begins_in_inference_mode(pretend, monkeypatch):
    """The first allocates tensors for the generator, which every later one edits."""
    modes, begin = [], replay._Graph.capture_begin

    def noting(*args, **kwargs):
        modes.append(torch.is_inference_mode_enabled())
        begin(*args, **kwargs)

    monkeypatch.setattr(replay._Graph, "capture_begin", noting)
    with torch.inference_mode():
        cuda_graphs.capture(pretend, cuda_graphs.new_pool(), list)
    assert modes and not any(modes)


def test_no_backward_pass_is_captured_under_autocast(pretend, monkeypatch):
    modes, grad = [], torch.autograd.grad

    def noting(*args, **kwargs):
        modes.append(torch.is_autocast_enabled("cpu"))
        return grad(*args, **kwargs)

    monkeypatch.setattr(torch.autograd, "grad", noting)
    # The stand-in's graphs run torch's ops, which a real one does not.
    unaffected = torch.autocast("cpu", enabled=False)(replay._Graph.replay)
    monkeypatch.setattr(replay._Graph, "replay", unaffected)
    _, fast = pair_of(_identity, pretend)
    for _ in range(STEPS):
        with torch.autocast("cpu"):
            out = fast(fast.x)
        out.sum().backward()
    assert modes and not any(modes)
