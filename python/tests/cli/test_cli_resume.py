"""A run's split belongs to its checkpoint, whatever happens to the data."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import rhgnn
from benchmarks.grid import ranks
from rhgnn.training import _learner as learner
from rhgnn.training import _roster as roster
from support import grid_jobs as jobs

pytestmark = pytest.mark.filterwarnings("always")

N = 80
IDS = np.arange(N)
LABELS = np.random.default_rng(0).integers(0, 3, 2 * N)
FEATURES = torch.randn(2 * N, 4, generator=torch.Generator().manual_seed(0))
SMALL = ("--layers", 2, "--hidden", 4, "--dropout", 0)
V1 = Path(__file__).parents[1] / "release" / "v1"
PARTS = ("train", "val", "test")


def write(ids=IDS, hidden=(), names=None, masks=None, features=FEATURES, labels=LABELS, to="d.npz"):
    """The vertices `ids`, in that order. By default their names follow them."""
    ids = np.asarray(ids)
    data = rhgnn.Dataset(
        rhgnn.Hypergraph(len(ids), [[v] for v in range(len(ids))]),
        features=None if features is None else features[ids],
        labels=torch.tensor(np.where(np.isin(ids, hidden), -1, labels[ids])),
        masks={part: torch.tensor(np.isin(ids, chosen)) for part, chosen in (masks or {}).items()},
        vertex_names=[f"v{v}" for v in ids] if names is None else names,
    )
    rhgnn.write(to, data)
    return ids


def warns(errors):
    """Of anything but the baseline, which so few epochs need not beat."""
    return errors.count("warning") > errors.count("does not beat")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train(succeed, monkeypatch):
    """Trains on for an epoch, and returns the ids that the learner was given in each part."""
    splits, start = [], learner.VertexLearner.__init__

    def watched(self, *arguments):
        splits.append(arguments[-1])
        start(self, *arguments)

    def train(ids, *flags):
        flags += ("--resume",) if splits else (*SMALL, "--seed", 1)
        epochs = ("--epochs", len(splits) + 1)
        train.result = succeed("train", "d.npz", "--save", "run.pt", *epochs, "--json", *flags)
        train.errors = succeed.errors
        return [set(ids[splits[-1] == part].tolist()) for part in (1, 2, 3)]

    monkeypatch.setattr(learner.VertexLearner, "__init__", watched)
    return train


@pytest.mark.parametrize("features", [FEATURES, None])
def test_labels_come_and_go_and_vertices_keep_their_parts(train, features):
    first = train(write(hidden=range(20), features=features))
    second = train(write(hidden=range(60, N), features=features))
    third = train(write(features=features))
    assert not warns(train.errors)
    for before, between, after in zip(first, second, third, strict=True):
        assert between - set(range(20)) == before - set(range(60, N))
        assert between & set(range(20))
        assert after == before | between


def test_named_vertices_are_reordered_added_removed_and_restored(train):
    first = train(write())
    second = train(write(np.random.default_rng(1).permutation(N + 20)))
    assert [part & set(IDS) for part in second] == first and second[2] > first[2]
    assert train(write(IDS[10:])) == [part - set(range(10)) for part in first]
    assert train(write(np.arange(N + 20))) == second
    assert not warns(train.errors)


def test_renamed_vertices_are_refused_unless_the_user_vouches_for_the_names(train, fail):
    first = train(write())
    moved = {min(first[0]), min(first[2])}
    write(names=[f"new{v}" if v in moved else f"v{v}" for v in IDS])
    assert "2 vertices are new" in fail("train", "d.npz", "--resume", "run.pt")
    ids = write([v for v in range(N + 2) if v not in moved])
    assert "--same-vertices" in fail("train", "d.npz", "--resume", "run.pt")
    second = train(ids, "--same-vertices")
    assert [part - {N, N + 1} for part in second] == [part - moved for part in first]
    assert train(ids) == second


@pytest.mark.parametrize(
    ("features", "names", "sign"),
    [
        (FEATURES, (), "features that others had"),
        (FEATURES, [f"v{v}" for v in IDS], "features that others had"),
        (None, (), "only their numbers"),
    ],
)
def test_vertices_that_swap_places_are_refused(train, fail, features, names, sign):
    trained, _, tested = train(write(names=names, features=features))
    ids, pair = (
        IDS.copy(),
        [min(trained), min(v for v in tested if LABELS[v] != LABELS[min(trained)])],
    )
    ids[pair] = pair[::-1]
    write(ids, names=names, features=features)
    assert sign in fail("train", "d.npz", "--resume", "run.pt")


@pytest.mark.parametrize(("features", "names"), [(None, None), (FEATURES, None), (FEATURES, ())])
def test_a_corrected_label_keeps_the_split_with_a_warning(train, features, names):
    first, labels = train(write(features=features, names=names)), LABELS.copy()
    labels[min(first[0])] = (labels[min(first[0])] + 1) % 3
    assert train(write(features=features, names=names, labels=labels)) == first
    assert "1 vertices have other labels" in train.errors


def test_a_split_that_cannot_be_followed_is_refused_and_kept(train, fail):
    first = train(write(names=()))
    before = Path("run.pt").read_bytes()
    for changes, cause in (
        ({}, "renamed"),
        ({"ids": IDS[::-1].copy(), "names": ()}, "renumbered"),
        ({"hidden": list(first[0]), "names": ()}, "training vertices has a label"),
    ):
        write(**changes)
        assert cause in fail("train", "d.npz", "--save", "run.pt", "--resume")
    assert "--seed is 2" in fail("train", "d.npz", "--resume", "run.pt", "--seed", 2, status=2)
    assert Path("run.pt").read_bytes() == before


def test_edited_features_keep_the_split_with_a_warning(train):
    first = train(write())
    assert train(write(features=2 * FEATURES)) == first
    assert "80 vertices have other features" in train.errors


def test_changed_masks_only_add_vertices(train):
    train(write(masks={"train": range(30), "test": range(30, 50)}))
    found = train(write(masks={"test": range(30), "train": range(30, 55), "val": range(55, 60)}))
    assert found == [{*range(30), *range(50, 55)}, set(range(55, 60)), set(range(30, 50))]
    assert "50 vertices keep their part" in train.errors


def test_the_best_epoch_is_scored_on_the_vertices_that_there_are_now(train, succeed):
    masks = {"train": range(30), "test": range(30, 50)}
    train(write(masks=masks))
    train(write(masks=masks))
    _, val, test = train(write(masks={**masks, "val": range(50, 57)}), "--patience", 5)
    assert len(train.result["losses"]) == 3
    _, val, test = train(write(hidden=range(30, 33)), "--epochs", 1)
    rows = [row.split(",") for row in succeed("predict", "run.pt", "d.npz").splitlines()[1:]]
    for key, part in (("val_accuracy", val), ("test_accuracy", test)):
        assert train.result[key] == np.mean([int(rows[v][1]) == LABELS[v] for v in part])
    train(write(hidden=list(val)))
    assert train.result["val_accuracy"] is None and torch.load("run.pt")["best"] is None


@pytest.mark.filterwarnings("ignore:.* vertices have other")
@pytest.mark.parametrize("seed", range(20))
def test_no_series_of_edits_tests_a_trained_vertex(seed):
    rng, kept, trained, names = np.random.default_rng(seed), None, set(), list(range(2 * N))
    outcomes = set()
    for step in range(30):
        a, b = rng.choice(2 * N, 2, replace=False)
        given, edit = names.copy(), rng.integers(4) if step else 0
        if edit == 1:
            given[a], given[b] = given[b], given[a]
        elif edit == 2:
            given[a] = f"{step}!"
        ids = rng.permutation(2 * N)[: 2 * N - rng.integers(3)]
        labels = np.where(rng.random(len(ids)) < 0.1, -1, LABELS[ids])
        split = np.where(labels >= 0, np.arange(len(ids)) * 3 // len(ids) + 1, 0).astype(np.int8)
        own = roster.roster_of([given[v] for v in ids], FEATURES[ids], labels, split)
        try:
            kept = own if kept is None else roster.carried_over(kept, own, False)
        except ValueError as error:
            assert "cannot resume" in str(error)
            outcomes.add("refused")
            continue
        names = given
        outcomes.add("resumed" if step else "began")
        parts = [set(ids[kept.split(labels) == part]) for part in (1, 2, 3)]
        trained |= parts[0]
        assert parts[2] and not trained & (parts[1] | parts[2])
    assert outcomes == {"began", "resumed", "refused"}


def test_hashes_depend_on_neither_type_nor_layout_and_never_change():
    keys = roster.keys_of(["7", "007", "tea", "tea"])
    assert keys[0] == roster.keys_of(range(7, 8))[0] == roster.keys_of([7])[0]
    assert len(set(keys)) == 4
    x = torch.tensor([[0.0, -0.0], [1.0, 0.0], [0.0, 1.0], [2.0, -3.0]])
    marks = roster.marks_of(x).tolist()
    assert marks == roster.marks_of(x.double().to_sparse()).tolist() and len(set(marks)) == 4
    assert (keys.tolist(), marks) == (
        [7, -4791287960907535799, -8015135494872013382, 4310536395399183390],
        [0, -816562372, 1232472625, 1758557895],
    )


def test_unnamed_shards_must_keep_their_labels():
    labels, empty = np.int32([0, 1, 0]), np.int64([])
    old = roster.Roster(empty, empty, labels, np.int8([1, 2, 3]))
    with pytest.raises(ValueError, match="no vertex names"):
        roster.carried_over(old, old._replace(labels=1 - labels), True)


@pytest.mark.skipif(sys.platform != "linux", reason="the ranks meet on Linux's lo")
def test_the_split_goes_from_a_file_to_shards_and_back(succeed):
    start = ("train", "d.npz", *SMALL, "--seed", 1, "--json")
    write()
    expected = succeed(*start, "--epochs", 8)
    succeed(*start, "--epochs", 2, "--save", "run.pt")
    write(IDS[::-1].copy(), to="reversed.npz")
    succeed("shard", "reversed.npz", "shards")
    with tarfile.open(V1 / "folders.tar.xz") as archive:
        archive.extractall("v1", filter="data")
    here = Path.cwd()
    resumed, old = ("--resume", here / "run.pt"), ("train", here / "v1/shards", "--json")
    commands = [
        ("train", here / "shards", *resumed, "--save", here / "run", "--epochs", 4),
        ("train", here / "reversed.npz", "--resume", "--save", here / "run", "--epochs", 6),
        (*old, *SMALL, "--seed", 5, "--epochs", 2, "--save", here / "old"),
        (*old, "--resume", "--epochs", 3, "--save", here / "old"),
        (*old, *SMALL, "--seed", 5, "--epochs", 4),
    ]
    first, second = ranks.run(2, jobs.each, *((jobs.command, *argv) for argv in commands))
    assert [result[0] for result in first] == [0] * 5 and second == [(0, "", "")] * 5, first
    assert "keep their part" in first[0][2] and not warns(first[1][2] + first[3][2])
    pairs = [(succeed("train", "d.npz", "--resume", "run", "--epochs", 8, "--json"), expected)]
    from_old = succeed("train", V1 / "sparse.npz", "--resume", "old", "--epochs", 4, "--json")
    assert "matched by position" in succeed.errors
    for found, expected in (*pairs, (from_old, json.loads(first[4][1]))):
        assert found["losses"] == pytest.approx(expected["losses"], abs=1e-4)
        for key in ("val_accuracies", "test_accuracy"):
            assert found[key] == expected[key]


def test_a_checkpoint_without_a_split_says_so_and_remembers_a_wrong_one(succeed, fail):
    data = rhgnn.read(V1 / "identity.npz")
    data.labels[:5] = -1
    rhgnn.write("fewer.npz", data)
    assert "probably be tested" in fail("train", "fewer.npz", "--resume", V1 / "run-seeded.pt")
    for file, first, later in (
        (V1 / "identity.npz", "holds no split", False),
        ("fewer.npz", "probably tested", True),
    ):
        shutil.copy(V1 / "run-seeded.pt", "run.pt")
        succeed("train", file, "--save", "run.pt", "--resume", "--epochs", 4, "--same-vertices")
        assert first in succeed.errors
        succeed("train", file, "--save", "run.pt", "--resume", "--epochs", 5)
        assert warns(succeed.errors) == later
