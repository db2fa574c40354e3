"""Streaming to a second device: a real GPU under `make test-gpu`, and otherwise a pretend one.

The pretend one shows that every tensor is on the right side, and runs the real dropout kernels.
"""

# ruff: noqa: F401, F811 - fixtures are imported, as `make test-gpu` runs without conftest.py

import copy

import pytest
import torch

import rhgnn
from benchmarks.generated import generate
from rhgnn._offload.transport import CudaTransport
from support.devices import ON_GPU, needs_gpu, place, standin, standin_kernels
from support.emulated_device import Queue
from support.offloading import assert_same, features, hypergraph, network, offloaded, smallest, step


class WithoutStreams(CudaTransport):
    """The stand-in's kernel is given the memory that the pretend device's tensors hold."""

    upload = compute = Queue(hasty=True)
    submit, kernels = staticmethod(Queue.submit), None

    def __init__(self, place):
        self.device, self.pinned = place.device, set()
        self.kernels = standin_kernels() if place.has_kernels else None

    def synchronize(self):
        pass

    def mirror(self, dtype, *shape):
        return torch.empty(shape, dtype=dtype)

    def copy_rows(self, block, matrix, index, back):
        if self.kernels is not None:
            assert hasattr(matrix, "held") or self.reaches(matrix)
            block, matrix = block.held, getattr(matrix, "held", matrix)
            index = None if index is None else index.held
        super().copy_rows(block, matrix, index, back)


@pytest.mark.parametrize("spare", [8000, 18_000, 60_000])
@pytest.mark.parametrize(("name", "use_bn"), [("HGCN", False), ("UniGIN", True)])
def test_matches_the_cpu(place, name, use_bn, spare):
    model = network(name, dtype=torch.float32, use_bn=use_bn)
    hg, x = hypergraph(60, 30), features(60, dtype=torch.float32)
    if ON_GPU:
        streamed = rhgnn.offload(copy.deepcopy(model), place.device, smallest(model) + spare)
    else:
        streamed = offloaded(model, WithoutStreams(place), smallest(model) + spare)
    for _ in range(2):
        assert_same(step(streamed, x, hg), step(model, x, hg), 1e-4)


@needs_gpu
@pytest.mark.parametrize(
    ("name", "weights", "sparse", "mib"),
    [
        ("HGNN", "cpu", False, 64),
        ("HGNN", "cuda", True, 256),
        ("HGCN", "cuda", False, 256),
        ("HGCN", "cpu", True, 64),
        ("UniGCN", "cpu", False, 512),
    ],
)
def test_a_large_problem_stays_within_its_budget(name, weights, sparse, mib):
    h, budget = generate(2_000_000), mib << 20
    hg = rhgnn.Hypergraph.from_csr(h.num_v, h.indptr, h.indices)
    model, x = network(name, 128, 128), features(h.num_v, 128)
    x = (x - 1.5).relu().to_sparse() if sparse else x
    expected = step(model, x, hg)
    # A first use allocates cuBLAS's workspace, which is not part of the budget.
    step(rhgnn.offload(copy.deepcopy(model), "cuda", budget), x, hg)
    streamed = rhgnn.offload(copy.deepcopy(model).to(weights), "cuda", budget)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert_same([t.cpu() for t in step(streamed, x, hg)], expected)
    # The allocator may round each large block up by as much as 1 MiB.
    assert torch.cuda.max_memory_allocated() - before <= budget + (8 << 20)
