"""Each way to write an aggregation is captured, and gives torch's results and gradients."""

from pathlib import Path

import dhg
import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch_geometric import nn as pyg
from torch_geometric import utils

import rhgnn
from benchmarks.programs import load_programs
from support.capturing import (
    COUNT,
    NUM_E,
    NUM_V,
    WIDTH,
    Program,
    assert_same,
    captured,
    features,
    to_edges,
    to_vertices,
)  # fmt: skip
from support.counting import needs_vectors
from support.oracles import assert_close, random_edges

pytestmark = [pytest.mark.usefixtures("at_any_size"), pytest.mark.filterwarnings("ignore:.*beta")]
FUSED = "gather and scatter by sum"


def spread(index, like):
    return index.view(-1, *[1] * (like.dim() - 1)).expand_as(like)


def zeros(rows=NUM_E):
    return torch.zeros(rows, WIDTH, dtype=torch.float64)


GATHERS = {
    "brackets": lambda x, i: x[i],
    "slice": lambda x, i: x[i, :],
    "ellipsis": lambda x, i: x[..., i, :],
    "int32": lambda x, i: x[i.int()],
    "method": lambda x, i: x.index_select(-2, i),
    "keywords": lambda x, i: torch.index_select(input=x, dim=0, index=i),
    "gather": lambda x, i: x.gather(0, i[:, None].expand(-1, WIDTH)),
    "repeated": lambda x, i: torch.gather(x, 0, i[:, None].repeat(1, WIDTH)),
    "embedding": lambda x, i: F.embedding(i, x),
    "transposed": lambda x, i: x.t().contiguous().t()[i],
    "numpy": lambda x, i: x[torch.from_numpy(i.numpy().copy())],
    "array": lambda x, i: x[i.numpy().copy()],
    "array and slice": lambda x, i: x[i.int().numpy().copy(), :],
    "list": lambda x, i: x[i.tolist()],
    "list of NumPy's integers": lambda x, i: x[list(i.numpy()), ...],
    "take_along_dim": lambda x, i: x.take_along_dim(i[:, None], 0),
    "repeat_interleave": lambda x, i: x.repeat_interleave(i.bincount(minlength=NUM_V), dim=0),
}


@pytest.mark.parametrize("gather", GATHERS.values(), ids=GATHERS)
def test_gathers(gather):
    assert FUSED in captured(assert_same(Program(lambda m, x: to_edges(m, gather(x, m.vertex)))))


def _reduce(how, **options):
    return lambda r, i: zeros().scatter_reduce(0, spread(i, r), r, how, **options)


SCATTERS = {
    "index_add": lambda r, i: torch.index_add(zeros(), 0, i, r),
    "scatter_add_": lambda r, i: zeros().scatter_add_(0, spread(i, r), r),
    "repeated": lambda r, i: zeros().scatter_add(-2, i[:, None].repeat(1, WIDTH), r),
    "index_put_": lambda r, i: zeros().index_put_((i,), r, accumulate=True),
    "onto -inf": lambda r, i: (
        zeros().sub(torch.inf).scatter_reduce_(0, spread(i, r), r, "amax").clamp_min(-9)
    ),
    "onto 99": lambda r, i: zeros().add(99).index_reduce(0, i, r, "amin"),
    "alpha": lambda r, i: zeros().index_add_(0, i, r, alpha=0.3),
    "reduce=add": lambda r, i: zeros().scatter_(0, spread(i, r), r.detach(), reduce="add"),
    "lengths": lambda r, i: torch.segment_reduce(r, "sum", lengths=i.bincount(minlength=NUM_E)),
    "offsets": lambda r, i: torch.segment_reduce(r, "mean", offsets=torch.arange(0, COUNT + 1, 9)),
    "onto ones": lambda r, i: zeros().add(1).index_add_(0, i, r),
    "onto a copy": lambda r, i: zeros().add(1).index_add(0, i, r),
    "twice": lambda r, i: zeros().index_add_(0, i, r).index_add_(0, i.flip(0), r),
    "mean with self": _reduce("mean"),
    "index_reduce_": lambda r, i: zeros().index_reduce_(0, i, r, "mean", include_self=False),
    **{how: _reduce(how, include_self=False) for how in ("mean", "amax", "amin")},
    **{
        f"pyg {how}": lambda r, i, how=how: utils.scatter(r, i, 0, NUM_E, how)
        for how in ("sum", "mean", "max", "min")
    },
}


@pytest.mark.parametrize("scatter", SCATTERS.values(), ids=SCATTERS)
@pytest.mark.parametrize("prepare", [torch.neg, torch.round], ids=["distinct", "with ties"])
def test_scatters(scatter, prepare):
    program = Program(lambda m, x: scatter(((prepare(x) - x).detach() + x)[m.vertex], m.edge))
    assert any(name.startswith("gather and scatter") for name in captured(assert_same(program)))


def _pair(m, x):
    return torch.cat([x[m.vertex], x[:NUM_E].cos()[m.edge]], -1)


MESSAGES = {
    "constant weight": lambda m, x: m.constant.view(-1, 1) * x[m.vertex],
    "divided": lambda m, x: x[m.vertex] / m.by_vertex[m.vertex],
    "learned weight": lambda m, x: x[m.vertex] * m.learned[:, :1] * m.constant[:, None],
    "heads": lambda m, x: (x[m.vertex].view(COUNT, 2, -1) * m.learned.unsqueeze(-1)).flatten(1),
    "in place": lambda m, x: x[m.vertex].add_(1).mul_(m.learned[:, :1]),
    "row and number": lambda m, x: (2 * x[m.vertex] + m.row) * m.row / 3 - 1,
    "numpy numbers": lambda m, x: np.float32(3) * x[m.vertex] / np.sqrt(WIDTH) + np.int64(1),
    "expanded": lambda m, x: m.constant[:, None].expand(-1, WIDTH) * x[m.vertex],
    "mask and count": lambda m, x: x[m.vertex] * (m.edge > 2)[:, None] / (m.edge[:, None] + 1),
    "clone": lambda m, x: x[m.vertex].clone().mul_(2),
    "chunk": lambda m, x: torch.add(*x[m.vertex].chunk(2, 1)),
    "split": lambda m, x: torch.split(x[m.vertex], [3, 5], dim=-1)[1],
    "normalize": lambda m, x: F.normalize(x[m.vertex], dim=1),
    "einsum": lambda m, x: torch.einsum("e,ed->ed", m.learned[:, 0], x[m.vertex]),
    "einsum of heads": lambda m, x: torch.einsum(
        "ehd,hd->eh", x[m.vertex].view(COUNT, 2, -1), m.row.view(2, -1)
    ),
    "heads times a vector": lambda m, x: x[m.vertex].view(COUNT, 2, -1) @ m.row[:4],
    "heads times a matrix": lambda m, x: x[m.vertex].view(COUNT, 2, -1) @ m.square.weight[:4],
    "same index": lambda m, x: (x[m.vertex] * x.sin()[m.vertex]).tanh(),
    "linear": lambda m, x: F.gelu(m.square(x[m.vertex])),
    "matmul": lambda m, x: (x[m.vertex] * m.constant[:, None]) @ m.square.weight,
    "pair": lambda m, x: m.pair(_pair(m, x)),
    "pair scores": lambda m, x: x[m.vertex] * (_pair(m, x) * m.pair.weight[0]).sum(-1, True).tanh(),
    "normalised pair": lambda m, x: m.pair(
        F.layer_norm(_pair(m, x), (2 * WIDTH,), m.pair.weight[0], m.pair.weight[1])
    ),
    "dot products": lambda m, x: (
        x.view(NUM_V, 2, -1)[m.vertex]
        * (x.view(NUM_V, 2, -1)[m.vertex] * x[:NUM_E].view(NUM_E, 2, -1)[m.edge]).sum(-1, True)
    ),
    "from the left": lambda m, x: x[m.vertex] * m.pair.weight[:1].mm(_pair(m, x).t()).t(),
    "heads from the left": lambda m, x: (
        x.view(NUM_V, 2, -1)[m.vertex] * (m.square.weight[:2] @ x[m.vertex].T).t()[..., None]
    ),
    "transposed twice": lambda m, x: x[m.vertex].transpose(0, 1).permute(1, 0),
    "bilinear": lambda m, x: (
        x[m.vertex] * F.bilinear(x[m.vertex], x.cos()[m.edge], m.square.weight[None], m.row[:1])
    ),
    "bilinear heads": lambda m, x: (
        x.view(NUM_V, 2, -1)[m.vertex]
        * torch.bilinear(x[m.vertex], x[:, :4][m.edge], m.square.weight.view(2, -1, 4))[..., None]
    ),
    "slices": lambda m, x: x[m.vertex][:, 1:6][..., None, ::2].squeeze(1),
    "norm": lambda m, x: F.layer_norm(x[m.vertex], (WIDTH,), m.row).softmax(-1),
    "no-ops": lambda m, x: F.dropout(x[m.vertex].double().contiguous().to(x), 0.5, False),
    "softmax": lambda m, x: (
        x.view(NUM_V, 2, -1)[m.vertex] * utils.softmax(x[:, :2][m.vertex], m.edge)[..., None]
    ),
}


@pytest.mark.parametrize("name", MESSAGES)
def test_what_comes_between(name):
    report = assert_same(Program(lambda m, x: to_edges(m, MESSAGES[name](m, x))))
    assert FUSED in captured(report)
    made_real = [entry for entry in report.entries if entry.operation == "gathered rows"]
    assert not made_real or name in ("softmax", "pair scores")


def _batch(x):
    return torch.stack([x, x.sin(), x * x])


def _onto_batch(m, rows, reduce):
    index = m.edge.view(1, -1, 1).expand_as(rows)
    onto = rows.new_zeros(3, NUM_E, WIDTH)
    return onto.scatter_reduce_(1, index, rows, reduce, include_self=False).view(-1, WIDTH)


LAYOUTS = {
    "batch": lambda m, x: _onto_batch(m, _batch(x)[:, m.vertex] * m.learned[:, :1], "sum"),
    "batch by max": lambda m, x: _onto_batch(m, _batch(x)[..., m.vertex, :] / 2, "amax"),
    "a weight for each signal": lambda m, x: _onto_batch(
        m, _batch(m.learned[:, :1]) * _batch(x).index_select(-2, m.vertex), "mean"
    ),
    "pyg batch": lambda m, x: utils.scatter(_batch(x)[:, m.vertex], m.edge, -2, NUM_E, "mean"),
    "columns": lambda m, x: x.new_zeros(WIDTH, NUM_E).index_add_(1, m.edge, x.t()[:, m.vertex]),
    "table": lambda m, x: x[m.vertex.view(-1, 5)].mean(1),
    "weighted table": lambda m, x: (x[m.vertex.view(-1, 5)] * m.learned[:, 0].view(-1, 5, 1)).sum(
        1
    ),
    "embedded table": lambda m, x: F.embedding(m.vertex.view(-1, 5), x).sum(1),
    "weighted places": lambda m, x: (x[m.vertex.view(-1, 5)] * m.row[:5, None]).sum(dim=-2),
    "table of a batch": lambda m, x: _batch(x)[:, m.vertex.view(-1, 5)].sum(2),
    "rows as a table": lambda m, x: x[m.vertex].view(-1, 5, WIDTH).mean(1),
    "and the table": lambda m, x: ((table := x[m.vertex.view(-1, 5)]).sum(1).exp(), table),
}


@pytest.mark.parametrize("body", LAYOUTS.values(), ids=LAYOUTS)
def test_other_layouts(body):
    report = assert_same(Program(body))
    assert any(name.startswith("gather and scatter") for name in captured(report))
    assert "gathered rows" not in {entry.operation for entry in report.entries}


KEYS = {
    "negative": lambda i: (i - NUM_V).tolist(),
    "a mask": lambda i: [True] * NUM_V,
    "a long mask": lambda i: (None, ..., np.arange(WIDTH) > 2),
    "a bool among them": lambda i: [*i.tolist(), True],
    "a table": lambda i: i.view(-1, 5).numpy(),
    "nested": lambda i: i.view(-1, 2).tolist(),
    "two lists": lambda i: (i.tolist(), (i % WIDTH).tolist()),
    "every other": lambda i: i.numpy()[::2],
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_other_keys_mean_what_they_do_to_torch(key):
    assert_same(Program(lambda m, x: x[key(m.vertex)]))


@pytest.mark.parametrize("columns", [0, slice(1)])
def test_one_number_for_each_incidence(columns):
    assert_same(Program(lambda m, x: (x[:, columns] * 1)[m.vertex].mul_(2)))


def test_long_keys_are_captured_and_leave_torchs_tensors_as_they_are():
    assert FUSED in captured(assert_same(Program(lambda m, x: to_edges(m, x[m.vertex.tolist()]))))
    with pytest.raises(IndexError, match="out of bounds"):
        rhgnn.accelerate(Program(lambda _, x: x[[NUM_V] * 2000]))(features())
    assert torch.tensor([[*torch.arange(2)]]).tolist() == [[0, 1]]


def test_a_bilinear_map_of_any_rows():
    program = Program(lambda m, x: m.score(x, x[:, :3].sin()))
    program.score = torch.nn.Bilinear(WIDTH, 3, 5).double()
    assert "bilinear map" in captured(assert_same(program))


@pytest.mark.parametrize("as_tuple", [False, True])
def test_the_entries_of_a_dense_matrix(as_tuple):
    def body(m, x):
        found = m.adjacency.nonzero(as_tuple=as_tuple)
        return [each.double() for each in found] if as_tuple else found.double()

    def edit(m):
        m.adjacency.numpy()[int(m.adjacency.sum()) % 50, 3] += 1

    program = Program(body)
    program.adjacency = (torch.rand(50, 40) < 0.05).double()
    report = assert_same(program, steps=4, between=edit)
    assert "search for the entries of a matrix" in captured(report)


def test_projections_of_a_batch():
    def body(m, x):
        batch = _batch(to_edges(m, x[m.vertex]))
        return m.square(batch).add_(1), batch @ m.square.weight

    entries = assert_same(Program(body), steps=3).entries
    assert sum(entry.calls for entry in entries if entry.operation == "projection") == 6


def test_products_of_two_activations():
    def body(m, x):
        members = to_edges(m, x[m.vertex]).tanh()
        soft = x @ members.t()
        return soft @ (soft.T @ x)

    report = assert_same(Program(body))
    assert sum(e.calls for e in report.entries if e.operation == "projection") >= 9


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_layer_norm_of_mostly_zeros(offset):
    program = Program(lambda m, _: m.wide(m.norm(m.words)))
    program.norm, program.wide = torch.nn.LayerNorm(64), torch.nn.Linear(64, 5)
    program.words = (torch.rand(300, 64) < 0.05) * torch.rand(300, 64).double()
    program.words[7] += offset
    torch.nn.init.normal_(program.norm.weight), torch.nn.init.normal_(program.norm.bias)
    found = captured(assert_same(program.double()))
    assert ("norm and projection of mostly zeros" in found) == (offset == 0)


def test_two_hops_and_all_around_them_are_one_op():
    def body(m, x):
        means = to_edges(m, (x * m.by_vertex)[m.vertex]) / m.by_edge
        return (0.5 * to_vertices(m, means[m.edge]) * m.by_vertex + m.row + x).relu()

    model = rhgnn.accelerate(Program(body))
    assert_same(Program(body))
    for _ in range(3):
        y = model(features().requires_grad_())
    behind = [node.name() for node, _ in y.grad_fn.next_functions if node is not None]
    assert "Propagate" in y.grad_fn.name()
    assert not [name for name in behind if "Mul" in name or "Rhgnn" in name]


def test_a_sum_of_hops_and_all_around_it():
    def body(m, x):
        rows = m.pair(torch.cat([x[m.vertex], to_edges(m, x[m.vertex])[m.edge]], 1))
        first = (to_vertices(m, rows) / m.by_vertex + x).relu()
        rows = m.pair(torch.cat([first[m.vertex], x[m.edge]], 1))
        return to_edges(m, (to_vertices(m, rows) * 2)[m.vertex]) + m.row

    assert FUSED in captured(assert_same(Program(body)))


@needs_vectors
def test_elu_has_torchs_digits(dtype=torch.float32):
    sizes = torch.logspace(-30, 3, 400, dtype=dtype)
    x = torch.cat([sizes, -sizes, torch.tensor([0, torch.inf, -torch.inf, torch.nan])]).view(-1, 4)
    program = Program(lambda m, y: (to_edges(m, y[m.vertex]), F.elu(x), F.elu(y)), dtype=dtype)
    assert "ELU" in captured(assert_same(program, features(dtype=dtype), tolerance=1e-5))
    ours = rhgnn.accelerate(program)(features(dtype=dtype))[1]
    torch.testing.assert_close(
        ours, F.elu(x), rtol=4 * torch.finfo(dtype).eps, atol=0, equal_nan=True
    )


def _operator(m):
    return m.incidence().to_dense().repeat(30, 1) * (torch.arange(30 * NUM_V) % 9 == 0)[:, None]


PRODUCTS = {
    "coo": lambda m, x: torch.sparse.mm(m.incidence(), torch.sparse.mm(m.incidence().t(), x)),
    "spmm": lambda m, x: torch.spmm(m.incidence().coalesce(), x[:NUM_E]) + m.row,
    "csr": lambda m, x: m.incidence().to_sparse_csr() @ x[:NUM_E],
    "dense": lambda m, x: _operator(m).matmul(x[:NUM_E]),
    "einsum": lambda m, x: torch.einsum("ev,ed->vd", _operator(m).t(), x[:NUM_E]),
    "made dense": lambda m, x: (
        m.incidence().to_dense().mm(x[:NUM_E]) * m.incidence().to_dense().sum(1, keepdim=True)
    ),
    "attention": lambda m, x: torch.sparse.mm(m.incidence(m.learned[:, 0]), x[:NUM_E]),
    "learned": lambda m, x: m.incidence(m.learned[:, 0].exp()) @ x[:NUM_E],
    "learned and coalesced": lambda m, x: torch.spmm(
        m.incidence(m.learned[:, 0].exp()).coalesce(), x[:NUM_E]
    ),
}


@pytest.mark.parametrize("body", PRODUCTS.values(), ids=PRODUCTS)
def test_products(body):
    assert any(name.startswith("product") for name in captured(assert_same(Program(body))))


class Hop(pyg.MessagePassing):
    def forward(self, x, index, weight):
        return self.propagate(index, x=x, weight=weight, size=(NUM_V, NUM_E))

    def message(self, x_j, weight):
        return weight.view(-1, 1) * x_j


@pytest.mark.parametrize("aggr", ["add", "mean"])
def test_message_passing(aggr):
    program = Program(lambda m, x: m.hop(x, torch.stack([m.vertex, m.edge]), m.learned[:, 1]))
    program.hop = Hop(aggr=aggr)
    assert FUSED in captured(assert_same(program))


METHODS = {
    "smoothing_with_HGNN": lambda hg, x: hg.smoothing_with_HGNN(x).relu(),
    "v2e": lambda hg, x: hg.v2v(x, "sum", e2v_aggr="mean"),
    "e2v": lambda hg, x: hg.e2v(hg.v2e(X=x), aggr="sum") + x,
    "e2v_aggregation": lambda hg, x: hg.e2v_aggregation(hg.v2e_aggregation(x).tanh()),
}


@pytest.mark.parametrize("package", [dhg, rhgnn])
@pytest.mark.parametrize("name", METHODS)
def test_methods_of_a_hypergraph(name, package):
    hg = package.Hypergraph(NUM_V, *random_edges(2, NUM_V, NUM_E))
    program = Program(lambda m, x: METHODS[name](hg, m.square(x)), dtype=torch.float32)

    def grow(_):
        hg.add_hyperedges([[0, hg.num_e]])

    found = captured(assert_same(program, features(dtype=torch.float32), 3, 1e-5, grow))
    assert f"Hypergraph.{name}" in found or (package is rhgnn and "Hypergraph.v2v" in found)


def test_dhg_keeps_its_own_weighted_mean():
    hg = dhg.Hypergraph(NUM_V, *random_edges(2, NUM_V, NUM_E))
    weights = torch.linspace(1, 2, len(hg.v2e_src))
    program = Program(lambda m, x: hg.v2e(x, "mean", weights), dtype=torch.float32)
    report = assert_same(program, features(dtype=torch.float32), tolerance=1e-5)
    assert "Hypergraph.v2e" not in captured(report)


def test_dropout_of_mostly_zeros_is_one_mask_wherever_it_is_used():
    def body(m, x):
        kept = F.dropout(x, 0.25)
        return kept @ m.wide, kept

    torch.manual_seed(0)
    program, x = Program(body), (torch.rand(300, 64) < 0.05).double()
    program.wide = torch.nn.Parameter(torch.randn(64, WIDTH).double())
    with rhgnn.profile() as report:
        y, kept = rhgnn.accelerate(program)(x)
    assert captured(report) == {"dropout", "projection of mostly zeros"}
    assert_close(y, kept @ program.wide, 1e-12)
    assert_close(
        torch.autograd.grad(y.sum(), program.wide)[0], kept.t() @ torch.ones_like(y), 1e-12
    )
    assert set(kept[x != 0].tolist()) == {0, 4 / 3} and not kept[x == 0].any()
    assert 0.2 < (kept[x != 0] == 0).double().mean() < 0.3


@pytest.mark.parametrize("inplace", [False, True])
def test_fused_dropout_is_torchs_with_another_mask(inplace):
    def body(m, x, drop):
        return drop(F.relu(to_vertices(m, x[m.vertex.flip(0)]) + (m.row + 9), inplace))

    model = rhgnn.accelerate(Program(lambda m, x: body(m, x, torch.nn.Dropout(0.5, inplace))))
    x, masks = features().div(9).requires_grad_(), []
    for seed in (0, 1, 1):
        torch.manual_seed(seed)
        y = model(x)
        masks.append(y != 0)
        expected = body(model, x, lambda h: h * masks[-1] * 2)
        assert_close(y, expected, 1e-12)
        grads = [torch.autograd.grad(result.square().sum(), x)[0] for result in (y, expected)]
        assert_close(*grads, 1e-12)
    assert not torch.equal(masks[0], masks[1]) and torch.equal(masks[1], masks[2])
    assert 0.35 < masks[0].double().mean() < 0.65


IDIOMS = Path(__file__).resolve().parents[4] / "shared" / "idioms.py"


@pytest.mark.skipif(not IDIOMS.exists(), reason="../shared/idioms.py is absent")
def test_published_idioms():
    idioms = vars(load_programs(IDIOMS))
    torch.manual_seed(0)
    pairs = torch.stack([torch.randint(280, (700,)), torch.arange(700) % 200]).unique(dim=1)
    x = (torch.rand(300, 64) < 0.05).float()
    problem = idioms["Problem"](x, *pairs[:, torch.randperm(pairs.shape[1])], 5)
    for name, build in idioms["IDIOMS"].items():
        model = build(problem)
        program = Program(lambda m, _: m.model(*m.model.inputs), dtype=torch.float32)
        program.model = model
        found = captured(assert_same(program, x, 12, 1e-4))
        assert any(word in " ".join(found) for word in ("scatter", "product", "Hypergraph")), name
