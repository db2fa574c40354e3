"""Training steps in a CUDA graph. Without a GPU, a recording of the stand-in's launches is one."""

# ruff: noqa: F401, F811 - fixtures are imported, as the GPU kit runs without conftest.py

import copy
import gc
import json
import shutil
import sys
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest
import torch

import rhgnn
from rhgnn._cli import main
from rhgnn._hypergraph.foreign import has_edited_matrix
from rhgnn._native import streams
from rhgnn._ops.activate import activate
from rhgnn._ops.backends import choice
from rhgnn._ops.backends.tables import DeviceTable
from rhgnn.training._features import selector
from support.catalogue import WIDTH, features, hypergraph, make
from support.devices import CPU, ON_GPU, needs_gpu, place, standin, standin_kernels
from support.emulated_device import Allocations, EmulatedDevice
from support.oracles import assert_close, real_set, scattered
from support.pairs import dense_softmax, pairs
from support.pretend import binding_under_modes, taking_the_cpu_for_a_device
from support.replay import Recording, RecordingCuda

DEVICE = "cuda" if ON_GPU else "cpu"
seed_device = torch.cuda.manual_seed if ON_GPU else torch.manual_seed


@pytest.fixture
def capture(request):
    """Warms a function up and captures it. That gives its results, and what refills them."""

    def capture(function):
        for _ in range(3):
            function()
        graph = torch.cuda.CUDAGraph() if ON_GPU else Recording()
        with torch.cuda.graph(graph) if ON_GPU else graph.capturing():
            return function(), graph.replay

    if not ON_GPU:
        request.getfixturevalue("standin")
        choice._chosen[CPU] = standin_kernels()
    with taking_the_cpu_for_a_device():
        yield capture


def test_each_replay_drops_other_elements_and_its_backward_matches(capture):
    hg, layer = hypergraph(), rhgnn.nn.HGNNConv(WIDTH, 40).to(DEVICE)
    x = features(hg).to(DEVICE).requires_grad_()
    grad = torch.randn(hg.num_v, 40, generator=torch.Generator().manual_seed(0)).to(DEVICE)

    def step():
        y = layer(x, hg)
        return y.detach(), *torch.autograd.grad(y, [x, *layer.parameters()], grad)

    results, replay = capture(step)
    masks, smoothing = [], hg.L_HGNN.to_dense().double()
    for _ in range(2):
        replay()
        y, *grads = (result.cpu().double() for result in results)
        inputs = [t.detach().cpu().double().requires_grad_() for t in (x, *layer.parameters())]
        full = (smoothing @ torch.nn.functional.linear(*inputs)).relu()
        assert 0.3 < (y != 0).sum() / (full != 0).sum() < 0.7
        expected = 2 * full * (y != 0)
        assert_close(y, expected.detach(), 1e-4)
        for ours, theirs in zip(
            grads, torch.autograd.grad(expected, inputs, grad.cpu().double()), strict=True
        ):
            assert_close(ours, theirs, 1e-4)
        masks.append(y != 0)
    assert not torch.equal(*masks)


@pytest.mark.parametrize("name", ["HGNN", "HGCN", "UniGAT", "UniGIN", "EDHNN"])
def test_a_replay_is_the_eager_step_of_the_same_seed(capture, name):
    hg, case = hypergraph().to(DEVICE), make(name).to(DEVICE)
    x = features(hg).to(DEVICE)

    def step():
        y = case(x, hg)
        grads = torch.autograd.grad(y.square().sum(), [*case.parameters()], allow_unused=True)
        return y.detach(), *(grad for grad in grads if grad is not None)

    results, replay = capture(step)
    outputs = []
    for seed in (5, 6):
        seed_device(seed)
        replay()
        seed_device(seed)
        for replayed, eager in zip(results, step(), strict=True):
            assert_close(replayed, eager, 1e-4)
        outputs.append(results[0].clone())
    assert not torch.equal(*outputs)


@needs_gpu
def test_a_seed_on_the_host_is_not_captured(capture):
    x = torch.ones(2, 2, device=DEVICE)
    with pytest.raises(RuntimeError, match="same elements on every replay"):
        capture(lambda: activate(x + 1, None, 0, True, 0.5, torch.tensor(1)))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_replays_follow_an_index_that_was_planned_before(place, reduce):
    ids, weight = place.put(torch.stack(pairs(0))), place.put(torch.rand(90))
    x, scores = (place.put(torch.randn(*s)).requires_grad_() for s in ((23, 2, 4), (90, 2)))

    def step(x, scores, ids, weight, aggregate, softmax):
        y = aggregate(x, *ids, 17, reduce, softmax(scores, ids[1]))
        y = y + aggregate(x, *ids, 17, reduce, weight)
        return y.detach(), *torch.autograd.grad(y.square().sum(), [x, scores])

    ours = rhgnn.aggregate, lambda *args: rhgnn.softmax(*args, 17)
    results, replay = place.captured(lambda: step(x, scores, ids, weight, *ours))
    ids.copy_(place.put(torch.stack(pairs(1))))
    weight.mul_(3)
    rhgnn.empty_cache()
    replay()
    here = [t.cpu().detach().requires_grad_(t.requires_grad) for t in (x, scores, ids, weight)]
    for replayed, expected in zip(results, step(*here, scattered, dense_softmax), strict=True):
        assert_close(replayed.cpu(), expected, 1e-4)


@pytest.mark.parametrize("options", [{}, {"use_attention": True, "heads": 2}])
@torch.no_grad()
def test_replays_follow_a_layer_s_index(place, options):
    here = rhgnn.nn.HypergraphConv(WIDTH, 4, **options)
    there, x, attr = copy.deepcopy(here).to(place.device), *torch.randn(2, 23, WIDTH)
    moved = [*map(place.put, (x, torch.stack(pairs(0)), None, attr))]
    y, replay = place.captured(lambda: there(*moved))
    moved[1].copy_(place.put(other := torch.stack(pairs(1))))
    replay()
    assert_close(y.cpu(), here(x, other, None, attr), 1e-4)


@pytest.mark.skipif(ON_GPU, reason="as in torch's indexing, the device would be lost")
def test_a_replay_refuses_an_id_out_of_range(place):
    ids, x = place.put(torch.stack(pairs(0))), place.put(torch.randn(23, 4))
    _, replay = place.captured(lambda: rhgnn.aggregate(x, *ids, 17))
    ids.add_(5)
    with pytest.raises(RuntimeError, match="out of range"):
        replay()


def test_what_a_graph_reads_is_freed_only_with_the_graph(place, monkeypatch):
    def remember(kept, tensor, usual=streams.Kept.__init__):
        usual(kept, tensor)
        made.append(weakref.ref(kept))

    made = []
    monkeypatch.setattr(streams.Kept, "__init__", remember)
    monkeypatch.setattr(streams, "_read_by_graphs", set())
    if not ON_GPU:
        monkeypatch.setattr(torch.cuda, "CUDAGraph", Recording)
        # Unlike a GPU's graph, a recording launches through Go's handles.
        monkeypatch.setattr(DeviceTable, "__del__", lambda table: None)
    gc.collect()
    hgs, x = [hypergraph()], features(hypergraph())
    moved, expected = place.put(x), hgs[0].smoothing_with_HGNN(x)
    y, replay = place.captured(lambda: hgs[0].smoothing_with_HGNN(moved))
    hgs.clear()
    rhgnn.empty_cache()
    gc.collect()
    assert any(ref() for ref in made)
    y.zero_()
    replay()
    assert_close(y.cpu(), expected, 1e-4)
    del replay
    gc.collect()
    assert not any(ref() for ref in made)


def test_replays_find_the_neighbours_anew(place):
    here, x = make("HGNN").eval(), place.put(torch.randn(24, WIDTH))
    there = copy.deepcopy(here).to(place.device)
    y, replay = place.captured(lambda: there(x, rhgnn.Hypergraph.from_feature_kNN(x, 3)).detach())
    x.copy_(place.put(other := torch.randn(24, WIDTH)))
    replay()
    assert_close(y.cpu(), here(other, rhgnn.Hypergraph.from_feature_kNN(other, 3)), 1e-4)


@needs_gpu
@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a compiler")
def test_reduce_overhead_draws_anew_and_follows_the_hypergraph():
    torch.compiler.reset()
    case, hg = make("HGNN").cuda(), hypergraph().to("cuda")
    x, compiled, outputs = features(hg).cuda(), torch.compile(case, mode="reduce-overhead"), []
    for _ in range(5):
        case.zero_grad()
        y = compiled(x, hg)
        outputs.append(y.detach().clone())
        y.square().sum().backward()
    assert not torch.equal(*outputs[-2:])
    # The same sizes, with other members.
    edges, weights = hg.e
    other = rhgnn.Hypergraph(hg.num_v, [[hg.num_v - 1 - v for v in e] for e in edges], weights)
    case.eval()
    with torch.no_grad():
        for each in (hg, hg, hg, other.to("cuda")):
            assert_close(compiled(x, each).clone(), case(x, each), 1e-3)


@pytest.mark.parametrize("options", [{}, {"use_attention": True, "heads": 2}])
def test_ops_that_get_an_unread_index_follow_it_in_each_replay(place, options, monkeypatch):
    """Compiled code hands its ops the index itself."""

    def step(layer, x, index, attr):
        y = layer(x, index, None, attr, 17)
        return y.detach(), *torch.autograd.grad(y.square().sum(), [*layer.parameters()])

    torch.compiler.reset()
    here = rhgnn.nn.HypergraphConv(WIDTH, 4, **options)
    torch.nn.init.normal_(here.bias)
    there, x, attr = copy.deepcopy(here).to(place.device), *torch.randn(2, 23, WIDTH)
    moved = [*map(place.put, (x, torch.stack(pairs(0)), attr[:17]))]
    with monkeypatch.context() as patch:
        if ON_GPU:
            there.compile(fullgraph=True, backend="aot_eager")
        else:
            # The compiler cannot trace the pretend device.
            patch.setattr(torch.compiler, "is_compiling", lambda: True)
        results, replay = place.captured(lambda: step(there, *moved))
    moved[1].copy_(place.put(other := torch.stack(pairs(1))))
    replay()
    for replayed, expected in zip(results, step(here, x, other, attr[:17]), strict=True):
        assert_close(replayed.cpu(), expected, 1e-4)


def test_what_a_graph_makes_is_left_to_its_own_pool(place, monkeypatch):
    monkeypatch.setattr(streams, "_read_by_graphs", set())
    x, ids = place.put(torch.randn(50, 4)), place.put(torch.randint(50, (2, 300)))
    _, _replay = place.captured(lambda: rhgnn.aggregate(x, *ids, 50))
    assert not streams._read_by_graphs


@pytest.mark.skipif(ON_GPU, reason="a failed capture would spoil the tests that follow")
def test_a_route_that_the_warm_up_never_took_is_refused(place):
    """A forced strategy bakes the weights at once, which a graph cannot assume."""
    ids, x = torch.randint(50, (2, 300)), place.put(torch.randn(50, 4))
    weight = place.put(torch.rand(300))
    with rhgnn.config(strategy="plain"), pytest.raises(RuntimeError, match="cannot capture"):
        place.captured(lambda: rhgnn.aggregate(x, *ids, 50, weight=weight))


def test_a_graph_checks_a_dhg_matrix_that_its_warm_up_found_unedited(monkeypatch):
    hg = pytest.importorskip("dhg").Hypergraph(4, [[0, 1], [1, 2, 3]])
    degrees = hg.D_v
    assert not has_edited_matrix(hg, ["D_v"])
    monkeypatch.setattr(streams, "is_capturing", lambda device: True)
    assert not has_edited_matrix(hg, ["D_v"])
    degrees._values().mul_(2)
    with pytest.raises(RuntimeError, match="edited after its capture"):
        has_edited_matrix(hg, ["D_v"])


@pytest.mark.skipif(ON_GPU, reason="it counts what is allocated for the stand-in")
def test_identity_features_of_a_large_set_train_in_a_graph(capture, standin, monkeypatch):
    """With -s it prints the peak. The launches are only queued, on a stream that nothing runs."""
    data, counter = real_set("walmart"), EmulatedDevice()
    monkeypatch.setattr(streams, "current", lambda device: 1000)
    standin.standin_reset(0, 1)
    hg = rhgnn.Hypergraph.from_csr(n := int(data["num_v"]), data["indptr"], data["indices"])
    with binding_under_modes(), Allocations(counter):
        x, net = selector(torch.arange(n), n), rhgnn.models.HGNN(n, 128, 11, num_layers=3)
        optimiser = torch.optim.Adam(net.parameters())
        _, replay = capture(lambda: net.zero_grad() or net(x, hg).sum().backward())
        for _ in range(2):
            replay()
            optimiser.step()
    print(f"{counter.peak / 2**20:.0f} MiB, of which the recording never frees any")
    assert 4 * 128 * n < counter.peak < 2 << 30
