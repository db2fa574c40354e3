"""The split, the negatives and the scorer of hyperedge prediction, against Python's sets."""

import collections
import itertools
import pickle
import warnings

import numpy as np
import pytest
import torch

import rhgnn
from rhgnn import tasks
from support.oracles import assert_close, random_edges


def sets_of(hg):
    return [frozenset(edge) for edge in hg.e[0]]


def dense_hypergraph(seed, num_v=60):
    rng = np.random.default_rng(seed)
    edges = [rng.choice(num_v, rng.integers(3, 7), False).tolist() for _ in range(140)]
    return rhgnn.Hypergraph(num_v + 5, edges)


@pytest.mark.parametrize("seed", range(5))
def test_a_split_deals_each_hyperedge_once_and_keeps_copies_together(seed):
    edges, weights = random_edges(seed, 30, 100)
    edges += [edges[0], edges[1] * 2, [], [4], [5, 5], list(range(30))]
    hg = rhgnn.Hypergraph(30, edges, [*weights, *[7.0] * 6], merge=False)
    hg.add_hyperedges(edges[:20], group_name="again")
    split = tasks.split_hyperedges(hg, seed=seed)

    def rows(*parts):
        return collections.Counter(row for part in parts for row in zip(*part.e, strict=True))

    assert rows(*split) == rows(hg)
    for first, second in itertools.combinations(split, 2):
        assert set(sets_of(first)).isdisjoint(sets_of(second))
    counts = [len({s for s in sets_of(part) if 1 < len(s) < 30}) for part in split]
    assert counts == pytest.approx([share * sum(counts) for share in (0.6, 0.2, 0.2)], abs=1)
    assert all(1 < len(s) < 30 for part in split[1:] for s in sets_of(part))
    assert tasks.split_hyperedges(hg, (100, 0, 0)).train.num_e == hg.num_e


@pytest.mark.parametrize(
    "draw",
    [
        lambda hg, **seed: tasks.split_hyperedges(hg, **seed).test,
        lambda hg, **seed: tasks.negative_hyperedges(hg, **seed),
        lambda hg, **seed: tasks.negative_hyperedges(hg, method="motif", **seed),
    ],
)
def test_the_seed_or_else_torch_decides(draw):
    hg = dense_hypergraph(0)
    assert draw(hg, seed=2**70).e == draw(hg, seed=2**70).e != draw(hg, seed=-1).e
    torch.manual_seed(0)
    first, second = draw(hg).e, draw(hg).e
    torch.manual_seed(0)
    assert draw(hg).e == first != second


@pytest.mark.parametrize("method", ["sized", "motif", "clique"])
@pytest.mark.parametrize("seed", range(3))
def test_negatives_are_of_their_kind(method, seed):
    hg = dense_hypergraph(seed)
    like = tasks.split_hyperedges(hg, (1, 0, 1), seed=seed).test
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        negatives = sets_of(tasks.negative_hyperedges(hg, like, method, seed=seed))
    assert list(map(len, negatives)) == list(map(len, sets_of(like)))
    assert set(negatives).isdisjoint(sets_of(hg))
    pairs = {pair for edge in sets_of(hg) for pair in itertools.permutations(edge, 2)}

    def is_connected(members):
        reached = {min(members)}
        for _ in members:
            reached |= {v for v in members for u in reached if (u, v) in pairs}
        return reached == members

    def is_clique(members):
        near = any(len(s) == len(members) == len(s & members) + 1 for s in sets_of(like))
        return near and pairs.issuperset(itertools.permutations(members, 2))

    assert all(map(is_connected, negatives)) == (method != "sized")
    assert all(map(is_clique, negatives)) == (method == "clique")


@pytest.mark.parametrize("seed", range(3))
def test_degrees_cannot_tell_the_default_negatives_apart(seed):
    torch.manual_seed(seed)
    popularity = 1 / torch.arange(1.0, 401)
    hg = rhgnn.Hypergraph(400, [popularity.multinomial(2 + e % 4) for e in range(1500)])
    train, _, test = tasks.split_hyperedges(hg, seed=seed)
    seen, tested = (collections.Counter(v for s in sets_of(h) for v in s) for h in (train, test))

    def auc(negatives, count, pool):
        scores = ([pool(count[v] for v in s) for s in sets_of(h)] for h in (test, negatives))
        return tasks.auc(*map(torch.tensor, scores))

    negatives = tasks.negative_hyperedges(hg, test, seed=seed, seen=train)
    assert list(map(len, sets_of(negatives))) == list(map(len, sets_of(test)))
    assert set(sets_of(negatives)).isdisjoint(sets_of(hg))
    for count, pool in itertools.product((seen, tested), (sum, min, max)):
        assert auc(negatives, count, pool) == pytest.approx(0.5, abs=0.05)
    assert auc(tasks.negative_hyperedges(hg, test, "sized", seed=seed), seen, sum) > 0.8


def test_sized_negatives_are_uniform():
    hg = rhgnn.Hypergraph(6, [[0, 1, 2]] * 3800, merge=False)
    counts = collections.Counter(sets_of(tasks.negative_hyperedges(hg, None, "sized", seed=0)))
    assert len(counts) == 19 and 150 < min(counts.values()) <= max(counts.values()) < 250


@pytest.mark.parametrize("method", ["motif", "clique"])
def test_a_sized_negative_stands_in_with_a_warning(method):
    hg = rhgnn.Hypergraph(9, [[0, 1, 2], [3, 4, 5], [6], []])
    with pytest.warns(UserWarning, match="2 of 2 negatives are sized"):
        assert tasks.negative_hyperedges(hg, method=method).num_e == 2
    with pytest.warns(UserWarning, match="2 of 2"):
        tasks.negative_hyperedges(rhgnn.Hypergraph(9), hg, method)


def test_the_scorer_follows_its_formula():
    torch.manual_seed(0)
    sets = [[0, 1], [2, 4, 5, 1], [3], [], [0, 1], [2, 2, 4]]
    scorer = pickle.loads(pickle.dumps(tasks.HyperedgeScorer(3).double()))
    z = torch.randn(6, 3, dtype=torch.float64, requires_grad=True)

    def mean(rows):
        return sum(rows, z.new_zeros(3)) / max(len(rows), 1)

    def summary(members):
        products = [z[u] * z[v] for u, v in itertools.combinations(members, 2)]
        return torch.cat([mean([z[v] for v in members]), mean(products)])

    first, second = scorer.mlp.linears
    expected = second(first(torch.stack([summary(set(s)) for s in sets])).relu())[:, 0]
    found = scorer(z, sets)
    assert_close(found, expected, 1e-12)
    assert_close(*(torch.autograd.grad(y.sin().sum(), z)[0] for y in (found, expected)), 1e-12)
    assert scorer(z, []).shape == (0,)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda hg: tasks.split_hyperedges(hg, (80, 20)), "three sizes"),
        (lambda hg: tasks.split_hyperedges(hg, (1, float("nan"), 1)), "three sizes"),
        (lambda hg: tasks.negative_hyperedges(hg, method="hard"), "method"),
        (lambda hg: tasks.negative_hyperedges(hg, rhgnn.Hypergraph(4)), "like has 4"),
        (lambda hg: tasks.negative_hyperedges(hg), "every set of 2"),
        (lambda hg: tasks.HyperedgeScorer(2)(torch.rand(3, 2), [[0, 3]]), "vertex 3"),
        (lambda hg: tasks.HyperedgeScorer(2)(torch.rand(4, 2), hg), "4 rows"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(rhgnn.Hypergraph(3, [[0, 1], [1, 2], [0, 2]]))
