"""A bound layer on a device. Without a GPU, plain CPU tensors take it through the stand-in."""

# ruff: noqa: F401, F811 - fixtures are imported, as the GPU kit runs without conftest.py

import contextlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import rhgnn
from rhgnn._native import streams
from rhgnn._native.abi import Placement
from rhgnn._native.library import Library
from rhgnn._ops import placement as placing
from rhgnn._ops.backends import seeds
from support.counting import MODELS, counts, warm_step
from support.devices import CPU, DEVICE, ON_GPU, Generator, kernels, needs_gpu, standin
from support.oracles import assert_close, incidence_matrix, power, random_edges
from support.pretend import binding_under_modes

PLACEMENTS = [Placement.FIRST, Placement.FIRST_OF_ALL, Placement.BETWEEN, Placement.LAST]
N = 48


def test_a_warm_step_makes_at_most_100_calls(kernels):
    """With -s it prints them."""
    found = counts("device")
    assert len(found) >= 12
    for case, calls in found.items():
        print(f"{case}: {sum(calls.values())}")
        assert calls["passes._start"] == 6
        assert sum(calls.values()) <= 100, f"{case}: {calls}"


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("model", MODELS)
def test_a_warm_step_neither_waits_nor_launches_for_a_seed(kernels, model, monkeypatch):
    step, exports, call = warm_step(model, "dense", 120, 40, DEVICE), set(), Library.call
    monkeypatch.setattr(Library, "call", lambda *args: exports.add(args[1]) or call(*args))
    offset = kernels.generator.get_offset()
    with binding_under_modes(), Ops() as ops:
        step()
    # None of these reads a value, copies between devices or draws.
    of_autograd_and_loss = {"detach", "add_", "sum", "ones_like", "expand", "clone"}
    assert ops.names - of_autograd_and_loss == {"mm", "t", "new_empty"}
    assert exports - {"release"} == {"run_pass"}
    assert kernels.generator.get_offset() == offset + 8


def dense_layer(layer, x, edges, y):
    """The layer in float64, with the dropout that ours drew."""
    H, (weight, *bias) = incidence_matrix(N, edges), (p.cpu().double() for p in layer.parameters())
    degrees, both = H.sum(1, keepdim=True), H / H.sum(0) @ H.T
    if isinstance(layer, rhgnn.nn.HypergraphConv):
        bias, weight = weight, bias[0]
        return power(degrees, -1) * both @ x @ weight.T + bias
    z = power(degrees, -0.5) * (x @ weight.T + sum(bias))
    return 2 * (power(degrees, -0.5) * both @ z).relu() * (y.cpu() != 0)


@pytest.mark.parametrize("isolated", [0, 2, 12])
@pytest.mark.parametrize("kind", ["bias first", "no bias", "bias last"])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_each_placement_and_its_two_derivatives(kernels, placement, kind, isolated, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(placing, "place", lambda spec: placement)
    edges = random_edges(0, N, 12, repeats=False)[0] + [list(range(N - isolated))]
    hg, layer = rhgnn.Hypergraph(N, edges, merge=False), rhgnn.nn.HGNNConv(6, 20, kind != "no bias")
    if kind == "bias last":
        torch.nn.init.normal_((layer := rhgnn.nn.HypergraphConv(6, 20)).bias)
    layer, x = layer.to(DEVICE), torch.randn(6, N).T.to(DEVICE)
    # The first pass runs from the lists, and the later ones from plans.
    for varies, order in ((True, 1), (True, 1), (False, 1), (True, 2)):
        given = [*layer.parameters(), *([x.requires_grad_()] if varies else [])]
        y, results = layer(x.requires_grad_(varies), hg), []
        assert "RhgnnLayer" in y.grad_fn.name()
        for each in (y, dense_layer(layer, x.cpu().double(), edges, y)):
            grads = torch.autograd.grad(each.sin().sum(), given, create_graph=order == 2)
            if order == 2:
                grads = torch.autograd.grad(sum(grad.square().sum() for grad in grads), given)
            results.append([each, *grads])
        for ours, theirs in zip(*results, strict=True):
            assert_close(ours.cpu(), theirs.cpu(), 1e-3)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_features_and_a_backward_pass_under_autocast(kernels, layout):
    torch.manual_seed(0)
    edges, x = random_edges(0, N, 12, repeats=False)[0], torch.randn(N, 6).relu()
    hg, layer = rhgnn.Hypergraph(N, edges, merge=False), rhgnn.nn.HGNNConv(6, 20).to(DEVICE)
    for given in (x.to_sparse(layout=layout), x):
        y = layer(given.to(DEVICE), hg)
        expected = dense_layer(layer, x.double(), edges, y)
        assert_close(y.cpu(), expected, 1e-4)
        with torch.autocast(DEVICE.type):
            grads = torch.autograd.grad(y.sum(), layer.parameters())
        theirs = torch.autograd.grad(expected.sum(), layer.parameters())
        for pair in zip(grads, theirs, strict=True):
            assert_close(*(grad.cpu() for grad in pair), 1e-4)


def test_the_host_s_draw_is_philox():
    """The first is Random123's known answer. The others are from torch's PhiloxRNGEngine.h."""
    generator = Generator()
    assert seeds.draw(CPU, generator) == 0x6627E8D5_E169C58D % 2**62
    assert seeds.draw(CPU, generator) == 0xF8E4CCA4_5CB200DB % 2**62
    assert (
        seeds.draw(CPU, Generator(0xFEDC_BA98_7654_3210, 5 << 34 | 12))
        == 0x6C7AD3E8_855F9D32 % 2**62
    )
    # Newer torch hands out both numbers in one call, as signed tensors.
    state = torch.tensor([[0xFEDC_BA98_7654_3210 - 2**64], [5 << 34 | 12], [0]])
    generator.philox_state = lambda increment: tuple(state)
    assert seeds.draw(CPU, generator) == 0x6C7AD3E8_855F9D32 % 2**62


def test_the_generator_s_state_decides_the_mask(kernels):
    hg, layer = rhgnn.Hypergraph(N, [list(range(N))]), rhgnn.nn.HGNNConv(6, 20).to(DEVICE)
    x, generator = torch.rand(N, 6).to(DEVICE), kernels.generator
    offset, first, second = generator.get_offset(), layer(x, hg), layer(x, hg)
    generator.set_offset(offset)
    assert torch.equal(layer(x, hg), first) and not torch.equal(first, second)


@needs_gpu
@pytest.mark.parametrize("reentrant", [False, True])
def test_the_host_draws_what_the_device_would_also_for_a_checkpoint(
    kernels, reentrant, monkeypatch
):
    hg, net = rhgnn.Hypergraph(N, *random_edges(0, N)), rhgnn.models.HGNN(6, 20, 3).to(DEVICE)
    x, results = torch.rand(N, 6, device=DEVICE, requires_grad=True), []
    assert kernels.generator is not None
    for run in (lambda: checkpoint(net, x, hg, use_reentrant=reentrant), lambda: net(x, hg)):
        torch.manual_seed(3)
        x.grad = None
        (y := run()).square().sum().backward()
        results.append((y, x.grad, torch.rand(5, device=DEVICE)))
        monkeypatch.setattr(kernels, "generator", None)
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours.cpu(), theirs.cpu(), 1e-4)


def test_each_stream_is_told_of_the_tables_and_gets_the_launches(kernels, monkeypatch):
    hg, layer = rhgnn.Hypergraph(N, *random_edges(0, N)), rhgnn.nn.HGNNConv(6, 20).to(DEVICE)
    x, held, used, call = torch.rand(N, 6).to(DEVICE), [], [], Library.call
    expected = layer.eval()(x, hg)

    def watched(go, name, *args):
        if name == "run_pass":
            used.append(args[1]._obj.stream)
        call(go, name, *args)

    monkeypatch.setattr(Library, "call", watched)
    monkeypatch.setattr(streams, "hold", lambda t, hold=streams.hold: held.append(t) or hold(t))
    side, counts = torch.cuda.Stream(DEVICE) if ON_GPU else None, []
    if side:
        side.wait_stream(torch.cuda.current_stream(DEVICE))
    else:
        monkeypatch.setattr(streams, "current", lambda device: 8)
    with torch.cuda.stream(side) if side else contextlib.nullcontext():
        for _ in range(2):
            assert torch.equal(layer(x, hg), expected)
            counts.append(len(held))
    assert counts[0] == counts[1] > 0
    assert set(used) == {side.cuda_stream if side else 8}


@pytest.mark.parametrize("width", [8, 20, 132])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("placement", PLACEMENTS[:3])
def test_the_backward_map_applies_the_mask_unless_that_reads_more(
    kernels, width, has_bias, placement, request, monkeypatch
):
    monkeypatch.setattr(placing, "place", lambda spec: placement)
    count = int if ON_GPU else request.getfixturevalue("standin").standin_launches
    torch.manual_seed(0)
    edges = random_edges(0, N, 12, repeats=False)[0]
    layer, x = rhgnn.nn.HGNNConv(4 * width, width, has_bias).to(DEVICE), torch.randn(N, 4 * width)
    # It starts 4 bytes into its memory, where no kernel could read four columns at once.
    grad, launches = torch.randn(N * width + 1).to(DEVICE)[1:].view(N, width), []
    for most in (0, 1000):
        usual, hg = kernels.tune("maskedReads", most), rhgnn.Hypergraph(N, edges, merge=False)
        with rhgnn.config(strategy="shared"):
            y, before = layer(x.to(DEVICE), hg), count()
            found = torch.autograd.grad(y, layer.parameters(), grad)
        launches.append(count() - before)
        kernels.tune("maskedReads", usual)
        expected = dense_layer(layer, x.double(), edges, y)
        for pair in zip(
            found,
            torch.autograd.grad(expected, layer.parameters(), grad.cpu().double()),
            strict=True,
        ):
            assert_close(*(each.cpu() for each in pair), 1e-4)
    # The gate is then launched only for the bias.
    assert ON_GPU or launches[0] - launches[1] == (not has_bias)
