import statistics

import numpy as np
import pytest
import torch

import rhgnn
from benchmarks.datasets import SETS, Dataset
from benchmarks.stream import traffic as benchmark
from benchmarks.stream import training
from rhgnn._offload import traffic
from support.emulated_device import EmulatedDevice
from support.offloading import features, hypergraph, network, offloaded, smallest, step
from support.oracles import DATA, random_edges, real_set


def chunked_rows(edges, room):
    sent, chunk = 0, set()
    for edge in map(set, edges):
        if len(chunk | edge) > room and not edge <= chunk:
            sent, chunk = sent + len(chunk), set()
        chunk |= edge
    return sent + len(chunk)


@pytest.mark.parametrize("room", [3, 10, 40, 1000])
def test_the_counts_are_those_of_the_run(room):
    edges, _ = random_edges(0, 160, 200)
    hg = rhgnn.Hypergraph(160, edges, merge=False)
    counted, indices = traffic(hg, room), 4 * sum(len(edge) + 1 for edge in edges)
    assert counted.scheduled == benchmark.bytes_sent(hg, room)
    assert counted.baseline == 512 * chunked_rows(edges, room) + indices
    assert counted.least == 512 * len(set().union(*edges)) + indices <= counted.scheduled
    for order in ("id", "paper", "clustered", "greedy"):
        assert counted.cache_misses <= 1.01 * traffic(hg, room, order=order).cache_misses


@pytest.mark.parametrize("room", [2, 0, 1.5, None])
def test_bad_room(room):
    with pytest.raises(ValueError, match="room must be"):
        traffic(hypergraph(), room)


def test_real_hypergraphs_send_60_percent_less():
    savings = []
    for data in map(real_set, SETS):
        hg = rhgnn.Hypergraph.from_csr(
            int(data["num_v"]), data["indptr"], data["indices"], merge=False
        )
        counted = traffic(hg, len(np.unique(data["indices"])) // 4)
        savings.append(1 - counted.scheduled / counted.baseline)
    assert statistics.mean(savings) >= 0.6


@pytest.mark.parametrize("spare", [0, 60_000, 1 << 20])
def test_the_counters_see_every_copy(spare):
    device, model = EmulatedDevice(), network("UniGIN", use_bn=True)
    streamed = offloaded(model, device, smallest(model) + spare)
    step(streamed, features(), hypergraph())
    counters = streamed.counters
    assert [counters.bytes_to_device, counters.bytes_to_host] == device.moved
    assert (counters.bytes_moved, device.mirrors) == (sum(device.moved), 0)
    assert spare or min(vars(counters).values()) > 0
    counters.reset()
    assert set(vars(counters).values()) == {0}


def test_more_memory_moves_less():
    model, misses = network("HGNN"), []
    for memory in (smallest(model), "1GiB"):
        streamed = offloaded(model, memory=memory)
        streamed(features(), hg := hypergraph())
        misses.append(streamed.counters.cache_misses)
    assert misses[0] > misses[1] == 3 * (np.count_nonzero(hg.deg_v) + hg.num_e)
    assert streamed.counters.peak_bytes < 1 << 20


def test_a_long_sum_keeps_its_precision():
    rows = 200_000
    hg = rhgnn.Hypergraph.from_csr(rows, np.array([0, rows]), np.arange(rows))
    layer, x = rhgnn.nn.HGNNPConv(1, 4, is_last=True), torch.full((rows, 1), 0.3)
    torch.testing.assert_close(
        offloaded(layer, memory="1GiB")(x, hg), layer.theta(x), rtol=1e-4, atol=0
    )


def test_the_benchmark_of_exactness_runs(monkeypatch):
    real_set("cora-cocitation")
    monkeypatch.setattr(training, "_MODELS", training._MODELS[:1])
    table = training.exactness([Dataset.load(DATA / "cora-cocitation.npz")])
    loss, _, precise, smooth = map(float, table.splitlines()[-1].split("|")[2:6])
    assert max(loss, precise, smooth) < 1e-4
