"""What capture hands the program behaves as the tensor that torch would have given."""

import copy
import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import dhg
import numpy as np
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.utils import swap_tensors
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch_geometric import EdgeIndex

import rhgnn
from rhgnn._capture.session import local
from rhgnn._native import buffers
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
)
from support.oracles import assert_close, random_edges

pytestmark = [pytest.mark.usefixtures("at_any_size"), pytest.mark.filterwarnings("ignore:rhgnn")]


class Tagged(torch.Tensor):
    pass


def _as_data(m, x):
    holder = torch.empty(0, dtype=x.dtype)
    holder.data = x[m.vertex]
    return holder * x.sum()


def _as_grad(m, x):
    holder = x.new_ones(COUNT, WIDTH)
    holder.grad = x.detach()[m.vertex]
    return holder.grad * x.sum()


def _with_attributes(m, x):
    rows = x[m.vertex]
    rows.node, rows.factor = "mine", 3
    rows *= 2
    rows.cumsum(0)
    return to_edges(m, rows) * rows.factor * len(rows.node)


def _edited_through_a_subclass(m, x):
    source = x.detach().clone()
    alias = source.as_subclass(Tagged)
    rows = source[m.vertex]
    alias.add_(1)
    return to_edges(m, rows) * x.sum()


def _edited_bound(m, x):
    bound = torch.tensor(3)
    rows = x[m.vertex][:, :bound]
    bound += 2
    return to_edges(m, rows)


def _edited_weights(m, x):
    array = m.constant.numpy().copy()
    rows = x.detach()[m.vertex] * torch.from_numpy(array)[:, None]
    array += 1
    return rows


def _after_a_transpose(m, x):
    first = to_edges(m, x[m.vertex])  # so that scalings are lazy from here on
    scaled = x.t().contiguous().t() * m.by_vertex
    return first, scaled.contiguous().view(-1)


def _forward_ad(m, x):
    return torch.func.jvp(torch.sin, (x.detach()[m.vertex],), (x.detach()[m.edge],))[1] * x.sum()


def _edited_after_its_transpose(m, x):
    matrix = m.incidence().coalesce().clone()
    y = matrix.t() @ x.detach()
    matrix.mul_(2)
    return y


def _permuted(m, x):
    return x.view(NUM_V, 2, 4).transpose(1, 2)[m.vertex].transpose(1, 2).view(COUNT, WIDTH)


def _edited_through_a_constructor(m, x):
    total = x.new_zeros(NUM_E, WIDTH)
    alias = torch.DoubleTensor(total)
    total.index_add_(0, m.edge, x[m.vertex])
    return alias * m.row


def _edited_through_dlpack(m, x):
    source = x.detach().clone()
    alias = torch.from_dlpack(source)
    rows = source[m.vertex]
    alias.add_(1)
    return rows * m.row


def _edited_through_numpys_dlpack(m, x):
    source = x.detach().clone()
    array = np.from_dlpack(source)
    rows = source[m.vertex]
    if array.flags.writeable:  # it is not with torch 2.8
        array += 1
    return rows * m.row


def _as_parameter(m, x):
    assert type(nn.Parameter(x.new_zeros(NUM_E, WIDTH))) is nn.Parameter
    return x


def _in_a_selective_checkpoint(m, x):
    contexts = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    rows = x[m.vertex] @ m.square.weight
    work = lambda rows: (rows.sin() @ m.square.weight).sin()  # noqa: E731
    return checkpoint(work, rows, use_reentrant=False, context_fn=contexts)


def _swapped(m, x):
    first, second = x.detach().clone(), x.detach().clone()
    rows = first[m.vertex], second[m.vertex]
    swap_tensors(first, first * 2)
    second.set_(second * 3)
    return rows


def _accumulated(m, x):
    leaf = x.detach().requires_grad_()
    leaf.cos().sum().backward()
    rows = leaf.grad[m.vertex]
    torch.autograd.backward(leaf.sum())
    return rows


def _edited_indices(m, x):
    matrix = m.incidence().coalesce().to_sparse_csr()
    y = matrix @ x.detach()[:NUM_E]
    matrix.col_indices().zero_()
    return y


def _edited_between_a_sum_and_a_second_use(m, x):
    shift, rows = m.row * 1, x[m.vertex]
    y = to_edges(m, (rows + shift).tanh()).sin()
    shift += 1
    return y, rows


def _many_zeros(m, x):
    first, rows = to_edges(m, x[m.vertex]), [x.new_zeros(2, WIDTH) for _ in range(300)]
    assert len(getattr(local.session, "held", list)()) <= 128
    return first, torch.cat([row.add_(x[i % NUM_V]) for i, row in enumerate(rows)])


def _read_by_threads(m, x):
    y = to_edges(m, x[m.vertex])
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(lambda k: (y * k).sin(), range(6)))


PROGRAMS = [
    _as_data, _as_grad, _with_attributes, _edited_through_a_subclass, _edited_bound,
    _edited_weights, _after_a_transpose, _forward_ad, _edited_after_its_transpose, _permuted,
    _many_zeros, _read_by_threads, _edited_through_a_constructor, _edited_through_dlpack, _swapped,
    _edited_through_numpys_dlpack, _as_parameter, _in_a_selective_checkpoint,
    _accumulated, _edited_indices, _edited_between_a_sum_and_a_second_use,
    lambda m, x: F.elu(to_edges(m, x[m.vertex]), inplace=True),
    lambda m, x: torch.reshape(to_edges(m, x[m.vertex]), shape=(NUM_E, 2, 4)),
    lambda m, x: torch.chunk(x=x[m.vertex], chunks=2),
    lambda m, x: x[m.vertex].view(size=(COUNT, 2, 4)),
    lambda m, x: to_edges(m, (x.exp()[m.vertex] + x.tanh()[m.vertex.flip(0)] / 99) / 0).detach(),
    lambda m, x: torch.zeros_like(m.incidence().to_dense().t()).t().view(-1),
    lambda m, x: (y := torch.einsum("ve,vc->ce", m.incidence().to_dense(), x)) * y.stride(0),
    lambda m, x: x[m.vertex].as_subclass(Tagged).sin().as_subclass(torch.Tensor),
    lambda m, x: torch.vmap(torch.sin)(x[m.vertex]),
    lambda m, x: torch.func.grad(lambda rows: rows.sin().sum())(x[m.vertex]),
]  # fmt: skip


@pytest.mark.parametrize("body", PROGRAMS)
def test_uses_of_a_lazy_tensor(body):
    assert_same(Program(body))


def _extreme(m, x):
    onto, index = x.new_zeros(NUM_E, WIDTH), m.edge[:, None].expand(-1, WIDTH)
    return onto.scatter_reduce(0, index, x[m.vertex], "amax", include_self=False)


RESULTS = {
    "dropout": lambda m, x: F.dropout(x.view(NUM_V, 2, -1)),
    "lazy dropout": lambda m, x: F.dropout(to_edges(m, x[m.vertex]).tanh().relu()),
    "max": _extreme,
    "heads": lambda m, x: to_edges(m, x.view(NUM_V, 2, -1)[m.vertex] * m.learned[..., None]),
    "three dimensions": lambda m, x: to_edges(m, x.view(NUM_V, 2, -1)[m.vertex]),
    "dots": lambda m, x: (x[m.vertex] * x[:NUM_E][m.edge]).sum(1),
}


@pytest.mark.parametrize("body", RESULTS.values(), ids=RESULTS)
def test_a_result_is_no_view(body):
    model = rhgnn.accelerate(Program(body))
    for _ in range(3):
        assert not model(features().requires_grad_()).detach_().requires_grad
        with torch.no_grad():
            y = model(features())
        (y.mul_(model.row[0])).sum().backward()


DIFFERENCES = {
    "minus": lambda m, a, b: a[m.vertex] - b[m.edge],
    "negated": lambda m, a, b: -a[m.vertex] + b[m.edge],
    "scaled": lambda m, a, b: (a[m.vertex] * -1 + b[m.edge]) * 3,
    "negative from the start": lambda m, a, b: m.square((-a)[m.vertex] + b[m.edge]),
    "in place": lambda m, a, b: a[m.vertex].neg().add_(b[m.edge].cumsum(1)[:, :1]),
}


@pytest.mark.parametrize("difference", DIFFERENCES.values(), ids=DIFFERENCES)
def test_a_difference_keeps_its_digits(difference):
    program = Program(lambda m, x: to_edges(m, difference(m, x, x.flip(0))), dtype=torch.float32)
    assert_same(program, features(dtype=torch.float32) + 1e4, tolerance=1e-5)


@pytest.mark.parametrize("divisor", [0.0, 1e-39, 1e-22])
def test_a_tiny_divisor(divisor):
    def body(m, x):
        rows = (x * 1e-40)[m.vertex] + (x * -1e-41)[m.edge]
        return to_edges(m, rows / (m.learned[:, :1] * divisor)).detach(), x

    assert_same(Program(body, dtype=torch.float32), features(dtype=torch.float32), tolerance=1e-4)


def test_torchs_profiler_may_record_shapes():
    def body(m, x):
        rows = x[m.vertex] * m.learned[:, :1]
        y = to_vertices(m, to_edges(m, rows).relu()[m.edge]) * m.by_vertex
        return y.sin(), F.dropout(y.relu(), 0.0), x[m.vertex].tanh()

    expected, model = step(Program(body), features()), rhgnn.accelerate(Program(body))
    with torch.profiler.profile(record_shapes=True):
        for _ in range(3):
            for ours, theirs in zip(step(model, features()), expected, strict=True):
                assert_close(ours, theirs, 1e-10)


def test_make_fx_traces_it():
    model = rhgnn.accelerate(Program(lambda m, x: to_edges(m, m.square(x)[m.vertex]).relu()))
    assert_close(make_fx(model)(features())(features(1)), model(features(1)), 1e-12)


def test_it_is_exported_with_dynamic_sizes():
    model = rhgnn.accelerate(Program(lambda m, x: m.square(x)[m.vertex % x.shape[0]].relu()))
    shapes = [{0: torch.export.Dim.AUTO}]
    exported = torch.export.export(model, (features(),), dynamic_shapes=shapes, strict=False)
    assert_close(exported.module()(features(1)[5:]), model(features(1)[5:]), 1e-12)


def test_a_transformer_keeps_its_own_fast_path():
    program = Program(lambda m, x: m.encoder(to_edges(m, x[m.vertex])[None], None, m.padding))
    program.encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(WIDTH, 2, 16, batch_first=True), 1
    )
    program.padding = torch.arange(NUM_E)[None] > 7
    with torch.no_grad():
        expected = program.float().eval()(features().float())
        assert not expected[0, 8:].any()
        assert_close(rhgnn.accelerate(program)(features().float()), expected, 1e-5)


EDITS = {
    "weights": lambda hg: hg.W_e._values().mul_(2),
    "through numpy": lambda hg: hg.H._values().numpy().__imul__(2),
    "through data": lambda hg: hg.W_e._values().data.mul_(2),
    "replaced": lambda hg: hg.cache.update(H_T=hg.H_T * 3),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("is_swapped", [False, True])
def test_edits_of_dhgs_matrices(edit, is_swapped):
    hg = dhg.Hypergraph(NUM_V, *random_edges(2, NUM_V, NUM_E))
    original = dhg.nn.HGNNPConv(WIDTH, 3, is_last=True)
    if not is_swapped:
        original.forward = lambda x, hg: hg.v2v(x, "sum")
    model, x = rhgnn.accelerate(copy.deepcopy(original)), features().float()
    before = original(x, hg)
    with rhgnn.profile() as report:
        assert_close(model(x, hg), before, 1e-5)
    assert all(entry.reason is None for entry in report.entries)
    edit(hg)
    assert not torch.allclose(original(x, hg), before)
    assert_close(model(x, hg), original(x, hg), 1e-5)
    assert "rhgnn." not in str(pickle.dumps(hg.cache))


def _loop(m, x):
    return torch.stack([x[m.vertex[i % COUNT]] * 2 for i in range(300)])


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_loop_of_small_calls_is_left_alone(is_whole):
    def inner(m, x):
        modes.append(torch.overrides.has_torch_function([x]))
        return _loop(m, x)

    modes = []
    program = Program(inner if is_whole else lambda m, x: m.loop(to_vertices(m, x[m.vertex])))
    program.loop = Program(inner)
    report = assert_same(program, steps=3, replay=False)
    assert modes[1::2] == [True, True, False]
    assert any("small calls" in (entry.reason or "") for entry in report.entries)
    assert is_whole or "gather and scatter by sum" in captured(report)


@pytest.mark.parametrize("share", [0.05, 1])
def test_a_nan_feature_that_the_loss_does_not_read_reaches_the_gradient(share):
    program = Program(lambda m, x: (to_edges(m, x[m.vertex]), m.wide(m.words)[:5]))
    program.wide = nn.Linear(64, 64).double()
    program.words = (torch.rand(300, 64) < share) * torch.rand(300, 64).double()
    program.words[299, 3] = torch.nan
    assert step(program, features())[-2].isnan().any()
    assert_same(program)


def _words():
    words = torch.rand(300, 64, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return words * (words < 0.05)


@pytest.mark.parametrize("first", [nn.LayerNorm(64).double(), nn.Dropout(0.25)], ids=str)
def test_features_may_be_edited_once_they_are_read(first):
    def body(m, words):
        hidden = first(words)
        array[:] = array[::-1] + 0
        return m.wide(hidden), hidden

    program, array = Program(body), _words().numpy()
    program.wide = nn.Linear(64, 5).double()
    y, hidden = rhgnn.accelerate(program)(words := torch.from_numpy(array))
    if isinstance(first, nn.Dropout):
        words.zero_()
        assert_close(hidden, _words() * (hidden != 0) / 0.75, 1e-12)
        (grad,) = torch.autograd.grad(y.sum(), program.wide.weight)
        assert_close(grad, hidden.sum(0).expand(5, -1), 1e-12)
    else:
        assert_close(hidden, first(_words()), 1e-12)
    assert hidden.any()
    assert_close(y, program.wide(hidden), 1e-12)


def test_an_earlier_result_that_numpy_shares(monkeypatch):
    def body(m, x):
        rows = x[m.vertex]
        array[:] = 0
        return rows

    monkeypatch.setattr(buffers.POOL, "smallest", 1)
    x = rhgnn.accelerate(Program(lambda m, x: to_vertices(m, x[m.vertex])))(features())
    array, program = x.numpy(), rhgnn.accelerate(Program(body))
    expected = x[program.vertex]
    assert torch.equal(program(x), expected)


def test_pygs_index_classes():
    def body(m, x):
        vertex, edge = EdgeIndex(torch.stack([m.vertex, m.edge]))
        means = to_edges(m, x[m.vertex])
        return x.new_zeros(NUM_V, WIDTH).index_add_(
            0, vertex, means.index_select(0, edge) + x[vertex]
        )

    assert_same(Program(body))


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.parametrize("compile", ["script", "trace"])
def test_torchscript_modules(compile):
    part = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout().eval(), nn.ReLU()).double()
    program = Program(lambda m, x: to_edges(m, m.part(to_vertices(m, x[m.vertex]))[m.vertex]))
    rhgnn.accelerate(nn.Identity())  # scripting must also work once torch has been patched
    program.part = (
        torch.jit.script(part) if compile == "script" else torch.jit.trace(part, features())
    )
    assert "gather and scatter by sum" in captured(assert_same(program))
    assert_close(rhgnn.accelerate(program.part)(features()), part(features()), 1e-12)


def test_an_edit_by_another_thread_is_an_error():
    def body(m, x):
        sums = to_edges(m, x[m.vertex])
        rows = sums[m.edge]
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: sums.mul_(2)).result()
        return rows

    with pytest.raises(RuntimeError, match="another thread"):
        rhgnn.accelerate(Program(body))(features())
