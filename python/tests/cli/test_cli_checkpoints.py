"""From tables of names to predictions: stopping early, saving, resuming and predicting."""

import csv
import io
import os
import pickle
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import rhgnn
from rhgnn._cli import main, watchdog
from rhgnn.training import _checkpoint as checkpoint

CLASSES = ("fruit", "tool", "=drink")
ITEMS = ["NA", "007", "7", "=1+1", "a,b", "é", *(f"item {i}" for i in range(54))]
CLASS_OF = {item: CLASSES[i % 3] for i, item in enumerate(ITEMS)}
TRAIN = ("train", "baskets.csv", "--labels", "labels.csv", "--layers", 2, "--hidden", 16)
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}


def write_rows(name, rows):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def predictions(text):
    """The rows by vertex, without the mark that keeps a cell text in a spreadsheet."""
    rows = list(csv.reader(io.StringIO(text.removeprefix("\ufeff"))))
    return {row[0].removeprefix("'"): [cell.removeprefix("'") for cell in row[1:]] for row in rows}


@pytest.fixture(autouse=True)
def pairs(tmp_path, monkeypatch):
    """Baskets that stay inside a class, and labels, in another order, for 40 of 60 items."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    pairs = [(f"b{b}", v) for b in range(90) for v in rng.choice(ITEMS[b % 3 :: 3], 5, False)]
    write_rows("baskets.csv", [("basket", "item"), *pairs])
    write_rows("labels.csv", [("item", "kind"), *((v, CLASS_OF[v]) for v in ITEMS[:19:-1])])
    rows = [(v, int(i % 3 == 0), int(i % 3 == 1), 0.5) for i, v in enumerate(ITEMS)]
    write_rows("features.csv", [("item", "sweet", "hard", "size"), *rows[::-1]])
    return pairs


@pytest.mark.parametrize("features", [(), ("--features", "features.csv")])
def test_unlabelled_items_get_their_class_under_their_name(succeed, features):
    succeed(*TRAIN, *features, "--save", "model.pt", "--lr", 0.05)
    succeed("predict", "model.pt", "baskets.csv", *features, "-o", "out.csv")
    text = Path("out.csv").read_text(encoding="utf-8")
    found = predictions(text)
    assert found.pop("vertex") == ["class", "probability"]
    assert {item: row[0] for item, row in found.items()} == CLASS_OF
    assert all(1 / 3 <= float(row[1]) <= 1 for row in found.values())
    assert not any(cell.startswith("=") for row in csv.reader(io.StringIO(text)) for cell in row)
    printed = succeed("predict", "model.pt", "baskets.csv", *features)
    assert predictions(printed) == predictions(text)


def numbers(text, skip=1):
    found = predictions(text)
    return np.array([found[item][skip:] for item in ITEMS], float)


def test_vertices_and_feature_columns_are_matched_by_name(succeed, pairs):
    write_rows("reversed.csv", [("basket", "item"), *pairs[::-1]])
    with open("features.csv", encoding="utf-8") as file:
        write_rows("rotated.csv", [(v, b, c, a) for v, a, b, c in csv.reader(file)])
    for first, second in (
        ((), ()),
        (("--features", "features.csv"), ("--features", "rotated.csv")),
    ):
        succeed(*TRAIN, *first, "--epochs", 5, "--save", "model.pt")
        expected = numbers(succeed("predict", "model.pt", "baskets.csv", *first))
        actual = numbers(succeed("predict", "model.pt", "reversed.csv", *second))
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.filterwarnings("always")
def test_a_new_item_is_classed_by_its_neighbours(succeed, pairs):
    succeed(*TRAIN, "--save", "model.pt", "--lr", 0.05)
    write_rows("more.csv", [("basket", "item"), *pairs, ("b1", "new"), ("b4", "new")])
    assert predictions(succeed("predict", "model.pt", "more.csv"))["new"][0] == "tool"
    assert succeed.errors.startswith("rhgnn: warning: 1 vertices, such as 'new'")


@pytest.mark.parametrize("model", ["hgnn", "hgcn", "unigat"])
def test_embeddings_are_what_the_best_epochs_last_layer_reads(succeed, model):
    # Wrong validation labels make an early epoch the best.
    rows = [(v, CLASS_OF[v], "train") for v in ITEMS[:30]]
    rows += [(v, CLASSES[(i + 1) % 3], "val") for i, v in enumerate(ITEMS[30:])]
    write_rows("labels.csv", [("item", "kind", "split"), *rows])
    flags = (*TRAIN, "--model", model, "--features", "features.csv", "--no-standardize", "--json")
    best = succeed(*flags, "--epochs", 60, "--save", "model.pt")["best_epoch"]
    assert best < 60
    succeed(*flags, "--epochs", best, "--save", "best.pt")
    kind = {"hgnn": rhgnn.models.HGNN, "hgcn": rhgnn.models.HGCN}.get(model)
    net = kind(3, 16, 3) if kind else rhgnn.models.UniGAT(3, 16, 3, 1)
    net.load_state_dict(torch.load("best.pt")["weights"])
    seen, data = [], rhgnn.read("baskets.csv", features="features.csv")
    last = net.layers[-1] if kind else net.out_layer
    last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach()))
    net.eval()(data.features, data.hypergraph)
    expected = seen[0][[list(data.vertex_names).index(item) for item in ITEMS]]
    text = succeed(
        "predict", "model.pt", "baskets.csv", "--features", "features.csv", "--embeddings"
    )
    np.testing.assert_allclose(numbers(text, 0), expected, atol=1e-5)


def test_a_resumed_run_is_the_uninterrupted_one(succeed):
    flags = (*TRAIN, "--model", "unigin", "--batch-norm", "--seed", 3, "--json")
    whole = succeed(*flags, "--epochs", 14)
    succeed(*flags, "--epochs", 6, "--save", "model.pt")
    resumed = succeed(*TRAIN[:4], "--epochs", 14, "--save", "model.pt", "--resume", "--json")
    assert resumed["losses"] == pytest.approx(whole["losses"], rel=1e-4)
    for key in ("val_accuracies", "best_epoch", "test_accuracy", "model"):
        assert resumed[key] == whole[key]
    again = succeed(*TRAIN[:4], "--epochs", 10, "--resume", "model.pt", "--json")
    assert again["losses"] == resumed["losses"]


def test_training_stops_when_patience_runs_out(succeed):
    result = succeed(*TRAIN, "--patience", 7, "--json")
    assert len(result["losses"]) == np.argmax(result["val_accuracies"]) + 1 + 7 < 200


def test_mistakes_take_one_line(succeed, fail, pairs):
    succeed(*TRAIN, "--epochs", 1, "--save", "plain.pt")
    succeed(*TRAIN, "--epochs", 1, "--save", "featured.pt", "--features", "features.csv")
    write_rows("other.csv", [("basket", "item"), *((b, f"x{v}") for b, v in pairs)])
    write_rows("narrow.csv", [("item", "sweet"), *((v, 1) for v in ITEMS)])
    write_rows("renamed.csv", [("item", "sweet", "hard", "big"), *((v, 1, 2, 3) for v in ITEMS)])
    write_rows("two.csv", [("item", "kind"), *zip(ITEMS, "ab" * 30, strict=True)])
    featured = ("predict", "featured.pt", "baskets.csv")

    assert "--labels" in fail("train", "baskets.csv")
    assert "No such file" in fail(*TRAIN, "--resume", "absent.pt")
    assert "--resume needs" in fail(*TRAIN, "--resume", status=2)
    assert "does not exist" in fail(*TRAIN, "--save", "absent/model.pt", status=2)
    assert "overwrite an input" in fail(*TRAIN, "--save", "labels.csv", status=2)
    assert "overwrite an input" in fail(*featured, "-o", "baskets.csv", status=2)
    assert "--hidden is 8" in fail(*TRAIN, "--hidden", 8, "--resume", "plain.pt", status=2)
    assert "feature columns" in fail(*TRAIN, "--resume", "featured.pt")
    assert "classes" in fail(*TRAIN, "--labels", "two.csv", "--resume", "plain.pt")
    assert "--device tpu" in fail(*TRAIN, "--device", "tpu", status=2)
    assert "none in other.csv" in fail("predict", "plain.pt", "other.csv")
    assert "--features" in fail(*featured)
    assert "1 feature columns" in fail(*featured, "--features", "narrow.csv")
    assert "'size'" in fail(*featured, "--features", "renamed.csv")
    assert "not a checkpoint" in fail("predict", "baskets.csv", "plain.pt")


def test_a_damaged_foreign_or_newer_checkpoint_is_refused(succeed, fail):
    class Touches:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    succeed(*TRAIN, "--epochs", 1, "--save", "model.pt")
    path, contents = Path("model.pt"), torch.load("model.pt")
    whole = path.read_bytes()
    weight = contents["optimizer"]["state"][0]["exp_avg"].numpy().tobytes()
    for damaged in (b"", whole[:-99], whole.replace(weight, weight[::-1]), pickle.dumps(Touches())):
        path.write_bytes(damaged)
        assert "not a checkpoint" in fail("predict", path, "baskets.csv")
    torch.save({**contents, "run": Touches()}, path)
    assert "not a checkpoint" in fail("predict", path, "baskets.csv")
    assert not Path("unpickled").exists()
    torch.save({**contents, "rhgnn_checkpoint": 4}, path)
    assert "newer rhgnn" in fail("predict", path, "baskets.csv")


def test_a_full_disk_keeps_the_last_checkpoint(succeed, capsys):
    succeed(*TRAIN, "--epochs", 1, "--save", "model.pt")
    before, files = Path("model.pt").read_bytes(), set(os.listdir())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        status = main([*map(str, TRAIN), "--save", "model.pt", "--json"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert "model.pt: cannot be written: File too large" in capsys.readouterr().err
    assert (Path("model.pt").read_bytes(), set(os.listdir())) == (before, files)


def test_ctrl_c_leaves_a_whole_checkpoint():
    files = {*os.listdir(), "model.pt"}
    flags = [*map(str, TRAIN), "--epochs", "1000000000", "--save", "model.pt", "--save-every", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "rhgnn", *flags],
        env=ENVIRONMENT, stderr=subprocess.PIPE, text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:  # fmt: skip
        while not Path("model.pt").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert process.returncode == 130
    assert errors.endswith("rhgnn: error: interrupted\n")
    assert "Traceback" not in errors
    assert checkpoint.read(Path("model.pt")).run.losses
    assert set(os.listdir()) == files


def test_ctrl_c_ends_a_call_that_never_returns_but_not_what_follows_a_command():
    script = """if True:
        import ctypes, os, runpy, signal, sys, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        bounded = runpy.run_path(sys.argv[1])["bounded_interrupts"]
        with bounded(lambda: 1):
            pass
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert signal.set_wakeup_fd(-1) == -1
        with bounded(lambda: 130):
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(128)
            libc.pthread_mutex_init(mutex, None)
            for _ in range(2):
                libc.pthread_mutex_lock(mutex)
    """
    module = Path(watchdog.__file__)
    assert subprocess.run([sys.executable, "-c", script, module], timeout=60).returncode == 130
