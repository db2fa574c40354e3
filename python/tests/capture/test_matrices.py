"""Products with sparse and mostly-zero matrices, and the constants that programs build of them."""

import copy
import functools
import gc
import random
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import rhgnn
from rhgnn._capture import dots, functions, indices
from rhgnn._capture.session import UNSEEN
from rhgnn._core import sparse
from rhgnn._sparse import cache
from support.capturing import (
    NUM_E,
    NUM_V,
    WIDTH,
    Program,
    assert_same,
    captured,
    features,
    to_edges,
)
from support.oracles import assert_close

pytestmark = [pytest.mark.usefixtures("at_any_size"), pytest.mark.filterwarnings("ignore:.*beta")]
SPARSE, DENSE = "product with a sparse matrix", "product with a dense matrix"
PROJECTION = "projection of mostly zeros"


def program(body):
    """With ``words``, a dense matrix of mostly zeros, and weights to project it by."""
    model = Program(body)
    words = (torch.rand(200, 40) < 0.04) * torch.rand(200, 40).double()
    model.register_buffer("words", words)
    model.register_buffer("tall", words[:, :NUM_V].clone())
    model.weight = nn.Parameter(torch.randn(40, 5).double())
    model.stack = nn.Parameter(torch.randn(3, 40, 5).double())
    return model


def batch(x):
    return torch.stack([x, x.cos(), x.sin()])


def matrices(m):
    return torch.stack([m.incidence() * i for i in (1, 2, 3)])


def diagonal(column):
    return torch.diag(column[:, 0]).to_sparse()


def attention(m):
    return m.incidence(m.learned[:, 0].tanh())


PRODUCTS = {
    "on the right": (SPARSE, lambda m, x: x.t() @ m.incidence()),
    "a vector": (SPARSE, lambda m, x: m.incidence().t() @ x[:, 0]),
    "addmm": (SPARSE, lambda m, x: torch.addmm(m.row, m.incidence().t(), x)),
    "sparse.addmm": (
        SPARSE,
        lambda m, x: torch.sparse.addmm(x, m.incidence(), x[:NUM_E], beta=0.5, alpha=-2),
    ),
    "bmm": (
        SPARSE,
        lambda m, x: torch.bmm(matrices(m), batch(x[:NUM_E])),
    ),
    "learned": (SPARSE, lambda m, x: torch.sparse.mm(attention(m), x[:NUM_E])),
    "learned, transposed": (SPARSE, lambda m, x: torch.sparse.mm(attention(m).t().coalesce(), x)),
    "learned, after a softmax": (
        SPARSE,
        lambda m, x: torch.sparse.mm(torch.sparse.softmax(attention(m), 1), x[:NUM_E]),
    ),
    "a batch": (DENSE, lambda m, x: m.tall @ batch(x)),
    "batches": (DENSE, lambda m, x: m.tall.matmul(batch(x).expand(2, -1, -1, -1))),
    "einsum of a batch": (DENSE, lambda m, x: torch.einsum("nv,bvd->bnd", m.tall, batch(x))),
    "einsum, shuffled": (DENSE, lambda m, x: torch.einsum("vn,bvd->dnb", m.tall.t(), batch(x))),
    "made dense, on the right": (DENSE, lambda m, x: batch(x).mT @ m.incidence().to_dense()),
    "a diagonal": (DENSE, lambda m, x: torch.diag(m.by_vertex[:, 0]) @ x),
    "a sparse diagonal": (
        "product with a diagonal matrix",
        lambda m, x: diagonal(m.by_edge) @ (m.incidence().t() @ diagonal(m.by_vertex).mm(x)),
    ),
    "a permutation": (SPARSE, lambda m, x: torch.eye(NUM_V).roll(1, 0).double().to_sparse() @ x),
    "degrees": (
        "sum of a matrix of mostly zeros",
        lambda m, x: m.tall.sum(1)[:, None] * (m.tall @ x),
    ),
    "heads": (PROJECTION, lambda m, x: m.words @ m.stack),
}  # fmt: skip


@pytest.mark.parametrize(("operation", "body"), PRODUCTS.values(), ids=PRODUCTS)
def test_products(operation, body):
    assert operation in captured(assert_same(program(body)))


@pytest.mark.filterwarnings("ignore:rhgnn found nothing")
@pytest.mark.parametrize("times", [torch.matmul, torch.mm, torch.spmm, torch.sparse.mm])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("by_column", [False, True])
def test_a_product_is_laid_out_as_torchs(times, layout, by_column):
    def body(m, x):
        matrix = m.incidence().coalesce().to_sparse(layout=layout)
        x = x.detach().t().contiguous().t() if by_column else x.detach()
        return times(x.t(), matrix), times(matrix, x[:NUM_E]), times(matrix, x[:NUM_E]).relu() + x

    assert SPARSE in captured(assert_same(Program(body)))


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: torch.mm(m.tall, batch(x)),
        lambda m, x: m.tall @ batch(x[1:]),
        lambda m, x: x @ m.incidence(),
        lambda m, x: torch.addmm(x, m.incidence().t(), x),
        lambda m, x: torch.diag(m.by_edge[:, 0]) @ m.incidence(),
        lambda m, x: torch.diag(m.by_vertex[:, 0].float()) @ m.incidence().to_dense(),
        lambda m, x: m.incidence().to_dense() * m.by_edge,
        lambda m, x: m.words[:, 1:] @ m.stack,
    ],
)
def test_what_torch_refuses_is_refused(body):
    for model in (program(body), rhgnn.accelerate(program(body))):
        with pytest.raises(RuntimeError):
            model(features())


def test_a_matrix_whose_whole_gradient_is_wanted_stays_in_torch():
    matrix, x = program(None).incidence().coalesce().requires_grad_(), features()[:NUM_E]
    model = program(lambda m, x: (matrix @ x, m.incidence() @ x)[0])
    (expected,) = torch.autograd.grad(model(x).sum(), matrix)
    (found,) = torch.autograd.grad(rhgnn.accelerate(model)(x).sum(), matrix)
    assert_close(found.to_dense(), expected.to_dense(), 1e-9)


def test_one_part_of_a_concatenation():
    def body(m, x, key):
        both = torch.cat([x[m.vertex], x.cos()[m.edge], x.sin()[m.edge]], -1)
        return to_edges(m, both[key])

    for key, is_part in {
        (..., (WIDTH, 2 * WIDTH)): True,
        (..., (-WIDTH, None)): True,
        ((None,), (WIDTH,)): True,
        (..., (1, WIDTH + 1)): False,
        (..., (0, WIDTH, 2)): False,
    }.items():
        parts = tuple(part if part is ... else slice(*part) for part in key)
        found = captured(assert_same(Program(functools.partial(body, key=parts))))
        assert ("gather and scatter by sum" in found) == is_part


@pytest.mark.filterwarnings("ignore:rhgnn found nothing")
@pytest.mark.parametrize("extreme", [torch.max, torch.Tensor.min, torch.amax])
def test_the_extremes_of_an_expanded_index(extreme):
    model = rhgnn.accelerate(Program(lambda m, index: extreme(index)))
    index = torch.arange(12).view(3, 1, 4)
    assert model(index.expand(2, 3, 5, 4)) == extreme(index)
    with pytest.raises((RuntimeError, IndexError)):
        model(index.expand(3, 0, 4))


@pytest.mark.filterwarnings("ignore:rhgnn found nothing")
def test_a_small_matrix_that_is_new_at_every_step_stays_in_torch(monkeypatch):
    monkeypatch.setattr(indices, "PAYS_AT_ONCE", 1 << 30)
    model = rhgnn.accelerate(Program(lambda m, x: m.incidence().t() @ x))
    with rhgnn.profile() as report:
        for seed in range(3):
            model.vertex.random_(NUM_V, generator=torch.Generator().manual_seed(900 + seed))
            model(features())
    assert [(e.operation, e.reason, e.calls) for e in report.entries] == [(SPARSE, UNSEEN, 3)]


NEW = {
    "coo": lambda m, x: m.incidence().t() @ x,
    "csr": lambda m, x: m.incidence().to_sparse_csr() @ x[:NUM_E],
    "csc": lambda m, x: m.incidence().to_sparse_csc() @ x[:NUM_E],
    "learned": lambda m, x: m.incidence(m.learned[:, 0].exp()) @ x[:NUM_E],
    "function": lambda m, x: SparseMM.apply(m.incidence().t(), x),
    "gather": lambda m, x: to_edges(m, x[m.vertex] * m.learned[:, :1]).relu(),
    "dots": lambda m, x: (x[m.vertex] * x.sin()[m.edge]).sum(1),
}


@pytest.mark.parametrize("body", NEW.values(), ids=NEW)
def test_nothing_is_kept_of_what_is_new_at_every_step(body, monkeypatch):
    def redraw(m):
        generator = torch.Generator().manual_seed(int(m.vertex.sum()))
        m.vertex.random_(NUM_V, generator=generator), m.edge.random_(NUM_E, generator=generator)

    rhgnn.empty_cache()
    monkeypatch.delattr(cache, "add")
    assert captured(assert_same(Program(body), steps=4, between=redraw, replay=False))


@pytest.mark.parametrize("how", ["held", "hooked", "hooked later", "hooked before coalescing"])
def test_a_learned_matrix_that_is_observed_gets_its_whole_gradient(how):
    def body(m, x):
        m.matrix = matrix = m.incidence(m.learned[:, 0].exp())
        if how in ("hooked", "hooked before coalescing"):
            matrix.register_hook(m.seen.append)
        return (matrix.coalesce() if how.endswith("coalescing") else matrix) @ x[:NUM_E]

    def run(m, x):
        m.seen = []
        loss = m(x).sin().sum()
        if how == "held":
            return torch.autograd.grad(loss, [m.matrix, m.learned])
        if how == "hooked later":
            m.matrix.register_hook(m.seen.append)
        del m.matrix
        return *torch.autograd.grad(loss, m.learned), m.seen[0]

    assert SPARSE in captured(assert_same(Program(body), step=run))


def test_a_matrix_is_remembered_through_a_loop_of_gathers():
    def body(m, x):
        rows = [x[torch.randint(NUM_V, (9,))] for _ in range(70)]
        return m.incidence().t() @ x, torch.cat(rows)

    model = Program(body, seed=77)
    assert SPARSE in captured(assert_same(model, steps=2))


# Constants


class Largest(TorchDispatchMode):
    """The most elements of any dense result."""

    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if type(result) is torch.Tensor and result.layout == torch.strided and all(result.stride()):
            self.size = max(self.size, result.numel())
        return result


def test_an_operator_built_at_every_step_is_never_written_out():
    ids = torch.randint(300, (2, 900), generator=torch.Generator().manual_seed(0))
    ids[:, :300] = torch.arange(300)
    matrix = torch.sparse_coo_tensor(ids, torch.ones(900).double(), check_invariants=False)

    def body(m, x):
        h, x = matrix.to_dense(), x.repeat(14, 1)[:300]
        left = torch.diag(h.sum(1) ** -0.5) @ h @ torch.diag(1 / h.sum(0))
        y = left @ torch.sparse.mm((h / h.sum(1, keepdim=True)).T.to_sparse(), x)
        return y * (torch.diag(h.sum(1)) @ matrix).sum(0)[:, None]

    assert_same(program(body))
    for model, is_small in ((program(body), False), (rhgnn.accelerate(program(body)), True)):
        with Largest() as largest:
            model(features())
        assert (largest.size < 300 * 300) == is_small


def _vector(rng, size):
    """Now and then with a zero or an infinity, which would turn the matrix's zeros into NaNs."""
    vector = torch.rand(size, dtype=torch.float64) + 0.5
    vector[0] = rng.choice([1, 1, 1, 1, 1, -2, 0, torch.inf])
    return vector


def _through_numpy(h):
    h.numpy()[0] += 1
    return h


STEPS = [
    lambda rng, h: h.T,
    lambda rng, h: h.t(),
    lambda rng, h: h.transpose(-1, 0),
    lambda rng, h: h.permute(0, 1),
    lambda rng, h: rng.choice([2, 0.5, 0]) * h,
    lambda rng, h: h / rng.choice([2, 0.5, 0]),
    lambda rng, h: h * _vector(rng, h.shape[1]),
    lambda rng, h: h / _vector(rng, (len(h), 1)),
    lambda rng, h: _vector(rng, (len(h), 1)) / h,
    lambda rng, h: h.mul_(_vector(rng, h.shape[1])),
    lambda rng, h: _through_numpy(h),
    lambda rng, h: torch.diag(_vector(rng, len(h))) @ h,
    lambda rng, h: h.mm(torch.diag_embed(_vector(rng, h.shape[1]))),
    lambda rng, h: torch.diag(_vector(rng, len(h))) @ h.to_sparse(),
    lambda rng, h: h.to_sparse_csr().to_dense(),
]
ENDS = [
    lambda h, x: h,
    lambda h, x: h.contiguous().view(-1),
    lambda h, x: h.sum(0),
    lambda h, x: h.sum(-1, keepdim=True),
    lambda h, x: h @ x[: h.shape[1]],
    lambda h, x: x[: len(h)].t() @ h,
    lambda h, x: h.to_sparse().indices().double(),
]


@pytest.mark.filterwarnings("ignore:rhgnn found nothing")
@pytest.mark.parametrize("seed", range(60))
def test_random_constants(seed):
    def body(m, x):
        rng = random.Random(seed)
        first = m.incidence().to_dense() if seed % 4 else torch.diag(m.by_edge[:, 0])
        if seed % 4 == 1:  # dense from the start, and known for mostly zeros by its product
            first = m.tall[:NUM_V].clone()
            first @ x
        made = [first]
        for _ in range(rng.randint(1, 5)):
            made.append(rng.choice(STEPS)(rng, rng.choice(made[-2:])))
        return [rng.choice(ENDS)(h, x) for h in made]

    assert_same(program(body), steps=1)


# Edits and NaNs


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize("through", ["numpy", "torch"])
def test_values_that_are_edited_after_the_product(layout, through):
    def body(m, x):
        pattern = m.incidence().coalesce()
        array = np.linspace(1, 2, len(pattern.values()))
        values = torch.from_numpy(array) if through == "numpy" else torch.tensor(array)
        matrix = torch.sparse_coo_tensor(pattern.indices(), values, check_invariants=False)
        if layout == "csr":
            rows = matrix.to_sparse_csr()
            matrix = torch.sparse_csr_tensor(
                rows.crow_indices(), rows.col_indices(), values, check_invariants=False
            )
        y = matrix @ x.detach()[: matrix.shape[1]]
        (array if through == "numpy" else values)[:] = 7
        return y

    assert SPARSE in captured(assert_same(program(body)))


class SparseMM(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return torch.mm(a, b)

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        return grad.mm(b.t()) if ctx.needs_input_grad[0] else None, a.t() @ grad


SKIPPING_ZEROS = {
    "dense": lambda m, x, spoil: m.tall @ spoil(x),
    "made dense": lambda m, x, spoil: m.incidence().to_dense().t() @ spoil(x),
    "projection": lambda m, x, spoil: F.linear(m.words, spoil(m.weight).t()),
    "function": lambda m, x, spoil: SparseMM.apply(m.words, spoil(m.weight)),
}


@pytest.mark.filterwarnings("ignore:rhgnn found nothing")
@pytest.mark.parametrize("number", [torch.nan, torch.inf])
@pytest.mark.parametrize("where", ["operand", "gradient"])
@pytest.mark.parametrize("name", SKIPPING_ZEROS)
def test_zeros_spread_what_is_not_finite(name, where, number):
    def spoil(x):
        return x.index_put((torch.tensor(NUM_E - 1), torch.tensor(1)), x.new_tensor(number))

    def run(model):
        x = features().requires_grad_()
        y = model(x)
        grad = spoil(torch.ones_like(y)) if where == "gradient" else torch.ones_like(y)
        return y, *torch.autograd.grad(y, [x, model.weight], grad, materialize_grads=True)

    model = program(
        lambda m, x: SKIPPING_ZEROS[name](m, x, spoil if where == "operand" else torch.clone)
    )
    expected = run(model)
    assert any(tensor.isnan().any() for tensor in expected)
    torch.testing.assert_close(run(rhgnn.accelerate(model)), expected, equal_nan=True)


@pytest.mark.parametrize("name", SKIPPING_ZEROS)
def test_second_gradients(name):
    def run(model):
        inputs = features().requires_grad_(), model.weight
        loss = model(inputs[0]).sin().sum()
        first = torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)
        return torch.autograd.grad(
            sum(g.square().sum() for g in first), inputs, materialize_grads=True
        )

    model = program(lambda m, x: SKIPPING_ZEROS[name](m, x, torch.clone))
    expected = run(model)
    torch.testing.assert_close(run(rhgnn.accelerate(model)), expected)


# Inside an autograd.Function


def _layer(m, x):
    hidden = SparseMM.apply(m.words, m.weight)[:NUM_V] + SparseMM.apply(x, m.weight[:WIDTH])
    return SparseMM.apply(m.incidence(), torch.sparse.mm(m.incidence().t(), hidden)).relu_()


def test_a_function_is_accelerated_both_ways(monkeypatch):
    made, usual = [], functions._in_backward
    monkeypatch.setattr(
        functions, "_in_backward", lambda *args: made.append(y := usual(*args)) or y
    )
    assert {SPARSE, PROJECTION} <= captured(assert_same(program(_layer), steps=4))
    assert [tuple(y.shape) for y in made if y is not None][-6:] == [(NUM_E, 5), (40, 5)] * 3


GRADIENTS_OF_VALUES = {
    "gathers": lambda grad, x, rows, columns: (grad[rows] * x[columns]).sum(1),
    "flattened": lambda grad, x, rows, columns: grad.mm(x.t()).view(-1)[rows * len(x) + columns],
    "picked": lambda grad, x, rows, columns: (grad @ x.t())[rows, columns],
    "from the end": lambda grad, x, rows, columns: (grad @ x.t())[rows - len(grad), columns],
    "edited": lambda grad, x, rows, columns: (grad @ x.t()).mul_(2).flatten()[rows] / 2,
}


@pytest.mark.parametrize("name", GRADIENTS_OF_VALUES)
def test_a_function_that_learns_its_values(name, monkeypatch):
    class Times(torch.autograd.Function):
        @staticmethod
        def forward(ctx, ids, values, x):
            matrix = torch.sparse_coo_tensor(ids, values, (NUM_V, NUM_V), check_invariants=False)
            ctx.save_for_backward(ids, matrix, x)
            return matrix @ x

        @staticmethod
        def backward(ctx, grad):
            ids, matrix, x = ctx.saved_tensors
            return None, GRADIENTS_OF_VALUES[name](grad, x, *ids), matrix.t() @ grad

    def body(m, x):
        return Times.apply(torch.stack([m.vertex, m.edge]), m.learned[:, 0].exp(), x[:, :2] * 1)

    made, module = [], dots if name == "gathers" else functions
    monkeypatch.setattr(module, "dots", lambda *args: made.append(args) or sparse.dots(*args))
    assert SPARSE in captured(assert_same(Program(body), steps=3))
    assert len(made) == (0 if name in ("from the end", "edited") else 3)


@pytest.mark.parametrize("later", ["dropped", "returned", "given"])
def test_skipped_rows_stay_lazy_past_a_function_that_is_not_given_them(later):
    def body(m, x):
        columns = torch.cat([x[m.vertex], x[m.edge]], 1).t()
        scores = m.pair.weight.mm(columns).t()
        y = SparseMM.apply(m.incidence().t(), x)
        m.kinds.append(type(columns))
        if later == "given":
            return SparseMM.apply(x.new_ones(2, 2 * WIDTH), columns), scores
        return (y, scores, columns) if later == "returned" else (y, scores)

    model = program(body)
    model.kinds = []
    assert_same(model)
    ours = rhgnn.accelerate(model)
    for _ in range(2):
        ours(features().requires_grad_())
    assert model.kinds[-1] is not torch.Tensor


class WithoutContext(SparseMM):
    @staticmethod
    def forward(a, b):
        return a @ b

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)


class Decorated(SparseMM):
    forward = staticmethod(torch.amp.custom_fwd(SparseMM.forward, device_type="cpu"))


@pytest.mark.parametrize("function", [WithoutContext, Decorated])
def test_other_ways_to_write_a_function(function):
    model = program(lambda m, x: function.apply(m.incidence().t(), x))
    assert SPARSE in captured(assert_same(model))


@pytest.mark.filterwarnings("ignore:rhgnn found nothing")
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_function_in_a_checkpoint(reentrant):
    model = program(lambda m, x: checkpoint(_layer, m, x, use_reentrant=reentrant) + m.row[:5])
    ours = rhgnn.accelerate(copy.deepcopy(model))
    for each in (model, ours) * 2:
        each(features().requires_grad_()).sum().backward()
    assert_close(ours.weight.grad, model.weight.grad, 1e-9)


def test_a_failing_backward_pass_leaves_nothing_behind():
    class Failing(SparseMM):
        @staticmethod
        def backward(ctx, grad):
            raise KeyError

    model = rhgnn.accelerate(program(lambda m, x: Failing.apply(m.incidence().t(), x)))
    y = model(features().requires_grad_())
    with pytest.raises(KeyError):
        y.sum().backward()
    assert not torch.overrides.has_torch_function((y,))
    gc.disable()
    try:
        context = weakref.ref(model(features().requires_grad_()).grad_fn)
        assert context() is None
    finally:
        gc.enable()
