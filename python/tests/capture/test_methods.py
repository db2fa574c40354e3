"""Other ways to run a model: ``model.loss()``, ``model.forward(x)``, ``model.fit()``."""

import copy
import functools
import inspect
import pickle
import subprocess
import sys
import warnings
from math import sqrt

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.nn import functional as F

import rhgnn
from rhgnn._capture import routing
from rhgnn._native import torch_internals
from support.capturing import captured
from support.oracles import assert_close

FUSED = "gather and scatter by sum"
NEEDS_TORCHSCRIPT = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"
)


class Noisy:
    def noise(self, x):
        return F.dropout(x, 0.5)


class Encoder(nn.Module, Noisy):
    """It has no forward."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.rows = nn.Parameter(self.initial())
        self.register_buffer("source", torch.randint(300, (2000,)))
        self.register_buffer("target", torch.randint(300, (2000,)))

    def initial(self):
        assert torch_internals.top_mode() is None
        return torch.randn(300, 64, dtype=torch.float64)

    def encode(self, x: torch.Tensor, scale: float = 2.0) -> torch.Tensor:
        """Its own words."""
        return F.relu(torch.zeros_like(x).index_add(0, self.target, x[self.source])) * scale

    def loss(self):
        return self.encode(self.rows).square().mean()

    def mode(self):
        return torch_internals.top_mode()


class Net(Encoder):
    def forward(self, x):
        return self.encode(x) + 1


class Child(Net):
    def forward(self, x):
        return super().forward(x) * 2


@pytest.fixture(params=["accelerate", "install"])
def fast(request):
    """Turns acceleration on for a model, in either way."""

    def turn_on(model, **options):
        if request.param == "accelerate":
            return rhgnn.accelerate(model, **options)
        rhgnn.install(**options)
        return model

    yield turn_on
    rhgnn.uninstall()


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (Encoder, lambda m: m.loss()),
        (Encoder, lambda m: m.encode(x=m.rows, scale=3).sum()),
        (Child, lambda m: m.forward(m.rows).sum()),
    ],
)
def test_a_method_is_captured_and_gives_torchs_results(kind, call, fast):
    model = kind()
    expected = call(model)
    gradient = torch.autograd.grad(expected, model.rows)[0]
    fast(model)
    for same in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        with rhgnn.profile() as report:
            actual = call(same)
        assert FUSED in captured(report) and type(actual) is torch.Tensor
        assert_close(actual, expected)
        assert_close(torch.autograd.grad(actual, same.rows)[0], gradient)


def test_each_method_has_its_own_history_and_none_warns(fast):
    class Both(Encoder):
        def busy(self):
            return self.loss(), self.mode()

    model = fast(Both())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        modes = [(model.mode(), model.busy()[1]) for _ in range(6)]
    assert [idle is not None for idle, _ in modes] == [True] * 3 + [False] * 3
    assert all(busy is not None for _, busy in modes)


def test_a_method_draws_the_same_mask_as_a_call(fast):
    class Dropping(Encoder):
        def forward(self, x):
            return self.noise(x)

    def mask(call):
        torch.manual_seed(1)
        return call(torch.ones(300, 64))

    torchs = mask(F.dropout)
    model = fast(Dropping())
    masks = [mask(call) for _ in range(5) for call in (model, model.noise, model.forward)]
    assert all(torch.equal(each, masks[0]) for each in masks) and not torch.equal(masks[0], torchs)
    assert torch.equal(mask(fast(model, dropout=False).noise), torchs)


def test_a_parts_method_keeps_the_parts_dropout():
    class Whole(nn.Module):
        def forward(self, x):
            return self.part.noise(x)

    model = Whole()
    model.part = Encoder()
    rhgnn.accelerate(rhgnn.accelerate(model).part, dropout=False)
    torch.manual_seed(1)
    expected = F.dropout(torch.ones(300, 64))
    torch.manual_seed(1)
    assert torch.equal(model(torch.ones(300, 64)), expected)


class Looping(Net):
    def forward(self, x):
        self.inner.append(self.mode())
        return super().forward(x)

    def fit(self, steps, learns):
        self.inner, self.outer = [], []
        optimiser = torch.optim.SGD(self.parameters(), 0.1, foreach=False)
        for _ in range(steps):
            loss = self(self.rows).square().mean()
            self.outer.append(torch_internals.top_mode())
            if learns:
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
        return loss


@pytest.mark.parametrize(("learns", "steps", "watched"), [(True, 5, 1), (False, 40, 32)])
def test_the_steps_of_a_loop_are_accelerated_one_by_one(learns, steps, watched, fast):
    original = Looping()
    expected = [original.fit(steps, learns) for _ in range(2)]
    model = fast(Looping())
    for loss, whole in zip(expected, (watched, 0), strict=True):
        assert_close(model.fit(steps, learns), loss)
        assert sum(mode is not None for mode in model.outer) == whole
        assert None not in model.inner and torch_internals.top_mode() is None


def test_a_loss_that_holds_a_gradient_is_no_loop(fast):
    class Penalised(Encoder):
        def penalty(self):
            (grad,) = torch.autograd.grad(self.loss(), self.rows, create_graph=True)
            return grad.square().sum(), self.mode()

    expected, model = Penalised().penalty()[0], fast(Penalised(), replay=False)
    for _ in range(3):
        penalty, mode = model.penalty()
        assert_close(penalty, expected)
        assert mode is not None


def test_a_method_looks_as_it_did(fast):
    model = Net()
    signature, source = inspect.signature(model.encode), inspect.getsource(model.encode)
    method = fast(model).encode
    assert inspect.ismethod(method) and method == model.encode and method.__self__ is model
    assert (inspect.signature(method), inspect.getsource(method)) == (signature, source)
    assert (method.__name__, method.__doc__) == ("encode", "Its own words.")
    assert inspect.getfullargspec(method).args == ["self", "x", "scale"]
    assert_close(pickle.loads(pickle.dumps(model.loss))(), copy.deepcopy(model.loss)())
    assert Noisy().noise(torch.ones(3)).shape == (3,)


def test_a_method_may_have_no_signature(fast):
    class Odd(nn.Module):
        act = functools.wraps(torch.relu)(lambda self, x: x.relu())

    assert fast(Odd()).act(torch.tensor(-1.0)) == 0


def test_a_replica_runs_its_own_method(fast):
    model = fast(Net())
    replica = model._replicate_for_data_parallel()
    replica.rows = torch.zeros_like(model.rows)
    assert replica.loss() == 0 < model.loss()
    assert_close(nn.DataParallel(model)(model.rows), model(model.rows))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda m: torch.jit.script(m), marks=NEEDS_TORCHSCRIPT),
        pytest.param(lambda m: torch.jit.trace(m, m.rows.detach()), marks=NEEDS_TORCHSCRIPT),
        torch.fx.symbolic_trace,
        lambda m: torch.export.export(m, (m.rows.detach(),)).module(),
        lambda m: torch.export.export(m, (m.rows.detach(),), strict=True).module(),
    ],
)
def test_a_model_is_still_scripted_traced_and_exported(convert, fast):
    model = Net()
    expected = model(model.rows)
    assert_close(convert(fast(model))(model.rows.detach()), expected)


def test_a_tracer_finds_a_methods_globals_and_keywords(fast):
    class Scaled(Net):
        def forward(self, x, *, scale=3.0):
            return self.encode(x, scale) * sqrt(x.size(1))

    model = Scaled()
    expected = model(model.rows)
    assert_close(torch.fx.symbolic_trace(fast(model))(model.rows), expected)


@NEEDS_TORCHSCRIPT
def test_torchscript_finds_a_methods_closure(fast):
    offset = torch.sin

    class Enclosed(Net):
        def forward(self, x):
            return offset(self.encode(x))

    model = Enclosed()
    assert_close(torch.jit.script(fast(model))(model.rows), model(model.rows))


def test_compiled_code_may_build_a_module(fast):
    fast(Net())
    compiled = torch.compile(lambda x: nn.ReLU()(x), backend="eager", fullgraph=True)
    assert compiled(torch.tensor([-1.0, 2.0])).tolist() == [0, 2]


@pytest.mark.parametrize(
    "part", [lambda m: m, lambda m: m.forward, lambda m: m.encode, lambda m: lambda x: m.encode(x)]
)
def test_a_model_and_its_methods_still_compile_whole(part, fast):
    model, graphs = Child(), []
    expected = part(model)(model.rows)
    torch.compiler.reset()
    compiled = torch.compile(
        part(fast(model)), backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
    )
    for _ in range(2):
        assert_close(compiled(model.rows), expected)
    assert len(graphs) == 1


def test_uninstall_puts_the_functions_back():
    class Early(nn.Module):
        def mode(self):
            return torch_internals.top_mode()

    class Asked(nn.Module):
        mode = Early.mode

    function, asked = Early.mode, rhgnn.accelerate(Asked())
    rhgnn.install()
    try:

        class Late(nn.Module):
            mode = function

        kept = Early().mode
        assert kept() is not None and Late().mode() is not None
    finally:
        rhgnn.uninstall()
    assert vars(Early)["mode"] is vars(Late)["mode"] is function
    assert kept() is None and Asked().mode() is None and asked.mode() is not None


def test_a_frameworks_own_functions_stay_as_they_are(fast):
    class Own(pyg.DeepGCNLayer):
        pass

    before = dict(vars(pyg.DeepGCNLayer))
    fast(Own())
    assert dict(vars(pyg.DeepGCNLayer)) == before


def test_under_install_a_layer_is_swapped_at_its_own_first_call():
    class Holder(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = pyg.HypergraphConv(3, 2)

        def reset(self):
            self.conv.reset_parameters()

        def embed(self):
            return self.conv(torch.ones(4, 3), torch.tensor([[0, 1, 2], [0, 0, 1]]))

    rhgnn.install()
    try:
        model = Holder()
        model.reset()
        assert not isinstance(model.conv, rhgnn.nn.HypergraphConv)
        model.embed()
        assert isinstance(model.conv, rhgnn.nn.HypergraphConv)
    finally:
        rhgnn.uninstall()


def test_a_pickle_is_accelerated_in_another_process(tmp_path):
    (tmp_path / "own.py").write_text(
        "import torch\n"
        "class Own(torch.nn.Module):\n"
        "    def is_watched(self):\n"
        "        return torch.overrides.has_torch_function([torch.ones(1)])\n"
    )
    saving = "import own, rhgnn, torch; torch.save(rhgnn.accelerate(own.Own()), 'm')"
    loading = "import torch; assert torch.load('m', weights_only=False).is_watched()"
    for script in (saving, loading):
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=120)


def test_the_replay_option_stays_with_the_model():
    model = pickle.loads(pickle.dumps(rhgnn.accelerate(nn.Sequential(Net()), replay=False)))
    assert [vars(module)[routing._MARK].replay for module in model.modules()] == [False, False]
    assert vars(rhgnn.accelerate(model))[routing._MARK].replay
