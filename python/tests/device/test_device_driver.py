"""The first use of a device, and what happens when its driver fails, on the stand-in driver."""

# ruff: noqa: F401, F811 - fixtures are imported, as `make test-gpu` runs without conftest.py

import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import rhgnn
from rhgnn._cli import main
from rhgnn._cli.commands import doctor
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn._native import streams, torch_internals
from rhgnn._native.abi import TableKind
from rhgnn._ops.backends import choice, dropout, selfcheck, torch_ops
from rhgnn._ops.backends.cuda import Cuda
from rhgnn._ops.map import propagate
from rhgnn._sparse import Incidences, maps
from support.catalogue import features, hypergraph, make, step
from support.devices import CPU, standin
from support.oracles import assert_close
from support.pretend import taking_the_cpu_for_a_device

SEARCHED = maps.HGNN | 3 << maps.STRATEGY_SHIFT
KERNELS = ["activate", "gate", "dots", "score", "shares", "choose", "drop_entries", "compare"]
KERNELS += ["redo_product", *(f"segment_{how}_halves" for how in ("sum", "max", "first"))]
KERNELS += ["compare_nonzeros", "segment_sum", "segment_max", "segment_first", "segment_norms"]
KERNELS += [f"gather_masked_{form}" for form in ("whole", "warp", "flat_whole")]
KERNELS += [
    f"{kernel}_{kind}{form}"
    for kernel, more in (("gather", ("_warp", "_flat", "_flat_whole")), ("lists", ()))
    for form in ("", "_whole", *more)
    for kind in ("f32", "f16", "bf16")
]


class ZeroedMemory(TorchDispatchMode):
    """Fills every new tensor, as memory that is used again can hold an earlier test's answer."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **kwargs or {})
        return out.zero_() if "empty" in func.__name__ else out


def checked_kernels():
    """Runs the first use's check outside any op, since torch turns a mode off inside one."""
    with ZeroedMemory():
        return choice.kernels_for(torch.ones(0))


def smooth(hg, code=maps.HGNN):
    """Smooths by the device's code, and checks the result."""
    x = features(hg)
    with taking_the_cpu_for_a_device():
        y = propagate(x, code, hg.num_v, structure_of(hg))
    assert_close(y, hg.clone().smoothing_with_HGNN(x))


def tables(hg):
    return {key[1]: found for key, found in structure_of(hg).graph().on_devices.items()}


def test_the_first_use_checks_the_kernels_once_and_draws_nothing(standin):
    hg, state = hypergraph(), torch.get_rng_state()
    with warnings.catch_warnings(), ThreadPoolExecutor(4) as pool:
        warnings.simplefilter("error")
        list(pool.map(smooth, [hg] * 4))
    assert choice._chosen[CPU].driver_version == "12.0"
    assert torch.equal(state, torch.get_rng_state())
    launches = standin.standin_launches()
    smooth(hg)
    assert standin.standin_launches() - launches == 2


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_check_notices_each_broken_kernel(standin, kernel, monkeypatch):
    dtype = {"_f16": torch.float16, "bf16": torch.bfloat16, "halves": torch.float16}
    dtype = next((dtype[name] for name in dtype if name in kernel), torch.float32)
    monkeypatch.setattr(selfcheck, "_TOLERANCES", {dtype: selfcheck._TOLERANCES[dtype]})
    standin.standin_skip(kernel.encode())
    with pytest.warns(RuntimeWarning, match="differ from the CPU's") as caught:
        assert checked_kernels() is None
        smooth(hypergraph())
    assert len(caught) == 1


def test_the_check_passes_whole_kernels_in_zeroed_memory(standin):
    assert isinstance(checked_kernels(), Cuda)


@pytest.mark.parametrize("call", ["cuInit", "cuModuleLoadData", "cuLaunchKernel"])
def test_a_driver_error_warns_once_and_falls_back(standin, call):
    standin.standin_fail(call.encode(), 218)
    with pytest.warns(RuntimeWarning, match="CUDA_ERROR_INVALID_PTX") as caught:
        smooth(hypergraph())
        smooth(hypergraph())
    assert len(caught) == 1


def test_a_missing_driver_falls_back(standin, monkeypatch, tmp_path):
    monkeypatch.setattr(choice, "DRIVER", str(tmp_path / "libcuda.so.1"))
    with pytest.warns(RuntimeWarning, match="libcuda.so.1"):
        smooth(hypergraph())


def test_a_later_driver_error_is_raised_and_changes_no_back_end(standin):
    smooth(hg := hypergraph())
    standin.standin_fail(b"cuLaunchKernel", 218)
    with pytest.raises(RuntimeError, match=r"CUDA_ERROR_INVALID_PTX.*rhgnn doctor"):
        smooth(hg)
    standin.standin_reset(0, 0)
    smooth(hg)
    assert standin.standin_launches() > 0


def test_running_out_of_memory_leaves_the_kernels_usable(standin):
    hg = hypergraph()
    for call in (b"cuModuleLoadData", b"cuLaunchKernel"):
        hg = hg if call == b"cuLaunchKernel" else hypergraph()
        standin.standin_fail(call, 2)
        with pytest.raises(torch.OutOfMemoryError, match="CUDA ran out of memory"):
            smooth(hg)
        standin.standin_reset(0, 0)
        smooth(hg)
        assert standin.standin_launches() > 0


def test_no_room_for_a_plan_leaves_the_hypergraph_usable(standin, monkeypatch):
    def full(*args, **options):
        if options.get("dtype") == torch.uint8:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return empty(*args, **options)

    smooth(hypergraph())
    hg, empty = hypergraph(), torch.empty
    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(torch, "empty", full)
        smooth(hg)
    smooth(hg)
    assert list(tables(hg)) == [TableKind.LISTS]


def test_a_plan_is_held_for_each_stream_that_uses_it(standin, monkeypatch):
    smooth(hg := hypergraph())
    held = []
    monkeypatch.setattr(streams, "hold", held.append)
    for stream in (7, 8, 8, 7, 9):
        monkeypatch.setattr(streams, "current", lambda device, stream=stream: stream)
        smooth(hg)
    memory = tables(hg)[TableKind.LISTS].memory.tensor
    assert len(held) == 2 and all(each is memory for each in held)


def test_a_capture_refuses_to_upload_a_plan(standin, monkeypatch):
    smooth(hg := hypergraph())
    monkeypatch.setattr(streams, "is_capturing", lambda device: True)
    smooth(hg)
    with pytest.raises(RuntimeError, match="before capturing"):
        smooth(hg, SEARCHED)
    with pytest.raises(RuntimeError, match="same elements on every replay"):
        dropout.seed_value(torch.tensor(1), 0.5, torch.ones(2, 2, device="meta"))


@pytest.mark.parametrize("status", [719, 901])
@pytest.mark.parametrize("is_first_use", [False, True])
def test_an_error_of_other_work_is_raised_and_leaves_the_kernels_on(standin, status, is_first_use):
    if not is_first_use:
        smooth(hypergraph())
    standin.standin_fail(b"cuLaunchKernel", status)
    with pytest.raises(RuntimeError, match=rf"earlier work.*\({status}\)"):
        smooth(hypergraph())
    standin.standin_reset(0, 0)
    smooth(hypergraph())
    assert choice._chosen[CPU] is not None and standin.standin_launches() > 0


@pytest.mark.parametrize("name", ["HGNN", "UniGAT"])
def test_the_path_that_skips_the_dispatcher(standin, monkeypatch, name):
    """Plain CUDA tensors take it. Here, plain CPU tensors do so instead."""
    hg = hypergraph()
    expected = step(make(name), features(hg), hg)
    smooth(hg)
    launches = standin.standin_launches()
    with taking_the_cpu_for_a_device():
        actual = step(make(name), features(hg), hg)
    for key, value in actual.items():
        assert_close(value, expected[key])
    assert standin.standin_launches() > launches


def test_only_plain_cuda_tensors_skip_the_dispatcher():
    with torch._subclasses.FakeTensorMode():
        fake = torch._C._dispatch_keys(torch.empty(1, device="cuda"))
    plain = fake.remove(torch._C.DispatchKey.Python).remove(torch._C.DispatchKey.PythonTLSSnapshot)
    assert plain.raw_repr() & ~torch_internals._CPU_KEYS
    assert not plain.raw_repr() & torch_internals._SPECIAL_KEYS
    for special in (fake, torch._C._dispatch_keys(torch.empty(1, device="meta"))):
        assert special.raw_repr() & torch_internals._SPECIAL_KEYS


def test_the_check_reaches_shared_memory_and_cut_rows_on_a_large_gpu(standin):
    kernels = Cuda(torch.device("cpu", 1), choice.DRIVER)  # the one with 132 multiprocessors
    graph = selfcheck._structure(np.random.RandomState(0)).graph()
    for width in selfcheck._WIDTHS:
        standin.standin_reset(0, 0)
        kernels.propagate(torch.ones(graph.num_v, width), graph, selfcheck._CODE, graph.num_v, None)
        assert standin.standin_shared_bytes() > 0
    pairs = Incidences.of_pairs(selfcheck._pairs(), 20, 7)
    assert kernels._hop(pairs, True, pairs.segments(True, CPU)).pieces > 0


def test_the_fallback_passes_the_check_too():
    with torch.device("meta"):  # the user's default device must not matter
        assert all(selfcheck.run(torch_ops.TORCH, CPU).values())


def test_doctor_reports_the_check(standin, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "_gpus", lambda: {CPU: "Stand-in"})
    assert main(["doctor", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    (gpu,) = report["gpus"]
    assert (report["rhgnn"], report["threads"]) == (rhgnn.__version__, torch.get_num_threads())
    assert (gpu["back_end"], gpu["driver"], gpu["checks"]["gate in float16"]) == (
        "cuda",
        "12.0",
        True,
    )

    standin.standin_fail(b"cuModuleLoadData", 218)
    assert main(["doctor"]) == 1
    out, err = capsys.readouterr()
    assert "torch operations, because the CUDA driver failed while compiling the kernels" in out
    assert err == "rhgnn: error: the CUDA kernels cannot be used on cpu\n"


def test_doctor_without_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["doctor"]) == 0
    lines = dict(line.split(None, 1) for line in capsys.readouterr().out.splitlines())
    assert lines["torch"] == torch.__version__ and "built with go" in lines["rhgnn"]
    assert lines["cuda"].startswith("not in use")
