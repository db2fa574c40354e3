"""``rhgnn.aggregate`` and ``rhgnn.softmax``, against plain torch in float64."""

import functools

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import rhgnn
from rhgnn._sparse import cache
from rhgnn._sparse.pairs import pairs_of
from support.oracles import scattered, with_gradients
from support.pairs import (
    REDUCTIONS,
    compare,
    compare_spoiled,
    dense_softmax,
    pairs,
    tied,
)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize(
    ("shape", "heads"),
    [((), None), ((), ()), ((5,), None), ((70,), (1,)), ((5,), (5,)), ((8, 16), (8,)),
     ((3, 7), (3, 1)), ((2, 3, 4), (2, 3)), ((5, 40), (5,)), ((2, 3), ())],
)  # fmt: skip
def test_equals_gather_and_scatter(reduce, shape, heads):
    compare(reduce, shape, heads, lambda t: t, torch.float64, 1e-10)
    compare(reduce, shape, heads, lambda t: t, torch.float32, 2e-3)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_many_pairs_on_threads(reduce):
    source, target = pairs(1, 300, 200, 9000)
    target[:3000] = 5
    x, weight = torch.randn(300, 4, 16).double(), torch.randn(9000, 4).double()
    expected, found = (
        with_gradients(lambda x, w, f=f: f(x, source, target, 200, reduce, w / 64), x, weight)
        for f in (scattered, rhgnn.aggregate)
    )
    assert_close(found, expected)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_nan_reaches_only_neighbours(reduce):
    source, target = pairs(2)
    x, weight = torch.randn(23, 2, 19), torch.randn(90, 2)
    x[3, 0, 1], x[4, 1, 18], x[5, 1, 0], weight[7, 0] = torch.nan, torch.inf, -torch.inf, torch.nan
    for w in (None, weight, weight[:, 0], weight[:, 1]):
        expected = scattered(x, source, target, 17, reduce, w)
        assert_close(rhgnn.aggregate(x, source, target, 17, reduce, w), expected, equal_nan=True)


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_an_extreme_s_gradient_hides_no_nan(reduce):
    compare_spoiled(reduce, torch.clone, torch.float64)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize(("rows", "size", "width"), [(0, 0, 3), (4, 0, 3), (0, 2, 3), (4, 2, 0)])
def test_nothing_to_send(reduce, rows, size, width):
    none, x = torch.zeros(0, dtype=torch.int64), torch.ones(rows, width, requires_grad=True)
    for weight in (None, torch.ones(0), torch.ones(0, requires_grad=True)):
        y = rhgnn.aggregate(x, none, none, size, reduce, weight)
        assert torch.equal(y, torch.zeros(size, width))
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], torch.zeros(rows, width))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast(dtype):
    source, target = pairs(3)
    x, weight = tied(23, 2, 3), tied(90, 2)
    for reduce in REDUCTIONS:
        for w in (None, weight, weight[:, 0]):
            with torch.autocast("cpu", dtype):
                y = rhgnn.aggregate(x.to(dtype), source.int(), target, 17, reduce, w)
            assert_close(y, scattered(x, source, target, 17, reduce, w).to(dtype))


@pytest.mark.parametrize("shape", [(), (8,), (2, 3)])
def test_softmax(shape):
    _, index = pairs(4)
    scores = torch.randn(90, *shape).double() + 1000
    expected = with_gradients(lambda s: dense_softmax(s, index), scores)
    assert_close(with_gradients(lambda s: rhgnn.softmax(s, index), scores), expected)
    scores[0], scores[1] = torch.nan, -torch.inf
    assert_close(rhgnn.softmax(scores, index), dense_softmax(scores, index), equal_nan=True)
    assert rhgnn.softmax(scores[:0].half(), index[:0]).shape == (0, *shape)


def test_compiles_whole_and_reads_each_index():
    def attention(aggregate, softmax, x, scores, source, target):
        edges = aggregate(x, source, target, 17, "mean")
        y = aggregate(edges, target, source, 23, "sum", softmax(scores, source))
        return y + aggregate(edges, target, source, 23, "max")

    ours = functools.partial(attention, rhgnn.aggregate, lambda s, i: rhgnn.softmax(s, i, 23))
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for seed in (5, 6):
        ids = pairs(seed)
        inputs = [torch.randn(*shape, requires_grad=True) for shape in ((23, 2, 4), (90, 2))]
        found, expected = (
            compiled(*inputs, *ids),
            attention(scattered, dense_softmax, *inputs, *ids),
        )
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (found, expected)))


def test_bad_input():
    x, ids = torch.ones(3, 2, 4), torch.tensor([0, 2])
    for error, message, arguments in [
        (IndexError, "source holds 3", (x, ids + 1, ids)),
        (IndexError, "target holds -1", (x, ids, ids - 1)),
        (IndexError, "target holds 2", (x, ids, ids, 2)),
        (ValueError, "cannot be paired", (x, ids, ids[:1])),
        (ValueError, "size is -1", (x, ids, ids, -1)),
        (ValueError, "reduce must be", (x, ids, ids, 3, "prod")),
        (ValueError, "weight has shape", (x, ids, ids, 3, "sum", torch.ones(2, 4))),
        (ValueError, "must be a dense vector", (x, ids[None], ids)),
        (TypeError, "int64 or int32", (x, ids.float(), ids)),
        (TypeError, "floating-point", (x.long(), ids, ids)),
    ]:
        with pytest.raises(error, match=message):
            rhgnn.aggregate(*arguments)
    with pytest.raises(ValueError, match="scores has 3 rows"):
        rhgnn.softmax(x, ids)


def test_many_indices_that_stay_alive_are_each_read_once():
    indices = [torch.randint(50, (2, 100)) for _ in range(400)]
    first, second = ([pairs_of(*index, 50, 50) for index in indices] for _ in range(2))
    assert all(a is b for a, b in zip(first, second, strict=True))


def test_an_index_that_is_edited_before_backward_under_a_mode_is_an_error():
    x, (source, target) = torch.randn(9, 2, requires_grad=True), torch.randint(9, (2, 40))
    with FlopCounterMode(display=False):
        y = rhgnn.aggregate(x, source, target, 9)
    source.zero_()
    with pytest.raises(RuntimeError, match="index was edited in place"):
        y.sum().backward()


def test_a_sparse_gradient():
    x, ids = torch.randn(9, 4, requires_grad=True), torch.randint(9, (2, 40))
    layer = rhgnn.nn.HypergraphConv(4, 4)
    for make in (lambda: rhgnn.aggregate(x, *ids, 9), lambda: layer(x, ids)):
        rows = (torch.nn.functional.embedding(ids[0], make(), sparse=s) for s in (True, False))
        assert_close(*(torch.autograd.grad(each.sin().sum(), x) for each in rows))


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_pairs_are_sorted_and_kept_only_once_they_come_again(reduce):
    rhgnn.empty_cache()
    x, weight = torch.randn(30, 2, 9).double(), torch.randn(200, 2).double()
    for seed in (1, 2, 3, 3):
        assert not cache._live()
        ends = pairs(seed, 30, 20, 200)
        expected, found = (
            with_gradients(lambda x, w, f=f, ends=ends: f(x, *ends, 20, reduce, w), x, weight)
            for f in (scattered, rhgnn.aggregate)
        )
        assert_close(found, expected)
    assert cache._live()
