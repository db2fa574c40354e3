"""Capture never changes an answer, and never takes something away."""

import copy
import gc
import io
import pickle
import threading
import weakref

import dhg
import pytest
import torch
from torch import nn
from torch_geometric import explain
from torch_geometric import nn as pyg

import rhgnn
from rhgnn._native import torch_internals
from support.capturing import (
    COUNT,
    NUM_E,
    NUM_V,
    WIDTH,
    Program,
    assert_same,
    captured,
    features,
    step,
    to_edges,
    to_vertices,
)  # fmt: skip
from support.oracles import assert_close, random_edges

pytestmark = [pytest.mark.usefixtures("at_any_size"), pytest.mark.filterwarnings("ignore:rhgnn")]
FUSED = "gather and scatter by sum"


def two_hops(m, x):
    return to_vertices(m, to_edges(m, m.square(x)[m.vertex]).relu()[m.edge])


def test_no_lazy_tensor_escapes():
    seen = []

    def body(m, x):
        m.stored, listed, printed = x[m.vertex], x[m.vertex].tanh(), x[m.vertex] * 2
        seen.extend([m.stored, listed, {"nested": to_edges(m, listed)}])
        assert type(m.stored) is torch.Tensor and "Lazy" not in repr(printed)
        return m.inner(x)

    program = Program(body)
    program.inner = Program(lambda m, x: x[m.vertex])
    program.inner.register_forward_hook(lambda _, args, y: seen.append(type(y)))
    x = features()
    y = rhgnn.accelerate(program)(x)
    stored, listed, nested, hooked = seen
    assert {type(y), type(stored), type(listed), type(nested["nested"]), hooked} == {torch.Tensor}
    assert torch.equal(stored, x[program.vertex]) and torch.equal(y, stored)
    assert_close(nested["nested"], to_edges(program, stored.tanh()), 1e-12)
    assert len(program.inner._forward_hooks) == 1


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("is_summand", [False, True])
def test_the_gradient_passes_through_rows_that_turn_out_to_be_wanted(weighted, is_summand):
    def body(m, x):
        rows = x[m.vertex]
        if is_summand:
            both = x[m.vertex] * m.learned[:, 1:] if weighted else x[m.vertex]
            return to_vertices(m, both + to_edges(m, rows)[m.edge]).sin(), rows
        hidden = to_edges(m, rows * m.learned[:, :1] if weighted else rows).relu()
        return m.square(hidden).exp(), rows, hidden

    results = []
    for model in (Program(body), rhgnn.accelerate(Program(body))):
        x = features().requires_grad_()
        y, *inner = model(x)
        results.append(torch.autograd.grad(y.sum(), [x, *inner]))
    for expected, actual in zip(*results, strict=True):
        assert_close(actual, expected, 1e-12)


def _edit_after_use(m, x):
    y = to_edges(m, m.square(x[m.vertex]) * m.learned[:, :1]).exp()
    z = to_edges(m, x[m.vertex] * m.learned[:, :1]).exp()
    return y, z, x.mul_(3)


def _edit_through_an_old_view(m, x):
    view = (x := x.detach().clone()).numpy()
    rows = x[m.vertex]
    view += 1
    return to_edges(m, rows), x


def _edit_a_view_of_the_rows(m, x):
    rows = x[m.vertex]
    view, before = rows.view(COUNT, 2, -1), rows * 2
    view[:, 0] += 1
    return to_edges(m, rows), to_edges(m, before)


def _nan_in_rows_that_nothing_reads(m, x):
    x = x.index_fill(0, torch.tensor([NUM_V - 1]), torch.nan)
    return to_edges(m, m.square(x[m.vertex]).tanh())


def _zero_by_zero(m, x):
    return to_edges(m, x[m.vertex]) / torch.bincount(m.edge, minlength=NUM_E).double()[:, None]


def _nan_against_dense_zeros(m, x):
    return torch.eye(NUM_V * 9, NUM_V).double() @ x.index_fill(0, torch.tensor([0]), torch.nan)


@pytest.mark.parametrize(
    "body",
    [
        _edit_after_use, _edit_through_an_old_view, _edit_a_view_of_the_rows,
        _nan_in_rows_that_nothing_reads, _zero_by_zero, _nan_against_dense_zeros,
        lambda m, x: to_edges(m, x[m.vertex - 5]),
        lambda m, x: x[m.vertex > 3] if len(x) == COUNT else x[x[:, 0] > 0],
        lambda m, x: to_edges(m, x[m.vertex].float()).double(),
        lambda m, x: torch.sparse.mm(m.incidence().to_sparse_csr(), x[:NUM_E], "mean"),
    ],
)  # fmt: skip
def test_awkward_programs(body):
    assert_same(Program(body), tolerance=1e-6)


def test_edits_through_numpy_between_calls():
    def body(m, x):
        return two_hops(m, x), m.operator @ x, torch.sparse.mm(m.incidence().t(), x)

    def edit(m):
        m.vertex.numpy()[:7] = m.vertex.numpy()[7:14] // 2
        m.constant.numpy()[3] += 1
        m.operator.numpy()[5, 2] += 1

    program = Program(body)
    program.operator = torch.eye(NUM_V * 9, NUM_V).double()
    assert "product with a dense matrix" in captured(assert_same(program, steps=5, between=edit))


@pytest.mark.parametrize("name", ["vertex", "edge"])
def test_an_index_out_of_range_raises_as_in_torch(name):
    errors = []
    for model in (Program(two_hops), rhgnn.accelerate(Program(two_hops))):
        model(features())
        getattr(model, name)[4] = 99
        with pytest.raises((IndexError, RuntimeError)) as caught:
            model(features())
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_no_mode_on(error):
    def body(m, x):
        kept.append(x[m.vertex])
        raise error

    kept, model = [], rhgnn.accelerate(Program(body))
    with pytest.raises(error):
        model(features())
    assert torch_internals.top_mode() is None and type(kept[0]) is torch.Tensor
    assert FUSED in captured(assert_same(Program(two_hops)))


def test_other_threads_see_plain_torch():
    def body(m, x):
        rows = x[m.vertex]
        thread = threading.Thread(target=lambda: seen.extend([type(x[m.vertex]), rows.sum()]))
        thread.start()
        thread.join()
        return to_edges(m, rows)

    seen, model = [], rhgnn.accelerate(Program(body))
    y = model(features())
    assert seen[0] is torch.Tensor
    assert_close(seen[1], y.sum(), 1e-12)


def _saved(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, _saved, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_accelerated_too(clone):
    model = rhgnn.accelerate(Program(two_hops))
    expected = model(features())
    assert type(model) is Program and list(model.state_dict()) == list(Program(None).state_dict())
    with rhgnn.profile() as report:
        assert_close(clone(model)(features()), expected, 1e-12)
    assert FUSED in captured(report)


def _compiled(model):
    return torch.compile(model, fullgraph=True, backend="aot_eager")


def _with_compiled_part(kind):
    inner = Program(two_hops)
    parts = {
        "module": _compiled(inner),
        "function": _compiled(lambda x: two_hops(inner, x)),
    }
    outer = Program(lambda m, x: two_hops(m, m.part(to_vertices(m, x[m.vertex]))))
    outer.part = parts[kind]
    return outer


@pytest.mark.parametrize("kind", ["whole", "module", "function"])
def test_compiles(kind):
    torch.compiler.reset()
    build = (lambda: Program(two_hops)) if kind == "whole" else lambda: _with_compiled_part(kind)
    model, expected = rhgnn.accelerate(build()), step(build(), features())
    model = _compiled(model) if kind == "whole" else model
    for _ in range(3):
        for ours, theirs in zip(step(model, features()), expected, strict=True):
            assert_close(ours, theirs, 1e-10)


def test_autocast_gives_torchs_result():
    def body(m, x):
        rows = x[m.vertex]
        with torch.autocast("cpu", torch.bfloat16):
            return to_edges(m, m.square(rows)), two_hops(m, x)

    assert_same(Program(body, dtype=torch.float32), features(dtype=torch.float32), tolerance=0.1)


def test_inference_mode_and_then_training():
    original, model = Program(two_hops), rhgnn.accelerate(Program(two_hops))
    with torch.inference_mode():
        for _ in range(3):
            assert_close(model(features()), original(features()), 1e-12)
    for ours, theirs in zip(step(model, features()), step(original, features()), strict=True):
        assert_close(ours, theirs, 1e-10)


def test_second_derivatives():
    model = rhgnn.accelerate(
        Program(lambda m, x: two_hops(m, x.sin()) + _edit_after_use(m, x * 0.1)[0].sum())
    )
    assert torch.autograd.gradgradcheck(model, features().requires_grad_(), fast_mode=True)


def _pyg_layer():
    layer = Program(lambda m, x: m.conv(x, torch.stack([m.vertex, m.edge]), num_edges=NUM_E))
    layer.conv = pyg.HypergraphConv(WIDTH, 4).double()
    return layer


TRANSFORMS = {
    "grad": lambda model, x: torch.func.grad(lambda x: model(x).square().sum())(x),
    "vmap(grad)": lambda model, x: torch.vmap(torch.func.grad(lambda x: model(x).square().sum()))(
        torch.stack([x, 2 * x])
    ),
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x.cos(),))[1],
}


@pytest.mark.parametrize("build", [lambda: Program(two_hops), _pyg_layer], ids=["own", "pyg"])
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_function_transforms(build, transform):
    if transform is TRANSFORMS["vmap(grad)"] and build is _pyg_layer and torch.__version__ < "2.16":
        pytest.skip("older torch cannot vmap PyG's own layer")
    expected = transform(build(), features())
    assert_close(transform(rhgnn.accelerate(build()), features()), expected, 1e-10)


def test_onnx_export():
    pytest.importorskip("onnxscript")
    model = rhgnn.accelerate(_pyg_layer().float().eval())
    graph = torch.onnx.export(model, (features().float(),), dynamo=True, verbose=False).model.graph
    kinds = {node.op_type for node in graph}
    assert any(kind.startswith("Scatter") for kind in kinds)
    assert type(model.conv) is rhgnn.nn.HypergraphConv


def test_pygs_explainer():
    masks, index = [], torch.tensor([[0, 1, 2, 2, 3], [0, 0, 0, 1, 1]])
    for prepare in (lambda layer: layer, rhgnn.accelerate):
        torch.manual_seed(0)
        layer, x = prepare(pyg.HypergraphConv(3, 2)), torch.rand(4, 3)
        task = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        explainer = explain.Explainer(
            layer, explain.GNNExplainer(epochs=3), "model", task, edge_mask_type="object"
        )
        masks.append(explainer(x, index, index=0).edge_mask)
    assert masks[0].any()
    assert_close(*masks)


def test_lightning_trains_it(tmp_path):
    lightning = pytest.importorskip("pytorch_lightning")

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Program(two_hops)

        def training_step(self, x):
            return self.net(x).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-4)

    tasks = Task(), rhgnn.accelerate(Task())
    with rhgnn.profile() as report:
        for task in tasks:
            options = {"logger": False, "enable_progress_bar": False, "default_root_dir": tmp_path}
            lightning.Trainer(max_epochs=1, accelerator="cpu", **options).fit(
                task, torch.utils.data.DataLoader([features()] * 4, None)
            )
    assert FUSED in captured(report)
    assert_close(*(task.net.square.weight for task in tasks), 1e-10)


@pytest.mark.parametrize("name", ["HGNN", "UniGAT"])
def test_swapped_layers_can_keep_torchs_masks(name):
    hg, results = dhg.Hypergraph(NUM_V, *random_edges(0, NUM_V, NUM_E)), []
    for prepare in (lambda model: model, lambda model: rhgnn.accelerate(model, dropout=False)):
        torch.manual_seed(0)
        model = getattr(dhg.models, name)(WIDTH, 6, 3, *([2] if name == "UniGAT" else []))
        results.append(prepare(model)(features().float(), hg))
    assert_close(*results)


def test_a_step_keeps_nothing_of_its_own():
    def body(m, x):
        refs.append(weakref.ref((z := m.square(x)).untyped_storage()))
        rows = z[m.vertex]
        return to_edges(m, rows).exp()

    refs, model = [], rhgnn.accelerate(Program(body))
    gc.disable()
    try:
        loss = model(features()).sum()
        loss.backward()
        assert refs[0]() is None
    finally:
        gc.enable()


def test_a_model_with_nothing_to_capture_gives_the_same_bits(monkeypatch):
    monkeypatch.undo()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.LayerNorm(256))
    x = torch.randn(300, 64)
    expected = step(model, x)
    for ours, theirs in zip(step(rhgnn.accelerate(model), x), expected, strict=True):
        assert torch.equal(ours, theirs)
