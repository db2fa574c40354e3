"""The programs of ../shared/idioms.py: what is captured on a GPU, and what a step then launches."""

# ruff: noqa: F401, F811 - fixtures are imported, as the GPU kit runs without conftest.py

import importlib
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import _disable_current_modes

import rhgnn
from support.capturing import at_any_size, captured
from support.devices import standin
from support.replaying import assert_two_graphs, gpu, stepping

PATH = Path(__file__).resolve().parents[4] / "shared" / "idioms.py"
NAMES = (
    "GatherScatter", "IndexAdd", "OwnMessagePassing", "SparseIncidence", "SparseOperator",
    "DenseOperator", "Attention", "PairMessages", "OwnDhgLayer",
)  # fmt: skip
# These only stand in for torch's slow kernels on the CPU.
CPU_KERNELS = {"projection", "ELU"}
pytestmark = [
    pytest.mark.skipif(not PATH.exists(), reason="needs ../shared/idioms.py"),
    pytest.mark.filterwarnings("ignore"),
]


def build(name, device):
    if name == "OwnMessagePassing":
        pytest.importorskip("benchmarks.pyg_import").import_pyg()
    idioms = vars(importlib.import_module("idioms"))
    torch.manual_seed(0)
    x, edge = (torch.rand(60, 40) < 0.1).float(), torch.arange(120) % 30
    # Members lie close together, so that the matrix of vertices by vertices is mostly zeros.
    vertex = (2 * edge + torch.randint(4, edge.shape)) % 60
    model = idioms["IDIOMS"][name](idioms["Problem"](x, vertex, edge, 7))
    inputs, model.inputs = [each.to(device) for each in model.inputs], None
    return model.to(device), inputs


def captures(name, device):
    model, inputs = build(name, device)
    step = stepping(rhgnn.accelerate(model), *inputs)
    for _ in range(8):
        step()
    with rhgnn.profile() as report:
        step()
    return captured(report), step


@pytest.mark.parametrize("name", NAMES)
def test_a_step_has_the_cpus_captures_and_is_two_graphs(gpu, name, monkeypatch):
    monkeypatch.syspath_prepend(PATH.parent)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    on_device, step = captures(name, gpu.device)
    assert_two_graphs(gpu, step)
    with _disable_current_modes():
        assert on_device == captures(name, "cpu")[0] - CPU_KERNELS
