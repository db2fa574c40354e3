"""What `rhgnn train` and `rhgnn predict` offer for publishing a result."""

import csv
import io
import statistics

import numpy as np
import pytest
import torch
from sklearn import metrics

import rhgnn
from rhgnn.training import _features as features
from rhgnn.training import _source
from rhgnn.training._settings import MODELS

pytestmark = pytest.mark.filterwarnings("always")

N, ISOLATED = 90, 30
LABELS = np.minimum(np.arange(N) % 4, 2)
SMALL = ("--layers", 2, "--hidden", 16)
FIXED = {"train": torch.arange(N) < 10, "test": torch.arange(N) >= 20}
AUTHORS = ("--mlp-layers", "0/0/1", "--aggr", "mean", "--restart", 0, "--classifier-layers", 2)
VARIANTS = [(name,) for name in MODELS] + [("edhnn", *AUTHORS), ("unigcnii", "--restart", 0)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("d.npz")


def write(name, change=lambda hg, x: x, labels=LABELS, masks=FIXED):
    """Features that show the class, and hyperedges inside a class that miss the last vertices."""
    rng, linked = np.random.default_rng(0), np.arange(N - ISOLATED)
    edges = [rng.choice(linked[LABELS[linked] == LABELS[v]], 3, False) for v in linked]
    hg = rhgnn.Hypergraph(N, [sorted({v, *edge}) for v, edge in enumerate(edges)])
    x = torch.tensor(np.eye(5)[LABELS] + rng.random((N, 5)) / 8, dtype=torch.float32)
    x = change(hg, x)
    rhgnn.write(name, rhgnn.Dataset(hg, features=x, labels=torch.tensor(labels), masks=masks))


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_every_vertex_model_has_a_name():
    assert set(MODELS) == {name.lower() for name in rhgnn.models.__all__} - {"dhcf"}


@pytest.mark.parametrize("model", VARIANTS, ids=lambda flags: f"{flags[0]}-{len(flags)}")
def test_a_model_learns_resumes_and_predicts_its_own_score(succeed, model):
    flags = ("--model", *model, "--hidden", 32, "--self-loops", "--normalize", "--lr", 0.01)
    flags += ("--input-dropout", 0.1, "--dropout", 0.1, "--split", "60/0/40", "--json")
    whole = succeed("train", "d.npz", *flags, "--epochs", 30)
    assert whole["test_accuracy"] > 0.7 and "warning" not in succeed.errors
    succeed("train", "d.npz", *flags, "--epochs", 2, "--save", "run.pt")
    early = succeed("train", "d.npz", "--epochs", 4, "--resume", "--save", "run.pt", "--json")
    assert early["losses"] == pytest.approx(whole["losses"][:4], rel=1e-3)

    rows = table(succeed("predict", "run.pt", "d.npz", "--known"))
    parts = torch.load("run.pt")["split"]["parts"].numpy()
    guess, truth = (np.array([int(row[k]) for row in rows])[parts == 3] for k in ("class", "known"))
    assert early["test_accuracy"] == pytest.approx(metrics.accuracy_score(truth, guess))
    assert early["test_macro_f1"] == pytest.approx(metrics.f1_score(truth, guess, average="macro"))
    assert early["baseline_accuracy"] == pytest.approx(np.mean(truth == 2))
    assert len(table(succeed("predict", "run.pt", "d.npz", "--embeddings"))[0]) == 33


@pytest.mark.parametrize("model", VARIANTS, ids=lambda flags: f"{flags[0]}-{len(flags)}")
def test_self_loops_are_added_if_the_model_cannot_tell_them_apart(succeed, model):
    flags = ("train", "d.npz", "--model", *model, *SMALL, "--epochs", 1, "--json")
    added = succeed(*flags)["self_loops"]
    succeed(*flags, "--no-self-loops", "--save", "run.pt")
    warned = "30 of the 90 labelled vertices (33%)" in succeed.errors
    assert warned == added == ("--self-loops" in succeed.errors)
    rows = table(succeed("predict", "run.pt", "d.npz"))[-ISOLATED:]
    assert warned == (np.ptp([float(row["probability"]) for row in rows]) < 1e-6)


def test_unlabelled_isolated_vertices_need_no_warning(succeed):
    write("d.npz", labels=np.where(np.arange(N) < N - ISOLATED, LABELS, -1), masks={})
    succeed("train", "d.npz", "--epochs", 1)
    assert "--self-loops" not in succeed.errors


def test_self_loops_and_normalize_equal_a_file_that_has_them(succeed):
    write("done.npz", lambda hg, x: (hg.add_self_loops(), x / x.sum(1, keepdim=True))[1])
    flags = (*SMALL, "--epochs", 3, "--json")
    expected = succeed("train", "done.npz", *flags)["losses"]
    for more in ((), ("--memory", "1MiB")):
        found = succeed("train", "d.npz", *flags, "--self-loops", "--normalize", *more)["losses"]
        assert found == pytest.approx(expected, rel=1e-5)
    assert succeed("train", "done.npz", *flags, "--input-dropout", 0.5)["losses"] != expected


@pytest.mark.parametrize("layout", [torch.Tensor.clone, torch.Tensor.to_sparse_csr])
def test_rows_are_normalised_and_dropped_in_either_layout(layout):
    x = layout(torch.tensor([[3.0, 0, -1], [0, 0, 0]]))
    assert features.normalized(x).to_dense().tolist() == [[0.75, 0, -0.25], [0, 0, 0]]
    torch.manual_seed(0)
    kept = features.dropped(layout(torch.ones(50, 40)), 0.75).to_dense()
    assert kept.unique().tolist() == [0, 4] and 0.85 < kept.mean() < 1.15


@pytest.mark.parametrize(
    ("split", "sizes"),
    [("50/25/25", [45, 22, 23]), ("100/0/0", [90, 0, 0]), ("33.4/33.3/33.3", [30, 30, 30])],
)
def test_a_split_overrules_the_masks(succeed, split, sizes):
    result = succeed("train", "d.npz", "--split", split, "--epochs", 1, "--json")
    assert list(result["split"].values()) == sizes
    assert (result["test_macro_f1"] is None) == (sizes[2] == 0)


@pytest.mark.parametrize("split", [(), ("--split", "20/20/60")])
def test_runs_are_those_of_single_seeds_on_data_read_once(succeed, monkeypatch, split):
    command = ("train", "d.npz", *SMALL, *split, "--epochs", 6)
    singles = [succeed(*command, "--seed", seed, "--json") for seed in (4, 5, 6)]
    reads, read = [], _source.read
    monkeypatch.setattr(_source, "read", lambda *a, **k: reads.append(a) or read(*a, **k))
    found = succeed(*command, "--seed", 4, "--runs", 3, "--json")
    assert len(reads) == 1
    for run, single in zip(found["runs"], singles, strict=True):
        assert run["losses"] == pytest.approx(single["losses"], rel=1e-4)
        assert (run["seed"], run["test_accuracy"]) == (single["seed"], single["test_accuracy"])
    scores = [run["test_accuracy"] for run in singles]
    mean, deviation = statistics.mean(scores), statistics.stdev(scores)
    assert deviation > 0
    assert [found["test_accuracy_mean"], found["test_accuracy_std"]] == pytest.approx(
        [mean, deviation]
    )
    assert f"test accuracy {mean:.2%} ± {deviation:.2%}" in succeed(
        *command, "--seed=4", "--runs=3"
    )
    assert succeed(*command, "--runs", 1, "--json")["test_accuracy_std"] is None


def test_a_model_that_does_not_beat_the_baseline_is_named(succeed):
    write("d.npz", lambda hg, x: 0 * x)
    output = succeed("train", "d.npz", "--model", "hgnnp", "--self-loops", "--epochs", 30)
    assert "macro-F1" in output and "baseline (the majority class) accuracy 48.57%" in output
    assert "does not beat the 48.57%" in succeed.errors


def test_predict_ranks_the_classes_beside_the_known_label(succeed):
    succeed("train", "d.npz", "--epochs", 5, "--self-loops", "--save", "run.pt")
    np.save("y.npy", np.where(np.arange(N) < 2, -1, LABELS))
    rows = table(succeed("predict", "run.pt", "d.npz", "--top", 9, "--labels", "y.npy"))
    assert [row["known"] for row in rows[:4]] == ["", "", "2", "2"]
    for row, plain in zip(rows, table(succeed("predict", "run.pt", "d.npz")), strict=True):
        assert plain.items() < row.items() and len(row) == 8
        assert {row[f"class{rank}"] for rank in ("", "_2", "_3")} == {"0", "1", "2"}
        shares = [float(row[f"probability{rank}"]) for rank in ("", "_2", "_3")]
        assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(1)


@pytest.mark.parametrize(
    "flags",
    [
        *(("--split", text) for text in ("50/50", "0/50/50", "60/30/30", "110/-5/-5", "nan/1/1")),
        ("--aggr", "mean"),
        ("--restart", 0),
        ("--negatives", "motif"),
        ("--label-separator", "|"),
        ("--batch-norm", "--model", "edhnn"),
        ("--model", "alldeepsets", "--mlp-layers", "0/0/1"),
        ("--runs", 2, "--save", "run.pt"),
        ("--input-dropout", 0.5, "--memory", "1GiB"),
        ("--memory", "1GiB", "--task", "hyperedge"),
    ],
)
def test_what_cannot_work_is_refused_by_name(fail, flags):
    assert flags[0] in fail("train", "d.npz", *flags, status=2)
