"""The ops of ``torch_scatter``, against themselves without capture."""

import sys

import pytest
import torch

from support.capturing import NUM_E, NUM_V, Program, assert_same, captured, features, to_edges
from support.scatter_ops import torch_scatter

pytestmark = [pytest.mark.usefixtures("at_any_size"), pytest.mark.filterwarnings("ignore:rhgnn f")]
ops = torch.ops.torch_scatter


@pytest.fixture(autouse=True)
def _imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_scatter", torch_scatter())


def _indptr(index, size):
    return torch.cat([index.new_zeros(1), index.bincount(minlength=size).cumsum(0)])


def _tied(x):
    return x + (x.round() - x).detach()


REDUCTIONS = {
    "scatter_{}": lambda op, rows, index: op(rows, index, 0, None, None),
    "segment_{}_coo": lambda op, rows, index: op(rows, index.sort()[0], None, NUM_E),
    "segment_{}_csr": lambda op, rows, index: op(rows, _indptr(index, NUM_E), None),
}
ROWS = {
    "gathered": lambda m, x: _tied(x)[m.vertex],
    "weighted": lambda m, x: x[m.vertex] * m.learned[:, :1],
    "real": lambda m, x: _tied(m.learned * 3 + x[0, 0]),
}


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(
    ("name", "how"),
    [(name, how) for name in REDUCTIONS for how in ("sum", "mean", "max", "min")][2:],
)
def test_reductions(name, how, rows):
    def body(m, x):
        y = REDUCTIONS[name](getattr(ops, name.format(how)), ROWS[rows](m, x), m.edge)
        return y if how in ("sum", "mean") else (y[0], y[1].double()) if how == "min" else y[0]

    found = captured(assert_same(Program(body)))
    is_fused = rows == "gathered" or (rows == "weighted" and how in ("sum", "mean"))
    assert f"{'gather and ' * is_fused}scatter by {how}" in found


@pytest.mark.parametrize("number", [torch.nan, -torch.inf])
def test_an_extreme_passes_over_what_is_not_finite(number):
    x = features().index_fill(0, torch.arange(0, NUM_V, 2), number)
    assert_same(Program(lambda m, x: ops.scatter_max(x[m.vertex], m.edge, 0, None, None)[0]), x)


def test_gathers():
    def body(m, x):
        return (
            to_edges(m, ops.gather_coo(x, m.vertex.sort()[0], None)),
            to_edges(m, ops.gather_csr(x, _indptr(m.vertex, NUM_V), None)),
        )

    entries = assert_same(Program(body), steps=3).entries
    assert sum(e.calls for e in entries if e.operation == "gather and scatter by sum") == 6


@pytest.mark.parametrize("columns", [0, slice(1), slice(2)])
def test_softmax(columns):
    def body(m, x):
        return torch_scatter().scatter_softmax(m.learned[:, columns] * x[0, 0], m.edge, 0)

    assert "softmax over an index" in captured(assert_same(Program(body)))


def test_the_peaks_of_a_softmax_get_their_gradient():
    def body(m, x):
        scores, index = m.learned * x[0, 0], m.edge[:, None].expand(-1, 2)
        peaks = ops.scatter_max(scores, index, 0, None, NUM_E)[0]
        powers = (scores - peaks.gather(0, index)).exp_()
        return powers / to_edges(m, powers).gather(0, index), peaks, powers

    assert_same(Program(body))
