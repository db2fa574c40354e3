"""What stays on a GPU, and the rows that the GPU fetches and writes back for itself."""

import copy
import gc
import itertools
import multiprocessing
import random
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import rhgnn
from benchmarks.generated import generate
from rhgnn._native import streams
from rhgnn._offload import arrays, rows, sweep
from rhgnn._offload.transport import CudaTransport
from rhgnn._ops.backends import choice
from support.devices import standin, standin_kernels  # noqa: F401
from support.emulated_device import EmulatedDevice
from support.offloading import assert_same, features, hypergraph, network, offloaded, smallest, step
from support.oracles import assert_close, random_edges, smoothing_matrix


def dense_step(model, x, L):
    """A step of an HGNN in dense float64."""
    model, x = copy.deepcopy(model).double(), x.double()

    def forward(y, _):
        for layer in model.layers:
            y = L @ layer.theta(y)
            y = y if layer.is_last else layer.act(y)
        return y

    model.forward = forward
    return step(model, x, None)


@pytest.mark.parametrize("seed", range(12))
def test_the_real_kernel_and_pinning_equal_dense_float64(seed, standin):  # noqa: F811
    draw = random.Random(seed)
    num_v, width = draw.choice([9, 40, 70]), draw.choice([3, 4, 8])
    edges, weights = random_edges(seed, num_v, draw.choice([5, 30, 90]), repeats=False)
    hg = rhgnn.Hypergraph(num_v, edges, weights, merge=False)
    dtype = draw.choice([torch.float32, torch.float64])
    model = network("HGNN", 6, width, dtype, drop_rate=0)
    x, device = features(num_v, 6, dtype), EmulatedDevice(None, seed % 2, kernels=standin_kernels())
    streamed = offloaded(model, device, smallest(model) + int(1.7**seed * 150))
    expected = dense_step(model, x, smoothing_matrix(num_v, edges, weights))
    for _ in range(2):
        assert_same([t.double() for t in step(streamed, x, hg)], expected, 1e-4)
    assert device.pinned and device.mirrors == 0 < standin.standin_launches()
    del streamed
    gc.collect()
    assert (device.pinned, standin.standin_pinned()) == (set(), 0)


@pytest.mark.parametrize("seed", range(40))
def test_any_budget_and_any_memory_give_the_same_step(seed, tmp_path):
    """Some memory may refuse to be pinned, and any matrix may be cut anywhere."""
    draw = random.Random(seed)
    name = draw.choice(["HGNN", "HGNNP", "HGCN", "UniGCN", "UniSAGE", "UniGIN"])
    model = network(name, use_bn=draw.random() < 0.3)
    for layer in model.layers if draw.random() < 0.3 and name != "HGCN" else ():
        layer.act = nn.ELU()
    hg, x = hypergraph(120, draw.choice([20, 90, 300]), seed), features().relu()
    np.save(tmp_path / "x.npy", x.numpy())
    given = draw.choice([x, x, x.to_sparse(), x.numpy(), x.T.contiguous().T, tmp_path / "x.npy"])
    pins = draw.choice([False, lambda: True, lambda: True, lambda: draw.random() < 0.5])
    budget = smallest(model) + int(3000 * 1.11**seed)
    device = EmulatedDevice(budget if seed % 3 == 0 else None, draw.random() < 0.5, pins)
    options = {"spill_dir": tmp_path} if draw.random() < 0.2 else {}
    streamed = offloaded(model, device, budget, **options)
    for _ in range(2):
        assert_same(step(streamed, given, hg), step(model, x, hg))
    assert device.peak <= streamed.counters.peak_bytes <= budget


def test_bytes_fall_to_the_result_and_the_weights_and_the_host_copies_no_row(monkeypatch):
    h, width = generate(20_000), 32
    hg = rhgnn.Hypergraph.from_csr(h.num_v, h.indptr, h.indices)
    model, x = network("HGNN", width, width, torch.float32), features(h.num_v, width, torch.float32)
    expected, moved, sweeps, run = step(model, x, hg), [], [], sweep.Sweep.run
    monkeypatch.setattr(sweep.Sweep, "run", lambda self: sweeps.append(0) or run(self))
    for kib in (150, 250, 400, 550, 700, 900, 1300):
        device = EmulatedDevice()
        streamed = offloaded(model, device, kib << 10)
        step(streamed, x, hg)
        streamed.counters.reset()
        sweeps.clear()
        device.pinnings = device.compute.waits = 0
        with monkeypatch.context() as patch:
            for name in ("read", "write"):
                patch.setattr(rows.Rows, name, lambda *_: pytest.fail("the host copied rows"))
            assert_same(step(streamed, x, hg), expected, 1e-4)
        # Each of the two passes also waits as it starts.
        assert (device.compute.waits, device.pinnings) == (len(sweeps) + 2, 0)
        moved.append(streamed.counters.bytes_moved)
    assert all(more > less for more, less in itertools.pairwise(moved))
    assert moved[-1] == 2 * expected[0].nbytes + 3 * sum(p.nbytes for p in model.parameters())


@pytest.mark.parametrize("pins", [lambda: True, False])
@pytest.mark.parametrize(
    "kind", ["tensor", "strided", "array", "column-major", "half", "sparse", "file"]
)
def test_kept_features_are_compared_in_each_step(kind, pins, tmp_path):
    model, hg, x = network("HGNN").eval(), hypergraph(), features().half().double()
    np.save(path := tmp_path / "x.npy", x.numpy())
    given = {
        "tensor": x.clone,
        "strided": lambda: x.T.contiguous().T,
        "array": x.numpy().copy,
        "column-major": lambda: np.asfortranarray(x.numpy()),
        "half": x.half().numpy,
        "sparse": x.to_sparse,
        "file": lambda: np.load(path, mmap_mode="r+"),
    }[kind]()
    values = given.values().view(x.shape) if kind == "sparse" else given
    streamed = offloaded(model, EmulatedDevice(pins=pins), "1MiB")
    for row in (None, None, 0, None, 59):
        if row is not None:  # torch does not count this edit
            (values.data if isinstance(values, torch.Tensor) else values)[row, 11] = x[row, 11] = 3
        is_kept = row is None and streamed.counters.bytes_moved > 0
        streamed.counters.reset()
        assert_close(streamed(given, hg), model(x, hg), 1e-9)
        weights = sum(p.nbytes for p in model.parameters())
        assert (streamed.counters.bytes_to_device == weights) == is_kept


def test_a_kept_file_that_is_written_while_it_is_read_is_refused(tmp_path, monkeypatch):
    np.save(path := tmp_path / "x.npy", features().numpy())
    other, read = np.load(path, mmap_mode="r+"), arrays.ArrayRows.read
    other += 1  # from now on its writes leave the file's times alone
    monkeypatch.setattr(arrays.ArrayRows, "read", lambda *args: (read(*args), other.fill(0))[0])
    with pytest.raises(RuntimeError, match=r"x\.npy changed"):
        offloaded(network("HGNN"), EmulatedDevice(), "1MiB")(path, hypergraph())


@pytest.mark.parametrize("spare", [30_000, 60_000, 90_000, 150_000])
def test_unfinished_steps_share_the_budget_with_other_features_and_hypergraphs(spare):
    model, graphs = network("HGNN"), [hypergraph(), hypergraph(120, 300, 1)]
    device = EmulatedDevice(smallest(model) + spare)
    streamed, x = offloaded(model, device, device.capacity), features()
    for m in (model, streamed):
        torch.manual_seed(0)
        calls = [(x, 0), (2 * x, 0), (2 * x, 1), (x, 0)]
        losses = [m(given, graphs[i]).square().sum() for given, i in calls]
        for i in (0, 2, 3, 1):
            losses[i].backward(retain_graph=True)
        sum(losses).backward()
    assert_same(*([p.grad for p in m.parameters()] for m in (streamed, model)))
    del streamed, m, losses
    assert (device.used, device.pinned) == (0, set())


def test_an_error_in_mid_sweep_leaves_no_work_queued_and_earlier_steps_whole():
    model, hg, x = network("HGNN"), hypergraph(), features()
    device = EmulatedDevice()
    streamed = offloaded(model, device, smallest(model) + 60_000)
    loss, submit, count = streamed.eval()(x, hg).square().sum(), device.submit, itertools.count()

    def interrupted(queue, work):
        submit(queue, work)
        if next(count) == 2:
            raise KeyboardInterrupt

    device.submit = interrupted
    with pytest.raises(KeyboardInterrupt):
        streamed(-x, hg)
    assert not device.upload.pending and not device.compute.pending
    loss.backward()
    model.eval()(x, hg).square().sum().backward()
    assert_same(*([p.grad for p in m.parameters()] for m in (streamed, model)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_read_a_pinned_result(standin):  # noqa: F811
    model, hg, x = network("HGNN").eval(), hypergraph(20, 10), features(20)
    out = offloaded(model, EmulatedDevice(kernels=standin_kernels()))(x, hg).detach()
    expected = model(x, hg).detach()
    child = multiprocessing.get_context("fork").Process(target=assert_close, args=(out, expected))
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("spare", [8000, 60_000, 1 << 20])
@pytest.mark.parametrize(("name", "use_bn"), [("HGNN", False), ("UniGIN", True)])
def test_a_checkpoint_frees_the_activations_and_other_hooks_keep_them(name, use_bn, spare):
    model, hg, x = network(name, use_bn=use_bn), hypergraph(), features()
    streamed = offloaded(model, device := EmulatedDevice(), smallest(model) + spare)

    def held():
        (itinerary,) = streamed._engine._recent.values()
        blocks = itinerary.store._pool.blocks
        return device.used + sum(block.size for block in blocks if block.user() is not None)

    def copying(*args):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            return streamed(*args)

    expected = step(model, x, hg)[1 : 1 + len(list(model.parameters()))]
    step(streamed, x, hg)
    idle = held()
    for call in (copying, partial(checkpoint, streamed, use_reentrant=False)):
        torch.manual_seed(1)
        out = call(x, hg)[::2]
        assert held() > idle if call is copying else held() == idle
        loss = nn.functional.cross_entropy(out, torch.arange(len(out)) % out.shape[1])
        for retains in (True, False):
            streamed.zero_grad()
            loss.backward(retain_graph=retains)
            assert_same([p.grad for p in streamed.parameters()], expected)
        assert held() == idle


@pytest.mark.parametrize("obstacle", ["a capture", "an error"])
def test_memory_stays_mapped_until_it_can_be_unpinned(standin, monkeypatch, obstacle):  # noqa: F811
    device, before = EmulatedDevice(kernels=standin_kernels()), standin.standin_pinned()
    memory, later = device.host_memory(5000), device.host_memory(8)
    mapping, both = weakref.ref(memory.base.base), standin.standin_pinned()
    with monkeypatch.context() as patch:
        if obstacle == "a capture":
            patch.setattr(streams, "is_capturing_anywhere", lambda: True)
        else:
            standin.standin_fail(b"cuMemHostUnregister", 900)
        del memory
    assert mapping() is not None and standin.standin_pinned() == both
    standin.standin_reset(0, 0)
    del later
    assert mapping() is None and standin.standin_pinned() == before


def test_a_kernel_that_moves_nothing_is_not_trusted(standin, monkeypatch):  # noqa: F811
    monkeypatch.setattr(choice, "kernels_for", lambda _: standin_kernels())
    assert CudaTransport.kernels.func(EmulatedDevice()) is standin_kernels()
    standin.standin_skip(b"move_rows")
    with pytest.warns(RuntimeWarning, match="the host will copy"):
        assert CudaTransport.kernels.func(EmulatedDevice()) is None
