"""A flipped bit in any stored file is noticed, and a torch reads what another one wrote."""

import json
import os
import pickle
import random
import sys

import numpy as np
import pytest
import torch
from torch.distributed.checkpoint.metadata import TensorProperties

from benchmarks.grid import ranks
from rhgnn.distributed import (
    _arrays,
    _costs,
    _stored,
    load_checkpoint,
    save_checkpoint,
    write_shards,
)
from rhgnn.distributed._folder import check_part, open_shards
from support import grid_jobs as jobs
from support.grid_jobs import Case, flip

needs_ranks = pytest.mark.skipif(sys.platform != "linux", reason="the ranks meet on Linux's lo")


def flips(path, count):
    """Flips bits in turn: the first, the last and so many others, and those of a JSON's version."""
    size = 8 * path.stat().st_size
    bits = [0, size - 1, *random.Random(path.name).sample(range(size), min(count, size))]
    if path.suffix == ".json":
        version = path.read_bytes().index(b": ") + 2
        bits += range(8 * version, 8 * version + 8)
    for bit in bits:
        flip(path, bit)
        yield bit
        flip(path, bit)


def same_values(path, values):
    """Some flips, as of 1e-08 to 1E-08, only respell a number."""
    try:
        return json.loads(path.read_bytes()) == values
    except ValueError:
        return False


@pytest.fixture
def shard(tmp_path, monkeypatch):
    """Writes a folder whose files have several blocks each."""
    monkeypatch.setattr(_arrays, "_BLOCK_BYTES", 136)

    def write(sparse=False):
        _, hg, x, labels, _ = jobs.build(Case("", sparse=sparse))
        write_shards(tmp_path / "shards", hg, x, {"labels": labels}, notes={1: ("é", 0.1)})
        return tmp_path / "shards"

    return write


def check_as_ranks(folder, parts):
    arranged = open_shards(folder)
    for i in range(parts):
        check_part(arranged, slice(*arranged.bounds(parts)[i : i + 2]), ())


def test_a_flipped_bit_in_a_checkpoint_is_refused(tmp_path):
    trainer = jobs.Trainer(Case(""), sharded=False)
    save_checkpoint(tmp_path, trainer.net, trainer.optimizer, {"loss": trainer.step()})
    index = json.loads((tmp_path / "checkpoint.json").read_text())
    paths = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(paths) == 3
    for path in paths:
        for _ in flips(path, 2000 if path.suffix == ".json" else 50):
            if not same_values(path, index):
                with pytest.raises(ValueError, match=f"{path.name} is damaged"):
                    load_checkpoint(tmp_path, trainer.net, trainer.optimizer)
    assert "loss" in load_checkpoint(tmp_path, trainer.net, trainer.optimizer)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_flipped_bit_in_a_folder_is_refused(shard, sparse):
    folder = shard(sparse)
    manifest = json.loads((folder / "shards.json").read_text())
    for path in folder.iterdir():
        for bit in flips(path, 100 if path.suffix == ".json" else 5):
            if not same_values(path, manifest):
                with pytest.raises(ValueError, match=f"{path.name} is damaged"):
                    check_as_ranks(folder, 1 + bit % 5)
    check_as_ranks(folder, 3)


def test_a_rank_checks_all_that_it_reads_and_not_the_others_rows(shard):
    folder = shard()
    arranged = open_shards(folder)
    first, last = (slice(*arranged.bounds(2)[i : i + 2]) for i in range(2))
    for name in ("features.npy", "hyperedges.npy", "hgnn.edges.npy"):
        bit = 8 * (folder / name).stat().st_size - 1
        flip(folder / name, bit)
        check_part(arranged, first, ())
        with pytest.raises(ValueError, match=name):
            check_part(arranged, last, ())
        if name == "hgnn.edges.npy":
            with pytest.raises(ValueError, match=name):
                check_part(arranged, first, arranged.scalings.keys())
        flip(folder / name, bit)


@needs_ranks
def test_every_rank_hears_of_a_flipped_bit(shard):
    folder = shard()
    names = ["features.npy", "values.0.npy", "hgnn.edges.npy", "hgnn.out.npy", "shards.json"]
    bits = [(name, 8 * (folder / name).stat().st_size - 24) for name in names]
    for messages in ranks.run(2, jobs.open_flipped, "1x1x2", folder, bits):
        for name, message in zip(names, messages, strict=True):
            assert f"{name} is damaged" in message


def test_a_version_changed_to_1_is_still_checked(shard):
    path = shard() / "shards.json"
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest, indent=2), newline="\r\n")
    assert open_shards(path.parent).notes == {"1": ["é", 0.1]}
    unsealed = {key: value for key, value in manifest.items() if key != "crc32"}
    for changed in ({**manifest, "rhgnn_shards": 1}, unsealed):
        path.write_text(json.dumps(changed))
        with pytest.raises(ValueError, match="does not match its checksum"):
            open_shards(path.parent)


def test_a_version_1_folder_is_checked_against_its_one_checksum(shard):
    folder = shard()
    features, manifest = np.array(open_shards(folder).features.values), folder / "shards.json"
    old = json.loads(manifest.read_text())
    for key in ("crc32", "checksums", "block_bytes"):
        del old[key]
    old |= {"rhgnn_shards": 1, "checksum": _stored.checksum(*sorted(folder.glob("*.npy")))}
    manifest.write_text(json.dumps(old))
    check_as_ranks(folder, 2)
    assert np.array_equal(open_shards(folder).features.values, features)
    flip(folder / "features.npy", 8 * 1000)
    with pytest.raises(ValueError, match="is damaged"):
        check_as_ranks(folder, 2)


def test_a_changed_machine_file_is_used_with_a_warning(tmp_path):
    path, machine = tmp_path / "machine.json", _costs.default_costs("cpu")
    _costs.write_machine(path, machine)
    assert _costs.read_machine(path) == machine
    flip(path, 8 * path.read_bytes().index(b"5.7e-06"))
    with pytest.warns(UserWarning, match='If you edited it, delete its "crc32" entry'):
        assert _costs.read_machine(path) == {**machine, "call": 4.7e-6}
    path.write_text(json.dumps({"rhgnn_machine": 1, **machine}))
    assert _costs.read_machine(path) == machine


def test_tensor_properties_of_other_torches_load(tmp_path, monkeypatch):
    """Torch 2.8 and 2.11 pickle five fields, and 2.16 six."""
    saved, state = torch.nn.Linear(3, 2).double(), TensorProperties.__getstate__
    for more in range(3):
        padding = (None,) * more
        monkeypatch.setattr(TensorProperties, "__getstate__", lambda p, m=padding: state(p)[:5] + m)
        save_checkpoint(tmp_path, saved)
        load_checkpoint(tmp_path, loaded := torch.nn.Linear(3, 2).double())
        assert torch.equal(loaded.weight, saved.weight)


def test_what_another_torch_wrote_is_refused_with_both_versions(tmp_path):
    save_checkpoint(tmp_path, model := torch.nn.Linear(3, 2))
    (metadata,) = tmp_path.glob("*/.metadata")
    metadata.write_bytes(pickle.dumps(os.terminal_size((1, 2))))  # a record that is unknown here
    index = _stored.read_json(tmp_path / "checkpoint.json", "rhgnn_sharded_checkpoint", 2)
    index["files"][".metadata"] = metadata.stat().st_size, _stored.checksum(metadata)
    _stored.write_json(tmp_path / "checkpoint.json", {**index, "torch": "9.1.0"})
    with pytest.raises(ValueError) as refusal:
        load_checkpoint(tmp_path, model)
    assert f"torch {torch.__version__} cannot read what torch 9.1.0 wrote" in str(refusal.value)
