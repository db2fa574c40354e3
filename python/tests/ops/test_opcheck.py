"""``torch.library.opcheck`` on every op."""

import pytest
import torch

from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn._ops.definition import _NO_STRUCTURE
from rhgnn._sparse import maps
from rhgnn._sparse.incidences import INDEX, Incidences
from support.catalogue import hypergraph

ops = torch.ops.rhgnn


def rand(*shape):
    return torch.randn(*shape, requires_grad=True)


def samples(graph):
    """Each op's arguments, for a hypergraph given as the ops take it."""
    _, n, m, members, *_ = graph
    k, seed = members.shape[-1], torch.tensor(7)
    mask = ops.activate(torch.randn(n, 5), None, 0, True, 0.5, seed)[1]
    sparse, rows = (torch.rand(n, 64) < 0.05).float(), torch.tensor([1, 4, 5], dtype=torch.int32)
    return {
        "activate": [
            (rand(n, 5), torch.arange(n).flip(0), 3, True, 0.5, seed),
            (rand(n, 20), None, 0, False, 0.0, None),
        ],
        "pair_scores": [(rand(n, 2), rand(m, 2), 0.2, 0.001, 5.0, 0.3, seed, *graph)],
        "block_sums": [(torch.randn(n, 3), torch.tensor([0, 2, 2, 3]).int(), rows)],
        "compress": [(sparse,)],
        "drop_entries": [(torch.randn(k), 0.5, seed, *graph)],
        "ends": [(torch.empty(0), *graph)],
        "hypergcn_endpoints": [(torch.randn(n), *graph)],
        "propagate_epilogue": [
            (rand(n, 5), rand(5), rand(n, 5), maps.HGNN, maps.HGNN, True, 0.5, seed, n, *graph),
            (rand(m, 5), None, None, maps.TO_VERTICES, 0, False, 0.0, None, n, *graph),
        ],
        "segment_max": [
            (rand(n, 6), rand(k, 2), True, False, True, *graph),
            (rand(m, 3), None, False, True, False, *graph),
        ],
        "listed_sum": [(rand(n, 6), rand(3, 2), rows, rows.flip(0), 7)],
        "listed_dots": [(rand(n, 6), rand(7, 6), rows, rows.flip(0), 2)],
        "totals": [(rand(k, 2), True, *graph)],
        "pair_dots": [(rand(n, 6), rand(m, 6), None, False, 2, *graph)],
        "segment_softmax": [(rand(k, 2), False, *graph)],
        "segment_sum": [(rand(n, 6), rand(k, 3), None, False, True, *graph)],
        "gate": [
            (rand(n, 5), mask, maps.HGNN, 0.5, True, n, *graph),
            (rand(n, 5), mask, 0, 0.5, False, n, *_NO_STRUCTURE),
        ],
        "project": [
            (rand(n, 5), rand(3, 5), None, rand(3)),
            (sparse, rand(3, 64), ops.compress(sparse), None),
        ],
        "propagate": [(rand(n, 5), maps.HGNN, n, *graph), (rand(n, 1), maps.TO_EDGES, m, *graph)],
        "resident": [(torch.empty(0), torch.arange(3))],
        "smooth_links": [(rand(n, 3), ops.hypergcn_endpoints(torch.randn(n), *graph), 1, *graph)],
        "spread": [(rand(m, 2), True, *graph)],
        "weight_grad": [
            (rand(n, 5), rand(n, 3), None),
            (sparse, rand(n, 3), ops.compress(sparse)),
        ],
    }


def registered():
    names = torch._C._dispatch_get_all_op_names()
    return sorted(name.removeprefix("rhgnn::") for name in names if name.startswith("rhgnn::"))


@pytest.mark.parametrize("name", registered())
def test_opcheck(name):
    torch.manual_seed(0)
    for args in samples(structure_of(hypergraph()).parts)[name]:
        results = torch.library.opcheck(getattr(ops, name).default, args)
        assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["propagate", "segment_sum", "pair_scores", "ends"])
def test_opcheck_on_a_hyperedge_index(name):
    torch.manual_seed(0)
    index = torch.stack([torch.randint(9, (20,)), torch.randint(4, (20,))])
    args = samples(Incidences(INDEX, 9, 4, index[0], edges=index[1]).parts)[name][0]
    assert set(torch.library.opcheck(getattr(ops, name).default, args).values()) == {"SUCCESS"}
