"""Models whose own forward runs on sharded rows, against one process."""

import functools
import sys

import pytest
import torch

import rhgnn
from benchmarks.grid import ranks
from support import grid_modules as jobs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks meet on Linux's lo")

OTHERS = list(jobs.MODELS)[6:]  # The first six are Steps, which other tests put on every grid.
REFUSED = dict(line.rsplit(": ", 1) for line in jobs.REFUSED)
TABLED = ("Embedded", "featureless HGNN")
TRAINED = [
    *((2, name, "usual", 10) for name in OTHERS),
    *((2, name, "sparse", 2) for name in ("UniGAT", "UniGCNII", "AllSetTransformer", "EDHNN")),
    (2, "Residual", "columns", 2),
    *((3, name, "listed", 2) for name in OTHERS),
    *((4, name, "lone", 1) for name in OTHERS),
    *((4, name, "tiny", 1) for name in ("UniGCNII", "AllSetTransformer", "Attention", "Embedded")),
]
SPELLED = {2: "usual", 3: "listed"}
# On four ranks, three hold one row of the tiny hypergraph, and one holds none.
STRIDED = {2: "usual", 4: "tiny"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("modules")


@pytest.fixture(scope="module")
def results(folder):
    """Each rank's result of a call. One launch serves all the calls of a world size."""

    @functools.cache
    def launch(size):
        calls = {case: (jobs.train, *case[1:]) for case in TRAINED if case[0] == size}
        if size in SPELLED:
            calls["spelled"] = jobs.spelled, [*jobs.RIGHT, *REFUSED], SPELLED[size]
            calls["mask"] = (jobs.beyond_the_largest_mask,)
        if size in STRIDED:
            calls["strided"] = jobs.spelled, jobs.STRIDED, STRIDED[size]
        if size == 2:
            calls["misuse"] = jobs.misuse, folder / "unweighted"
            calls["single"] = jobs.spelled, jobs.SINGLE, "single"
            calls["out_of_step"], calls["tuned"] = (jobs.out_of_step,), (jobs.tuned,)
        if size == 3:
            launch(2)
            calls["one row"] = jobs.spelled, jobs.ONE_ROW, "tiny"
            calls["folder"] = jobs.train, "Attention", "listed", 2, True, folder / "shards"
        for name in TABLED if size < 4 else ():
            load = folder / f"{name}2" if size == 3 else None
            calls["resume", name] = jobs.resume, name, load, folder / f"{name}{size}"
            calls["held", name] = jobs.held, name
        found = ranks.run(size, jobs.each, *calls.values(), limit=600)
        return dict(zip(calls, zip(*found, strict=True), strict=True))

    return lambda size, key: launch(size)[key]


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-8)


def test_every_model_is_covered():
    kinds = {name for name in rhgnn.models.__all__ if name not in jobs.MODELS}
    assert kinds == {"HyperGCN", "DHCF"}


@pytest.mark.parametrize("case", TRAINED, ids=lambda case: "-".join(map(str, case)))
def test_ranks_have_one_process_s_losses_and_gradients(case, results):
    expected = jobs.train(*case[1:], sharded=False)
    assert any(grad.any() for name, grad in expected[0].items() if name != "loss")
    for found in results(case[0], case):
        assert_same(found, expected)


def test_a_folder_of_shards_serves_attention(results):
    for found in results(3, "folder"):
        assert_same(found, jobs.train("Attention", "listed", 2, sharded=False))


@pytest.mark.parametrize("size", SPELLED)
@pytest.mark.parametrize("code", jobs.RIGHT)
def test_a_call_on_sharded_rows_is_right(code, size, results):
    expected = jobs.spelled([code], SPELLED[size], sharded=False)[code]
    for found in results(size, "spelled"):
        assert not isinstance(found[code], str), found[code]
        assert_same(found[code], expected)


def test_a_single_hyperedge_and_vertex_weights(results):
    for found in results(2, "single"):
        assert_same(found, jobs.spelled(jobs.SINGLE, "single", sharded=False))


@pytest.mark.parametrize("code", jobs.ONE_ROW)
def test_a_rank_with_one_row_keeps_the_whole_tensor_s_layout(code, results):
    for found in results(3, "one row"):
        assert_same(found[code], jobs.spelled([code], "tiny", sharded=False)[code])


@pytest.mark.parametrize("size", STRIDED)
@pytest.mark.parametrize("code", jobs.STRIDED)
def test_masks_and_views_follow_one_process_s_strides(code, size, results):
    expected = jobs.spelled([code], STRIDED[size], sharded=False)[code]
    for found in results(size, "strided"):
        assert_same(found[code], expected)


@pytest.mark.parametrize("job", ["out_of_step", "tuned"])
def test_a_program_s_own_draws_and_edits_give_one_process_s_results(job, results):
    for found in results(2, job):
        assert_same(found, getattr(jobs, job)(sharded=False))


@pytest.mark.parametrize("code", REFUSED)
def test_a_call_that_would_mix_rows_is_refused_by_name(code, results):
    for found in results(2, "spelled"):
        assert isinstance(found[code], str) and REFUSED[code] in found[code]


def test_a_mask_too_large_to_draw_whole_is_the_same_on_every_grid(results):
    mask = results(2, "mask")[0]
    assert torch.equal(mask, results(3, "mask")[2])
    assert mask.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (mask == 0).double().mean() == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize(("name", "widths"), [("Embedded", [5, 12]), ("featureless HGNN", [12])])
def test_learned_rows_and_their_moments_lie_with_their_vertices(name, widths, results):
    for rows, sizes in results(3, ("held", name)):
        assert 0 < rows < 31 and sorted(sizes) == sorted(3 * [rows * width for width in widths])


@pytest.mark.parametrize("name", TABLED)
def test_learned_rows_resume_on_another_grid_and_in_one_process(name, results, folder):
    found = [results(size, ("resume", name))[0] for size in (2, 3)]
    found.append(jobs.resume(name, folder / f"{name}3", None, sharded=False))
    unbroken = folder / f"{name}1"
    assert_same(found, [jobs.resume(name, i and unbroken, unbroken, False) for i in range(3)])


@pytest.mark.parametrize("moment", ["backward", "saving"])
def test_a_killed_rank_stops_the_others_and_leaves_the_checkpoint_whole(moment, tmp_path):
    first, killed, last = ranks.outcomes(3, jobs.die, "Embedded", tmp_path, moment, limit=100)
    assert isinstance(killed, ranks.Died) and killed.args == (-9,)
    for survivor in (first, last):
        assert isinstance(survivor, ConnectionError) and "another rank has died" in str(survivor)
    training = jobs.Training("Embedded", "usual", False)
    expected = [training.step() for _ in range(3)][-1]
    assert_same(jobs.resume("Embedded", tmp_path, None, False)[0], expected)


def test_misuse_is_refused(results):
    causes = (
        "cannot use the grid 1x1x2",
        "already",
        *["differs between ranks"] * 2,
        *["from a parameter of net.module"] * 2,
        "from a sum over rows",
        "size",
        *["a sharded hypergraph has no"] * 2,
        "optimiser",
    )
    for messages in results(2, "misuse"):
        for message, cause in zip(messages, causes, strict=True):
            assert cause in message
