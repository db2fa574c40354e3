"""The GPU kit's runner. `make test-kit` rehearses its real steps."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks import gpu, gpu_kit


def test_a_step_that_fails_or_hangs_is_reported_and_the_rest_still_run(tmp_path, monkeypatch):
    def shell(text):
        return ["sh", "-c", text]

    steps = [
        gpu_kit.Step("fails", 2, [shell("echo cause; exit 1"), shell("true")]),
        gpu_kit.Step("hangs", 0, [shell("echo so far; sleep 60")]),
        gpu_kit.Step("absent", 0, []),
        gpu_kit.Step("last", 60, [shell(f"grep -c == {tmp_path}/summary.txt")]),
    ]
    monkeypatch.setattr(gpu_kit, "_steps", lambda *_: steps)
    assert gpu_kit.main([str(tmp_path)]) == 1
    lines = [line.split(",")[0] for line in (tmp_path / "summary.txt").read_text().splitlines()]
    assert lines == [
        "== fails: FAILED", "cause", "== hangs: OUT OF TIME", "so far", "== absent: skipped",
        "== last: passed", "3",
    ]  # fmt: skip


def test_the_limits_add_up_to_under_ten_minutes(tmp_path):
    steps = gpu_kit._steps(tmp_path, False)
    for names in (None, ["sweep", "compiled"]):
        assert 9 * 60 < sum(step.seconds for step in gpu_kit._chosen(steps, names)) < 10 * 60
    with pytest.raises(SystemExit, match=r"no step speed\. Choose from doctor scripts"):
        gpu_kit._chosen(steps, ["speed"])


def test_a_step_is_told_its_limit_and_what_it_saved_in_time_is_shown(tmp_path, monkeypatch):
    saving = f"echo '{json.dumps({'summary': ['so far 2x']})}' > {tmp_path}/slow.json; sleep 60"
    steps = [
        gpu_kit.Step("slow", 2, [["sh", "-c", saving]]),
        gpu_kit.Step("told", 100, [["echo", gpu_kit._LIMIT]]),
    ]
    monkeypatch.setattr(gpu_kit, "_steps", lambda *_: steps)
    gpu_kit.main([str(tmp_path)])
    lines = (tmp_path / "summary.txt").read_text().splitlines()
    assert lines[1] == "so far 2x" and 0 < int(lines[3]) <= 100 - gpu_kit._MARGIN


def test_parts_share_the_tests_and_go_on_after_a_broken_context(tmp_path):
    (tmp_path / "test_some.py").write_text("""
import pytest, torch

@pytest.mark.parametrize("number", range(6))
def test_one(number):
    def broken():
        raise RuntimeError("an illegal memory access")

    if number == 3:
        torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, broken
        raise ValueError("the first cause")
""")
    command = [sys.executable, "-m", "pytest", "-v", "-p", "support.on_a_gpu", "--part=1/2"]
    env = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 1 and "ValueError: the first cause" in done.stdout
    ran = re.findall(r"test_one\[(\d)\] (\w+)", done.stdout)
    assert ran == [("1", "PASSED"), ("3", "FAILED"), ("5", "PASSED")]


def test_a_contender_that_fails_leaves_the_others_times(tmp_path, monkeypatch):
    found = gpu.available()
    wrong = found["cusparse"]._replace(smoothing=lambda h, x: torch.neg, network=None)
    monkeypatch.setattr(gpu, "available", lambda: {"rhgnn": found["rhgnn"], "cusparse": wrong})
    monkeypatch.setattr(gpu, "_BATCH", 1)
    options = ["--sets", "--generated", "300", "--width", "4", "--rounds", "1", "--device", "cpu"]
    with pytest.raises(SystemExit, match="some contenders failed"):
        gpu.main([*options, "--output", str(tmp_path / "times.json")])
    records = json.loads((tmp_path / "times.json").read_text())["records"]
    assert [(list(each["ms"]), len(each["faults"])) for each in records] == [(["rhgnn"], 1)] * 3
