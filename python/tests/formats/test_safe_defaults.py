"""With no options, reading and converting lose nothing and leak nothing."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

import rhgnn
from rhgnn._cli import main
from rhgnn._data import FileError, formats, read
from rhgnn.tasks import label_sets
from rhgnn.training import _checkpoint as checkpoint
from support.files import members, save

pytestmark = pytest.mark.filterwarnings("error")

N = 24
NAMES = [f"v{k}" for k in range(N)]
Y = [k * k % 7 % 2 for k in range(N)]
AGE = [20.5 + k for k in range(N)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hg = rhgnn.Hypergraph(N, [[k, (k + 1) % N] for k in range(N)])
    rhgnn.write("h.npz", rhgnn.Dataset(hg, vertex_names=NAMES))
    rhgnn.write("numbered.npz", hg)


def table(name, **columns):
    frame = pd.DataFrame({"item": NAMES, **columns})
    kind = name.rpartition(".")[2].replace("xlsx", "excel")
    getattr(frame, f"to_{kind}")(name, index=False)
    return name


def classes(data):
    return [None if c < 0 else (data.class_names or range(N))[c] for c in data.labels.tolist()]


@pytest.mark.parametrize("format", [format.name for format in formats.WRITTEN])
def test_equal_hyperedges_survive_every_format(format):
    name = "a-nverts.txt" if format == "nverts" else f"a{formats.named(format).suffixes.split()[0]}"
    rhgnn.write("twice.npz", rhgnn.Hypergraph(4, [[0, 1], [1, 2, 3], [0, 1]], merge=False))
    assert main(["convert", "twice.npz", name]) == 0
    assert read(name).hypergraph.e[0] == [(0, 1), (1, 2, 3), (0, 1)]
    assert read(name, merge=True).hypergraph.e[0] == [(0, 1), (1, 2, 3)]
    assert main(["convert", name, "once.npz", "--merge"]) == 0
    assert read("once.npz").hypergraph.num_e == 2


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
@pytest.mark.parametrize("victim", ["h.npz", "x.csv", "y.csv"])
def test_convert_spares_each_input(tmp_path, capsys, link, victim):
    flags = ["--features", table("x.csv", age=AGE), "--labels", table("y.csv", kind=Y)]
    before, target = (tmp_path / victim).read_bytes(), f"./{victim}"
    if link:
        link(victim, target := "other.json")
    assert main(["convert", "h.npz", target, *flags]) == 2
    assert "would overwrite an input" in capsys.readouterr().err
    assert (tmp_path / victim).read_bytes() == before


@pytest.mark.parametrize(
    "line",
    [
        "a-nverts.txt a-simplices.txt --to lines",
        "a-simplices.txt a-nverts.txt --format lines",
        "a-nverts.txt label-names-a.txt --labels node-labels-a.txt",
    ],
)
def test_convert_spares_the_files_that_go_with_an_input(tmp_path, line):
    files = {
        "a-nverts.txt": "2\n", "a-simplices.txt": "1\n2\n",
        "node-labels-a.txt": "1\n2\n", "label-names-a.txt": "red\nblue\n",
    }  # fmt: skip
    paths = [save(tmp_path / name, text) for name, text in files.items()]
    assert main(["convert", *line.split()]) == 2
    assert [path.read_text() for path in paths] == list(files.values())


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize(
    ("labels", "column"),
    [
        ({"left": Y}, {"left": Y}),
        ({"Has left": ["gone" if y else "here" for y in Y]}, {"has_left": Y}),
        ({"left": Y}, {"left": [None, *Y[1:]]}),
        ({"y": Y}, {"y": Y}),
        ({"left": Y}, {"old": Y}),
        ({"left": ["yes" if y else "no" for y in Y]}, {"old": [*Y[:-3], None, None, None]}),
    ],
)
def test_the_labels_in_another_file_are_no_feature(suffix, labels, column):
    files = {
        "labels": table("y.csv", **labels),
        "features": table(f"x.{suffix}", **column, age=AGE),
    }
    with pytest.warns(UserWarning) as caught:
        data = read("h.npz", **files)
    assert "they hold the labels" in str(caught[-1].message)
    assert (data.feature_names, data.numeric_columns) == (["age"], [0])
    assert data.features[:, 0].tolist() == AGE
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert read("h.npz", **files, keep_leaks=True).feature_names == [*column, "age"]
        assert read("h.npz", **files, feature_columns=[*column]).feature_names == [*column]


def test_a_leak_is_found_after_either_half_was_converted():
    x, y = table("x.csv", age=AGE, left=Y), table("y.csv", left=Y)
    for stored, given in (({"features": x}, {"labels": y}), ({"labels": y}, {"features": x})):
        rhgnn.write("half.npz", read("h.npz", **stored))
        with pytest.warns(match="they hold the labels: 'left'"):
            assert read("half.npz", **given).feature_names == ["age"]


def test_train_leaves_out_labels_that_are_stored_among_the_features(succeed):
    warnings.simplefilter("ignore")
    files = {"labels": table("y.csv", left=Y), "features": table("x.csv", age=AGE, left=Y)}
    rhgnn.write("both.npz", read("h.npz", **files, keep_leaks=True))
    assert read("both.npz").feature_names == ["age", "left"]
    for flags, columns in ((), ["age"]), (["--keep-leaks"], ["age", "left"]):
        succeed("train", "both.npz", "--epochs", 1, "--save", "run.pt", "--json", *flags)
        assert checkpoint.read(Path("run.pt")).run.columns == columns
        assert main(["predict", "run.pt", "both.npz", "-o", "out.csv"]) == 0


@pytest.mark.parametrize(
    "printed",
    [
        lambda tags: str(frozenset(tags)),
        lambda tags: repr(np.array(tags)),
        lambda tags: repr(np.array(tags, object)),
        lambda tags: 'c("{}")'.format('", "'.join(tags)),
    ],
)
def test_other_printed_lists_are_lists(printed):
    tags = [[("red", "big"), ("big",), ("old", "red")][k % 3] for k in range(N)]
    data = read("h.npz", labels=table("y.csv", tags=[*map(printed, tags)]), raw_labels=True)
    matrix, names = label_sets(data)
    assert names == ["big", "old", "red"]
    assert matrix.tolist() == [[name in row for name in names] for row in tags]


@pytest.mark.parametrize("mark", [" ", ",", ", "])
def test_a_name_before_a_colon_is_no_vertex(tmp_path, mark):
    sets = {"soup": ["leek", "salt", "pea"], "stew": ["pea", "beef"], "jus": ["beef", "salt"]}
    path = save(tmp_path / "a.txt", "".join(f"{k}: {mark.join(v)}\n" for k, v in sets.items()))
    with pytest.raises(FileError, match=r"--separator : .* and --member-separator"):
        read(path)
    with pytest.warns(match="hyperedges come from column 1"):
        data = read(path, separator=":", member_separator=mark)
    assert data.hyperedge_names == [*sets]
    assert data.vertex_names == ["leek", "salt", "pea", "beef"]


def test_labels_are_not_rounded_on_the_way_out():
    hg = rhgnn.Hypergraph(2, [[0, 1]])
    for name in ("a.npz", "a.json"):
        with pytest.raises(FileError, match="not whole numbers"):
            rhgnn.write(name, rhgnn.Dataset(hg, labels=torch.tensor([0.5, 1.5])))
        rhgnn.write(name, rhgnn.Dataset(hg, labels=torch.tensor([1.0, 0.0])))
        assert read(name).labels.tolist() == [1, 0]


@pytest.mark.parametrize("seed", range(4))
def test_npz_keeps_the_order_of_an_index(seed):
    generator = torch.Generator().manual_seed(seed)
    index = torch.randint(6, (2, 20), generator=generator)
    hg = rhgnn.from_hyperedge_index(index, 7, 7, [1, 2, 3, 4, 5, 6, 7])
    hg.v_weight = [2.0] * 7
    rhgnn.write("a.npz", hg)
    assert main(["convert", "a.npz", "b.npz"]) == 0
    back = read("b.npz").hypergraph
    assert torch.equal(back.to_hyperedge_index(), index)
    assert (back.e, back.v_weight, np.load("b.npz")["version"]) == (hg.e, hg.v_weight, 2)
    with pytest.warns(match="cannot hold them: .*the order of incidences"):
        rhgnn.write("a.json", hg)
    np.savez("c.npz", **{**np.load("b.npz"), "order": np.zeros(20, int)})
    with pytest.raises(FileError, match="each place"):
        read("c.npz")


@pytest.mark.parametrize("suffix", ["npz", "mtx", "json"])
@pytest.mark.parametrize("transpose", [False, True])
def test_convert_keeps_the_values_of_a_matrix(suffix, transpose):
    warnings.simplefilter("ignore")
    matrix = np.array([[0, 0.1, -2], [3, 0, 1], [1e-20, 7, 0], [0, 0, 5]])
    scipy.sparse.save_npz("a.npz", scipy.sparse.csc_array(matrix.T if transpose else matrix))
    assert main(["convert", "a.npz", f"b.{suffix}", *["--transpose"] * transpose]) == 0
    data = read(f"b.{suffix}")
    sums = data.hypergraph.v2e(torch.eye(4).double(), "sum", data.incidence_weights)
    assert sums.T.tolist() == matrix.tolist()
    with pytest.warns(match="cannot hold them: .*incidence weights"):
        rhgnn.write("c.csv", data)
    data.hyperedge_names = None
    data.hypergraph.add_self_loops()
    with pytest.raises(ValueError, match="incidence_weights must be None, or 11"):
        rhgnn.write("c.npz", data)


@pytest.mark.parametrize("suffix", ["npz", "mtx", "json"])
def test_written_weights_stay_with_their_incidences(suffix):
    warnings.simplefilter("ignore")
    hg = rhgnn.from_hyperedge_index(torch.tensor([[2, 0, 1, 0], [0, 1, 1, 0]]))
    rhgnn.write(f"a.{suffix}", rhgnn.Dataset(hg, incidence_weights=torch.tensor([2.0, 3, 4, 5])))
    data = read(f"a.{suffix}")
    sums = data.hypergraph.v2e(torch.eye(3), "sum", data.incidence_weights)
    assert sums.tolist() == [[5, 0, 2], [3, 4, 0]]


def test_columns_that_only_resemble_the_labels_stay():
    labels = table("y.csv", y=Y)
    assert (
        read("h.npz", labels=labels, features=table("x.csv", x=AGE, y=AGE)).features.shape[1] == 2
    )
    assert read(
        "h.npz", labels=labels, features=table("x.csv", old=[1 - Y[0], *Y[1:]])
    ).feature_names
    with pytest.warns(match="missing values"):
        few = table("x.csv", few=[*Y[:3], *[None] * (N - 3)])
        assert read("h.npz", labels=labels, features=few).feature_names == ["few"]
    with pytest.raises(FileError, match="No other column"):
        read("h.npz", labels=labels, features=table("x.csv", y=Y))


@pytest.mark.parametrize("name", ["y.csv", "y.xlsx", "y.parquet", "y.txt"])
@pytest.mark.parametrize("values", [[-1, 0, 1], [-1.0, 0.0, 1.0], [-100, 0, 100]])
def test_a_negative_label_needs_its_meaning(tmp_path, name, values):
    values = values * (N // 3)
    if name == "y.txt":
        save(tmp_path / name, "\n".join(map(str, values)))
    files = {"labels": name if name == "y.txt" else table(name, mood=values), "by_position": True}
    with pytest.raises(FileError, match="--negative-labels class"):
        read("h.npz", **files)
    kept = read("h.npz", **files, negative_labels="class")
    assert classes(kept) == values
    with pytest.warns(match="mean unknown"):
        dropped = read("h.npz", **files, negative_labels="unknown")
    assert classes(dropped) == [None if value < 0 else value for value in values]
    rhgnn.write("a.npz", kept), rhgnn.write("a.json", kept)
    assert classes(read("a.npz")) == values
    with pytest.warns(match="It is read as a class"):
        assert classes(read("a.json")) == values


def test_in_an_array_a_negative_label_is_unknown_unless_told():
    values = [-1, 0, 1] * (N // 3)
    np.save("y.npy", values)
    with pytest.warns(match="mean unknown"):
        assert classes(read("numbered.npz", labels="y.npy"))[:3] == [None, 0, 1]
    assert classes(read("numbered.npz", labels="y.npy", negative_labels="class")) == values
    np.savez("a.npz", num_v=3, indptr=[0, 2], indices=[0, 1], labels=[-2, -1, 3])
    with pytest.warns(match="--negative-labels class"):
        assert classes(read("a.npz")) == [None, None, 3]
    assert classes(read("a.npz", negative_labels="class")) == [-2, -1, 3]


PRINTERS = [list, tuple, set, np.array, lambda items: list(np.array(items))]


@pytest.mark.parametrize("printer", PRINTERS)
@pytest.mark.parametrize("items", [["red, dark", "it's", '5" nail'], [3, 10, 25]])
def test_lists_as_python_prints_them(printer, items):
    lists = [items[: k % 4] for k in range(N)]
    path = table("y.csv", tags=[str(printer(row)) for row in lists])
    targets, names = label_sets(read("h.npz", labels=path, raw_labels=True))
    assert names == sorted(map(str, items))
    assert targets.tolist() == [[name in map(str, row) for name in names] for row in lists]
    as_written = read("h.npz", labels=path, raw_labels=True, literal_labels=True).class_names
    assert str(printer(items)) in as_written
    with pytest.warns(match="adds no incidence"):
        data = read(path, edge_column="item", vertex_column="tags", member_separator=",")
    assert members(data) == list(map(set, lists))


def test_labels_may_be_parquet_lists():
    path = table("y.parquet", tags=[["a", "b"], [], None] * (N // 3))
    targets, names = label_sets(read("h.npz", labels=path, raw_labels=True))
    assert (names, targets[:2].tolist()) == (["a", "b"], [[1, 1], [0, 0]])
    assert targets[2].isnan().all()


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(N - 1, -1, -1, name="node"),
        pd.RangeIndex(0, 2 * N, 2, name="node"),
        pd.RangeIndex(3, N + 3, name="node"),
        pd.Index(np.random.default_rng(0).permutation(N), name="node"),
        pd.RangeIndex(N - 1, -1, -1),
    ],
)
def test_a_parquet_index_names_the_vertices(index):
    frame = pd.DataFrame({"age": AGE, "size": 0.5}, index)
    frame.to_parquet("x.parquet")
    warnings.filterwarnings("ignore", ".*(rows left out|has no row)")
    expected = frame.reindex(range(N), fill_value=0).to_numpy().tolist()
    assert read("numbered.npz", features="x.parquet").features.tolist() == expected


@pytest.mark.parametrize("index", [range(5, N + 5), [k * k for k in range(N)]])
def test_the_index_of_a_filtered_frame_is_no_feature(index):
    pd.DataFrame({"item": NAMES, "age": AGE}, index).to_parquet("x.parquet")
    with pytest.warns(match="the order away"):
        assert read("h.npz", features="x.parquet").feature_names == ["age"]


def test_parquet_ids_beside_a_gap_stay_whole():
    ids = [10**11 + 1, 10**15, None, 7]
    pd.DataFrame({"edge": list("aabb"), "node": ids}).to_parquet("a.parquet")
    with pytest.warns(match="is empty in 1 row"):
        assert members(read("a.parquet")) == [set(ids[:2]), {7}]


def test_a_table_tells_its_numeric_columns_and_gaps():
    path = table("x.parquet", age=[None, *AGE[1:]], vector=[[1.0, 2.0]] * N, fresh=True)
    with pytest.warns(match="1 missing value"):
        rhgnn.write("a.npz", data := read("h.npz", features=path))
    for found in (data, read("a.npz")):
        assert found.numeric_columns == [0, 3]
        assert found.missing_features.nonzero().tolist() == [[0, 0]]
    np.save("x.npy", np.ones((N, 2)))
    replaced = read("a.npz", features="x.npy", by_position=True)
    assert replaced.numeric_columns is replaced.missing_features is None
