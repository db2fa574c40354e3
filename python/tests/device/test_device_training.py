"""`rhgnn.train` on a GPU, where an epoch is one CUDA graph and several runs share the device."""

import functools
import importlib
from unittest import mock

import pytest
import torch

import rhgnn
from rhgnn._capture import routing
from rhgnn._native import cuda_graphs
from rhgnn.training import _compare, _fit, _graphed, _problem
from rhgnn.training._graphed import GraphedLearner
from rhgnn.training._job import Job
from rhgnn.training._learner import VertexLearner
from rhgnn.training._settings import MODELS
from rhgnn.training._source import Source
from support import devices, pretend
from support.devices import standin  # noqa: F401
from support.planted import QUICK, N, planted

pytestmark = pytest.mark.filterwarnings(
    "ignore:the model's test", "ignore:.*a meta parameter", "error:training goes on"
)
on_the_standin = pytest.mark.skipif(devices.ON_GPU, reason="it needs the stand-in's controls")


@pytest.fixture(params=[name for name in devices._places() if "kernels" in name])
def place(request, monkeypatch):
    for place in devices.placed(request, monkeypatch):
        monkeypatch.setattr(_fit, "progress_bar", mock.MagicMock())  # The kit has no tqdm.
        place.cuda = devices.with_graphs(place, monkeypatch)
        if place.pretence:  # whose parameters Adam would not take for a GPU's
            adam = importlib.import_module("torch.optim.adam")
            monkeypatch.setattr(adam, "_device_dtype_check_for_fused", lambda _: None)
            fused = functools.partialmethod(_fused, adam.Adam.__init__)
            monkeypatch.setattr(adam.Adam, "__init__", fused)
            monkeypatch.setattr(pretend.Elsewhere, "__reduce_ex__", _as_held)
            monkeypatch.setattr(_graphed, "kernels_for", lambda _: devices.standin_kernels())
            devices.let_capture_see(place, monkeypatch)
        yield place


def _as_held(tensor, protocol):
    return tensor.held.__reduce_ex__(protocol)


def _fused(self, usual, *args, **options):
    usual(self, *args, **options | {"fused": True})


@pytest.fixture
def replayed(monkeypatch):
    """The seed of the run of each epoch that was a graph."""
    seeds, launch = [], GraphedLearner.launch

    def noting(self):
        launch(self)
        seeds.extend([self.run.settings["seed"]] * self.is_replayed)

    monkeypatch.setattr(GraphedLearner, "launch", noting)
    return seeds


def train(place, data=None, **settings):
    return rhgnn.train(data or planted(), device=str(place.device), **QUICK | settings)


def eagerly(place, data=None, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_problem, "GraphedLearner", VertexLearner)
        patch.setattr(routing._OWN, "replay", False)
        return train(place, data, **settings)


def assert_same(found, expected, runs=None):
    exact = {} if devices.ON_GPU else {"rtol": 0, "atol": 0}
    for ours, theirs in zip(found.runs, runs or expected.runs, strict=True):
        assert ours.keys() == theirs.keys()
        for key in ours.keys() - {"epoch_ms"}:
            if ours[key] != theirs[key]:
                assert devices.ON_GPU and ours[key] == pytest.approx(theirs[key], rel=1e-4), key
    if expected:
        ours, theirs = ([t.cpu() for t in r.model.state_dict().values()] for r in (found, expected))
        torch.testing.assert_close(ours, theirs, **exact)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_gives_the_same_with_and_without_graphs(place, replayed, model):
    settings = {"model": model, "layers": 2, "epochs": 4}
    assert_same(train(place, **settings), eagerly(place, **settings))
    assert replayed == [0, 0]


def _masks(**parts):
    return {
        "masks": {
            k: torch.isin(torch.arange(N) // 3 % 3, torch.tensor(v)) for k, v in parts.items()
        }
    }


def _labels(*names):
    return {"class_names": list(names)}


CASES = {
    "multilabel": (_labels("a|b", "b", "c"), {"task": "multilabel"}),
    "regression": (_labels("-1", "1.5", "4"), {"task": "regression"}),
    "batch norm": ({}, {"batch_norm": True, "input_dropout": 0.2}),
    "sparse": ({"features": None}, {}),
    "sparse and dropped": ({"features": None}, {"input_dropout": 0.2}),
    "mostly zeros": ({"features": torch.eye(N)}, {}),
    "no validation": (_masks(train=[0], test=[1, 2]), {}),
    "no test": (_masks(train=[0], val=[1]), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_every_task_and_kind_of_data_gives_the_same(place, replayed, case):
    changes, settings = CASES[case]
    assert_same(*(way(place, planted(**changes), **settings) for way in (train, eagerly)))
    assert replayed == [0] * 4


def test_runs_that_share_the_device_stop_and_score_as_they_would_alone(place, replayed):
    settings = {"epochs": 14, "patience": 5, "layers": 2}
    alone = [eagerly(place, seed=seed, **settings).runs[0] for seed in range(3)]
    assert devices.ON_GPU or len({len(run["losses"]) for run in alone}) > 1
    assert_same(train(place, runs=3, **settings), None, alone)
    assert replayed != sorted(replayed) and len(replayed) == sum(
        len(r["losses"]) - 2 for r in alone
    )


def test_the_runs_of_a_comparison_share_the_device_and_resume(
    place, replayed, tmp_path, monkeypatch
):
    def scores(runs):
        options = {**QUICK, "epochs": 6, "device": str(place.device), "folder": tmp_path}
        (cell,) = rhgnn.compare({"set": data}, ["hgnn"], runs=runs, **options).cells.values()
        return [record.run.test_score for record in cell._records]

    monkeypatch.setattr(_compare, "progress_bar", mock.MagicMock())
    data = planted()
    alone = [eagerly(place, data, seed=seed, epochs=6).test for seed in range(3)]
    assert scores(1) == pytest.approx(alone[:1]) and scores(3) == pytest.approx(alone)
    assert replayed.count(0) == replayed.count(1) == 4 and replayed != sorted(replayed)


def test_a_checkpoint_between_two_replays_resumes_exactly(place, tmp_path, monkeypatch):
    whole, launch = eagerly(place, epochs=9), GraphedLearner.launch

    def interrupted(self):
        launch(self)
        if len(self.run.losses) == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(GraphedLearner, "launch", interrupted)
        train(place, epochs=9, save=tmp_path / "run.pt", save_every=4)
    assert not place.pretence or cuda_graphs._lane_stream(place.device, 0).queue == []
    assert_same(train(place, epochs=9, resume=tmp_path / "run.pt"), whole)


@on_the_standin
def test_an_epoch_is_one_graph_and_one_wait_while_the_other_runs_go_on(place, monkeypatch):
    epochs, step, pretence = [], GraphedLearner.step, place.pretence

    def counting(self):
        busy = sum(len(cuda_graphs._lane_stream(place.device, i).queue) for i in range(3))
        epochs.append((busy, pretence.launches, pretence.waits))
        pretence.launches, pretence.waits = [], []
        return step(self)

    monkeypatch.setattr(GraphedLearner, "step", counting)
    train(place, runs=3, epochs=14, layers=2)
    steady = [each[1:] for each in epochs if each[0] == 3][1:]
    assert len(steady) > 15 and all(len(waits) == 1 for _, waits in steady)
    assert all(launches.count("graph") == 1 and len(launches) <= 4 for launches, _ in steady)


@on_the_standin
def test_a_wait_to_compare_features_costs_no_graph(place, replayed, monkeypatch):
    def loss(self, usual=VertexLearner._loss):
        if not place.cuda.open_pools:
            place.pretence.wait("compare")
        return usual(self)

    monkeypatch.setattr(VertexLearner, "_loss", loss)
    train(place, epochs=3)
    assert replayed == [0]


@on_the_standin
@pytest.mark.parametrize("fault", ["memory", "wait", "draw", "capture", "difference"])
def test_without_a_graph_the_runs_go_on_one_by_one(place, replayed, monkeypatch, recwarn, fault):
    loss = VertexLearner._loss

    def faulty(self):
        value, is_captured = loss(self), bool(place.cuda.open_pools)
        if fault == "wait" or (fault == "capture" and is_captured):
            value.item()
        if fault == "draw":
            return value * float(torch.rand(()))
        return value * 2 if fault == "difference" and is_captured else value

    monkeypatch.setattr(VertexLearner, "_loss", faulty)
    place.cuda.free *= fault != "memory"
    assert_same(*(way(place, runs=2, layers=2) for way in (train, eagerly)))
    warned = any("without a CUDA graph" in str(each.message) for each in recwarn)
    assert replayed == place.cuda.open_pools == []
    assert warned == (fault in ("capture", "difference"))


def test_a_run_that_fails_comes_after_the_earlier_ones(place, monkeypatch):
    def step(self, usual=GraphedLearner.step):
        return usual(self) * (float("inf") if self.run.settings["seed"] else 1)

    monkeypatch.setattr(GraphedLearner, "step", step)
    outcomes = Job(
        Source(planted(), {}), QUICK | {"runs": 2, "device": str(place.device)}
    ).outcomes()
    assert len(next(outcomes).run.losses) == QUICK["epochs"]
    with pytest.raises(ValueError, match="the loss became inf in epoch 1"):
        next(outcomes)
