"""Writing: round trips, other programs' readers, atomicity and `rhgnn convert`."""

import csv
import io
import queue
import signal
import threading
import warnings

import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rhgnn
from benchmarks import loading
from rhgnn._atomic import atomic
from rhgnn._cli import main
from rhgnn._data import Dataset, FileError, cells, read, write
from rhgnn._native import cancellation
from rhgnn.training._tables import write_table
from support.files import with_labels

AWKWARD = [
    "=1+1",
    "+x",
    "@a",
    "-5",
    "'=q",
    "it's",
    "NA",
    "007",
    'a "b", c',
    " pad ",
    "#tag",
    "é\n;",
]
EVERYTHING = {"names", "edge names", "weights", "vertex weights", "empty", "isolated", "labels"}
HOLDS = {
    "a.npz": EVERYTHING | {"features"},
    "a.json": EVERYTHING,
    "a.hgr": {"weights", "vertex weights", "isolated"},
    "a.mtx": {"empty", "isolated"},
    "a.txt": {"names"},
    "a-nverts.txt": {"empty"},
    "a.csv": {"names", "edge names", "weights", "empty", "isolated"},
    "a.tsv": {"names", "edge names", "weights", "empty", "isolated"},
    "a.parquet": {"names", "edge names", "weights", "empty", "isolated"},
}


def example(has, seed=0):
    rng, num_v = np.random.default_rng(seed), len(AWKWARD)
    used = num_v - 2 * ("isolated" in has)
    edges = [rng.choice(used, rng.integers(1, 5), replace=False).tolist() for _ in range(9)]
    edges += [list(range(used)), edges[0], *[[]] * ("empty" in has)]
    edges = [edges[e] for e in rng.permutation(len(edges))]
    hg = rhgnn.Hypergraph(
        num_v,
        edges,
        rng.integers(0, 9, len(edges)) if "weights" in has else None,
        rng.integers(0, 9, num_v) if "vertex weights" in has else None,
        merge=False,
    )
    dataset = Dataset(hg, vertex_names=AWKWARD if "names" in has else range(1, num_v + 1))
    if "edge names" in has:
        dataset.hyperedge_names = [f"=e{e}" for e in range(len(edges))]
    if "labels" in has:
        dataset.labels, dataset.class_names = torch.arange(num_v) % 3 - 1, ["cat", "dog"]
        dataset.masks = {"train": dataset.labels == 0, "test": dataset.labels == 1}
    if "features" in has:
        dataset.features, dataset.feature_names = torch.eye(num_v, 2), ["a", "b"]
    return dataset


def facts(dataset):
    hg, names = dataset.hypergraph, dataset.vertex_names
    titles = dataset.hyperedge_names
    return {
        "edges": [{names[v] for v in edge} for edge in hg.e[0]],
        "weights": hg.e[1],
        "vertices": dict(zip(names, hg.v_weight, strict=True)),
        "edge names": None if isinstance(titles, range) else titles,
        "labels": None
        if dataset.labels is None
        else (dataset.labels.tolist(), dataset.class_names),
        "masks": {name: mask.tolist() for name, mask in dataset.masks.items()},
        "features": None if dataset.features is None else dataset.features.to_dense().tolist(),
        "feature names": dataset.feature_names,
    }


def quietly(call, *args, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return call(*args, **keywords)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", HOLDS)
def test_a_format_round_trips_what_it_holds_and_names_the_rest(tmp_path, name):
    for seed, path in enumerate([tmp_path / name, tmp_path / f"{name}.gz"]):
        dataset = example(HOLDS[name], seed)
        write(path, dataset)
        assert facts(quietly(read, path, merge=False)) == facts(dataset)
    for extra in HOLDS["a.npz"] - HOLDS[name]:
        with pytest.warns(match=f"cannot hold them: .*{extra}"):
            write(tmp_path / name, example(HOLDS[name] | {extra}))


@pytest.mark.parametrize("name", HOLDS)
@pytest.mark.parametrize("edges", [[], [[0]], [[0, 1], [0, 2]], [[0], [1], [2]]])
def test_tiny_hypergraphs_round_trip(tmp_path, name, edges):
    hg = rhgnn.Hypergraph(len({v for edge in edges for v in edge}), edges)
    write(tmp_path / name, hg)
    again = quietly(read, tmp_path / name).hypergraph
    assert (again.num_v, again.e) == (hg.num_v, hg.e)


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text("a1 '\"=-,;\t\r\n#%[é\ufeff", min_size=1), min_size=1, unique=True))
def test_any_names_round_trip(tmp_path, names):
    names = [*names, "item"]
    dataset = Dataset(rhgnn.Hypergraph(len(names), [range(len(names)), [0]]), vertex_names=names)
    for name in ("a.csv", "a.tsv", "a.txt", "a.json", "a.npz"):
        write(tmp_path / name, dataset)
        assert quietly(read, tmp_path / name).vertex_names == names, name
    write_table(tmp_path / "y.csv", {"vertex": names, "label": range(len(names))})
    labels = quietly(with_labels, dataset, tmp_path / "y.csv").labels
    assert labels.tolist() == list(range(len(names)))


def test_npz_keeps_sparse_features_repeats_and_mixed_names(tmp_path):
    hg = rhgnn.Hypergraph(9, [[0, 0, 1]], 0.1)
    dataset = Dataset(hg, features=torch.eye(9).to_sparse(), vertex_names=[1, "1", *range(2, 9)])
    write(tmp_path / "a.npz", dataset)
    again = read(tmp_path / "a.npz")
    assert (facts(again), again.hypergraph.e) == (facts(dataset), hg.e)
    assert again.features.layout == torch.sparse_csr
    assert dict(np.load(tmp_path / "a.npz", allow_pickle=False))["version"] == 1
    with pytest.raises(FileError, match="'1' is empty or repeats"):
        write(tmp_path / "a.csv", dataset)


def test_xgi_and_we_read_each_other(tmp_path):
    xgi, dataset = pytest.importorskip("xgi"), example(EVERYTHING)
    write(tmp_path / "a.json", dataset)
    theirs, ours = xgi.read_hif(tmp_path / "a.json"), facts(dataset)
    assert [theirs.edges.members(name) for name in ours["edge names"]] == ours["edges"]
    assert [theirs.edges[name]["weight"] for name in ours["edge names"]] == ours["weights"]
    assert set(theirs.nodes) == set(AWKWARD)
    xgi.write_hif(theirs, tmp_path / "b.json")
    again = facts(quietly(read, tmp_path / "b.json", merge=False))
    order = [again["edge names"].index(name) for name in ours["edge names"]]
    assert [again["edges"][e] for e in order] == ours["edges"]
    assert [again["weights"][e] for e in order] == ours["weights"]


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("kind", [np.array, scipy.sparse.coo_array])
def test_scipy_and_we_read_each_other(tmp_path, symmetry, kind):
    half = np.tril(np.random.default_rng(0).integers(0, 2, (6, 6))) * 2.5
    matrix = half + {"general": 0, "skew-symmetric": -1}.get(symmetry, 1) * half.T
    matrix = matrix + 1j * (half - half.T) if symmetry == "hermitian" else matrix
    scipy.io.mmwrite(tmp_path / "a.mtx", kind(matrix), symmetry=symmetry)
    with pytest.warns(match="values are not used"):
        write(tmp_path / "b.mtx", read(tmp_path / "a.mtx", merge=False))
    kept = matrix != 0 if symmetry == "hermitian" else matrix
    assert np.array_equal(scipy.io.mmread(tmp_path / "b.mtx").toarray(), kept)


def test_names_stay_text_in_a_spreadsheet():
    write_table(out := io.StringIO(), {"=h": AWKWARD, "p": np.full(12, -0.1, np.float32)})
    rows = list(csv.reader(io.StringIO(out.getvalue())))
    assert [row[0] for row in rows[:8]] == [
        "'=h",
        "'=1+1",
        "'+x",
        "'@a",
        "'-5",
        "''=q",
        "it's",
        "NA",
    ]
    assert [row[0] for row in rows[8:]] == AWKWARD[7:]
    assert {row[1] for row in rows[1:]} == {"-0.1"}


def test_a_failure_leaves_the_earlier_file(tmp_path):
    (path := tmp_path / "a.csv").write_text("old")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), atomic(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    with pytest.raises(UnicodeError):
        write(path, Dataset(rhgnn.Hypergraph(1, [[0]]), vertex_names=["\ud800"]))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
    (link := tmp_path / "link.csv").symlink_to(path)
    write_table(link, {"a": [1]})
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("a\n1\n", 0o600)


def test_ctrl_c_leaves_a_long_step_and_cancels_it():
    release, outcome = threading.Event(), queue.Queue()

    def call():
        release.wait(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait(30)
        try:
            outcome.put(cells.scan("a.txt", bytearray(b"1\n" * 2**15), " "))
        except RuntimeError as error:
            outcome.put(str(error))

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            cancellation.side_by_side(10**9, call)
        assert outcome.empty()
    finally:
        release.set()
        signal.signal(signal.SIGINT, earlier)
    assert outcome.get(timeout=30) == "cancelled"


@pytest.mark.parametrize("name", ["named-shuffled.csv", "named.json", "ids.mtx"])
def test_threads_do_not_change_what_is_read(tmp_path, monkeypatch, name):
    quietly(loading.generate, tmp_path / name, 2000)
    alone = facts(quietly(read, tmp_path / name))
    monkeypatch.setattr(cancellation, "_LONG", 0)
    assert facts(quietly(read, tmp_path / name)) == alone
    assert 1900 < sum(map(len, alone["edges"])) <= 2000


def test_convert(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("what;who\ntea;1\nmilk;1\ntea;2\nmilk;2\n")
    (tmp_path / "y.csv").write_text("item,label\nmilk,dairy\n")
    flags = "--edge-column who --vertex-column what --separator semicolon --no-merge --labels y.csv"
    assert main(f"convert a.csv b --to npz {flags}".split()) == 0
    assert capsys.readouterr().out == "b: 2 vertices, 2 hyperedges\n"
    assert facts(read("b"))["labels"] == ([-1, 0], ["dairy"])
    for command, status, cause in [
        ("b c.xyz", 1, "--to"),
        ("b no/c.npz", 1, "no/c.npz: cannot be written: No such file"),
        ("b c.npz --labels no.csv", 1, "no.csv: cannot be read: No such file"),
        (". c.npz", 1, "directory"),
        ("a.csv c.npz --edge-column day", 1, "no column 'day'"),
        ("b c.npz --decimal x", 2, "--decimal must be"),
    ]:
        assert main(["convert", *command.split()]) == status
        assert cause in capsys.readouterr().err.splitlines()[-1]
