"""Planned products with constant matrices against dense float64, and what is kept for them."""

import json
import multiprocessing
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import rhgnn
from rhgnn._core import sparse
from rhgnn._core.epilogue import activated
from rhgnn._core.sparse import Factor, factor_of, pairs_of, product
from rhgnn._native.graph import Graph
from rhgnn._sparse import cache, maps
from support.oracles import with_gradients
from support.pairs import baked, dense, pattern, problem

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS. tensor support|invariant checks)")


@pytest.fixture(autouse=True)
def fresh():
    rhgnn.empty_cache()
    torch.manual_seed(0)


def described(factors, scales):
    with rhgnn.config("plain"):
        graph = baked(factors, scales).graph()
    code = maps.PRODUCT | (maps.BOTH if len(factors) == 2 else maps.TO_VERTICES)
    text = graph.owner.ask("describe", None, 1, graph.value, code | maps.STRATEGIES["auto"])
    return json.loads(graph.owner.take_text(text))


@pytest.mark.parametrize("hops", ["one", "back", "square", "other"])
@pytest.mark.parametrize("kind", ["ones", "free", "separable", "few"])
@pytest.mark.parametrize("shape", ["random", "blocks", "small"])
def test_equals_the_dense_product(shape, kind, hops):
    factors, scales, whole = problem(shape, kind, hops)
    x = torch.randn(60, 9).double() / 8
    expected = with_gradients(lambda x: whole @ x, x)
    for strategy in ("plain", "shared", "auto", "auto"):
        with rhgnn.config(strategy):
            anew = [scale.clone() for scale in scales]
            assert_close(with_gradients(lambda x, s=anew: product(x, factors, s), x), expected)
    x[7, 2] = torch.nan
    assert torch.equal(product(x, factors, scales)[:, 2].isnan(), whole[:, 7] != 0)


@pytest.mark.parametrize(
    ("shape", "kind", "hops"),
    [("blocks", "separable", "back"), ("blocks", "separable", "one"), ("blocks", "few", "one"),
     ("blocks", "ones", "other"), ("small", "free", "back"), ("small", "free", "other")],
)  # fmt: skip
def test_plans_save_loads(shape, kind, hops):
    factors, scales, _ = problem(shape, kind, hops)
    assert described(factors, scales)["loads"] < 0.8 * sum(f.pairs.count for f in factors)


@pytest.mark.parametrize("hops", ["one", "back", "other"])
def test_epilogue_planned_or_not(hops):
    factors, scales, whole = problem("random", "free", hops)
    inputs = [torch.randn(*shape).double() for shape in ((60, 20), (20,), (len(whole), 20))]
    ending = {"relu": True, "rate": 0.4, "seed": torch.tensor(5)}

    def ours(x, bias, residual):
        return product(x, factors, scales, bias=bias, residual=residual, **ending)

    expected = with_gradients(lambda x, b, r: activated(whole @ x + b + r, **ending), *inputs)
    assert_close(with_gradients(ours, *inputs), expected)
    checkpointed = with_gradients(lambda *a: checkpoint(ours, *a, use_reentrant=False), *inputs)
    assert_close(checkpointed, expected)
    with torch.profiler.profile():  # through the dispatcher
        assert_close(with_gradients(ours, *inputs), expected)


def test_changing_numbers_stop_being_planned_and_constant_ones_still_are():
    source, target = pattern("random", 60, 90)
    pairs, x, values = pairs_of(source, target, 60, 90), torch.randn(60, 3), torch.randn(400)
    for _ in range(8):
        values.numpy()[-1] += 1
        expected = dense(source, target, values, 60, 90).float() @ x
        assert_close(product(x, [Factor(pairs, values)]), expected)
    for _ in range(40):
        changing = baked([Factor(pairs, torch.randn(400))], [None, None])
        constant = baked([Factor(pairs, values)], [None, None])
    assert changing is None
    assert constant is not None


def test_an_infinite_scale_spoils_an_empty_row_as_in_torch():
    pairs = pairs_of(torch.tensor([0]), torch.tensor([0]), 1, 2)
    for _ in range(3):
        y = product(torch.ones(1, 1), [Factor(pairs)], [None, torch.tensor([2, torch.inf])])
        assert_close(y, torch.tensor([[2], [torch.nan]]), equal_nan=True)


def uncoalesced(matrix):
    ids, values = matrix.nonzero().t().flip(1), matrix[matrix != 0].flip(0)
    return torch.sparse_coo_tensor(ids.repeat(1, 2), values.repeat(2) / 2, matrix.shape)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "convert",
    [torch.Tensor.to_sparse, uncoalesced, torch.Tensor.to_sparse_csr, torch.Tensor.to_sparse_csc,
     torch.clone, lambda m: m.t().contiguous().t()],
)  # fmt: skip
def test_matrices_are_read_and_edits_seen(convert, dtype):
    matrix = convert((torch.randn(70, 90) * (torch.rand(70, 90) < 0.1)).to(dtype))
    for _ in range(2):
        for m in (matrix, matrix.t()):
            x = torch.randn(m.shape[1], 4, dtype=dtype)
            assert_close(product(x, [factor_of(m)]), m.to_dense() @ x)
        assert factor_of(matrix).pairs.graph() is factor_of(matrix.t()).pairs.t().graph()
        stored = matrix if matrix.layout == torch.strided else factor_of(matrix).values
        stored.numpy()[-1] += 1


def test_one_edit_anywhere_in_a_dense_matrix_is_seen():
    matrix, x = torch.eye(300)[:, :299].contiguous(), torch.randn(299, 2)
    for row, column, value in [(0, 0, 1), (299, 298, 3), (150, 150, 0), (151, 151, 2), (0, 7, -1)]:
        matrix.numpy()[row, column] = value
        assert_close(product(x, [factor_of(matrix)]), matrix @ x)


def test_what_would_not_pay_is_left():
    eye = torch.eye(40)
    for matrix in (eye + 1, eye.half(), eye[::2, ::2], eye[None], eye[:0], eye.to_sparse(1)):
        assert factor_of(matrix) is None


def test_pairs_are_found_by_contents():
    index = torch.stack(pattern("random", 60, 90))
    pairs = pairs_of(*index, 60, 90)
    assert (pairs.num_v, pairs.num_e, pairs.count) == (60, 90, 400)
    assert pairs_of(*index.flip(0), 90, 60).t().graph() is pairs.graph()
    assert pairs_of(*index.t().contiguous().int().t(), 60, 90) is pairs
    assert pairs_of(*index, 61, 90) is not pairs
    index.numpy()[0, -1] = 59
    assert pairs_of(*index, 60, 90) is not pairs


@pytest.mark.parametrize("attention", [False, True])
def test_one_index_makes_one_graph_for_the_layer_and_for_aggregate(monkeypatch, attention):
    made, usual = [], Graph.__init__
    monkeypatch.setattr(Graph, "__init__", lambda *args: made.append(args[2]) or usual(*args))
    index, x = torch.stack(pattern("small", 60, 90)), torch.randn(60, 4)
    layer = rhgnn.nn.HypergraphConv(4, 4, attention)
    for _ in range(3):
        y = rhgnn.aggregate(layer(x, index, None, torch.ones(90, 4)), *index, reduce="mean")
        rhgnn.aggregate(y, index[1], index[0], 60, "max").sum().backward()
    assert made in (["listed_graph"], ["listed_graph", "dual_graph"])  # a dual shares its arrays


def test_learned_numbers_are_never_baked(monkeypatch):
    monkeypatch.setattr(sparse, "product_of", lambda *args, **_: pytest.fail("it was looked up"))
    (source, target), x = pattern("random", 60, 90), torch.randn(60, 3)
    frozen = torch.nn.Parameter(torch.rand(400, 1), requires_grad=False)
    for values in (torch.rand(400, requires_grad=True), frozen[:, 0]):
        expected = dense(source, target, values.detach(), 60, 90).float() @ x
        assert_close(product(x, [Factor(pairs_of(source, target, 60, 90), values)]), expected)
        with torch.no_grad():
            assert_close(rhgnn.aggregate(x, source, target, 90, weight=values), expected)


def test_what_is_kept_is_bounded_and_goes(monkeypatch):
    def read(ids):
        pairs = pairs_of(ids, ids, 99, 99)
        with rhgnn.config("plain"):
            product(torch.ones(99, 1), [Factor(pairs), Factor(pairs.t())])
        return weakref.ref(pairs.graph())

    def alive():
        return sum(graph() is not None for graph in graphs)

    # Each list of pairs has an entry, and so has its product.
    monkeypatch.setattr(cache, "ALL", cache.ALL._replace(entries=40))
    lists = [torch.randperm(99) for _ in range(25)]
    graphs = list(map(read, lists))
    assert alive() == 20
    del lists[:-10]
    assert alive() == 10
    del lists[1:]
    assert alive() == cache.RECENT_PER_KEY + 1
    rhgnn.empty_cache()
    assert alive() == 0
    monkeypatch.setattr(cache, "ALL", cache.Bound(40, 1, 4))
    graphs = [read(ids) for ids in (*lists, *torch.randint(99, (5, 99)))]
    assert alive() == 2


def test_threads():
    def work(seed):
        source, target = torch.randint(30, (2, 200), generator=torch.Generator().manual_seed(seed))
        x, scale = torch.ones(30, 2), torch.full((30,), float(seed))
        y = product(x, [Factor(pairs_of(source, target, 30, 30))], [scale, None])
        return torch.equal(y[:, 0], seed * torch.bincount(target, minlength=30).float())

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [seed % 7 for seed in range(100)]))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork():
    factors, scales, whole = problem("random", "free", "back")
    x = torch.randn(60, 2).double()

    def check():
        assert_close(product(x, factors, scales), whole @ x)

    check()
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_large_matrix_is_searched_only_after_many_products(monkeypatch):
    def spy(x, code, *rest):
        searched.append(code & maps.STRATEGIES["auto"] != maps.STRATEGIES["plain"])
        return usual(x, code, *rest)

    searched, usual = [], sparse.propagate
    monkeypatch.setattr(sparse, "propagate", spy)
    monkeypatch.setattr(sparse, "_SLOW_SEARCH_ENTRIES", 100)
    matrix = torch.rand(40, 30, generator=torch.Generator().manual_seed(0)).double().round()
    factor, x = sparse.factor_of(matrix.to_sparse()), torch.rand(30, 4).double().requires_grad_()
    for _ in range(130):
        (y := sparse.product(x, [factor])).sum().backward()
        torch.testing.assert_close(y, matrix @ x)
    assert searched == [False] * 127 + [True] * 2  # the first product is not baked
