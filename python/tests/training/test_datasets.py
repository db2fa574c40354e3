"""Data sets by name, from copies in dhg's layout that are written here. Nothing is downloaded."""

import pickle

import dhg
import numpy as np
import pytest
import requests
import scipy.sparse
import torch

import rhgnn
from rhgnn.datasets._named import _CLASSES
from support.planted import planted

EDGES = [(0, 1, 2), (2, 5), (0, 1, 2)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    def refuse(url, path):
        raise requests.ConnectionError("there is no network")

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RHGNN_DATA", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(dhg.utils.download, "download_file", refuse)
    monkeypatch.setattr(dhg.utils.download, "check_file", lambda path, md5: True)
    monkeypatch.setattr(dhg._global, "CACHE_ROOT", tmp_path)
    monkeypatch.setattr(dhg.data.base, "DATASETS_ROOT", tmp_path / "cache")


def write_copy(name, root=None, validates_on_test=False):
    given = getattr(dhg.data, _CLASSES[name])(root)
    v = np.arange(given["num_vertices"])
    contents = {
        "edge_list": EDGES, "labels": v % 2 + 1, "train_mask": v < 10, "test_mask": v >= 20,
        "val_mask": v >= 20 if validates_on_test else v // 10 == 1,
        "features": scipy.sparse.csr_matrix((2.0 + 0 * v, (v, v % 2))),
    }  # fmt: skip
    given.data_root.mkdir(parents=True)
    for key in contents.keys() & set(given.content):
        (file,) = given._content[key]["upon"]
        (given.data_root / file["filename"]).write_bytes(pickle.dumps(contents[key]))
    return given


@pytest.mark.parametrize("name", _CLASSES)
def test_a_set_comes_as_it_was_published(name):
    given, data = write_copy(name), rhgnn.datasets.load(name)
    assert (data.hypergraph.num_v, data.hypergraph.e[0]) == (given["num_vertices"], EDGES)
    assert data.labels.equal(given["labels"])
    assert len(data.masks) == 3 * ("train_mask" in given.content)
    assert all(mask.equal(given[f"{part}_mask"]) for part, mask in data.masks.items())
    if "features" in given.content:
        assert data.features.to_dense()[:2].tolist() == [[2, 0], [0, 2]]


def test_a_name_and_dhgs_object_train_and_never_validate_on_the_test(succeed):
    given = write_copy("cora-cocitation", validates_on_test=True)
    printed = succeed("train", "cora-cocitation", "--epochs", 2, "--normalize", "--json")
    assert printed["split"] == {"train": 10, "val": 0, "test": 2688}
    found = rhgnn.train(given, epochs=2, progress=False)
    assert found.history["loss"] == pytest.approx(printed["losses"], rel=1e-5)
    assert "2,708" in succeed("analyze", "cora-cocitation")


def test_a_folder_or_a_file_comes_before_dhgs_cache(tmp_path, monkeypatch):
    write_copy("cooking200", "mine")
    rhgnn.write("mine/dblp.npz", planted())
    assert rhgnn.datasets.load("cooking200", "mine").hypergraph.num_v == 7403
    with pytest.raises(ValueError, match=r"neither pubmed\.npz"):
        rhgnn.datasets.load("pubmed", "mine")
    monkeypatch.setenv("RHGNN_DATA", "mine")
    assert torch.equal(rhgnn.datasets.load("dblp").features, planted().features)
    (tmp_path / "dblp").write_text("a b\nb c\n")
    with pytest.raises(ValueError, match="no 'labels'"):
        rhgnn.train("dblp")


def test_a_users_copy_is_never_deleted(monkeypatch):
    given = write_copy("cooking200", "mine")
    files = sorted(given.data_root.iterdir())
    monkeypatch.setattr(dhg.utils.download, "check_file", lambda path, md5: False)
    with pytest.raises(ValueError, match="not the file that dhg published"):
        rhgnn.datasets.load("cooking200", "mine")
    assert sorted(given.data_root.iterdir()) == files


def test_a_folder_of_results_does_not_hide_its_set(tmp_path):
    (tmp_path / "digits").mkdir()
    assert rhgnn.train("digits", epochs=5, progress=False).outputs == list("0123456789")


def test_failures_say_what_to_do(fail):
    error = fail("train", "cooking200")
    assert "put its files in" in error and "cooking_200" in error and "no network" in error
    with pytest.raises(ValueError, match="cora-cocitation"):
        rhgnn.datasets.load("cora")
    with pytest.raises(ValueError, match="not one hypergraph"):
        rhgnn.train(dhg.data.Gowalla())
