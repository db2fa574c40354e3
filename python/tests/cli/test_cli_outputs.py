"""No command loses an input, another run's checkpoint, or the end of what it prints."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rhgnn
from benchmarks.grid import ranks
from rhgnn.training import _checkpoint as checkpoint
from rhgnn.training import _learner as learner
from support import grid_jobs as jobs

pytestmark = pytest.mark.filterwarnings("always")

TRAIN = ("train", "data.npz", "--layers", 2, "--hidden", 8, "--epochs")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs.write_file("data.npz")


def epochs(pattern):
    return {p.name: len(checkpoint.read(p).run.losses) for p in Path().glob(pattern)}


def test_a_new_run_moves_each_earlier_checkpoint_aside(succeed):
    for count in (3, 2, 4):
        succeed(*TRAIN, count, "--save", "run.pt", "--save-every", 1)
    assert succeed.errors.count("is now") == 1 and "run.2.pt" in succeed.errors
    assert epochs("*.pt") == {"run.1.pt": 3, "run.2.pt": 2, "run.pt": 4}
    succeed(*TRAIN, 5, "--save", "run.pt", "--resume", Path("run.pt").resolve())
    succeed(*TRAIN, 1, "--save", "run.2.pt", "--overwrite")
    assert epochs("*.pt") == {"run.1.pt": 3, "run.2.pt": 1, "run.pt": 5}
    succeed(*TRAIN, 6, "--save", "run.pt", "--resume", "run.1.pt")
    assert epochs("run.[3p]*") == {"run.3.pt": 5, "run.pt": 6}


def test_a_link_still_leads_to_the_newest_and_a_run_that_fails_moves_nothing(succeed, fail):
    succeed(*TRAIN, 2, "--save", "run.pt")
    Path("latest").symlink_to("run.pt")
    fail(*TRAIN, 1, "--save", "latest", "--labels", "absent.csv")
    assert epochs("*.pt") == {"run.pt": 2}
    succeed(*TRAIN, 1, "--save", "latest")
    assert epochs("*.pt") == {"run.1.pt": 2, "run.pt": 1} and Path("latest").is_symlink()


def test_what_another_job_saves_meanwhile_is_kept(succeed, monkeypatch):
    succeed(*TRAIN, 7, "--save", "other")
    step = learner.VertexLearner.step

    def interfering(self):
        if Path("run.pt").exists() and Path("other").exists():
            Path("other").replace("run.pt")
        return step(self)

    monkeypatch.setattr(learner.VertexLearner, "step", interfering)
    succeed(*TRAIN, 3, "--save", "run.pt")
    assert epochs("*.pt") == {"run.1.pt": 7, "run.pt": 3}


@pytest.mark.skipif(sys.platform != "linux", reason="the ranks meet on Linux's lo")
def test_a_grid_moves_a_checkpoint_aside_and_leaves_other_files(succeed):
    succeed(*TRAIN, 5, "--save", "run-file")
    Path("run").mkdir()
    Path("run/notes.txt").write_text("mine")
    train = (jobs.command, "train", Path("data.npz").resolve(), *TRAIN[2:])
    folder, file = (("--save", Path(name).resolve()) for name in ("run", "run-file"))
    commands = [(2, *folder), (3, *folder), (4, *folder, "--resume"), (1, *file)]
    first, second = ranks.run(2, jobs.each, *((*train, *argv) for argv in commands))
    assert second == [(0, "", "")] * 4
    assert ["is now" in errors for _, _, errors in first] == [False, True, False, True]
    assert epochs("run*") == {"run": 4, "run.1": 2, "run-file": 1, "run-file.1": 5}
    assert Path("run/notes.txt").read_text() == "mine"


def test_other_outputs_replace_neither_checkpoints_nor_shards_nor_inputs(succeed, fail):
    for name in ("run.pt", "other.csv"):
        succeed(*TRAIN, 1, "--save", name)
    succeed("shard", "data.npz", "shards")
    rhgnn.distributed.save_checkpoint("folder", torch.nn.Linear(2, 2))
    Path("set-nverts.txt").write_text("2\n")
    Path("set-simplices.txt").write_text("1\n2\n")
    Path("y.csv").write_text("vertex,label\n0,a\n")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    predict = ("predict", "run.pt", "data.npz", "-o")
    for command in (
        (*predict, "other.csv"),
        (*predict, next(Path("folder").glob("state-*/*.distcp"))),
        (*predict, "shards/vertices.npy"),
        ("predict", "run.pt", "set-nverts.txt", "-o", "set-simplices.txt"),
        (*TRAIN, 1, "--save", "shards/shards.json"),
        ("plan", "--calibrate", "run.pt"),
        ("plan", "--calibrate", "folder/checkpoint.json"),
        ("plan", "data.npz", "--ranks", 2, "--labels", "y.csv", "--calibrate", "y.csv"),
        ("shard", "data.npz", "shards", "--labels", "shards/values.0.npy"),
    ):
        assert "would overwrite" in fail(*command, status=2)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
    for _ in range(2):
        succeed(*predict, "folder/predictions.csv")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_disk_under_standard_output_is_an_error(succeed, unbuffered):
    succeed(*TRAIN, 1, "--save", "run.pt")
    predict = ("predict", "run.pt", "data.npz")
    # The last write is the one that is cut, so no later one fails in its place.
    room = len(succeed(*predict).encode()) - 9
    environment = {"PYTHONUNBUFFERED": unbuffered, "PYTHONPATH": str(Path(__file__).parents[2])}
    with open("out.csv", "w") as out:
        done = subprocess.run(
            [sys.executable, "-m", "rhgnn", *predict],
            stdout=out, stderr=subprocess.PIPE, text=True, env=os.environ | environment,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        )  # fmt: skip
    assert done.returncode == 1
    assert done.stderr.endswith("File too large\n") and done.stderr.count("\n") == 1
