"""`rhgnn.compare` and `rhgnn compare`."""

import csv
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import rhgnn
from rhgnn.training import _records, _source
from support.planted import QUICK, WIDTH, N, planted, untimed

pytestmark = pytest.mark.filterwarnings("ignore:the model's test")

PARTS = {name: torch.arange(N) // 30 == i for i, name in enumerate(("train", "val", "test"))}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rhgnn.write("a.npz", planted())
    rhgnn.write("b.npz", planted(1, features=None, masks=PARTS))


def counted(monkeypatch, module, name):
    calls, usual = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or usual(*a, **k))
    return calls


def rows_of(path):
    with open(path, encoding="utf-8") as file:
        return [row | {"seconds": None} for row in csv.DictReader(file)]


def test_a_cell_is_what_train_gives_and_each_set_is_read_once(monkeypatch, succeed):
    reads = counted(monkeypatch, _source, "read")
    models = ["mlp", {"model": "unigat", "layers": 2}]
    found = rhgnn.compare(["a.npz", "b.npz"], models, runs=2, heads=2, folder="out", **QUICK)
    assert len(reads) == 2
    for name in "ab":
        expected = rhgnn.train(f"{name}.npz", "unigat", layers=2, heads=2, runs=2, **QUICK)
        assert untimed(found.cells[name, "unigat"].runs) == untimed(expected.runs)
        assert f"{expected.test:.2%} ± {expected.test.std:.2%}" in found.to_markdown()
    assert float(rows_of("out/comparison.csv")[-1]["test_accuracy_std"]) == expected.test.std
    assert Path("out/comparison.tex").read_text("utf-8").strip() == found.to_latex()
    flags = ("--runs", 2, "--heads", 2, "--epochs", 6, "--hidden", 16, "--folder", "out")
    printed = succeed("compare", "a.npz", "b.npz", "--models", "mlp,unigat --layers 2", *flags)
    assert printed.strip() == found.to_markdown()


class Scaled(torch.nn.Linear):
    factor = 1

    def forward(self, X, hg):
        return super().forward(X) * self.factor


def test_a_folder_serves_only_runs_that_nothing_has_changed(monkeypatch):
    def trains(data, model="hgnn", **settings):
        calls.clear()
        rhgnn.compare({"set": data}, [model], folder="out", **QUICK | settings)
        return sum(given["epochs"] == 6 for _, given in calls)

    calls, flipped = counted(monkeypatch, _records, "_trained"), planted()
    flipped.labels[-1] = 0
    assert [trains(planted()), trains(planted()), trains(planted(), runs=3)] == [1, 0, 2]
    assert trains(flipped) == trains(planted(masks=PARTS)) == trains(planted(), lr=0.1) == 1
    assert trains(planted(features=planted().features + 1)) == 1
    assert [trains(planted(), Scaled), trains(planted(), Scaled)] == [1, 0]
    monkeypatch.setattr(Scaled, "factor", 2)
    assert trains(planted(), Scaled) == 1
    for path in Path("out/finished").iterdir():
        path.write_text("{")
    assert trains(planted()) == 1


def test_a_kill_and_a_resume_give_the_scores_of_one_go(succeed):
    command = ["compare", "a.npz", "b.npz", "--models", "hgnn", "unigcn", "--runs", "2"]
    command += ["--search", "7", "--epochs", "8", "--hidden", "16", "--folder"]
    succeed(*command, "whole")
    total = len(list(Path("whole/finished").iterdir()))
    moment = random.Random(0).randrange(1, total // 2)
    root = Path(rhgnn.__file__).parents[1]
    script = f"import sys; sys.path.insert(0, {str(root)!r}); import rhgnn._cli as c; c.main()"
    with subprocess.Popen([sys.executable, "-c", script, *command, "cut"]) as process:
        while len(list(Path("cut").glob("finished/*.json"))) < moment and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert moment <= len(list(Path("cut").glob("finished/*.json"))) < total
    succeed(*command, "cut")
    assert rows_of("cut/comparison.csv") == rows_of("whole/comparison.csv")


@pytest.mark.parametrize("parts", [("train", "val", "test"), ("train", "test")])
def test_a_search_never_sees_a_test_label(parts, monkeypatch):
    masks, calls = {name: PARTS[name] for name in parts}, counted(monkeypatch, _records, "_trained")
    data, other = planted(masks=masks), planted(masks=masks)
    other.labels[masks["test"]] = other.labels[masks["test"]].roll(1)
    found = rhgnn.compare({"data": data, "other": other}, ["hgnn"], search=8, **QUICK)
    first, second = found.cells.values()
    assert first.tuned == second.tuned and len(first.tuned) == 1
    assert first.tuned[0].keys() == {"lr", "weight_decay", "layers", "dropout"}
    assert len(calls) == 18 and calls[:8] != calls[9:17]
    assert [given for _, given in calls[:9]] == [given for _, given in calls[9:]]
    assert found["data", "hgnn"] == rhgnn.train(data, **QUICK, **first.tuned[0]).test
    assert found["other", "hgnn"] != found["data", "hgnn"]


def test_a_seed_with_its_own_split_has_its_own_search():
    settings = QUICK | {"search": 4, "space": {"lr": (0.02, 0.1)}, "epochs": 2}
    both, *alone = (
        rhgnn.compare("a.npz", "hgnn", **settings, **seeds).cells["a", "hgnn"]
        for seeds in ({"runs": 2}, {"seed": 0}, {"seed": 1})
    )
    assert both.tuned == alone[0].tuned + alone[1].tuned and alone[0].tuned != alone[1].tuned
    assert untimed(both.runs) == untimed(alone[0].runs + alone[1].runs)


class Late(torch.nn.Linear):
    def __init__(self, gain):
        super().__init__(WIDTH, 3)
        self.gain, self.steps = gain, 0

    def forward(self, X, hg):
        self.steps += self.training
        return super().forward(X) * (self.gain if self.steps > 4 else 1)


def test_modules_that_start_alike_never_share_a_record(monkeypatch):
    def losses(folder):
        models = {"one": lambda: Late(1), "two": Late(2), "three": lambda: Late(3)}
        torch.nn.init.ones_(models["two"].weight), torch.nn.init.ones_(models["two"].bias)
        cells = rhgnn.compare("a.npz", models, folder=folder, **QUICK).cells
        return [cell.runs[0]["losses"] for cell in cells.values()]

    def forward(self, X, hg):
        self.steps += self.training
        return torch.nn.Linear.forward(self, X) * (-self.gain if self.steps > 4 else 1)

    assert (first := losses("out")) == losses(None)
    monkeypatch.setattr(Late, "forward", forward)
    assert losses("out") == losses(None) != first


def test_workers_tune_what_one_process_does():
    alone, shared = (
        rhgnn.compare("a.npz", Scaled, search=4, epochs=3, workers=workers, folder="out")
        for workers in (1, 2)
    )
    assert alone.cells["a", "Scaled"].tuned == shared.cells["a", "Scaled"].tuned
    assert len(list(Path("out/finished").iterdir())) == 4


def test_any_name_keeps_its_place_and_stays_text():
    sets = dict.fromkeys(["test accuracy", "=a", "=a, time"], "a.npz")
    found = rhgnn.compare(sets, {"$x$\x1b[0m": "mlp"}, folder="out", **QUICK)
    assert len(found.table()) == 7 and "mathjax_ignore" in found._repr_html_()
    assert r"\$x\$\textbackslash{}x1b" in found.to_latex() and "\x1b" not in found.to_markdown()
    assert rows_of("out/comparison.csv")[1]["data"] == "'=a"


def test_a_search_takes_the_best_trial_even_of_a_measure_to_lower():
    space, settings = {"lr": [0.0, 0.05, 1e25]}, QUICK | {"task": "regression", "epochs": 20}
    cell = rhgnn.compare("a.npz", "hgnn", search=8, space=space, **settings).cells["a", "hgnn"]
    scores = [rhgnn.train("a.npz", lr=lr, **settings).val for lr in (0, 0.01, 0.05)]
    assert cell.scores["val_rmse"] == min(scores) < max(scores)


@pytest.mark.parametrize("workers", [None, 2])
def test_a_failed_cell_loses_no_other(workers):
    Path("bad.npz").write_text("no archive")
    models = {"mine & <b>": lambda: torch.nn.Linear(WIDTH, 3), "hgnn": "hgnn"}
    with pytest.warns(UserWarning, match="failed on") as caught:
        found = rhgnn.compare(["bad.npz", "a.npz"], models, runs=2, workers=workers, **QUICK)
    assert [cell.error is None for cell in found.cells.values()] == [False, False, False, True]
    assert len(caught) == 3 and "TypeError" in found.cells["a", "mine & <b>"].error
    assert found["a", "hgnn"] == rhgnn.train("a.npz", runs=2, **QUICK).test
    assert found.to_latex().count("failed") == 3
    assert r"mine \& \textless{}b" in found.to_latex() and "<b>" not in found._repr_html_()


@pytest.mark.parametrize(
    ("data", "models", "settings", "cause"),
    [
        (["a.npz", "absent.npz"], ["hgnn"], {}, "No such file"),
        ([planted(), planted()], ["hgnn"], {}, "in a dict"),
        ("a.npz", [], {}, "no models"),
        ("a.npz", ["hgnn", "gcn"], {}, "one of"),
        ("a.npz", ["hgnn"], {"heads": 2}, "none of these"),
        ("a.npz", ["hgnn"], {"save": "run.pt"}, "does not apply"),
        ("a.npz", [{"model": "hgnn", "task": "regression"}], {}, "does not apply"),
        ("a.npz", ["hgnn"], {"search": 2, "space": {"lr": 3}}, "list of choices"),
        ("a.npz", ["hgnn"], {"search": 2, "space": {"batch_norm": (False, True)}}, "of numbers"),
        ("a.npz", ["hgnn"], {"search": 2, "space": {"seed": [1, 2]}}, "can be tuned"),
        ("a.npz", ["hgnn"], {"search": 2, "space": {"heads": [1, 2]}}, "can be tuned"),
        ("a.npz", ["hgnn"], {"search": 2, "split": "50/0/50"}, "validation share"),
    ],
)
def test_mistakes_are_found_before_training(data, models, settings, cause, monkeypatch):
    calls = counted(monkeypatch, _records, "_trained")
    with pytest.raises(ValueError, match=cause):
        rhgnn.compare(data, models, **settings)
    assert calls == []
