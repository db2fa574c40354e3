"""What a step asks of the host: launches, uploads and waits."""

# ruff: noqa: F401, F811 - fixtures are imported, as the GPU kit runs without conftest.py

import ctypes
import types
from functools import partial

import numpy as np
import pytest
import torch

import rhgnn
from benchmarks.datasets import SETS
from benchmarks.generated import generate
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn._native import streams
from rhgnn._ops.backends import choice, cuda, tables
from rhgnn._ops.reduce import segment_sum
from rhgnn._sparse import Incidences, maps
from rhgnn.distributed._aggregation import Aggregation
from support.catalogue import CASES, features, hypergraph, make
from support.devices import CPU, place, standin
from support.oracles import assert_close, real_set
from support.pretend import taking_the_cpu_for_a_device


@pytest.mark.parametrize("width", [8, 128])
def test_a_smoothing_takes_two_launches_a_hop_however_uneven_its_rows(standin, width):
    choice._chosen[CPU] = cuda.Cuda(torch.device("cpu", 1), choice.DRIVER)  # 132 multiprocessors
    h = generate(20_000)
    hg = rhgnn.Hypergraph.from_csr(h.num_v, h.indptr, h.indices)
    hg.add_hyperedges([list(range(h.num_v))])
    x = torch.randn(hg.num_v, width, generator=torch.Generator().manual_seed(0))
    expected = hg.clone().smoothing_with_HGNN(x.double())
    for _ in range(2):  # with no plan, and then with the searched one
        standin.standin_reset(0, 0)
        with taking_the_cpu_for_a_device():
            y = hg.smoothing_with_HGNN(x.requires_grad_())
            assert 0 < standin.standin_launches() <= 4
            y.backward(y)
        assert_close(y.detach(), expected)


def test_attention_takes_as_many_launches_for_any_number_of_heads(standin):
    choice._chosen[CPU] = cuda.Cuda(CPU, choice.DRIVER)
    hg = rhgnn.Hypergraph(300, [list(range(300)), [1, 2], [2, 7, 9]])
    x, attr, counts = torch.randn(300, 6), torch.randn(3, 6), set()
    for heads in (1, 8):
        layer = rhgnn.nn.HypergraphConv(6, 4, True, heads=heads)
        expected = layer(x, hg.clone(), None, attr)
        with taking_the_cpu_for_a_device():
            layer(x, hg, None, attr)
            standin.standin_reset(0, 0)
            y = layer(x, hg, None, attr)
            y.sum().backward()
        counts.add(standin.standin_launches())
        assert_close(y.detach(), expected.detach())
    assert len(counts) == 1 and counts != {0}


@pytest.mark.parametrize("name", SETS)
def test_the_launches_of_a_real_set(standin, monkeypatch, name):
    """With -s it prints them. They are only queued, on a stream that nothing ever runs."""
    data = real_set(name)
    choice._chosen[CPU] = cuda.Cuda(torch.device("cpu", 1), choice.DRIVER)
    monkeypatch.setattr(streams, "current", lambda device: 1000)
    hg = rhgnn.Hypergraph.from_csr(int(data["num_v"]), data["indptr"], data["indices"])

    def launches(width):
        standin.standin_reset(0, 1)
        with taking_the_cpu_for_a_device():
            hg.smoothing_with_HGNN(torch.empty(hg.num_v, width))
        return standin.standin_launches()

    counts = [[launches(width) for width in (8, 128)] for _ in range(6)]
    print(f"{name}, at widths 8 and 128: {counts[0]} at first, and {counts[-1]} once searched")
    assert 0 < max(counts[0]) <= 4 and 0 < max(counts[-1]) <= 3


def longest_share(standin, run):
    """The most entries of one row that a block has summed, by the Works in its shared memory."""
    most = [0]

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32)
    def watch(memory, size):
        if size > 4096:
            works = np.frombuffer(ctypes.string_at(memory + 4096, size - 4096), np.uint32)
            begin, end, row, _ = works.reshape(-1, 4).T
            if (end - begin).sum() > most[0]:
                rows = np.unique(row, return_inverse=True)[1]
                most[0] = max(most[0], int(np.bincount(rows, end - begin).max()))

    standin.standin_watch(watch)
    try:
        with taking_the_cpu_for_a_device():
            run()
    finally:
        standin.standin_reset(0, 0)
    return most[0]


@pytest.mark.parametrize("name", ["generated", *SETS])
def test_with_no_plan_no_block_sums_much_of_one_row(standin, name):
    """With -s it prints the most."""
    choice._chosen[CPU] = cuda.Cuda(torch.device("cpu", 1), choice.DRIVER)
    if name == "generated":
        hg = rhgnn.Hypergraph(5000, [list(range(5000)), *([v, v // 2] for v in range(1, 900))])
    else:
        data = real_set(name)
        hg = rhgnn.Hypergraph.from_csr(int(data["num_v"]), data["indptr"], data["indices"])
    with rhgnn.config(strategy="plain"):
        found = [
            longest_share(standin, partial(hg.smoothing_with_HGNN, torch.ones(hg.num_v, width)))
            for width in (8, 128)
        ]
    # A maximum takes the kernels that attention does.
    found.append(longest_share(standin, lambda: hg.v2v(torch.ones(hg.num_v, 8), "max")))
    print(f"{name}, at widths 8 and 128, and in a maximum: {found}")
    assert 0 < min(found) <= max(found) <= 512


def test_an_index_that_the_host_has_not_read_is_shared_out_too(standin):
    choice._chosen[CPU] = cuda.Cuda(torch.device("cpu", 1), choice.DRIVER)
    senders = torch.arange(9000, dtype=torch.int32)
    pairs = Incidences.sorted_on_device(senders, senders // 8000, 9000, 2)
    x, weights, results = torch.rand(9000, 8), torch.rand(9000, 2), []
    for given in (None, weights):
        run = partial(lambda given: results.append(segment_sum(x, given, None, True, pairs)), given)
        assert 0 < longest_share(standin, run) <= 512
    for y, terms in zip(results, (x, x * weights.repeat_interleave(4, 1)), strict=True):
        assert_close(y, torch.stack([part.double().sum(0) for part in terms.split(8000)]), 1e-5)


@pytest.mark.parametrize("name", ["HGNN", "HGNNP", "HGCN", "UniGCN", "UniSAGE", "UniGIN"])
def test_a_step_on_a_new_hypergraph_uploads_once_and_never_waits(place, name):
    case = make(name).to(place.device)
    for seed in range(3):
        hg = hypergraph(seed, 60).to(place.device)
        x = place.put(features(hg))
        if seed == 0:  # the first use of a device waits for its check
            case(x, hg).sum().backward()
            continue
        with place.counting_uploads() as uploads:
            case(x, hg).sum().backward()
        assert len(uploads) == 1 or not place.has_kernels


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("HyperGCN")])
def test_other_steps_on_a_new_hypergraph_never_wait(place, name):
    case, hg = make(name).to(place.device), hypergraph(1).to(place.device)
    x = place.put(features(hg)).requires_grad_()
    case(x, hypergraph(0).to(place.device)).sum().backward()
    with place.counting_uploads():
        case(x, hg).sum().backward()
    assert x.grad.cpu().isfinite().all()


def test_mini_batches_never_wait(place):
    case, hg = make("HGNN").to(place.device), hypergraph().to(place.device)
    x, here = place.put(features(hg)), make("HGNN").eval()
    case.eval()(x, hg)
    with place.counting_uploads():
        sample = next(iter(rhgnn.NeighborLoader(hg, [2, 2], 4)))
        seeds = case(x[sample.n_id], sample)[sample.seed_index]
        both = rhgnn.batch([hg, hg])
        pooled = both.pool(case(torch.cat([x, x]), both), "mean")
        (seeds.sum() + pooled.sum()).backward()
    sample.to("cpu")
    assert_close(seeds.detach().cpu(), here(features(hg)[sample.n_id], sample)[sample.seed_index])
    assert_close(pooled.detach().cpu(), here(features(hg), hg).mean(0).expand(2, -1))


def test_a_negative_degree_is_refused_with_no_plan_too(place):
    hg = rhgnn.Hypergraph(3, [[0, 1], [1, 2]], [1, -2])
    x = place.put(torch.ones(3, 2))
    with pytest.raises(ValueError, match="vertex 1 has degree -1"):
        hg.smoothing_with_HGNN(x)
    assert_close(hg.v2v(x).cpu(), hg.v2v(x.cpu()))


def test_a_shard_leaves_no_index_of_the_fallback_s_on_the_device(place):
    structure = structure_of(hg := hypergraph())
    scalings = maps.scalings(structure.graph(), maps.HGNN)
    whole = Incidences.of(hg.num_v, *(a.copy() for a in structure.arrays()[:2]), scalings.edges)
    shard = types.SimpleNamespace(
        home=slice(0, hg.num_v), rows=hg.num_v, blocks=[],
        guests=types.SimpleNamespace(with_copies=lambda x: x, summed=lambda x: x),
        whole=hg.num_e, edges=np.arange(hg.num_e), structure=lambda start, end, weights: whole,
    )  # fmt: skip
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "tensor", lambda array, device: torch.from_numpy(array).to(device))
        found = Aggregation(shard, scalings, place.device, torch.float32).row_sums
    assert_close(found.cpu(), hg.smoothing_with_HGNN(torch.ones(hg.num_v, 1))[:, 0])
    kinds = {type(kept) for kept in whole.graph().on_devices.values()}
    assert kinds == {tables.DeviceTable if place.has_kernels else list}
