"""`python -m benchmarks capture`, on a file of its own."""

import json

import pytest

from benchmarks import capture

SOURCE = """
import collections, os, sys, torch

Problem = collections.namedtuple("Problem", "x vertex edge classes")


class Net(torch.nn.Linear):
    def __init__(self, problem, shift=0):
        super().__init__(problem.x.shape[1], problem.classes)
        self.inputs, self.shift = problem[:3], shift

    def forward(self, x, vertex, edge):
        y = super().forward(x)
        return y.index_add(0, vertex, y[edge % len(y)]) + self.shift


def absent(problem):
    import no_such_library


def dies():
    return (lambda: os._exit(1)) if "rhgnn" in sys.modules else int


IDIOMS = {"right": Net, "wrong": lambda p: Net(p, "rhgnn" in sys.modules), "absent": absent}
PROGRAMS = {"dies": dies, "step": lambda: lambda: torch.ones(3).sum(), "left out": None}
"""


def test_each_case_is_raced_or_says_why_not(tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "own_programs.py").write_text(SOURCE)
    options = f"--programs {file} --output {tmp_path}/out.json --script --sets generated-300 lost"
    options += " --seconds 0.001 --rounds 2 --only dies step right wrong absent"
    with pytest.raises(SystemExit, match="some contenders failed"):
        capture.main(options.split())
    results = json.loads((tmp_path / "out.json").read_text())
    found = {r["program"]: (list(r["ms"]), len(r["faults"])) for r in results["records"]}
    assert found == {
        "dies": (["torch"], 1), "step": (["torch", "rhgnn"], 0), "right": (["torch", "rhgnn"], 0),
        "wrong": (["torch"], 1), "absent": ([], 0),
    }  # fmt: skip
    (summary,) = results["summary"]
    output = capsys.readouterr().out
    assert "geometric mean of 2" in summary and summary in output
    assert "lost: not run" in output and "no_such_library" in output


def test_the_summary_has_a_mean_for_the_programs_and_for_each_model():
    def record(program, **ms):
        return {"set": "a", "program": program, "is_ours": program == "hgnn", "ms": ms}

    records = [
        record("first", torch=2, rhgnn=1), record("second", torch=16, rhgnn=2, compiled=3),
        record("hgnn", torch=6, rhgnn=2, uninstalled=3),
    ]  # fmt: skip
    assert [line.partition(" (")[0] for line in capture._summary(records)] == [
        "the programs, with install(), against torch: 4.00×",
        "the programs, with install(), against compiled: 1.50×",
        "rhgnn's HGNN, with install(), against torch: 3.00×",
        "rhgnn's HGNN, without install(), against torch: 2.00×",
    ]
