"""What `train` decides when no flag does, and how later commands keep to it."""

import csv
import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import StandardScaler

import rhgnn
from benchmarks.grid import ranks
from rhgnn.training._settings import MODELS
from support import grid_jobs as jobs

pytestmark = pytest.mark.filterwarnings("always")

N, LINKED = 120, 80
KIND = np.arange(N) % 4
NAMES = [f"town {v}" for v in range(N)]
SMALL = ("--layers", 2, "--hidden", 16)
_rng = np.random.default_rng(3)
SETS = [sorted(_rng.choice(np.arange(e % 4, LINKED, 4), 3, False).tolist()) for e in range(150)]
COLUMNS = pd.DataFrame(
    {
        "founded": _rng.integers(1200, 1900, N).astype(float),
        "people": _rng.integers(500, 900_000, N),
        "east": KIND % 2 / 1000,
        "north": 50 + KIND // 2,
        "port": _rng.integers(0, 2, N),
        "planet": 3,
    },
    index=pd.Index(NAMES, name="name"),
)
TARGETS = {
    "classification": [f"kind {k}" for k in KIND],
    "regression": 1e12 + KIND,
    "multilabel": [("a", "b", "a|c", "b|c")[k] for k in KIND],
}


def write_labels(values, column="label"):
    pd.DataFrame({"name": NAMES, column: values}).to_csv("y.csv", index=False)


def write_towns(path="towns.npz", sets=SETS, size=N, **more):
    hg = rhgnn.Hypergraph(size, sets, merge=False)
    rhgnn.write(path, rhgnn.Dataset(hg, **{"vertex_names": NAMES[:size], **more}))


def task(name):
    """The flags that give a task its files, and those that start it."""
    if name == "hyperedge":
        return ("towns.npz",), ("--task", name, *SMALL)
    write_labels(TARGETS[name])
    return ("towns.npz", "--labels", "y.csv"), ("--task", name, *SMALL)


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def probabilities(text):
    return [float(row["probability"]) for row in table(text)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_towns()
    write_labels(TARGETS["classification"])
    COLUMNS.to_csv("x.csv")


TRAIN = ("train", "towns.npz", "--labels", "y.csv", *SMALL, "--json")
X = ("--features", "x.csv")


def test_isolated_vertices_and_wild_columns_are_learned_unless_declined(succeed):
    result = succeed(*TRAIN, *X)
    assert result["test_accuracy"] > 0.9 and result["self_loops"] and result["standardize"]
    assert "warning" not in succeed.errors
    for flag in ("--no-standardize", "--no-self-loops"):
        assert succeed(*TRAIN, *X, flag)["test_accuracy"] < 0.85
    assert "with self-loops and standardised columns" in succeed(*TRAIN[:-1], *X, "--epochs", 1)


@pytest.mark.parametrize("name", [*TARGETS, "hyperedge"])
def test_a_table_is_standardised_as_scikit_learn_does_it(succeed, name):
    gappy = COLUMNS.copy()
    gappy.iloc[5:9, 0] = np.nan
    gappy.iloc[:-2].to_csv("x.csv")
    gappy = gappy.iloc[:-2].reindex(NAMES)
    scaled = StandardScaler().fit_transform(gappy)
    scaled[:, 4] = gappy["port"]
    np.save("x.npy", np.nan_to_num(scaled))
    files, flags = task(name)
    train, by_hand = ("train", *files, *flags, "--json"), ("--features", "x.npy", "--by-position")
    expected = succeed(*train, *by_hand, "--epochs", 5, "--save", "hand.pt")
    assert not expected["standardize"]
    succeed(*train, *X, "--epochs", 2, "--save", "run.pt")
    gaps = [line for line in succeed.errors.splitlines() if re.search("missing|no row", line)]
    assert len(gaps) == 2 and all("the column's mean" in line for line in gaps)
    found = succeed("train", *files, *X, "--epochs", 5, "--save", "run.pt", "--resume", "--json")
    assert found["losses"] == pytest.approx(expected["losses"], rel=1e-3)

    # The first rows alone have other means, and the columns come in another order.
    write_towns("few.npz", [[0, 1, 2], [2, 3, 6]], 8)
    np.save("x.npy", np.nan_to_num(scaled[:8]))
    gappy.iloc[:8, ::-1].to_csv("x.csv")
    first, second = (
        pd.read_csv(
            io.StringIO(succeed("predict", run, "few.npz", *x, "--embeddings")), index_col=0
        )
        for run, x in (("run.pt", X), ("hand.pt", by_hand[:2]))
    )
    np.testing.assert_allclose(first, second, atol=1e-3)


def test_a_converted_table_and_an_array_that_asks_are_standardised_too(succeed):
    expected = succeed(*TRAIN, *X, "--epochs", 3)["losses"]
    succeed("convert", "towns.npz", "whole.npz", *X, "--labels", "y.csv")
    assert succeed("train", "whole.npz", *SMALL, "--epochs", 3, "--json")["losses"] == expected
    x = torch.tensor(COLUMNS.to_numpy(), dtype=torch.float32)
    write_towns(features=x)
    assert succeed(*TRAIN, "--epochs", 3, "--standardize")["losses"] == pytest.approx(expected)
    assert not succeed(*TRAIN, *X, "--epochs", 1, "--normalize")["standardize"]


def test_a_resumed_run_keeps_its_scales(succeed):
    succeed(*TRAIN, *X, "--epochs", 2, "--save", "run.pt")
    before = json.loads(torch.load("run.pt")["run"])["scaling"]
    COLUMNS.assign(people=COLUMNS["people"] + 10**6).to_csv("x.csv")
    succeed(*TRAIN, *X, "--epochs", 3, "--save", "run.pt", "--resume")
    assert json.loads(torch.load("run.pt")["run"])["scaling"] == before


def test_isolated_vertices_that_had_no_label_are_judged_by_their_features(succeed):
    write_labels([*TARGETS["classification"][:LINKED], *[""] * (N - LINKED)])
    result = succeed(*TRAIN, *X, "--epochs", 60, "--save", "run.pt")
    declined = succeed(*TRAIN, *X, "--epochs", 60, "--no-self-loops", "--save", "declined.pt")
    assert result["losses"] == declined["losses"]
    ours, theirs = (succeed("predict", run, "towns.npz", *X) for run in ("run.pt", "declined.pt"))
    assert probabilities(ours)[:LINKED] == pytest.approx(probabilities(theirs)[:LINKED], rel=1e-5)
    assert len({row["class"] for row in table(theirs)[LINKED:]}) == 1
    classes = np.array([row["class"] for row in table(ours)])
    assert np.mean((classes == TARGETS["classification"])[LINKED:]) > 0.8
    write_labels(TARGETS["classification"])
    assert succeed(*TRAIN, *X, "--epochs", 90, "--resume", "run.pt")["test_accuracy"] > 0.9


def test_equal_hyperedges_count_unless_merged_and_later_commands_agree(succeed):
    distinct = sorted(set(map(tuple, SETS)))
    write_towns("once.npz", distinct)
    write_towns(sets=distinct + 3 * distinct[:40])
    flags = (*TRAIN[2:], "--epochs", 3)
    once = succeed("train", "once.npz", *flags, "--save", "once.pt")["losses"]
    assert succeed("train", "towns.npz", *flags)["losses"] != pytest.approx(once)
    succeed(*TRAIN, "--epochs", 2, "--merge", "--save", "run.pt")
    resumed = succeed("train", "towns.npz", *flags, "--save", "run.pt", "--resume")
    assert resumed["losses"] == pytest.approx(once)
    assert probabilities(succeed("predict", "run.pt", "towns.npz")) == pytest.approx(
        probabilities(succeed("predict", "once.pt", "once.npz"))
    )


@pytest.mark.parametrize("name", ["classification", "regression"])
def test_the_labels_column_is_no_feature_in_any_command(succeed, name):
    noise = _rng.integers(0, 2, N)
    write_labels(noise, "flooded")
    train = (*TRAIN, *X, "--task", name, "--epochs", 3, "--save")
    expected = succeed(*train, "clean.pt")["losses"]
    predicted = succeed("predict", "clean.pt", "towns.npz", *X)
    COLUMNS.assign(flooded=noise).to_csv("x.csv")
    assert succeed(*train, "run.pt")["losses"] == expected
    assert succeed("predict", "run.pt", "towns.npz", *X) == predicted


def test_minus_one_is_what_the_user_once_said(succeed, fail):
    write_labels(KIND - 1)
    assert "--negative-labels" in fail(*TRAIN)
    for meaning, classes in (("class", {"-1", "0", "1", "2"}), ("unknown", {"0", "1", "2"})):
        succeed(*TRAIN, *X, "--negative-labels", meaning, "--epochs", 2, "--save", meaning)
        succeed(*TRAIN, *X, "--epochs", 40, "--save", meaning, "--resume")
        rows = table(succeed("predict", meaning, "towns.npz", *X, "--labels", "y.csv"))
        assert {row["class"] for row in rows} == {row["known"] for row in rows} - {""} == classes


def test_an_array_is_not_matched_to_names_unasked(succeed, fail):
    np.save("x.npy", COLUMNS.to_numpy())
    assert "--by-position" in fail(*TRAIN, "--features", "x.npy")
    succeed(*TRAIN, *X, "--epochs", 1, "--save", "run.pt")
    assert "--by-position" in fail("predict", "run.pt", "towns.npz", "--features", "x.npy")


@pytest.mark.parametrize("cell", [tuple, set, np.array])
def test_lists_train_alike_however_pandas_wrote_them(succeed, cell):
    train = (*TRAIN, "--task", "multilabel", "--epochs", 2)
    write_labels(TARGETS["multilabel"])
    expected = succeed(*train)["losses"]
    write_labels([cell(text.split("|")) for text in TARGETS["multilabel"]])
    assert succeed(*train)["losses"] == expected


@pytest.mark.parametrize("name", ["classification", "regression", "hyperedge"])
@pytest.mark.parametrize("base", [0, 1])
def test_learned_rows_are_not_given_to_renumbered_vertices(succeed, fail, name, base):
    write_towns(vertex_names=range(base, base + N), labels=torch.tensor(KIND))
    succeed("train", "towns.npz", "--task", name, *SMALL, "--epochs", 1, "--save", "run.pt")
    predict = ("predict", "run.pt", "other.npz", "--embeddings")
    for first, size in ((base, N - 1), (base, N + 1), (1 - base, N)):
        write_towns("other.npz", size=size, vertex_names=range(first, first + size))
        assert "--same-vertices" in fail(*predict)
        assert len(table(succeed(*predict, "--same-vertices"))) == size
    write_towns("other.npz", size=N - 5, vertex_names=range(5, N))
    assert len(table(succeed(*predict))) == N - 5


@pytest.mark.parametrize("name", [*TARGETS, "hyperedge"])
@pytest.mark.parametrize("model", MODELS)
def test_saved_weights_give_their_score(succeed, model, name):
    files, flags = task(name)
    train = ("train", *files, *X, "--epochs", 3, "--json")
    first = succeed(*train, *flags, "--model", model, "--save", "run.pt")
    again = succeed(*train, "--resume", "run.pt")
    for key in (key for key in first if key.startswith(("test_", "val_"))):
        assert again[key] == pytest.approx(first[key], rel=1e-5), key


def test_hypergcn_resumes_a_run_on_hyperedges_as_if_never_stopped(succeed):
    train = ("train", "towns.npz", "--task", "hyperedge", "--model", "hypergcn", *SMALL, "--json")
    whole = succeed(*train, "--epochs", 6)
    succeed(*train, "--epochs", 3, "--save", "run.pt")
    resumed = succeed(*train, "--epochs", 6, "--resume", "run.pt")
    for key in ("losses", "val_aucs", "test_auc"):
        assert resumed[key] == pytest.approx(whole[key], rel=1e-4)


@pytest.mark.parametrize("name", TARGETS)
def test_every_changed_target_is_counted(succeed, name):
    files, flags = task(name)
    succeed("train", *files, *flags, "--epochs", 1, "--save", "run.pt")
    succeed("train", *files, "--epochs", 2, "--resume", "run.pt")
    assert "other labels" not in succeed.errors
    write_labels([*TARGETS[name][1:8], *TARGETS[name][7:]])
    succeed("train", *files, "--epochs", 2, "--resume", "run.pt")
    assert "7 vertices have other labels" in succeed.errors


@pytest.mark.parametrize("features", ["x.csv", "x.npy"])
def test_a_checkpoint_of_version_2_reads_its_files_as_it_did(succeed, features):
    write_towns(sets=SETS + SETS[:50])
    write_labels(KIND - 1, "rank")
    COLUMNS[["east", "north"]].assign(rank=KIND - 1).to_csv("x.csv")
    np.save("x.npy", np.eye(4)[KIND])
    files, saving = (*TRAIN, "--features", features), ("--save", "run.pt")
    earlier = ("--merge", "--no-standardize", "--no-self-loops", "--by-position", "--keep-leaks")
    earlier += ("--negative-labels", "unknown")
    whole = succeed(*files, *earlier, "--epochs", 4)
    succeed(*files, *earlier, "--epochs", 2, *saving)
    predict = ("predict", "run.pt", "towns.npz", "--features", features)
    predicted, contents = succeed(*predict), torch.load("run.pt")
    run = json.loads(contents["run"])
    del run["reading"], run["scaling"], run["settings"]["standardize"]
    torch.save({**contents, "run": json.dumps(run), "rhgnn_checkpoint": 2}, "run.pt")
    assert succeed(*predict) == predicted
    for epochs in (3, 4):
        resumed = succeed(*files, "--epochs", epochs, *saving, "--resume")
        assert resumed["losses"] == pytest.approx(whole["losses"][:epochs], rel=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="the ranks meet on Linux's lo")
def test_a_grid_decides_as_one_process_does(succeed):
    COLUMNS.iloc[3:].to_csv("x.csv")
    write_towns(sets=SETS + SETS[:50])
    here = Path.cwd()
    files = (here / "towns.npz", "--labels", here / "y.csv", "--features", here / "x.csv")
    expected = succeed("train", *files, *SMALL, "--json", "--epochs", 4, "--save", "whole.pt")
    succeed("train", *files, *SMALL, "--epochs", 2, "--save", "half.pt")
    assert "self-loops" in succeed("shard", files[0], "shards", *files[1:])
    for flag in ("--no-self-loops", "--no-standardize", "--merge"):
        succeed("shard", files[0], flag[2:], *files[1:], flag)
    flags, resumed = (*SMALL, "--json", "--epochs", 4), ("--resume", here / "half.pt")
    commands = [
        (*files, *flags, "--grid", "1x2x1"),
        (here / "shards", *flags, "--grid", "1x2x1", "--save", here / "run"),
        (here / "shards", *flags, "--grid", "2x1x1", *resumed),
        *((here / name, *resumed) for name in ("no-self-loops", "no-standardize", "merge")),
    ]
    results = ranks.run(2, jobs.each, *((jobs.command, "train", *argv) for argv in commands))[0]
    for status, output, errors in results[:3]:
        assert status == 0, errors
        assert json.loads(output)["losses"] == pytest.approx(expected["losses"], abs=1e-4)
    for (status, _, errors), flag in zip(
        results[3:], ("self-loops", "standardize", "no-merge"), strict=True
    ):
        assert status and f"rhgnn shard --{flag}" in errors
    ours, theirs = (succeed("predict", run, "towns.npz", *X) for run in ("run", "whole.pt"))
    assert probabilities(ours) == pytest.approx(probabilities(theirs), abs=1e-3)
