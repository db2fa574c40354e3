"""Hops on features with heads or one dimension, and the ways to and from PyG's index."""

import pytest
import scipy.sparse
import torch
from torch.testing import assert_close

import rhgnn
from support.oracles import scattered, with_gradients

AGGREGATIONS = ["sum", "mean", "softmax_then_sum", "max", "min"]


@pytest.fixture
def hg():
    torch.manual_seed(0)
    hg = rhgnn.Hypergraph(7, [[0, 1, 2], [2, 3, 3], []], [1, 2, 3], v_weight=range(7))
    hg.add_hyperedges([[1, 3, 4, 5], [0, 5]], 0.5, group_name="other")
    return hg


@pytest.mark.parametrize("aggr", AGGREGATIONS)
@pytest.mark.parametrize("rate", [0, 0.3])
def test_heads_equal_one_call_each(hg, aggr, rate):
    inputs = [torch.rand(*shape).double() for shape in ((7, 3, 4), (11, 3), (5, 3), (11, 3))]

    def hops(x, first=None, by_edge=None, second=None):
        torch.manual_seed(1)
        return hg.v2v(x, aggr, rate, v2e_weight=first, e_weight=by_edge, e2v_weight=second)

    def one_by_one(*inputs):
        return torch.stack([hops(*(t[:, head] for t in inputs)) for head in range(3)], 1)

    for given in (inputs, inputs[:1]):
        assert_close(with_gradients(hops, *given), with_gradients(one_by_one, *given))
    x, shared = inputs[0], inputs[1][:, 0]
    assert_close(hops(x, shared), one_by_one(x, shared[:, None].expand(-1, 3)))
    assert_close(hops(x[:, 0, 0], shared), hops(x[:, 0], shared)[:, 0])
    assert_close(hg.e2v(hg.v2e(x[:, 0, 0], aggr), aggr), hg.v2v(x, aggr)[:, 0, 0])


def test_min(hg):
    x, weights = torch.randn(7, 3).double(), torch.randn(11).double()
    assert_close(
        with_gradients(lambda x, w: hg.v2e_aggregation(x, "min", w), x, weights),
        with_gradients(lambda x, w: scattered(x, hg.v2e_src, hg.v2e_dst, 5, "min", w), x, weights),
    )


def test_weights_for_other_heads_are_refused(hg):
    with pytest.raises(ValueError, match="11 incidences and 3 heads"):
        hg.v2e(torch.ones(7, 3, 4), "sum", torch.ones(11, 4))


def test_dual(hg):
    dual = hg.dual()
    assert torch.equal(dual.H.to_dense(), hg.H.to_dense().t())
    assert (dual.e[1], dual.v_weight) == (hg.v_weight, hg.e[1])
    assert dual.dual().e == hg.e
    assert rhgnn.Hypergraph(2).dual().num_e == 2


def test_to_hyperedge_index(hg):
    assert rhgnn.from_hyperedge_index(hg.to_hyperedge_index(), 7, 5).e[0] == hg.e[0]
    assert rhgnn.Hypergraph(2).to_hyperedge_index().shape == (2, 0)


def test_weights_in_an_index_s_order(hg):
    index = torch.stack([hg.v2e_src, hg.v2e_dst])[:, torch.randperm(11)]
    x, weights = torch.rand(7, 2), torch.rand(11)
    for each in (hg, rhgnn.from_hyperedge_index(index, 7)):
        found = each.v2e_aggregation(x, "sum", weights[each.incidence_order(index)])
        assert_close(found, scattered(x, *index, 5, "sum", weights))
    for other in (index[:, 1:], index.flip(0), hg.to_hyperedge_index()):
        with pytest.raises(ValueError, match="each of the hypergraph's 11 incidences once"):
            hg.incidence_order(other)


def test_nearest_neighbours_can_stay_apart():
    points = torch.tensor([[0.0], [1.0], [5.0]])
    assert rhgnn.Hypergraph.from_feature_kNN(points, 2).e[0] == [(0, 1), (1, 2)]
    unmerged = rhgnn.Hypergraph.from_feature_kNN(points, 2, merge=False)
    assert unmerged.e[0] == [(0, 1), (0, 1), (1, 2)]


@pytest.mark.parametrize("name", sorted(set(rhgnn.models.__all__) - {"DHCF", "MLP"}))
def test_a_matrix_passed_to_a_model_names_from_incidence(hg, name):
    net = getattr(rhgnn.models, name)(4, 4, 2, *([2] if name == "UniGAT" else []))
    dense = hg.H.to_dense()
    for H in (hg.H, dense, dense.long(), dense.numpy(), scipy.sparse.csr_matrix(dense.numpy())):
        with pytest.raises((TypeError, ValueError), match="from_incidence"):
            net(torch.ones(7, 4), H)
