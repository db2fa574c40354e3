"""Check and time everything on a GPU in under ten minutes, the most valuable first.

Each step has a time limit and its own processes. RESULTS gets summary.txt and log.txt as the steps
finish, and a JSON file for each step that times, as its cases finish.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_ROOT = Path(__file__).resolve().parents[2]
_TESTS = _ROOT / "python" / "tests"
_RUN = """#!/bin/sh
# Usage: run RESULTS [OPTIONS]. PYTHON names an interpreter that has torch, NumPy and pytest.
PYTHONPATH="$(dirname "$0")/python" exec "${PYTHON:-python3}" -m benchmarks.gpu_kit "$@"
"""
_MOST_BYTES = 40 << 20
_ALL_SECONDS = 580
# In a command, this stands for the seconds after which it should start no further case. The margin
# is for its imports and its last case.
_LIMIT, _MARGIN = "{limit}", 18
_SCRIPT_SETS = "cora-cocitation", "dblp", "walmart"
# A rehearsal is there to find what is broken, however busy the machine is.
_REHEARSAL_SECONDS = 600
# A test that takes longer has its stack printed. Each process of tests has a context on the GPU.
_HANG_SECONDS, _MOST_PROCESSES = 60, 12


class Step(NamedTuple):
    """Its commands run side by side. The seconds that it leaves unused go to the next step."""

    name: str
    seconds: int
    commands: list[list[str]]


def pack(kit: Path, data: Path, programs: Path | None) -> None:
    """Copies what a machine with a GPU needs, with the libraries as they have been built."""
    shutil.rmtree(kit, ignore_errors=True)
    for folder in ("rhgnn", "benchmarks", "tests/device", "tests/support"):
        unwanted = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_ROOT / "python" / folder, kit / "python" / folder, ignore=unwanted)
    files = {Path(name): _ROOT / name for name in ("LICENSE", "build/standin/libcuda.so")}
    files |= {Path("data", path.name): path for path in data.glob("*") if path.is_file()}
    files |= {Path("idioms.py"): programs} if programs and programs.exists() else {}
    for name, source in files.items():
        (kit / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, kit / name)
    (kit / "run").write_text(_RUN)
    (kit / "run").chmod(0o755)
    size = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
    if size > _MOST_BYTES:
        sys.exit(f"{kit} has {size >> 20} MiB, over {_MOST_BYTES >> 20}. Use fewer data sets.")
    print(f"{kit}: {size / 2**20:.1f} MiB")


def _steps(results: Path, rehearse: bool) -> list[Step]:
    python = [sys.executable, "-u", "-m", *["support.rehearsal"] * rehearse]
    doctor, benchmark = [*python, "rhgnn", "doctor"], [*python, "benchmarks"]
    pytest = [*python, "pytest", str(_TESTS / "device"), "-v", "-rs", "--tb=short", "--noconftest"]
    pytest += ["-c", os.devnull, "--rootdir", str(_ROOT), "-p", "no:cacheprovider"]
    pytest += ["-p", "support.on_a_gpu", "-o", f"faulthandler_timeout={_HANG_SECONDS}"]
    parts = 1 if rehearse else min(os.cpu_count() or 1, _MOST_PROCESSES)
    # Otherwise each process would start a thread, and a compiler, for every core.
    sparing = ["env", "OMP_NUM_THREADS=2", "TORCHINDUCTOR_COMPILE_THREADS=1"]
    tests = [[*sparing, *pytest, f"--part={part}/{parts}"] for part in range(parts)]
    sets = ["--data", str(_ROOT / "data")] if (_ROOT / "data").is_dir() else []
    scripts = [*benchmark, "capture", "--script", *sets, "--limit", _LIMIT]
    scripts += ["--programs", str(_ROOT / "idioms.py")] if (_ROOT / "run").exists() else []
    job: list[str] = []
    if not rehearse:
        scripts += ["--device", "cuda", "--sets", *_SCRIPT_SETS, "--models", "hgnn", "hgcn"]
        scripts += ["--seconds", "0.2", "--patience", "60"]
        data = _ROOT / "data" if sets else _ROOT.parent / "shared" / "data"
        cora = data / "cora-cocitation.npz"
        experiment = [str(cora), "--device", "cuda", "--epochs", "100"] * cora.exists()
        sets += ["--rounds", "5"]
    else:
        scripts += ["--sets", "generated-300", "--models", "hgnn", "--only", "IndexAdd"]
        scripts += ["--seconds", "0", "--rounds", "1"]
        experiment = ["generated-300", "--device", "cpu", "--runs", "2", "--epochs", "2"]
        job = ["--device", "cpu", "--incidences", "2000"]
        sets = ["--device", "cpu", "--sets", "--generated", "300", "--rounds", "1"]
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.getenv('PATH')}:/usr/local/cuda/bin")
    sanitized = [
        # With torch's cache, an access past a tensor would stay inside a larger allocation.
        ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", sanitizer, "--tool", tool,
         "--report-api-errors", "no", "--error-exitcode", "1", *doctor]
        for tool in ("memcheck", "racecheck", "synccheck") if sanitizer and not rehearse
    ]  # fmt: skip
    # Compiling for the CPU would take minutes, and is not what a rehearsal is to try.
    compiler = ["env", "TORCH_COMPILE_DISABLE=1" if rehearse else "TORCHINDUCTOR_COMPILE_THREADS=1"]

    def timing(name: str, seconds: int, *command: str) -> Step:
        return Step(name, seconds, [[*command, "--output", str(results / f"{name}.json")]])

    return [
        Step("doctor", 25, [doctor]),
        timing("scripts", 80, *scripts),
        Step("runs", 45, [[*benchmark, "experiment", *experiment]] if experiment else []),
        Step("parity", 100, tests),
        timing("benchmark", 70, *benchmark, "gpu", *sets, "--limit", _LIMIT),
        Step("streaming", 70, [[*benchmark, "gpu-job", "streaming", *job]]),
        timing("compiled", 90, *compiler, *scripts, "--against", "compiled"),
        Step("nccl", 35, [[*benchmark, "gpu-job", "nccl", *job]]),
        Step("sanitizer", 15, sanitized),
        timing("sweep", 50, *benchmark, "gpu-sweep", *sets),
    ]


def _chosen(steps: list[Step], names: list[str] | None) -> list[Step]:
    """Those that are named share all the time."""
    if not names:
        return steps
    if unknown := set(names).difference(step.name for step in steps):
        sys.exit(f"there is no step {min(unknown)}. Choose from {' '.join(s.name for s in steps)}.")
    steps = [step for step in steps if step.name in names]
    total = sum(step.seconds for step in steps)
    return [step._replace(seconds=step.seconds * _ALL_SECONDS // total) for step in steps]


def run(commands: list[list[str]], seconds: float, env: dict[str, str]) -> tuple[str, list[str]]:
    """How the commands ended, and what each printed until then."""
    deadline, verdict = time.monotonic() + seconds, "passed" if commands else "skipped"
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context(tempfile.TemporaryFile()) for _ in commands]
        with contextlib.ExitStack() as running:
            processes = []
            for command, output in zip(commands, outputs, strict=True):
                process = subprocess.Popen(
                    command,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    env=env,
                    start_new_session=True,
                )
                running.callback(_stop, process)
                processes.append(process)
            for process in processes:
                try:
                    if process.wait(max(deadline - time.monotonic(), 0)):
                        verdict = "FAILED"
                except subprocess.TimeoutExpired:
                    verdict = verdict if verdict == "FAILED" else "OUT OF TIME"
        for output in outputs:
            output.seek(0)
        return verdict, [output.read().decode(errors="replace") for output in outputs]


def _stop(process: subprocess.Popen[bytes]) -> None:
    """With its children, which would go on using the GPU. One stuck in the driver is left."""
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(1)


def _digest(step: Step, output: str) -> list[str]:
    """What the summary shows of one command's output."""
    lines = output.splitlines()
    if step.name != "parity":
        return lines[-3:] if step.name == "sanitizer" else lines[-150:]
    failed = [line for line in lines if line.startswith("FAILED ")]
    return [*failed[:10], *lines[-1:]]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a folder, made if need be")
    parser.add_argument("--rehearse", action="store_true", help="at toy size, with no GPU")
    parser.add_argument("--pack", type=Path, metavar="DATA", help="write the kit, with these sets")
    parser.add_argument("--programs", type=Path, help="with --pack: a file of plain torch models")
    parser.add_argument("--only", nargs="+", metavar="STEP", help="give these steps all the time")
    options = parser.parse_args(argv)
    results = options.results.resolve()
    if options.pack:
        pack(results, options.pack, options.programs)
        return 0
    env = os.environ | {
        "PYTHONPATH": f"{_ROOT / 'python'}:{_TESTS}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "RHGNN_TEST_GPU": "0" if options.rehearse else "1", "OMP_WAIT_POLICY": "passive",
    }  # fmt: skip
    results.mkdir(parents=True, exist_ok=True)
    steps = _chosen(_steps(results, options.rehearse), options.only)
    for step in steps:
        (results / f"{step.name}.json").unlink(missing_ok=True)
    deadline, verdicts = time.monotonic(), set()
    with (
        open(results / "summary.txt", "w", 1, encoding="utf-8") as summary,
        open(results / "log.txt", "w", 1, encoding="utf-8") as log,
    ):
        if options.rehearse:
            summary.write("A rehearsal on the CPU. Its times say nothing about a GPU.\n")
        for step in steps:
            start = time.monotonic()
            deadline += _REHEARSAL_SECONDS if options.rehearse else step.seconds
            limit = f"{deadline - start - _MARGIN:.0f}"
            commands = [[limit if w == _LIMIT else w for w in words] for words in step.commands]
            verdict, outputs = run(commands, deadline - start, env)
            heading = f"== {step.name}: {verdict}, {time.monotonic() - start:.0f} s"
            print(heading, *outputs, sep="\n", file=log)
            lines = [line for output in outputs for line in _digest(step, output)]
            if verdict == "OUT OF TIME" and (saved := results / f"{step.name}.json").exists():
                lines += json.loads(saved.read_text()).get("summary", [])
            for file in (summary, sys.stdout):
                print(heading, *lines, sep="\n", file=file, flush=True)
            verdicts.add(verdict)
    return int(not verdicts <= {"passed", "skipped"})


if __name__ == "__main__":
    sys.exit(main())
