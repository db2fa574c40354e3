"""HypergraphConv against PyG's, and on examples worked by hand."""

import pytest
import torch
import torch_geometric.nn as pyg

import rhgnn
from rhgnn._native.graph import Graph
from rhgnn._sparse import cache
from rhgnn.nn import HypergraphConv
from support.oracles import assert_close, incidence_matrix, power, random_edges
from support.peers import (
    ATTENTION,
    assert_same,
    assert_values,
    column,
    index_of,
    shuffled_index,
    unit,
)

PAIR = torch.tensor([[0, 1], [0, 0]])


def both(*args, **options):
    layers = []
    for kind in (HypergraphConv, pyg.HypergraphConv):
        torch.manual_seed(0)
        layers.append(kind(*args, **options).double())
    return layers


@pytest.mark.parametrize("weights", [0, 30])
@pytest.mark.parametrize("aggr", ["add", "sum", "mean", "max", "min"])
@pytest.mark.parametrize("options", [{}, {"heads": 2, "concat": False}, *ATTENTION])
def test_matches_pyg_from_the_same_seed(options, aggr, weights):
    layers = both(5, 4, aggr=aggr, **options)
    torch.testing.assert_close(*(layer.state_dict() for layer in layers), rtol=0, atol=0)
    # Between equal hyperedges, PyG splits a maximum's gradient and we give it to the first.
    edges = list({frozenset(edge): edge for edge in random_edges(0)[0]}.values())
    assert_same(
        layers, index_of(edges) if aggr in ("max", "min") else shuffled_index(), weights, 30
    )


@pytest.mark.parametrize(("rows", "num_edges"), [(35, None), (35, 32), (30, 35)])
@pytest.mark.parametrize("options", [{}, ATTENTION[1]])
def test_more_or_fewer_rows_than_hyperedges(options, rows, num_edges):
    assert_same(
        both(5, 4, **options), shuffled_index().int().long(), rows, rows, num_edges=num_edges
    )


@pytest.mark.parametrize("options", [{}, ATTENTION[1]])
def test_the_input_width_is_inferred(options):
    layers = both(-1, 4, **options)
    assert_same(layers, shuffled_index(), 0, 30)
    for source, target in (layers, layers[::-1]):
        fresh = type(target)(-1, 4, **options).double()
        fresh.load_state_dict(source.state_dict())
        assert_same([fresh, source], shuffled_index(), 0, 30)


def test_the_paper_weights_the_hyperedges():
    edges, weights = random_edges(4)
    layer, x = HypergraphConv(5, 4, variant="paper").double(), torch.randn(40, 5).double()
    H, w = incidence_matrix(40, edges), torch.tensor(weights, dtype=torch.float64)
    mixing = power(H @ w, -1)[:, None] * (H * w * power(H.sum(0), -1)) @ H.T
    expected = mixing @ x @ layer.lin.weight.T
    assert_close(layer(x, index_of(edges), w), expected, 1e-9)
    assert_close(layer(x, rhgnn.Hypergraph(40, edges, weights, merge=False)), expected, 1e-9)


def test_a_hypergraph_brings_its_weights():
    edges, weights = random_edges(4)
    ours, theirs = both(5, 4, **ATTENTION[1])
    x, attr = torch.randn(40, 5).double(), torch.randn(30, 5).double()
    expected = theirs(x, index_of(edges), torch.tensor(weights, dtype=torch.float64), attr)
    hg = rhgnn.Hypergraph(40, edges, weights, merge=False)
    assert_close(ours(x, hg, None, attr), expected, 1e-9)


@pytest.mark.parametrize(
    ("options", "weight", "expected"),
    [
        ({}, 2.0, [1, 1]),
        ({"variant": "paper"}, 2.0, [2, 2]),
        ({"aggr": "mean"}, 1.0, [1, 1]),
        ({"aggr": "max"}, 1.0, [1.5, 1.5]),
        ({"use_attention": True}, 1.0, [0.5, 0.5]),
        ({"use_attention": True, "attention_mode": "edge"}, 1.0, [2, 2]),
    ],
)
def test_example(options, weight, expected):
    layer = unit(HypergraphConv(1, 1, **options))
    if layer.use_attention:
        torch.nn.init.zeros_(layer.att)
    assert_values(layer(column([1, 3]), PAIR, torch.tensor([weight]), column([1])), expected)


@pytest.mark.parametrize("options", [{}, {"aggr": "max"}, ATTENTION[0]])
def test_an_isolated_vertex_gets_the_bias(options):
    layer, x = unit(HypergraphConv(1, 1, **options)), column([1, 3, 5])
    torch.nn.init.constant_(layer.bias, 7)
    assert_values(layer(x, PAIR, None, column([1]))[2], [7])
    assert_values(layer(x, PAIR[:, :0], None, column([1])), [7, 7, 7])


def test_nothing_merges_and_ids_may_have_gaps():
    index = torch.tensor([[0, 1, 0, 1, 0, 2], [0, 0, 4, 4, 7, 7]], dtype=torch.int32)
    assert_values(unit(HypergraphConv(1, 1))(column([1, 3, 9]), index), [3, 2, 5])


def test_a_weight_of_zero_has_a_gradient_of_zero():
    weight = torch.zeros(1, requires_grad=True)
    y = unit(HypergraphConv(1, 1))(column([1, 3]), PAIR, weight)
    y.sum().backward()
    assert_values(y, [0, 0])
    assert_values(weight.grad, [0])


def test_one_dropout_mask_serves_both_hops():
    torch.manual_seed(0)
    layer = unit(HypergraphConv(1, 1, True, dropout=0.5)).train()
    y = layer(torch.ones(2000, 1), torch.arange(2000).repeat(2, 1), None, torch.ones(2000, 1))
    assert set(y.flatten().tolist()) == {0, 4}
    assert y.mean().item() == pytest.approx(2, abs=0.2)


def test_an_index_is_read_again_only_when_its_contents_change(monkeypatch):
    built, build = [], Graph.__init__
    monkeypatch.setattr(Graph, "__init__", lambda *args: built.append(build(*args)))
    ours, theirs = both(5, 4, **ATTENTION[1])
    index = shuffled_index(9)
    for same in (index, index, index.clone()):
        assert_same([ours, theirs], same, 35, 30)
    assert len(built) == 1
    index.numpy()[0, 0] = 39
    assert_same([ours, theirs], index, 35, 30)
    assert len(built) == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"heads": 2}, "needs use_attention"),
        ({"heads": 0}, "heads"),
        ({"aggr": "median"}, "aggr must be"),
        ({"aggr_kwargs": {"learn": True}}, "aggr_kwargs"),
        ({"attention_mode": "both"}, "attention_mode"),
        ({"dropout": 2}, "dropout"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        HypergraphConv(1, 1, **options)


@pytest.mark.parametrize(
    ("index", "weight", "attr", "cause"),
    [
        ([[0, 2], [0, 0]], None, [[1.0]], "vertex 2"),
        ([[0, -1], [0, 0]], None, [[1.0]], "vertex -1"),
        ([[0, 1], [0, 1]], [1.0], [[1.0], [1.0]], "hyperedge_weight has 1 rows"),
        ([[0, 1], [0, 1]], None, [[1.0]], "hyperedge_attr has 1 rows"),
        ([[0, 1], [0, 0]], None, None, "needs hyperedge_attr"),
        ([[0, 1], [0, 0]], None, [[1.0, 1.0]], "2 columns"),
    ],
)
def test_bad_input(index, weight, attr, cause):
    given = [None if item is None else torch.tensor(item) for item in (index, weight, attr)]
    with pytest.raises(ValueError, match=cause):
        HypergraphConv(1, 1, True)(column([1, 3]), *given)


def test_an_index_is_kept_only_once_it_comes_again():
    rhgnn.empty_cache()
    layer, x = rhgnn.nn.HypergraphConv(5, 3).double(), torch.randn(30, 5).double()
    for seed in (1, 2, 3, 3):
        assert not cache._live()
        index = torch.randint(25, (2, 90), generator=torch.Generator().manual_seed(seed))
        H = torch.zeros(30, 25).double().index_put_((*index,), x.new_ones(()), accumulate=True)
        means = (H / H.sum(1, True).clamp_min(1)) @ (H / H.sum(0).clamp_min(1)).t()
        results = layer(x, index), means @ layer.lin(x) + layer.bias
        torch.testing.assert_close(*results)
        grads = (torch.autograd.grad(y.sin().sum(), layer.lin.weight) for y in results)
        torch.testing.assert_close(*grads)
    assert cache._live()
