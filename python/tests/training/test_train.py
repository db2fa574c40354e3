"""`rhgnn.train` and `rhgnn.load`, as a script calls them."""

import copy
import csv
import io
import pickle
import random
import zipfile
from pathlib import Path

import dhg
import matplotlib
import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import HypergraphConv

import rhgnn
from rhgnn.training._fit import epochs
from rhgnn.training._job import Job
from rhgnn.training._source import Source
from support.planted import QUICK, WIDTH, N, planted, untimed

pytestmark = pytest.mark.filterwarnings("ignore:the model's test")

CELLS = {
    "classification": [f"kind {v % 3}" for v in range(N)],
    "multilabel": [("0|1", "1", "2")[v % 3] for v in range(N)],
    "regression": [v % 3 * 2.5 - 1 for v in range(N)],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rhgnn.write("d.npz", planted())


@pytest.mark.parametrize("task", [*CELLS, "hyperedge"])
def test_python_and_the_command_give_the_same_numbers(succeed, task):
    flags, files = ("--task", task, "--epochs", 6, "--hidden", 16, "--runs", 2, "--json"), {}
    if task in CELLS:
        rows = (f"{v},{cell}\n" for v, cell in enumerate(CELLS[task]))
        Path("y.csv").write_text("vertex,label\n" + "".join(rows))
        flags, files = (*flags, "--labels", "y.csv"), {"labels": "y.csv"}
    printed = succeed("train", "d.npz", *flags)
    in_memory = rhgnn.read("d.npz", **files, raw_labels=task in ("multilabel", "regression"))
    for data, keywords in (("d.npz", files), (in_memory, {})):
        result = rhgnn.train(data, task=task, runs=2, **QUICK, **keywords)
        assert untimed(result.runs) == untimed(printed["runs"])
    for key, score in result.scores.items():
        assert (score, score.std) == (printed[f"{key}_mean"], printed[f"{key}_std"])

    result.export("m.rhgnn")
    model = rhgnn.load("m.rhgnn")
    torch.testing.assert_close(model.embed(in_memory), result.embed("d.npz"))
    if task == "hyperedge":
        Path("sets.txt").write_text("0 3 6\n1 2\n")
        found, column = model.score(in_memory, [[0, 3, 6], torch.tensor([1, 2])]), "probability"
        text = succeed("predict", "m.rhgnn", "d.npz", "--candidates", "sets.txt")
    else:
        column = list(table := model.predict(in_memory))[-1]
        found, text = table[column], succeed("predict", "m.rhgnn", "d.npz")
    written = [row[column] for row in csv.DictReader(io.StringIO(text))]
    assert written == [str(v.item() if torch.is_tensor(v) else v) for v in found]


@pytest.mark.parametrize("model", ["hgnn", "hypergcn", "mlp"])
def test_the_model_is_the_best_epoch_of_the_best_run(model):
    masks = {name: torch.arange(N) // 30 == i for i, name in enumerate(("train", "val", "test"))}
    data = planted(masks=masks)
    result = rhgnn.train(data, model, runs=3, **QUICK | {"epochs": 12, "lr": 0.1})
    best = max(result.runs, key=lambda run: run["val_accuracy"])
    hits = torch.tensor(result.predict(data)["class"]) == data.labels
    assert hits[masks["test"]].double().mean() == best["test_accuracy"]
    assert result.history["loss"] == best["losses"]
    assert pickle.loads(pickle.dumps(result)).test.values == result.test.values


@pytest.mark.parametrize("task", CELLS)
def test_score_gives_the_test_score_however_the_classes_are_numbered(task):
    masks, names = {"train": torch.arange(N) < 40, "test": torch.arange(N) > 60}, CELLS[task][:3]
    result = rhgnn.train(planted(masks=masks, class_names=names), task=task, **QUICK | {"lr": 0.1})
    other = planted(masks=masks, class_names=names[::-1], labels=2 - torch.arange(N) % 3)
    assert result.score(other) == result.score(other, range(61, N)) == pytest.approx(result.test)
    assert result.score(other, masks["train"]) != pytest.approx(result.test) or result.test == 1
    if task != "regression":
        assert result.score(planted(class_names=["x", "y", "z"])) == 0


def test_a_double_module_trains_even_under_no_grad():
    with torch.no_grad():
        result = rhgnn.train(planted(), dhg.models.HGNN(WIDTH, 8, 3).double(), **QUICK)
    assert result.predict(planted())["probability"].dtype == "float64"


def test_the_data_and_the_generator_stay_as_they_were():
    data, state = planted(), torch.get_rng_state()
    before = data.hypergraph.e
    result = rhgnn.train(data, **QUICK)
    result.predict(data)
    assert result.settings.self_loops and data.hypergraph.e == before
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("task", ["classification", "hyperedge"])
def test_a_run_is_the_same_alone_in_turn_with_others_and_in_a_worker(task):
    settings = QUICK | {"task": task, "input_dropout": 0.2}
    alone = [rhgnn.train(planted(), seed=seed, **settings).runs[0] for seed in range(3)]
    job = Job(Source(planted(), {}), settings | {"runs": 3})
    learners = list(job.learners())
    for _ in zip(*(epochs(each, job.settings, None, False) for each in learners), strict=True):
        torch.rand(1)
    assert [each.run.losses for each in learners] == [run["losses"] for run in alone]
    shared = rhgnn.train(planted(), runs=3, workers=2, **settings)
    for found, expected in zip(shared.runs, alone, strict=True):
        assert found["losses"] == pytest.approx(expected["losses"], rel=1e-5)  # on fewer threads
    assert shared.embed(planted()).shape == (N, 16)


class ByIndex(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first, self.last = HypergraphConv(in_channels, 8), HypergraphConv(8, out_channels)

    def forward(self, x, hyperedge_index):
        return self.last(self.first(x, hyperedge_index).relu(), hyperedge_index)


def test_an_own_module_trains_as_in_a_plain_loop_and_resumes():
    data, module = planted(), ByIndex(WIDTH, 3)
    index = torch.stack([data.hypergraph.v2e_src, data.hypergraph.v2e_dst])
    trained, plain, losses = torch.arange(N) < 50, copy.deepcopy(module), []
    optimizer = torch.optim.Adam(plain.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(6):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(plain(data.features, index)[:50], data.labels[:50])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    given = Data(data.features, y=data.labels, hyperedge_index=index, train_mask=trained)
    result = rhgnn.train(given, module, epochs=3, save="run.pt", progress=False)
    assert result.model is module and isinstance(module.first, rhgnn.nn.HypergraphConv)
    resumed = rhgnn.train(given, ByIndex, epochs=6, resume=True, save="run.pt", progress=False)
    assert resumed.history["loss"] == pytest.approx(losses, rel=1e-5)
    expected = plain(data.features, index).argmax(1).tolist()
    assert rhgnn.load("run.pt", ByIndex).predict(given)["class"] == expected
    with pytest.raises(ValueError, match="a module of your own"):
        rhgnn.load("run.pt")
    with pytest.raises(ValueError, match="weights of another model"):
        rhgnn.load("run.pt", dhg.models.HGNN)


@pytest.mark.parametrize("task", ["classification", "hyperedge"])
def test_a_module_starts_every_run_from_its_weights_and_ends_with_the_best(task):
    module, data = dhg.models.HGNN(WIDTH, 8, 16 if task == "hyperedge" else 3), planted()
    second = rhgnn.train(data, copy.deepcopy(module), task=task, seed=1, **QUICK)
    before = copy.deepcopy(module.state_dict())
    result = rhgnn.train(data, module, task=task, runs=2, **QUICK)
    assert result.runs[1]["losses"] == pytest.approx(second.runs[0]["losses"], rel=1e-5)
    assert result.model is module
    assert not any(before[name].equal(now) for name, now in module.state_dict().items())


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_tensors_of_targets_train_as_their_text_does(task):
    names = [str(cell) for cell in CELLS[task][:3]]
    labels = (torch.arange(N) % 3).masked_fill(torch.arange(N) < 4, -1)
    expected = rhgnn.train(data := planted(labels=labels, class_names=names), task=task, **QUICK)
    rows = [[-1.0], [1.5], [4.0]] if task == "regression" else [[1.0, 1, 0], [0, 1, 0], [0, 0, 1]]
    y = torch.tensor(rows)[labels].masked_fill(labels[:, None] < 0, torch.nan)
    index = torch.stack([data.hypergraph.v2e_src, data.hypergraph.v2e_dst])
    found = rhgnn.train(Data(data.features, y=y, hyperedge_index=index), task=task, **QUICK)
    assert found.history["loss"] == pytest.approx(expected.history["loss"], rel=1e-5)


class Unruly(nn.Linear):
    """Draws from every generator, and edits what it is given."""

    def forward(self, X, hg):
        if self.training:
            hg.add_hyperedges([np.random.choice(N, 2, replace=False).tolist()])
            hg = hg.drop_hyperedges(0.5)
        return hg.smoothing_with_HGNN(super().forward(X.mul_(0.9)))


def test_a_module_shares_no_generator_and_no_data_with_the_user_or_another_run():
    data, states = planted(), (random.getstate(), np.random.get_state()[1:3])
    both = rhgnn.train(data, Unruly, runs=2, **QUICK)
    second = rhgnn.train(planted(), Unruly, seed=1, **QUICK)
    assert both.runs[1]["losses"] == second.runs[0]["losses"]
    both.predict(data)
    assert data.features.equal(planted().features) and random.getstate() == states[0]
    np.testing.assert_equal(np.random.get_state()[1:3], states[1])


def test_no_run_starts_from_another_runs_weights():
    module = ByIndex(WIDTH, 3)
    with pytest.raises(ValueError, match="an earlier run has trained"):
        rhgnn.train(planted(), lambda: module, runs=2, **QUICK)
    module.steps = [lambda x, index: module.first(x, index)]
    with pytest.raises(ValueError, match="steps would still use the original"):
        rhgnn.train(planted(), module, runs=2, **QUICK)
    module.steps = module.first.bias * 2
    with pytest.raises(ValueError, match="pass a function that makes one"):
        rhgnn.train(planted(), module, runs=2, **QUICK)


@pytest.mark.parametrize("model", [rhgnn.models.HyperGCN, dhg.models.HyperGCN])
def test_an_own_hypergcn_is_loaded_with_the_links_that_it_trained_on(model):
    result, other = rhgnn.train(planted(), model, **QUICK), planted(features=planted(1).features)
    result.export("m.rhgnn")
    hg = planted().hypergraph
    expected = result.model(planted().features, hg).softmax(1).amax(1).detach()
    for each in (rhgnn.load("m.rhgnn", model), result):
        each.predict(other)
        assert each.predict(planted())["probability"] == pytest.approx(expected.numpy(), rel=1e-5)


def test_a_module_that_diverges_gets_its_weights_back():
    before = copy.deepcopy((module := ByIndex(WIDTH, 3)).state_dict())
    with pytest.raises(ValueError, match="became"):
        rhgnn.train(planted(), module, lr=1e29, **QUICK)
    torch.testing.assert_close(module.state_dict(), before)


def test_masks_and_classes_mean_the_same_in_any_type():
    data, parts = planted(), torch.arange(N) // 30
    data.masks, data.labels[60:70] = {"train": parts == 0, "test": parts == 1}, -1
    data.hypergraph = rhgnn.Hypergraph(N, data.hypergraph.e[0], [1, 5] * 77 + [1], merge=False)
    expected, hg = rhgnn.train(data, **QUICK), data.hypergraph
    given = Data(
        data.features, hyperedge_index=torch.stack([hg.v2e_src, hg.v2e_dst]),
        hyperedge_weight=torch.tensor(hg.e[1]),
        **{f"{name}_mask": mask.long() for name, mask in data.masks.items()},
    )  # fmt: skip
    for given.y in (data.labels.float(), nn.functional.one_hot(data.labels.clamp(0))):
        found = rhgnn.train(given, **QUICK)
        assert found.outputs == ["0", "1", "2"]
        assert found.history["loss"] == pytest.approx(expected.history["loss"], rel=1e-5)
    for chosen in (None, given.test_mask, given.test_mask.numpy(), range(30, 60)):
        assert found.score(given, chosen) == expected.test
    for chosen in ([-1], [N], [], ["a"], [True, False]):
        with pytest.raises(ValueError, match="a mask of the 90 vertices"):
            found.score(given, chosen)


def test_data_in_memory_is_merged_as_the_training_file_was():
    result = rhgnn.train("d.npz", merge=True, **QUICK)
    torch.testing.assert_close(result.embed(planted()), result.embed("d.npz"))
    assert not result.embed(planted(), merge=False).allclose(result.embed("d.npz"))


def test_an_export_has_only_the_model_and_replaces_no_checkpoint():
    result = rhgnn.train(planted(), save="run.pt", **QUICK)
    for _ in range(2):
        result.export("m.rhgnn")
    stored = torch.load("m.rhgnn", weights_only=True)
    assert stored.keys() == {"rhgnn_model", "run", "weights"}
    assert not any(word in stored["run"] for word in ("losses", "accuracy", "sizes"))
    assert all(N not in tensor.shape for tensor in stored["weights"].values())
    torch.testing.assert_close(stored["weights"], rhgnn.load("run.pt").model.state_dict())
    with pytest.raises(ValueError, match="would overwrite a checkpoint"):
        result.export("run.pt")
    with pytest.raises(ValueError, match="exported model"):
        rhgnn.train(planted(), resume="m.rhgnn")
    torch.save(stored | {"rhgnn_model": 2}, "new.rhgnn")
    with pytest.raises(ValueError, match="newer rhgnn"):
        rhgnn.load("new.rhgnn")
    torch.save(stored | {"run": stored["run"].replace('"hgnn"', '"later"')}, "new.rhgnn")
    with pytest.raises(ValueError, match="'later', which needs a newer rhgnn"):
        rhgnn.load("new.rhgnn")


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_loading_runs_no_code():
    torch.save({"rhgnn_model": 1, "run": Touches()}, "m.rhgnn")
    assert zipfile.is_zipfile("m.rhgnn")
    with pytest.raises(ValueError, match="damaged"):
        rhgnn.load("m.rhgnn")
    assert not Path("touched").exists()


def test_results_display_and_names_stay_text():
    matplotlib.use("agg")
    data = planted(class_names=["<b>", "a&b", "=1|2"])
    result = rhgnn.train(data, runs=2, **QUICK)
    assert f"{result.test:.2%} ± {result.test.std:.2%}" in result._repr_html_()
    assert [len(axes.lines) for axes in result.plot().axes] == [3, 3]
    table = result.predict(data, top=3)
    assert "<b>" not in table._repr_html_() and "&lt;b&gt;" in table._repr_html_()
    assert r"a\&b" in table.to_latex() and r"=1\|2" in table.to_markdown()


@pytest.mark.parametrize(
    ("data", "settings", "kind", "cause"),
    [
        (planted(), {"epoch": 3}, TypeError, "Did you mean epochs"),
        (planted(), {"layers": 2.5}, ValueError, "layers: expected a whole number"),
        (planted(), {"batch_norm": "no"}, ValueError, "True or False"),
        (planted(), {"model": "gcn"}, ValueError, "one of"),
        (planted(), {"heads": 2}, ValueError, "heads= applies to"),
        (planted(), {"model": ByIndex, "layers": 2}, ValueError, "not to custom"),
        (planted(), {"model": ByIndex(WIDTH, 4)}, ValueError, r"\(90, 3\) tensor, not \(90, 4\)"),
        (planted(), {"model": lambda width: None}, TypeError, r"not \(width\)"),
        (planted(), {"model": lambda: None}, TypeError, "must return an nn.Module"),
        (planted(), {"labels": "y.csv"}, ValueError, "for reading a file"),
        (planted(masks={"train": torch.arange(N)}), {}, ValueError, "not ids"),
        (planted(class_names=["a"]), {}, ValueError, "no name for the label 2"),
        (planted(labels=None), {}, ValueError, "no 'labels'"),
        (planted(features=torch.full((N, 2), torch.nan)), {}, ValueError, "NaN"),
        (Data(torch.eye(2), torch.tensor([[0], [1]])), {}, ValueError, "may be a graph's"),
        ([[0, 1]], {}, TypeError, "not list"),
        ("cora", {}, ValueError, "cora-cocitation"),
        ("d.npz", {"save": "d.npz"}, ValueError, "would overwrite an input"),
    ],
)
def test_mistakes_are_named(data, settings, kind, cause):
    with pytest.raises(kind, match=cause):
        rhgnn.train(data, **settings)
