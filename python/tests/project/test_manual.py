"""Runs the manual: each page's examples in order, in an empty folder, and the notebooks."""

import re
import shlex
import subprocess
import sys
import types
from pathlib import Path

import matplotlib
import nbclient
import nbformat
import pytest

import rhgnn
from rhgnn._cli import main

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
BLOCK = re.compile(r'(<!-- not run -->\n+)?^```(\w*)(?: title="(.*?)")?\n(.*?)^```$', re.M | re.S)

matplotlib.use("agg")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, title, text) for skip, language, title, text in found if not skip]


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("rhgnn ")]


def has_examples(page):
    return any(kind == "python" or commands(text) for kind, _, text in blocks(page))


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=name_of)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for language, title, text in blocks(page):
        if title:
            Path(title).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), vars(module))
        elif language == "sh":
            for arguments in commands(text):
                assert main(arguments) == 0, capsys.readouterr().err


def test_the_readme_predicts_the_unlabelled_items(tmp_path, monkeypatch, capsys):
    test_the_examples_run(ROOT / "README.md", tmp_path, monkeypatch, capsys)
    table = (tmp_path / "predictions.csv").read_text(encoding="utf-8")
    assert "plum,fruit," in table
    assert "nails,tool," in table


def anchors(page):
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


def links(page):
    """Each link to a file of the project, as its target and its anchor."""
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    found = re.findall(r"\]\((?!https?:)([^)# ]*)#?([^) ]*)\)", prose)
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", *NOTEBOOKS], ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_page_is_in_a_table_of_contents():
    contents = [ROOT / "README.md", ROOT / "docs" / "internals" / "README.md"]
    listed = {target for page in contents for target, _ in links(page)}
    assert [page for page in PAGES[1:] if page not in listed] == []


def test_pages_that_the_code_names_exist():
    patterns = ["Makefile", "make/*.mk", "python/**/*.py", "docs/internals/*.md"]
    texts = [
        path.read_text(encoding="utf-8") for pattern in patterns for path in ROOT.glob(pattern)
    ]
    named = {name for text in texts for name in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_api_page_names_everything_public():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for module in (rhgnn, rhgnn.nn, rhgnn.models, rhgnn.tasks, rhgnn.training, rhgnn.distributed):
        assert [name for name in module.__all__ if not re.search(rf"[`.]{name}\b", text)] == []


def test_the_reference_has_everything_public(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs" / "reference.py", tmp_path], check=True)
    pages = {}
    for module in (rhgnn, rhgnn.nn, rhgnn.models, rhgnn.distributed):
        page = tmp_path / f"{module.__name__.replace('.', '/')}.html"
        text = pages[module] = page.read_text(encoding="utf-8")
        names = [n for n in module.__all__ if not isinstance(getattr(module, n), types.ModuleType)]
        assert [name for name in names if f'id="{name}"' not in text] == []
    # Names that are imported on first use, and members that come from private base classes.
    assert 'id="Dataset.__init__"' in pages[rhgnn]
    assert 'id="Hypergraph.v2v"' in pages[rhgnn]
    assert 'id="HGNNConv.__init__"' in pages[rhgnn.nn]
    assert "overridden by all subclasses" not in pages[rhgnn.nn]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("RHGNN_DATA", raising=False)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    # `%run` reports a command that fails, but does not raise.
    assert not any("rhgnn: error" in output.get("text", "") for output in outputs)
