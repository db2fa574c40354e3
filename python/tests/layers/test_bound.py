"""A bound layer takes few calls, and no decision of an earlier call changes an answer."""

import contextlib
import copy
import os
import random
import threading
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

import rhgnn
from rhgnn._core.epilogue import dropped
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn._native.abi import LayerSpec, Placement
from rhgnn._native.library import Library
from rhgnn._native.torch_internals import describe_call, may_be_repeated
from rhgnn._ops.placement import place
from support.counting import counts, needs_vectors
from support.oracles import assert_close, random_edges, smoothing_matrix

N, WIDTH = 60, 40


@needs_vectors
def test_a_warm_step_makes_at_most_100_calls():
    """With -s it prints them."""
    found = counts("cpu")
    assert len(found) >= 12
    for case, calls in found.items():
        print(f"{case}: {sum(calls.values())}")
        assert calls["layer.backward"] == 3
        assert sum(calls.values()) <= 100, f"{case}: {calls}"


@needs_vectors
def test_a_warm_layer_calls_go_once_each_way(monkeypatch):
    hg, layer = rhgnn.Hypergraph(N, *random_edges(0, N)), rhgnn.nn.HGNNConv(WIDTH, 8)
    x, names, call = torch.randn(N, WIDTH, requires_grad=True), [], Library.call
    for _ in range(2):
        layer(x, hg).sum().backward()
    monkeypatch.setattr(Library, "call", lambda *args: names.append(args[1]) or call(*args))
    layer(x, hg).sum().backward()
    assert [name for name in names if name != "release"] == ["run_pass"] * 2


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x


class Program:
    """A layer, its input and its hypergraph, and the ways in which a user may change them."""

    def __init__(self, rng):
        self.rng, self.edges, self.hooks = rng, random_edges(0, N, repeats=False)[0], []
        self.hg = rhgnn.Hypergraph(N, self.edges, merge=False)
        self.layer, self.x = rhgnn.nn.HGNNConv(WIDTH, 8), torch.randn(N, WIDTH)
        self.context = contextlib.nullcontext

    def change_hypergraph(self):
        self.edges.append(self.rng.sample(range(N), 3))
        self.hg.add_hyperedges(self.edges[-1:])

    def change_features(self):
        self.x.detach().numpy()[self.rng.randrange(N)] += 1

    def change_zeros(self):
        kept = torch.rand(N, WIDTH) < self.rng.choice([0.03, 0.3, 1])
        self.x.data.copy_(torch.randn(N, WIDTH) * kept)

    def change_gradients(self):
        tensor = self.rng.choice([self.x, *self.layer.parameters()])
        tensor.requires_grad_(not tensor.requires_grad)

    def change_weight(self):
        next(self.layer.parameters()).data.mul_(-1.1)

    def change_projection(self):
        width, bias = self.rng.choice([8, 70]), self.rng.random() < 0.5
        self.layer.theta = nn.Linear(WIDTH, width, bias, dtype=self.x.dtype)
        if self.rng.random() < 0.3:
            parametrize.register_parametrization(self.layer.theta, "weight", Doubled())

    def change_activation(self):
        self.layer.act = self.rng.choice([nn.ReLU, nn.ReLU, nn.Tanh, Doubled])()
        if self.rng.random() < 0.2:
            self.layer.act.forward = torch.sin

    def change_dropout(self):
        self.layer.drop.p = self.rng.choice([0.0, 0.25, 0.5])

    def change_mode(self):
        self.layer.train(not self.layer.training)

    def change_ending(self):
        self.layer.is_last = self.rng.random() < 0.3

    def change_hooks(self):
        if self.hooks:
            self.hooks.pop().remove()
        else:
            module = self.rng.choice([self.layer.theta, self.layer.act])
            self.hooks.append(module.register_forward_hook(lambda _, __, y: y - 0.25))

    def change_dtype(self):
        dtype = torch.float32 if self.x.dtype == torch.float64 else torch.float64
        self.layer, self.x = self.layer.to(dtype), self.x.detach().to(dtype)

    def change_threads(self):
        torch.set_num_threads(self.rng.choice([1, 2]))

    def change_context(self):
        self.context = self.rng.choice([
            contextlib.nullcontext, contextlib.nullcontext, torch.no_grad, torch.inference_mode,
            lambda: rhgnn.config("paper"), lambda: rhgnn.config(fuse=False),
            lambda: torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved),
        ])  # fmt: skip

    def plain(self):
        layer = self.layer
        y = smoothing_matrix(N, self.edges).to(self.x.dtype) @ layer.theta(self.x)
        if layer.is_last:
            return y
        return layer.act(y) * dropped(torch.ones_like(y), layer.drop.p * layer.training)

    def results(self, run):
        torch.manual_seed(1)
        with self.context():
            y = run()
        given = [t for t in (self.x, *self.layer.parameters()) if t.requires_grad]
        return y, *(torch.autograd.grad(y.sin().sum(), given) if y.requires_grad else ())


@pytest.mark.parametrize("seed", range(6))
def test_any_change_between_calls_gives_plain_torch_s_answer(seed):
    torch.manual_seed(seed)
    program, threads = Program(rng := random.Random(seed)), torch.get_num_threads()
    changes = [getattr(program, name) for name in vars(Program) if name.startswith("change_")]
    try:
        for _ in range(120):
            rng.choice(changes)()
            expected = program.results(program.plain)
            for _ in range(3):  # the later calls are warm, and use kept work
                actual = program.results(lambda: program.layer(program.x, program.hg))
                for ours, theirs in zip(actual, expected, strict=True):
                    assert_close(ours, theirs, 1e-4)
    finally:
        torch.set_num_threads(threads)


def test_a_warm_layer_follows_autocast_and_refuses_what_a_new_one_does():
    hg, layer = rhgnn.Hypergraph(N, *random_edges(0, N)), rhgnn.nn.HGNNConv(WIDTH, 8).eval()
    x = torch.randn(N, WIDTH)
    expected = layer(x, hg)
    with torch.autocast("cpu"):
        assert layer(x, hg).dtype == torch.bfloat16
    for wrong, message in ((x[1:], "59 rows"), (x[:, 1:], "39 columns"), (x.double(), "float64")):
        with pytest.raises((TypeError, ValueError), match=message):
            layer(wrong, hg)
    layer.drop.p = 1.5
    with pytest.raises(ValueError, match="between 0 and 1"):
        layer(x, hg)
    layer.drop.p, layer.theta.bias.data = 0.5, (bias := layer.theta.bias.data)[1:]
    with pytest.raises(ValueError, match="the bias"):
        layer(x, hg)
    layer.theta.bias.data = bias
    assert torch.equal(layer(x, hg), expected)


def test_the_bits_of_a_result_do_not_depend_on_earlier_inputs():
    """The zeros of an input decide where its product goes, and so how it is rounded."""
    torch.manual_seed(0)
    hg, layer = rhgnn.Hypergraph(400, *random_edges(0, 400, 150)), rhgnn.nn.HGNNConv(128, 128)
    xs = [torch.randn(400, 128) * (torch.rand(400, 128) < share) for share in (1, 0.02, 0.2)] * 2
    with rhgnn.config("plain"):
        for x in xs:
            results = []
            for each in (hg, copy.deepcopy(hg)):
                torch.manual_seed(1)
                results.append((layer(x, each), torch.rand(())))
            assert all(map(torch.equal, *results))


def test_calls_that_overlap_share_no_memory():
    hg, layer = rhgnn.Hypergraph(3000, *random_edges(1, 3000, 2000)), rhgnn.nn.HGNNConv(64, 64)
    xs, found = [torch.randn(3000, 64, requires_grad=True) for _ in range(3)], {}

    def results(x):
        with rhgnn.config("shared"):
            y = layer(x, hg)
            return y, *torch.autograd.grad(y, [x, layer.theta.weight], y)

    def repeat(i):
        found[i] = [torch.allclose(a, b, atol=1e-3) for _ in range(15)
                    for a, b in zip(results(xs[i]), expected[i], strict=True)]  # fmt: skip

    layer.eval()
    expected = [results(x) for x in xs]
    threads = [threading.Thread(target=repeat, args=(i,)) for i in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert len(found) == 3 and all(map(all, found.values()))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.to_sparse_csr])
def test_a_forked_child_finishes_a_step_and_starts_another(form):
    hg, layer = rhgnn.Hypergraph(N, *random_edges(0, N)), rhgnn.nn.HGNNConv(WIDTH, 8).eval()
    x, weight = form(torch.randn(N, WIDTH)), layer.theta.weight
    for _ in range(3):
        (expected,) = torch.autograd.grad(layer(x, hg).sum(), weight)
    begun = layer(x, hg).sum()
    if (child := os.fork()) == 0:
        try:
            found = [torch.autograd.grad(loss, weight)[0] for loss in (begun, layer(x, hg).sum())]
            os._exit(0 if all(torch.allclose(grad, expected, atol=1e-4) for grad in found) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_scheduled_rate_leaves_few_layers_and_they_go_with_the_hypergraph(monkeypatch):
    monkeypatch.setattr("rhgnn._ops.layer._MOST_LAYERS", 4)
    hg, layer = rhgnn.Hypergraph(N, *random_edges(0, N)), rhgnn.nn.HGNNConv(WIDTH, 8)
    for step in range(10):
        layer.drop.p = step / 20
        (loss := layer(torch.ones(N, WIDTH).to_sparse(), hg).sum()).backward()
    layers = [weakref.ref(bound) for bound, _ in structure_of(hg).graph().layers.values()]
    del hg
    assert 0 < len(layers) <= 4 and not any(bound() for bound in layers)
    assert loss.grad_fn is not None


def test_the_guard_knows_a_checkpoint_s_passes():
    def probe(x):
        seen.append((describe_call((x,))[0], may_be_repeated()))
        return x.sin()

    seen, x = [], torch.ones(2, requires_grad=True)
    probe(x)
    for reentrant in (False, True):
        torch.utils.checkpoint.checkpoint(probe, x, use_reentrant=reentrant).sum().backward()
    assert seen == [(False, False), *[(True, True)] * 4]


@pytest.mark.parametrize(
    ("sizes", "on_cpu", "on_gpu"),
    [
        # Vertices, active ones, hyperedges, incidences, and the two widths.
        ((10**6, 10**6, 2 * 10**6, 10**7, 16, 256), Placement.LAST, Placement.LAST),
        ((10**6, 10**6, 10**4, 2 * 10**6, 256, 256), Placement.BETWEEN, Placement.BETWEEN),
        ((10**6, 10**6, 2 * 10**6, 10**7, 256, 16), Placement.FIRST_OF_ALL, Placement.FIRST_OF_ALL),
        ((10**6, 10**4, 10**5, 10**6, 256, 16), Placement.FIRST, Placement.FIRST),
        # Copying so few rows saves a GPU less than the launch costs.
        ((2000, 200, 400, 2000, 256, 16), Placement.FIRST, Placement.FIRST_OF_ALL),
    ],
)
def test_each_device_has_its_own_costs(sizes, on_cpu, on_gpu):
    found = [place(LayerSpec(*sizes, demand=2, on_device=on_device)) for on_device in (False, True)]
    assert found == [on_cpu, on_gpu]
