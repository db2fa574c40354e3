import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import rhgnn
from support.emulated_device import EmulatedDevice
from support.offloading import assert_same, features, hypergraph, network, offloaded, smallest, step
from support.oracles import assert_close, random_edges, smoothing_matrix

MODELS = ["HGNN", "HGNNP", "HGCN", "UniGCN", "UniSAGE", "UniGIN"]


@pytest.mark.parametrize("device", ["cpu", "lazy", "hasty"])
@pytest.mark.parametrize("use_bn", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_matches_the_model_in_memory(name, use_bn, device):
    model, hg, x = network(name, use_bn=use_bn), hypergraph(), features()
    streamed = offloaded(
        model, None if device == "cpu" else EmulatedDevice(None, device == "hasty")
    )
    for training in (True, False):
        model.train(training), streamed.train(training)
        assert_same(step(streamed, x, hg), step(model, x, hg))
    assert streamed.counters.cache_hits > 0


def test_matches_dense_mathematics():
    edges, weights = random_edges(3, 120, 90, repeats=False)
    model, x = network("HGNN", drop_rate=0), features()
    L = smoothing_matrix(120, edges, weights)

    class Dense(nn.Module):
        def __init__(self):
            super().__init__()
            self.thetas = nn.ModuleList(copy.deepcopy(layer.theta) for layer in model.layers)

        def forward(self, x, _):
            for theta in self.thetas[:-1]:
                x = (L @ theta(x)).relu()
            return L @ self.thetas[-1](x)

    hg = rhgnn.Hypergraph(120, edges, weights, merge=False)
    assert_same(step(offloaded(model), x, hg), step(Dense(), x, hg))


@pytest.mark.parametrize("name", ["HGNN", "HGCN", "UniGCN"])
def test_trains_within_a_quarter_of_the_working_set(name):
    rows, columns, width = 1500, 48, 32
    model, hg = network(name, columns, width, torch.float32), hypergraph(rows, 1000)
    x = features(rows, columns, torch.float32)
    # The features, and each layer's output with its gradient: the least that training holds.
    budget = 4 * rows * (columns + 2 * (2 * width + 4)) // 4
    device = EmulatedDevice(budget)
    streamed = offloaded(model, device, budget)
    optimizers = [torch.optim.SGD(m.parameters(), lr=0.5) for m in (model, streamed)]
    for epoch in range(2):
        assert_same(step(streamed, x, hg, epoch), step(model, x, hg, epoch), 1e-4)
        for optimizer in optimizers:
            optimizer.step()
    assert budget / 2 < device.peak <= streamed.counters.peak_bytes <= budget


@pytest.mark.parametrize(
    ("name", "use_bn", "act", "sparse", "spare"),
    [
        ("HGNN", False, nn.ReLU(), False, 0),
        ("UniGIN", True, nn.ELU(inplace=True), True, 0),
        ("UniGIN", True, nn.GELU(), False, 600_000),
        ("UniSAGE", False, nn.ELU(inplace=True), True, 600_000),
        ("HGNN", False, nn.ReLU(), True, 600_000),
    ],
)
def test_no_kind_of_model_exceeds_its_budget(name, use_bn, act, sparse, spare):
    rows = 400 if spare else 24
    model, hg, x = (
        network(name, 6, 32, use_bn=use_bn),
        hypergraph(rows, rows // 2),
        features(rows, 6),
    )
    for layer in model.layers:
        layer.act = act
    x = x.to_sparse() if sparse else x.requires_grad_()
    device = EmulatedDevice(smallest(model) + spare)
    streamed = offloaded(model, device, device.capacity)
    assert_same(step(streamed, x, hg), step(model, x, hg))
    assert device.peak <= streamed.counters.peak_bytes <= device.capacity


@pytest.mark.parametrize("queue", ["upload", "compute"])
def test_the_emulated_device_exposes_a_missing_wait(queue):
    model, hg, x = network("HGNN").eval(), hypergraph(), features()
    device = EmulatedDevice(hasty=queue == "upload")
    getattr(device, queue).wait_event = lambda event: None
    # Indices that have not arrived may be refused before they give wrong numbers.
    with pytest.raises((AssertionError, RuntimeError, IndexError)):
        assert_close(offloaded(model, device)(x, hg), model(x, hg))


def test_a_block_is_sent_while_the_one_before_is_computed():
    device = EmulatedDevice(hasty=True)
    offloaded(network("HGNN"), device)(features(), hypergraph())
    sweeps = 7
    assert device.overlapping_uploads == device.uploads - sweeps > 50


@pytest.mark.parametrize("cache", ["next-use", "hyperdegree"])
@pytest.mark.parametrize("order", ["id", "paper", "clustered", "greedy"])
def test_order_and_cache_change_no_result(order, cache):
    model, hg, x = network("HGNN"), hypergraph(), features()
    assert_same(step(offloaded(model, order=order, cache=cache), x, hg), step(model, x, hg))


@pytest.mark.filterwarnings("ignore:Sparse CS. tensor support")
@pytest.mark.parametrize("emulated", [False, True])
@pytest.mark.parametrize(
    "kind", ["coo", "uncoalesced", "csr", "csc", "strided", "array", "memmap", "path", "str"]
)
def test_every_kind_of_features(kind, emulated, tmp_path):
    model, hg, x = network("HGNN"), hypergraph(), features().relu().half().double()
    x[7], x[8] = 0, 1
    np.save(path := tmp_path / "x.npy", np.asfortranarray(x.numpy().astype(">f2")))
    coo = x.to_sparse()
    given = {
        "coo": lambda: coo,
        "uncoalesced": lambda: torch.sparse_coo_tensor(
            coo.indices().repeat(1, 2), coo.values().repeat(2) / 2, x.shape, check_invariants=True
        ),
        "csr": x.to_sparse_csr,
        "csc": x.to_sparse_csc,
        "strided": lambda: x.t().contiguous().t(),
        "array": x.numpy,
        "memmap": lambda: np.load(path, mmap_mode="r"),
        "path": lambda: path,
        "str": lambda: str(path),
    }[kind]()
    streamed = offloaded(model, EmulatedDevice() if emulated else None)
    assert_same(step(streamed, given, hg), step(model, x, hg))


def test_nothing_stale_is_served(tmp_path):
    model, hg, x = network("HGNN").eval(), hypergraph(), features()
    streamed, path = offloaded(model, EmulatedDevice()), tmp_path / "x.npy"
    first = streamed(x, hg)
    kept = first.clone()
    x.numpy()[:] += 1
    assert_close(streamed(x, hg), model(x, hg), 1e-9)
    for m in (model, streamed):
        m.layers[1].theta.weight.detach().numpy()[:] *= 2
    assert_close(streamed(x, hg), model(x, hg), 1e-9)
    hg.add_hyperedges([[0, 119]])
    for scale in (1, 2):
        np.save(path, scale * x.numpy())
        assert_close(streamed(path, hg), model(scale * x, hg), 1e-9)
    assert torch.equal(first, kept)


def test_it_is_the_same_model():
    model, hg, x = network("UniGIN", use_bn=True), hypergraph(), features()
    streamed = rhgnn.offload(model, "cpu", "1MiB")
    assert [id(p) for p in streamed.parameters()] == [id(p) for p in model.parameters()]
    assert list(streamed.state_dict()) == list(model.state_dict())
    streamed.load_state_dict(network("UniGIN", use_bn=True).state_dict())
    assert streamed.eval() is streamed
    assert not model.training
    expected = model(x, hg)
    for mode in (torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")):
        with mode():
            assert_close(streamed(x, hg), expected, 1e-9)
    for twin in (copy.deepcopy(streamed), pickle.loads(pickle.dumps(streamed))):
        assert_same(step(twin.train(), x, hg), step(copy.deepcopy(model).train(), x, hg))
    assert rhgnn.offload(streamed, "cpu", "2MiB").layers is model.layers


def test_graphs_may_overlap_and_be_retained():
    model, x, graphs = network("HGNN", use_bn=True), features(), [hypergraph(), hypergraph(seed=1)]
    streamed = offloaded(model)
    for m in (model, streamed):
        torch.manual_seed(0)
        m.layers[0].theta.bias.requires_grad_(False)
        loss = sum(m(x, hg).square().sum() for hg in graphs) + m(x, graphs[0]).sum()
        m.eval()
        loss.backward(retain_graph=True)
        loss.backward()
    assert streamed.layers[0].theta.bias.grad is None
    assert_same(*([p.grad for p in m.parameters() if p.requires_grad] for m in (streamed, model)))


@pytest.mark.parametrize(
    "options", [{"momentum": None}, {"affine": False}, {"track_running_stats": False}]
)
def test_batch_norm_options(options):
    model, hg, x = network("HGNN", use_bn=True), hypergraph(), features()
    for layer in model.layers:
        layer.bn = None if layer.is_last else nn.BatchNorm1d(10, dtype=torch.float64, **options)
    streamed = offloaded(model)
    for training in (True, True, False):
        assert_same(step(streamed.train(training), x, hg), step(model.train(training), x, hg))


def test_layers_of_a_users_module_are_offloaded_one_by_one():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.a = rhgnn.nn.HGNNConv(12, 12, use_bn=True)
            self.b = rhgnn.nn.UniGINConv(12, 6, train_eps=True)
            self.c = rhgnn.nn.HypergraphConv(6, 4)

        def forward(self, x, hg):
            return self.c(self.b(x + self.a(x, hg), hg), hg)

    model, hg, x = Net().double(), hypergraph(), features()
    with pytest.raises(TypeError, match=r"Net cannot be run in parts.*each of their layers"):
        rhgnn.offload(model, "cpu")
    streamed = copy.deepcopy(model)
    streamed.a, streamed.b, streamed.c = map(offloaded, (model.a, model.b, model.c))
    assert list(streamed.state_dict()) == list(model.state_dict())
    assert_same(step(streamed, x, hg), step(model, x, hg))


def test_hgcn_takes_a_hyperedge_index_with_empty_hyperedges():
    model, x = network("HGCN"), features()
    index = torch.randint(100, (2, 150), generator=torch.Generator().manual_seed(0))
    assert_same(step(offloaded(model), x, index), step(model, x, index))


@pytest.mark.parametrize(("num_v", "edges"), [(5, []), (1, [[0]])])
def test_degenerate_hypergraphs(num_v, edges):
    model, hg, x = network("UniSAGE"), rhgnn.Hypergraph(num_v, edges), features(num_v)
    assert_same(step(offloaded(model, EmulatedDevice()), x, hg), step(model, x, hg))


def test_a_nan_reaches_only_its_neighbours():
    model, hg, x = rhgnn.nn.HGNNConv(12, 4, is_last=True).double(), hypergraph(), features()
    x[80, 3] = torch.nan
    expected = model(x, hg).isnan()
    assert 0 < expected.sum() < expected.numel() / 2
    assert torch.equal(offloaded(model)(x, hg).isnan(), expected)


def test_checkpointing_and_compiling():
    model, hg, x = network("HGNN"), hypergraph(), features()
    expected, streamed = step(model, x, hg), offloaded(model)

    class Checkpointed(nn.Sequential):
        def forward(self, x, hg):
            return checkpoint(self[0], x, hg, use_reentrant=False)

    assert_same(step(Checkpointed(streamed), x, hg), expected)
    assert_same(step(torch.compile(streamed, backend="eager"), x, hg), expected)


def test_threads_take_turns():
    streamed, hg = offloaded(network("HGNN")).eval(), hypergraph()
    inputs = [features() * scale for scale in range(4)]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(streamed, inputs, [hg] * 4))
    assert_same(results, [streamed(x, hg) for x in inputs], 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_files_alone():
    streamed, hg, x = offloaded(network("HGNN")), hypergraph(200), features(200)
    expected = step(streamed, x, hg)
    go, ready = multiprocessing.Pipe()

    def child():
        ready.recv()
        streamed(2 * x, hg)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    torch.manual_seed(1)
    streamed.zero_grad()
    out = streamed(x, hg)
    go.send(None)
    process.join(60)
    F.cross_entropy(out[::2], torch.arange(100) % 4).backward()
    assert process.exitcode == 0
    assert_same([out, *(p.grad for p in streamed.parameters())], expected, 0)
