"""What each release stored opens whole. write_fixtures.py wrote the files and what they hold."""

import json
import operator
import pickle
import re
import shutil
import sys
import tarfile
from pathlib import Path

import observations as seen
import pytest
import torch
from observations import observe

import rhgnn
from benchmarks.grid import ranks
from support.pickling import private_modules

HERE = Path(__file__).parent
EXPECTED = {v: json.loads((HERE / v / "expected.json").read_text()) for v in ("v1", "v2")}
MODULES = r"(layers|models|accelerated|installed|offloaded)\.pt"
PICKLES = rf"{MODULES}|objects\.pt|.*\.pickle"
FLAGS = ("--layers", 2, "--hidden", 4, "--dropout", 0, "--epochs", 3)

each_release = pytest.mark.parametrize("version", EXPECTED)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the ranks meet on Linux's lo")


def assert_holds(found, expected, where=""):
    """Later releases may show more keys than an earlier one did, but no fewer."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in found, f"{where} lacks {key}"
            assert_holds(found[key], value, f"{where}/{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for i, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{where}/{i}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=2e-4, abs=2e-5), where
    else:
        assert found == expected, where


def each_file(pattern):
    """Runs a test on every release's files of these names."""
    files = [(v, name) for v in EXPECTED for name in EXPECTED[v] if re.fullmatch(pattern, name)]
    return pytest.mark.parametrize(("version", "file"), files)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    for version in EXPECTED:
        for path in shutil.copytree(HERE / version, folder / version).glob("*.tar.xz"):
            with tarfile.open(path) as archive:
                archive.extractall(path.parent, filter="data")
    return folder


@pytest.fixture(autouse=True)
def stored(unpacked, version, monkeypatch):
    """Every test runs in a copy of its release's folder."""
    monkeypatch.chdir(unpacked / version)
    return unpacked / version


def load(name):
    if name.endswith(".pickle"):
        return pickle.loads(Path(name).read_bytes())
    return torch.load(name, weights_only=False)


@each_file(PICKLES)
def test_a_pickle_has_its_contents_and_results_and_can_be_pickled_again(version, file):
    contents = load(file)
    again = pickle.loads(pickle.dumps(contents))
    assert_holds(observe(contents), EXPECTED[version][file])
    assert_holds(observe(again), EXPECTED[version][file])


@each_file(PICKLES)
def test_what_was_stored_is_pickled_again_without_private_modules(file):
    contents = load(file)
    assert not private_modules(contents)
    observe(contents)
    assert not private_modules(contents)


@each_file(MODULES)
def test_a_pickled_model_trains_on(file):
    for name, model in load(file).items():
        torch.manual_seed(0)
        for _ in range(8):  # dropout may hide the few live units of so small a model
            seen.forward(model, seen.features(phase=1)).sin().sum().backward()
        gradients = [parameter.grad for parameter in model.parameters()]
        gradients = [g for g in gradients if g is not None]  # a last layer skips its batch norm
        assert all(g.isfinite().all() for g in gradients), name
        assert any(g.any() for g in gradients), name


@each_release
def test_a_pickled_model_keeps_its_dropout():
    layer, x = load("layers.pt")["HGNNConv"], seen.features()
    torch.manual_seed(0)
    kept = torch.stack([seen.forward(layer, x) != 0 for _ in range(100)])
    assert kept[:, kept.any(0)].float().mean().item() == pytest.approx(0.75, abs=0.05)


@each_release
def test_a_lazy_layer_takes_its_width_once_loaded():
    lazy, sized = load("lazy.pt"), rhgnn.nn.HypergraphConv(seen.WIDTH, 2)
    y = seen.forward(lazy, seen.features())
    sized.load_state_dict(lazy.state_dict())
    assert y.any()
    torch.testing.assert_close(y, seen.forward(sized, seen.features()))


@each_release
def test_an_accelerated_subclass_keeps_its_members_and_our_forward():
    layer = load("accelerated.pt")["OwnConv"]
    assert layer.width() == 2
    assert isinstance(layer, rhgnn.nn.HGNNConv)


@pytest.mark.parametrize("version", ["v2"])
def test_an_accelerated_model_of_plain_torch_is_still_accelerated():
    with rhgnn.profile() as report:
        model = load("accelerated.pt")["SparseProduct"]
        for _ in range(2):  # a small matrix is captured from its second step
            seen.forward(model, seen.features())
    assert any(entry.reason is None for entry in report.entries)


@each_release
def test_an_offloaded_model_still_streams_within_its_budget():
    model = load("offloaded.pt")["HGNN"]
    seen.forward(model, seen.features())
    assert model.counters.bytes_moved > 0
    assert f"memory={64 << 20}" in repr(model)


@each_release
def test_a_pickled_analysis_prints_and_plots():
    analysis = load("objects.pt")["Analysis"]
    assert "8 vertices" in repr(analysis) and "8 vertices" in analysis._repr_html_()
    assert analysis.plot().axes


@each_release
def test_classes_and_functions_are_found_under_their_pickled_names():
    for name, value in load("names.pickle").items():
        assert value is operator.attrgetter(name.removeprefix("rhgnn."))(rhgnn), name


@each_file(r".*\.hg")
def test_a_saved_hypergraph(version, file):
    expected = EXPECTED[version][file]
    for opened in (getattr(rhgnn, expected["class"]).load, rhgnn.load_structure):
        assert_holds(observe(opened(file)), expected)


@each_file(r".*\.(npz|json|hgr|mtx|txt|parquet|csv)")
def test_a_written_dataset(version, file):
    expected = EXPECTED[version][file]
    # No such file says whether its hypergraph merges what is added to it, so the reader does.
    merge = expected["hypergraph"].get("merge")
    options = {"directed": True} if merge is None else {"merge": merge}
    assert_holds(observe(rhgnn.read(file, **options)), expected)


@each_file("run-.*")
def test_a_run_predicts_as_it_did(version, file):
    expected = EXPECTED[version][file]
    flags = f"{expected['file']} {expected.get('predicting', '')}".split()
    assert_holds(seen.predictions(file, *flags), expected["predicted"])


@each_file("run-.*")
def test_a_run_resumes_as_if_never_interrupted(version, file, tmp_path):
    expected, copy = EXPECTED[version][file], tmp_path / "run.pt"
    data = f"{expected['file']} {expected.get('labels', '')}".split()
    seen.training(*data, "--resume", file, "--epochs", 4, "--save", copy)
    # These baselines are now the test part's majority, and a count of degrees.
    redefined = "baseline_accuracy", "baseline_auc"
    resumed = {key: value for key, value in expected["resumed"].items() if key not in redefined}
    assert_holds(seen.training(*data, "--resume", copy, "--epochs", 6), resumed)


@each_file("checkpoint-.*")
def test_a_checkpoint_of_the_api(version, file):
    model, optimizer = seen.plain_model()
    torch.manual_seed(9)
    extra = rhgnn.distributed.load_checkpoint(file, model, optimizer)
    state = {"model": model, "moments": optimizer.state_dict()["state"], "extra": extra}
    assert_holds(observe({"next_draw": torch.rand(2), **state}), EXPECTED[version][file])


@on_linux
@each_file("shards-api")
def test_shards_of_the_api(version, file, stored):
    assert_holds(ranks.run(2, seen.sharded_results, stored / file)[0], EXPECTED[version][file])


def on_a_grid(stored, folder):
    dense = ("train", stored / "shards-dense", *FLAGS, "--grid", "2x1x1")
    resumed = (
        "train",
        stored / "shards",
        "--resume",
        "--save",
        folder,
        "--epochs",
        6,
        "--grid",
        "1x1x2",
    )
    return [seen.command(*arguments, "--json") for arguments in (dense, resumed)]


@on_linux
@each_release
def test_shards_train_as_their_file_does_and_a_grid_resumes_in_place(version, stored, tmp_path):
    folder = shutil.copytree(stored / "run-grid", tmp_path / "run")
    dense, resumed = map(json.loads, ranks.run(2, on_a_grid, stored, folder)[0])
    assert_holds(dense, seen.training("named.npz", *FLAGS))
    assert_holds(resumed, EXPECTED[version]["run-grid"]["resumed"])


@each_release
def test_the_machine_file_sets_the_predicted_times(stored, tmp_path, succeed):
    machine = json.loads((stored / "machine.json").read_text())
    slower = {key: value if key == "rhgnn_machine" else 2 * value for key, value in machine.items()}
    (tmp_path / "slower.json").write_text(json.dumps(slower))
    first, second = (
        succeed("plan", stored / "shards", "--ranks", 4, "--machine", path, "--json")["grids"][0]
        for path in (stored / "machine.json", tmp_path / "slower.json")
    )
    assert 0 < 2 * first["seconds"] == pytest.approx(second["seconds"])
