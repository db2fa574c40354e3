"""Shards and checkpoints on disk, bad input, and ranks that fail."""

import errno
import fcntl
import os
import pickle
import shutil
import sys
import zlib

import pytest
import torch

import rhgnn
from benchmarks.grid import ranks
from rhgnn import _atomic
from rhgnn.distributed import (
    _stored,
    _world,
    load_checkpoint,
    save_checkpoint,
    write_shards,
)
from rhgnn.distributed._folder import open_shards, replacing
from support import grid_jobs as jobs
from support.grid_jobs import Case

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks meet on Linux's lo")

NORM = (("use_bn", True),)


def write(folder, sparse=False, **options):
    _, hg, x, labels, _ = jobs.build(Case("", sparse=sparse))
    write_shards(folder, hg, x, {"labels": labels}, **options)
    return folder


def test_one_folder_and_one_checkpoint_serve_any_grid(tmp_path):
    dense, sparse = write(tmp_path / "dense"), write(tmp_path / "sparse", True, order="random")
    first, second, third = (tmp_path / name for name in "abc")
    runs = [
        (Case("2x1x2"), dense),
        (Case("2x2x1", "UniGCN"), dense),
        (Case("auto", "HGCN"), dense),
        (Case("2x2x1", "UniSAGE", sparse=True), sparse),
    ]
    jobs.resume(Case("", options=NORM), None, first, sharded=False)
    results = ranks.run(
        4,
        jobs.each,
        *((jobs.train, case, True, folder) for case, folder in runs),
        (jobs.resume, Case("1x2x2", options=NORM), first, second),
        (jobs.resume, Case("2x2x1", options=NORM), second, third),
    )
    for (case, _), found in zip(runs, results[3], strict=False):
        torch.testing.assert_close(found, jobs.train(case, sharded=False), rtol=1e-7, atol=1e-8)
    resumed = jobs.resume(Case("", options=NORM), third, None, sharded=False)
    unbroken = jobs.resume(Case("", options=NORM, epochs=8), None, None, sharded=False)
    assert resumed == pytest.approx(unbroken, rel=1e-7)


def test_bad_input_stops_every_rank_with_its_cause(tmp_path):
    good = write(tmp_path / "good")
    missing, cut, garbled = (shutil.copytree(good, tmp_path / name) for name in "abc")
    (missing / "hgnn.edges.npy").unlink()
    os.truncate(cut / "features.npy", 1000)
    with open(garbled / "hyperedges.npy", "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"\xff\xff\xff\x7f")
    other = write(tmp_path / "other", order="random")
    # A list of folders has one for each rank, as if their hosts' copies differed.
    calls = {
        "the grid 2x2x1 needs 4 ranks, but the job has 2": ("2x2x1",),
        "three counts such as 2x2x2, not '2x1'": ("2x1",),
        f"{missing / 'hgnn.edges.npy'} is missing": ("auto", [good, missing]),
        f"{cut / 'features.npy'} is truncated": ("auto", [cut, good]),
        f"{garbled / 'hyperedges.npy'} is damaged": ("2x1x1", garbled),
        f"{tmp_path / 'shards.json'} is missing": ("auto", tmp_path),
        "the same hypergraph, but rank 1": ("auto", [good, other]),
        "must be given the same hypergraph": ("auto", None, "hypergraph"),
        "JHConv cannot": ("1x2x1", None, "layer"),
        "Softmax cannot": ("1x1x2", None, "activation"),
        "has its own aggregation": ("auto", None, "aggregation"),
        "not torch.float16": ("auto", None, "half"),
        "sharded already": ("2x1x1", None, "twice"),
        "make the optimiser after": ("2x1x1", None, "early optimiser"),
        "from local_features": ("2x1x1", None, "whole features"),
        "comes with no features": ("2x1x1",),
    }
    for messages in ranks.run(
        2, jobs.each, *((jobs.refusal, jobs.start, *a) for a in calls.values())
    ):
        for expected, message in zip(calls, messages, strict=True):
            assert expected in message


def test_a_rank_killed_while_saving_leaves_the_last_checkpoint_whole(tmp_path):
    survivor, killed = ranks.outcomes(2, jobs.die_while_saving, Case("1x2x1"), tmp_path)
    assert isinstance(killed, ranks.Died) and killed.args == (-9,)
    assert isinstance(survivor, RuntimeError)
    assert len(list(tmp_path.glob("state-*"))) == 2
    resumed = jobs.resume(Case(""), tmp_path, tmp_path, sharded=False)
    assert resumed == pytest.approx(jobs.resume(Case("", epochs=3), None, None, sharded=False))
    assert len(list(tmp_path.glob("state-*"))) == 1


@pytest.mark.parametrize("moment", ["writing", "renaming"])
def test_the_next_write_removes_what_a_killed_one_left(tmp_path, moment):
    folder = write(tmp_path / "shards")
    (killed,) = ranks.outcomes(1, jobs.die_while_sharding, folder, moment)
    assert isinstance(killed, ranks.Died) and killed.args == (-9,)
    assert any(path.is_dir() for path in tmp_path.glob(".rhgnn-*"))
    (whole,) = [folder] if moment == "writing" else tmp_path.glob(".shards.rhgnn-*.old")
    assert open_shards(whole).num_v == 61
    write(folder)
    assert os.listdir(tmp_path) == ["shards"]


def test_earlier_shards_that_cannot_be_removed_do_not_stop_a_write(tmp_path, monkeypatch):
    folder = write(tmp_path / "shards")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        write(folder), write(folder)
    assert len(os.listdir(tmp_path)) == 3
    assert open_shards(write(folder)).num_v == 61 and os.listdir(tmp_path) == ["shards"]


@pytest.mark.parametrize("locks", ["work", "fail", "are another host's"])
def test_a_running_write_keeps_its_draft(tmp_path, monkeypatch, locks):
    def flock(*_):
        if locks == "fail":
            raise OSError(errno.ENOLCK, "No locks available")

    if locks != "work":
        monkeypatch.setattr(fcntl, "flock", flock)
    with replacing(tmp_path / "shards") as draft:
        (draft / "last").touch()
        if locks == "are another host's":
            monkeypatch.setattr(_atomic, "_host", lambda: "0" * 8)
        write(tmp_path / "shards")
    assert os.listdir(tmp_path / "shards") == ["last"] and os.listdir(tmp_path) == ["shards"]


def test_a_silent_rank_is_given_up_at_the_time_out(tmp_path):
    case = Case("2x1x1", placing=(("timeout", 5),))
    waiting, _ = ranks.outcomes(2, jobs.fall_silent, case, tmp_path / "flag", limit=100)
    assert isinstance(waiting, ConnectionError)
    assert "Timed out waiting 5000ms" in str(waiting)


def test_shards_replace_only_shards(tmp_path):
    folder = write(write(tmp_path / "shards"), True, order="random")
    assert open_shards(folder).order == "random" and os.listdir(tmp_path) == ["shards"]
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        write(folder)
    hg = rhgnn.Hypergraph(3, [[0, 1]])
    with pytest.raises(ValueError, match="the hypergraph has 3 vertices"):
        write_shards(tmp_path / "new", hg, torch.ones(2, 2))
    with pytest.raises(ValueError, match="'labels' needs numbers"):
        write_shards(tmp_path / "new", hg, values={"labels": torch.ones(2)})
    write_shards(tmp_path / "empty", rhgnn.Hypergraph(0), torch.ones(0, 2))
    assert open_shards(tmp_path / "empty").features.values.shape == (0, 2)


def test_newer_formats_are_refused(tmp_path):
    (tmp_path / "shards.json").write_text('{"rhgnn_shards": 3}')
    (tmp_path / "checkpoint.json").write_text('{"rhgnn_sharded_checkpoint": 3}')
    with pytest.raises(ValueError, match="needs a newer rhgnn"):
        open_shards(tmp_path)
    with pytest.raises(ValueError, match="needs a newer rhgnn"):
        load_checkpoint(tmp_path, torch.nn.Linear(1, 1))


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_checkpoint_is_checked_and_runs_no_code(tmp_path):
    model, extra = torch.nn.Linear(3, 2), {"epoch": 3, "pair": (1.5, [None, "a"])}
    save_checkpoint(tmp_path, model, extra=extra)
    with pytest.raises(TypeError, match=r"cannot hold extra\.thing"):
        save_checkpoint(tmp_path, model, extra={"thing": object()})
    assert load_checkpoint(tmp_path, model) == extra
    with pytest.raises(ValueError, match=r"weight is \(2, 3\) in .*, but \(2, 4\) in the model"):
        load_checkpoint(tmp_path, torch.nn.Linear(4, 2))
    with pytest.raises(ValueError, match="without an optimiser"):
        load_checkpoint(tmp_path, model, torch.optim.SGD(model.parameters()))

    (metadata,), payload = (
        tmp_path.glob("*/.metadata"),
        pickle.dumps(MakesAFolder(tmp_path / "ran")),
    )
    metadata.write_bytes(payload.ljust(metadata.stat().st_size))
    with pytest.raises(ValueError, match=r"\.metadata is damaged"):
        load_checkpoint(tmp_path, model)
    index = _stored.read_json(tmp_path / "checkpoint.json", "rhgnn_sharded_checkpoint", 2)
    index["files"][".metadata"][1] = zlib.crc32(metadata.read_bytes())
    _stored.write_json(tmp_path / "checkpoint.json", index)
    with pytest.raises(ValueError, match="runs no code"):
        load_checkpoint(tmp_path, model)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("device", "handlers"), [("cpu", [_world.leave]), ("cuda", [])])
def test_only_gloo_is_left_at_exit(monkeypatch, device, handlers):
    """On NCCL, a rank that has failed would wait there for peers that wait for it."""
    registered = []
    monkeypatch.setattr(_world.atexit, "register", registered.append)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(_world.dist, "is_initialized", lambda: False)
    monkeypatch.setattr(_world.dist, "init_process_group", lambda *args, **options: None)
    _world.join(torch.device(device), 1)
    assert registered == handlers
