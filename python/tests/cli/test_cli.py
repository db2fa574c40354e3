"""The `rhgnn` command, from the file on disk to what it prints."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import rhgnn
from rhgnn._cli import main
from rhgnn.training._problem import Problem
from rhgnn.training._settings import Settings
from rhgnn.training._source import Source
from rhgnn.training._split import NONE, TRAIN

NUM_V = 60
VERTICES = np.arange(NUM_V)
LABELS = VERTICES % 3
SMALL = ("--layers", 2, "--hidden", 16)
FEATURES = {
    "x_shape": [NUM_V, 8],
    "x_indptr": np.arange(NUM_V + 1),
    "x_indices": LABELS,
    "x_data": np.ones(NUM_V),
}
MASKS = {"train_mask": VERTICES < 30, "test_mask": VERTICES >= 45}


def load_problem(path):
    return Problem(Source(path, {}), Settings())


@pytest.fixture
def write(tmp_path):
    """Write three classes whose hyperedges stay inside a class. None leaves a key out."""

    def write(**changes):
        rng = np.random.default_rng(0)
        members = [rng.choice(VERTICES[e % 3 :: 3], 5, replace=False) for e in range(90)]
        arrays = {
            "num_v": NUM_V,
            "indptr": np.arange(91) * 5,
            "indices": np.concatenate(members),
            "labels": LABELS,
            **changes,
        }
        path = tmp_path / "data.npz"
        np.savez_compressed(path, **{k: v for k, v in arrays.items() if v is not None})
        return path

    return write


@pytest.mark.parametrize(
    "model", ["hgnn", "hgnnp", "hgcn", "unigcn", "unisage", "unigin", "unigat"]
)
@pytest.mark.parametrize("extra", [(), ("--batch-norm",)])
def test_every_model_learns(write, succeed, model, extra):
    result = succeed("train", write(), "--model", model, "--epochs", 60, *SMALL, *extra, "--json")
    assert len(result["losses"]) == 60
    assert min(result["losses"][-5:]) < result["losses"][0]
    assert result["test_accuracy"] > 0.8
    assert result["epoch_ms"] > 0


def test_the_demo_learns_the_digits(succeed):
    result = succeed("train", "digits", "--epochs", 60, "--json")
    assert result["test_accuracy"] > 0.9


def test_the_seed_decides_the_run(write, succeed):
    def losses(seed):
        return succeed("train", write(), "--epochs", 8, "--seed", seed, "--json")["losses"]

    assert losses(1) == losses(1)
    assert losses(1) != losses(2)


@pytest.mark.parametrize(
    "flag",
    [
        ("--layers", 2),
        ("--hidden", 8),
        ("--dropout", 0),
        ("--batch-norm",),
        ("--lr", 0.1),
        ("--weight-decay", 0.5),
        ("--heads", 2),
    ],
)
def test_each_flag_reaches_the_training(write, succeed, flag):
    command = ("train", write(), "--model", "unigat", "--epochs", 3, "--json")
    assert succeed(*command, *flag)["losses"] != succeed(*command)["losses"]


def test_accuracy_comes_from_the_best_validation_epoch(write, succeed):
    # Wrong validation labels make an early epoch the best, when the test accuracy is still low.
    val_mask = (VERTICES >= 30) & (VERTICES < 45)
    path = write(**MASKS, val_mask=val_mask, labels=(LABELS + val_mask) % 3)
    result = succeed("train", path, *SMALL, "--epochs", 60, "--json")
    assert result["best_epoch"] == 60 - np.argmax(result["val_accuracies"][::-1]) < 60
    stopped = succeed("train", path, *SMALL, "--epochs", result["best_epoch"], "--json")
    assert result["test_accuracy"] == stopped["test_accuracy"] < 1


def test_without_validation_the_last_epoch_counts(write, succeed):
    result = succeed("train", write(**MASKS, **FEATURES), *SMALL, "--epochs", 40, "--json")
    assert result["split"] == {"train": 30, "val": 0, "test": 15}
    assert (result["best_epoch"], result["val_accuracy"], result["test_accuracy"]) == (40, None, 1)


def test_unlabelled_vertices_stay_out_of_a_random_split(write, succeed):
    path = write(labels=np.where(VERTICES < 40, LABELS * 10**12, -1))
    result = succeed("train", path, "--epochs", 1, "--json")
    assert result["split"] == {"train": 20, "val": 10, "test": 10}


@pytest.mark.parametrize("seed", range(5))
def test_a_random_split_trains_on_every_class(write, seed):
    labels = np.repeat([0, 1, 2, 3], [40, 16, 3, 1])
    parts, _ = load_problem(write(labels=labels)).split(seed, False)
    assert np.bincount(labels[parts == TRAIN]).tolist() in ([19, 8, 2, 1], [20, 7, 2, 1])
    assert NONE not in parts


@pytest.mark.parametrize(
    ("features", "flags", "decay"),
    [({}, (), 0), ({}, ("--batch-norm",), 5e-4), (FEATURES, (), 5e-4)],
)
def test_the_default_decay_spares_learned_rows(write, succeed, features, flags, decay):
    command = ("train", write(**features), *SMALL, *flags, "--epochs", 3, "--json")
    assert succeed(*command)["losses"] == succeed(*command, "--weight-decay", decay)["losses"]


def test_features_may_be_unsorted_and_repeated(write):
    starts = [0] + [3] * NUM_V
    path = write(x_shape=[NUM_V, 4], x_indptr=starts, x_indices=[2, 0, 2], x_data=[1, 2, 3])
    assert rhgnn.read(path).features.to_dense()[:2].tolist() == [[2, 0, 4, 0], [0] * 4]


def test_no_features_means_a_sparse_identity(write):
    features = load_problem(write()).features
    assert features.layout == torch.sparse_csr
    assert torch.equal(features.to_dense(), torch.eye(NUM_V))


def test_a_memory_budget_changes_no_loss(write, succeed, fail, tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((NUM_V, 8), np.float32))
    for features in ((), ("--features", tmp_path / "x.npy")):
        command = ("train", write(), *SMALL, *features, "--epochs", 4, "--json")
        streamed = succeed(*command, "--memory", "256KiB", "--save", tmp_path / "model.pt")
        assert streamed["losses"] == pytest.approx(succeed(*command)["losses"], rel=1e-4)
        assert streamed["bytes_moved"] > 0 < streamed["peak_bytes"] <= 256 << 10
        command = ("predict", tmp_path / "model.pt", write(), *features)
        tables = [succeed(*command, *budget) for budget in ((), ("--memory", "256KiB"))]
        np.testing.assert_allclose(
            *(np.loadtxt(table.splitlines()[1:], delimiter=",") for table in tables), rtol=1e-4
        )
    assert "smallest" in fail("train", write(), "--memory", "1KiB", status=2)
    assert "UniGAT" in fail("train", write(), "--memory", "1GiB", "--model", "unigat", status=2)


def test_the_summary_is_readable(write, succeed):
    output = succeed("train", write(), "--epochs", 2)
    assert "60 vertices" in output
    assert "test accuracy" in output


def test_the_module_keeps_the_bar_off_standard_output(write):
    command = [sys.executable, "-m", "rhgnn", "train", write(), "--epochs", "3", "--json"]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True
    )
    assert len(json.loads(result.stdout)["losses"]) == 3
    assert "3/3" in result.stderr
    assert "Warning" not in result.stderr


def test_analyze_follows_the_strategy(write, succeed):
    # Every hyperedge holds vertices 0 to 7, so their sum is worth sharing.
    members = [[*range(8), v] for v in range(8, NUM_V)]
    path = write(indptr=np.arange(len(members) + 1) * 9, indices=np.ravel(members), labels=None)
    plain = succeed("analyze", path, "--strategy", "plain", "--json")
    shared = succeed("analyze", path, "--strategy", "shared", "--width", 64, "--json")
    assert plain["loads_planned"] == plain["loads_plain"] == 2 * np.size(members)
    assert shared["loads_planned"] < plain["loads_planned"]
    assert "loads" in succeed("analyze", path).lower()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_v": None}, "no 'num_v'"),
        ({"indptr": None}, "no 'indptr'"),
        ({"labels": None}, "no 'labels'"),
        ({"num_v": [60, 60]}, "'num_v' must be one integer"),
        ({"num_v": 60.5}, "'num_v' must hold integers"),
        ({"num_v": 59}, "vertex 59"),
        ({"num_v": -1}, "-1"),
        ({"indptr": [0, 9, 5, 450]}, "indptr"),
        ({"indices": np.zeros((90, 5), int)}, "'indices' must have one dimension"),
        ({"labels": LABELS[1:]}, "'labels' must have shape (60,)"),
        ({"labels": LABELS.astype(str)}, "'labels' must hold integers"),
        ({"labels": np.full(NUM_V, -1)}, "no vertex a class"),
        ({"labels": -np.sign(VERTICES)}, "at least two labelled"),
        ({**FEATURES, "x_data": None}, "no 'x_data'"),
        ({**FEATURES, "x_shape": [59, 8]}, "'x_shape' is (59, 8)"),
        ({**FEATURES, "x_shape": [60, 2]}, "column 2"),
        ({**FEATURES, "x_indptr": np.arange(61)[::-1]}, "'x_indptr' must rise"),
        ({**FEATURES, "x_data": np.ones(3)}, "'x_data' must have shape (60,)"),
        ({**FEATURES, "x_data": np.full(NUM_V, 1e300)}, "NaN or infinite"),
        ({**MASKS, "train_mask": VERTICES}, "other than 0 and 1"),
        ({**MASKS, "train_mask": VERTICES < 0}, "'train_mask' selects no vertex"),
        ({**MASKS, "val_mask": VERTICES == 7}, "vertex 7 is in both"),
        ({**MASKS, "labels": LABELS - 1}, "vertex 0, which has no label"),
    ],
)
def test_bad_contents_are_named(write, fail, changes, cause):
    path = write(**changes)
    error = fail("train", path)
    assert cause in error.replace(str(path), "")
    assert str(path) in error


@pytest.mark.parametrize("command", ["train", "analyze"])
def test_unreadable_files_are_named(tmp_path, write, fail, command):
    assert "No such file" in fail(command, tmp_path / "absent.npz")
    assert str(tmp_path) in fail(command, tmp_path)
    path = write()
    whole = path.read_bytes()
    for contents in (b"", b"0 1 2\n", whole[: len(whole) // 2]):
        path.write_bytes(contents)
        assert "not an .npz file, or is damaged" in fail(command, path)
    start = whole.index(b"indices.npy") + 100
    path.write_bytes(whole[:start] + bytes(40) + whole[start + 40 :])
    assert "'indices' is damaged" in fail(command, path)


class TouchesWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path, write, fail):
    witness = TouchesWhenUnpickled(tmp_path / "unpickled")
    path = write(labels=np.array([witness], dtype=object))
    assert "pickled objects" in fail("train", path)
    path.write_bytes(pickle.dumps(witness))
    assert "is a pickle" in fail("train", path)
    assert not witness.path.exists()


@pytest.mark.parametrize(
    ("command", "flag", "value"),
    [
        ("train", "--model", "gcn"),
        ("train", "--layers", 0),
        ("train", "--hidden", "wide"),
        ("train", "--epochs", -1),
        ("train", "--dropout", 1.5),
        ("train", "--lr", "nan"),
        ("train", "--weight-decay", -1),
        ("train", "--seed", 2**64),
        ("train", "--heads", 2),
        ("train", "--unknown", 1),
        ("analyze", "--width", 0),
        ("analyze", "--strategy", "best"),
    ],
)
def test_bad_flags_are_named(write, fail, command, flag, value):
    assert flag in fail(command, write(), flag, value, status=2)


def test_a_missing_subcommand_points_to_the_help(fail):
    assert "--help" in fail(status=2)


def test_a_diverging_run_prints_no_invalid_json(write, capsys):
    assert main(["train", str(write()), "--lr", "1e25", "--json"]) == 1
    output, error = capsys.readouterr()
    assert output == ""
    assert "lower --lr" in error


def test_the_flags_for_reading_have_the_help_of_their_keywords(capsys):
    with pytest.raises(SystemExit):
        main(["analyze", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert "--skip-rows N How many lines to pass over at the top. --id-base {0,1} The id" in text
    assert "--keep-leaks Keeps a" in text and "``" not in text and "--mmap" not in text
