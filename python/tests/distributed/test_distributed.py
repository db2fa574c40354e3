"""Real ranks on loopback against one process."""

import functools
import math
import sys

import pytest
import torch

from benchmarks.grid import ranks
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn._hypergraph.view import View
from rhgnn.distributed import _arrangement, _costs, _grid
from support import grid_jobs as jobs
from support.grid_jobs import Case

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks meet on Linux's lo")

NORM, NO_DROPOUT = (("use_bn", True),), (("drop_rate", 0.0),)
FULL_SIZE = {"widths": (100, 128, 10), "num_v": 600, "num_e": 500, "dtype": torch.float32}
CASES = [
    *(
        Case(grid, options=NO_DROPOUT, epochs=10, **FULL_SIZE)
        for grid in ("2x1x1", "1x2x1", "1x1x2", "3x1x1", "2x2x1", "2x2x2")
    ),
    # The rest are in float64, with dropout, and of sizes that no grid divides.
    Case("2x2x1", "HGNNP", options=NORM),
    Case("2x2x1", "HGCN", options=NORM),
    Case("2x1x2", "UniGCN", options=NORM),
    Case("1x2x2", "UniSAGE", options=NORM),
    Case("2x2x2", "UniGIN", options=(("train_eps", True), ("eps", 0.3)), placing=(("blocks", 3),)),
    Case("2x1x2", "UniGIN", (30, 4, 9), (("eps", 0.5), ("num_layers", 4)), sparse=True),
    Case("1x2x2", "HGCN", options=(("variant", "paper"), ("num_layers", 1))),
    Case("1x3x1", "UniSAGE", sparse=True),
    Case("1x1x3", options=NORM),
    Case("3x1x1", placing=(("blocks", 4),)),
    Case("2x1x2", placing=(("order", "random"),)),
    # Ranks without columns, vertices or hyperedges.
    Case("1x4x1", widths=(2, 3, 2), options=NORM, sparse=True),
    Case("1x2x2", "UniGIN", (1, 1, 2), (*NORM, ("train_eps", True)), num_v=3, num_e=3),
    Case("1x2x2", widths=(1, 3, 3), options=(("num_layers", 1),)),
    Case("4x1x1", num_v=2, num_e=4),
    Case("2x1x2", "UniSAGE", num_e=0),
]
BUSY = [
    Case(grid, widths=(100, 128, 10), num_v=6000, num_e=5000, dtype=torch.float32)
    for grid in ("4x1x1", "1x4x1", "2x1x2", "2x2x2")
]
LEARNED = [
    *(Case(grid) for grid in ("1x1x1", "2x1x1", "1x2x1", "1x1x2", "3x1x1", "1x3x1", "1x1x3")),
    Case("2x2x1", "HGCN", (3, 11, 5), NORM),
    Case("2x1x2", "UniGIN", (30, 4, 5)),
    Case("1x2x2", "UniSAGE"),
    Case("2x2x2", "HGNNP"),
    # Some ranks have no vertices, and some no columns.
    Case("2x2x2", "UniSAGE", (1, 16, 2), num_v=3, num_e=4),
    Case("1x4x1", "UniSAGE", (2, 16, 2), num_v=3, num_e=4),
]
PENALISED = [Case("2x1x1"), Case("2x1x2", "HGCN"), Case("1x2x2", "UniSAGE", (1, 9, 2))]
CALLS = [
    *((jobs.penalised, case) for case in PENALISED),
    *((jobs.learned_inputs, case) for case in LEARNED),
    (jobs.shares_of_gradients, "2x1x1"),
    *((jobs.train, case) for case in CASES),
    *((jobs.traffic, case) for case in BUSY),
    (jobs.customised, "1x2x2"),
]


def world_size(call):
    return math.prod(map(int, getattr(call[1], "grid", call[1]).split("x")))


@functools.cache
def launch(size):
    calls = [call for call in CALLS if world_size(call) == size]
    return dict(
        zip(calls, zip(*ranks.run(size, jobs.each, *calls, limit=600), strict=True), strict=True)
    )


def results(*call):
    """Each rank's result. One launch serves all the calls of a world size."""
    return launch(world_size(call))[call]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_ranks_train_as_one_process_does(case):
    expected = jobs.train(case, sharded=False)
    assert expected["losses"][0] != expected["losses"][-1]
    for found in results(jobs.train, case):
        if case.dtype == torch.float32:
            torch.testing.assert_close(found["losses"], expected["losses"], rtol=0, atol=1e-4)
        else:
            torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-8)


def test_a_customised_model_gets_the_same_gradients():
    expected, expected_clipped = jobs.customised("1x2x2", sharded=False)
    assert "layers.0.theta.weight" not in expected
    # Older torch adds clip_grad_norm_'s 1e-6 to each rank's part of the norm, not to the whole.
    rtol = 1e-8 if torch.__version__ >= "2.16" else 4e-6 / expected["norm"].item()
    for found, clipped in results(jobs.customised, "1x2x2"):
        torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-10)
        torch.testing.assert_close(clipped, expected_clipped, rtol=rtol, atol=1e-10)


@pytest.mark.parametrize("case", LEARNED, ids=str)
def test_what_feeds_a_sharded_model_gets_one_process_s_gradient_on_every_rank(case):
    expected = jobs.learned_inputs(case, sharded=False)
    assert expected["own rows"]["table"].any() and expected["gathered"]["table"].any()
    for found in results(jobs.learned_inputs, case):
        torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("case", PENALISED, ids=str)
def test_a_gradient_of_a_gradient_is_one_process_s(case):
    expected = jobs.penalised(case, sharded=False)
    assert expected["x"].any()
    for found in results(jobs.penalised, case):
        torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-10)


def test_a_gradient_that_would_be_incomplete_is_refused():
    for gathered, mean, sparse in results(jobs.shares_of_gradients, "2x1x1"):
        assert (
            "from net.gather" in gathered and "from net.mean" in mean and "net.replicated" in mean
        )
        assert "to_dense()" in sparse


@pytest.mark.parametrize("case", BUSY, ids=lambda case: case.grid)
def test_the_model_predicts_what_ranks_hold_and_send(case):
    sent, incidences, weights = zip(*results(jobs.traffic, case), strict=True)
    size, structure = len(sent), structure_of(jobs.build(case)[1])
    grid = _grid.parse(case.grid, size)
    arranged = _arrangement.arrange(View(structure), "partition", size, {})
    arranged.count(structure, size)
    [census] = (c for c in arranged.censuses if (c["r"], c["p"]) == (grid.r, grid.p))
    grids = _costs.rank_grids(
        _costs.Sizes.of(arranged), [100, 128, 128, 10], 0, size, size, _costs.default_costs("cpu")
    )
    predicted = next(entry.traffic for entry in grids if entry.grid == grid)
    assert predicted == pytest.approx(sum(sent) / size, rel=0.05)
    assert sum(incidences) == grid.c * structure.count
    assert max(incidences) == census["most"]["incidences"]
    assert max(incidences) <= 1.05 * sum(incidences) / size
    assert sum(weights) == grid.r * (100 * 128 + 128 * 128 + 128 * 10)
