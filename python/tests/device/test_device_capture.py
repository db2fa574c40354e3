"""Captured programs off the CPU, against torch on the CPU."""

# ruff: noqa: F401, F811 - fixtures are imported, as `make test-gpu` runs without conftest.py

import copy
import types

import pytest
import torch

import rhgnn
from rhgnn._capture import indices
from rhgnn._capture.session import Habits
from support.capturing import (
    COUNT,
    NUM_E,
    NUM_V,
    Program,
    at_any_size,
    captured,
    features,
    to_edges,
    to_vertices,
)  # fmt: skip
from support.devices import ON_GPU, capturing, place, standin
from support.oracles import assert_close


def _largest(m, x, how="amax"):
    rows = x[m.vertex]
    index = m.edge[:, None].expand_as(rows)
    return rows.new_zeros(NUM_E, 8).scatter_reduce(0, index, rows, how, include_self=False)


PROGRAMS = {
    "two hops": lambda m, x: to_vertices(m, to_edges(m, x[m.vertex])[m.edge]).add(x).relu(),
    "scaled": lambda m, x: to_edges(m, x[m.vertex] * m.constant[:, None]) / m.by_edge,
    "heads": lambda m, x: to_edges(m, x.view(NUM_V, 2, 4)[m.vertex] * m.learned[..., None]),
    "largest": _largest,
    "smallest": lambda m, x: _largest(m, x, "amin"),
    "mean": lambda m, x: _largest(m, x, "mean"),
    "learned": lambda m, x: to_edges(m, x[m.vertex] * m.learned[:, :1]),
    "projected": lambda m, x: to_vertices(m, to_edges(m, m.square(x[m.vertex]).tanh())[m.edge]),
    "pair": lambda m, x: to_vertices(
        m, to_edges(m, m.pair(torch.cat([x[m.vertex], x[:NUM_E][m.edge]], -1)))[m.edge]
    ),
    "dot products": lambda m, x: to_edges(
        m, x[m.vertex] * (x[m.vertex] * x[:NUM_E][m.edge]).sum(-1, True).tanh()
    ),
    "only a scatter": lambda m, x: to_edges(m, x.repeat(4, 1)[:COUNT]) + to_edges(m, x[m.vertex]),
}


@pytest.mark.parametrize("body", PROGRAMS.values(), ids=PROGRAMS)
def test_captured_programs_match_the_cpu(place, capturing, body):
    here = Program(body, dtype=torch.float32)
    there = rhgnn.accelerate(copy.deepcopy(here).to(place.device))
    x = features(dtype=torch.float32).requires_grad_()
    with rhgnn.profile() as report:
        for _ in range(4):
            results = there(place.put(x)).cpu(), here(x)
            assert_close(*results)
            found, expected = (
                torch.autograd.grad(y.sin().sum(), [x, *model.parameters()], allow_unused=True)
                for y, model in zip(results, (there, here), strict=True)
            )
            for ours, theirs in zip(found, expected, strict=True):
                assert (ours is None) == (theirs is None)
                if theirs is not None:
                    assert_close(ours.cpu(), theirs)
    assert any(name.startswith("gather and scatter") for name in captured(report))


def test_a_new_index_at_an_old_address_has_not_recurred(place):
    habits = Habits()
    for number in range(3):
        index = place.put(torch.arange(COUNT) + number)
        assert not indices.is_reused(types.SimpleNamespace(number=number, habits=habits), index)
    assert indices.is_reused(types.SimpleNamespace(number=3, habits=habits), index)


@pytest.mark.filterwarnings("ignore:.*beta")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_products_with_a_sparse_matrix(at_any_size, layout):
    """The pretend device has no sparse tensors, so without a GPU this runs on the CPU."""
    device = "cuda" if ON_GPU else "cpu"
    here = Program(lambda m, x: torch.sparse.mm(m.matrix, x[:NUM_E]).relu(), dtype=torch.float32)
    there = rhgnn.accelerate(copy.deepcopy(here).to(device))
    here.matrix = here.incidence().coalesce().to_sparse(layout=layout)
    there.matrix, x = here.matrix.to(device), features(dtype=torch.float32).requires_grad_()
    with rhgnn.profile() as report:
        for _ in range(5):
            results = there(x.to(device)).cpu(), here(x)
            assert_close(*results)
            assert_close(*(torch.autograd.grad(y.sin().sum(), x)[0] for y in results))
    assert any(name.startswith("product") for name in captured(report))
