"""Plain torch programs under `rhgnn.install()`, against the same code without it.

The programs come from a Python file, in one of two forms. `PROGRAMS` is a dict of functions that
each give a step. `IDIOMS` is a dict of functions that build a model from the file's
`Problem(x, vertex, edge, classes)`. `model(*model.inputs)` must run it, and it is trained on each
data set with torch's default Adam. Each contender has its own process, and they take turns.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import statistics
import traceback
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import programs
from benchmarks.generated import find, is_found
from benchmarks.programs import PEERS, Case, load_programs
from benchmarks.progress import Progress, Record, add_limit

_ROOT = Path(__file__).resolve().parents[2]
_SHARED = _ROOT.parent / "shared"
_SETS = "cora-cocitation", "cooking200", "dblp"
# A program with this in its name holds a dense matrix of all pairs of vertices.
_DENSE, _MOST_DENSE_VERTICES = "Dense", 10_000
_TOLERANCE, _MOST_COMPILERS = 1e-3, 12


class _Process:
    """A contender's process. One that has failed is replaced, as its GPU context may be broken."""

    def __init__(self, way: str, options: argparse.Namespace) -> None:
        self._arguments = way, options.device, options.script, options.cpu_time, options.release
        self._patience = options.patience
        self._start()

    def _start(self) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._executor = ProcessPoolExecutor(1, spawn, programs.start, self._arguments)
        others = multiprocessing.active_children()
        self._latest: Future[Any] = self._executor.submit(int)
        self._children = set(multiprocessing.active_children()).difference(others)

    def ask(self, method: str, *arguments: object) -> Future[Any]:
        self._latest = self._executor.submit(programs.ask, method, *arguments)
        return self._latest

    def answer(self, future: Future[Any]) -> Any:
        try:
            return future.result(self._patience)
        except ModuleNotFoundError:
            raise
        except Exception:
            self.close(has_failed=True)
            self._start()
            self._latest.result()  # nothing is timed while it imports
            raise

    def close(self, has_failed: bool = False) -> None:
        """One that may be stuck is killed, as the executor's shutdown would wait for it."""
        for child in self._children if has_failed or not self._latest.done() else ():
            child.kill()
        self._executor.shutdown()


def _cases(options: argparse.Namespace) -> Iterator[Case]:
    source = vars(load_programs(options.programs)) if options.programs.exists() else {}
    if not source:
        print(f"{options.programs} is missing, so its programs do not run")

    def names(table: str) -> list[str]:
        return [name for name in source.get(table, ()) if name in (options.only or [name])]

    yield from (Case(options.programs, name) for name in names("PROGRAMS"))
    for name in options.sets if options.models or names("IDIOMS") else ():
        if not is_found(path := options.data / f"{name}.npz"):
            print(f"{name}: not run, as {path} is missing")
            continue
        is_small = find(path).raw.num_v <= _MOST_DENSE_VERTICES
        yield from (Case(None, model, path) for model in options.models)
        for program in names("IDIOMS"):
            if is_small or _DENSE not in program:
                yield Case(options.programs, program, path)


def _race(
    case: Case, prepared: dict[str, tuple[_Process, Future[Any]]], options: argparse.Namespace
) -> Record:
    record: Record = {"set": case.data.stem if case.data else "", "program": case.program}
    record |= {"is_ours": case.file is None, "faults": [], "notes": []}
    running: dict[str, _Process] = {}

    @contextlib.contextmanager
    def dropping_out(way: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the others can still be timed
            running.pop(way, None)
            # A program may need a library that is absent, and not every program compiles.
            is_excused = isinstance(error, ModuleNotFoundError) or way == "compiled"
            if not is_excused:
                traceback.print_exc()
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            record["notes" if is_excused else "faults"].append(f"{way} did not run: {cause}")

    reference = None
    for way, (process, future) in prepared.items():
        with dropping_out(way):
            digest = process.answer(future)
            if (reference := digest if reference is None else reference) is not None:
                error = np.linalg.norm(digest - reference) / np.linalg.norm(reference)
                if not error <= _TOLERANCE:
                    record["faults"].append(f"{way}'s logits differ from the first contender's")
                    continue
            running[way] = process
    times: dict[str, list[float]] = {way: [] for way in running}
    for way in [*running] * options.rounds:
        if (each := running.get(way)) is not None:
            with dropping_out(way):
                times[way] += each.answer(each.ask("turn", options.seconds / options.rounds))
    record["ms"] = {way: 1000 * statistics.median(times[way]) for way in running}
    if options.memory:
        record["MiB"] = {way: p.answer(p.ask("peak_bytes")) >> 20 for way, p in running.items()}
    return record


def _line(record: Record) -> str:
    ms, cells = record["ms"], [f"{record['set']:<16}{record['program']:<20}"]
    for way in ms:
        cells.append(f"{way} {ms[way]:8.3f} ms")
        cells += [f"({ms[way] / ms['rhgnn']:.2f}×)"] if "rhgnn" in ms and way != "rhgnn" else []
        cells += [f"{record['MiB'][way]:5} MiB"] if "MiB" in record else []
    return "\n  ".join(["  ".join(cells), *record["notes"], *record["faults"]])


def _summary(records: list[Record]) -> Iterator[str]:
    groups: dict[str, list[Record]] = {}
    for record in records:
        name = f"rhgnn's {record['program'].upper()}" if record["is_ours"] else "the programs"
        groups.setdefault(name, []).append(record)
    pairs = itertools.product(("rhgnn", "uninstalled"), (*PEERS, "release"))
    for (name, group), (ours, peer) in itertools.product(groups.items(), list(pairs)):
        if both := [record for record in group if {ours, peer} <= record["ms"].keys()]:
            gains = [record["ms"][peer] / record["ms"][ours] for record in both]
            sets = ", ".join(dict.fromkeys(record["set"] for record in both))
            yield (
                f"{name}, {'with' if ours == 'rhgnn' else 'without'} install(), against {peer}: "
                f"{statistics.geometric_mean(gains):.2f}× (geometric mean of {len(gains)}"
                f"{f' on {sets}' if sets else ''}), and at least {min(gains):.2f}×"
            )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks capture", description=__doc__)
    add = parser.add_argument
    add("--programs", type=Path, default=_SHARED / "idioms.py", help="the file of programs")
    add("--only", nargs="+", help="some of its programs")
    add("--models", nargs="*", default=[], choices=("hgnn", "hgcn"),
        help="also race these of rhgnn's against torch's CSR products")  # fmt: skip
    add("--against", nargs="*", default=["torch"], choices=PEERS,
        help="compiled has the mode reduce-overhead (default: torch)")  # fmt: skip
    add("--release", type=Path, help="also race the rhgnn package that is in this folder")
    add("--script", action="store_true", help="follow each step by an evaluation's accuracy")
    add("--device", type=torch.device, default="cpu", help="for models (default: %(default)s)")
    add("--data", type=Path, default=_SHARED / "data", help="folder of .npz files")
    add("--sets", nargs="*", default=_SETS, help="its files, or generated-INCIDENCES")
    add("--seconds", type=float, default=0.5, help="of steps, for each contender in each case")
    add("--rounds", type=int, default=4, help="the turns of each (default: %(default)s)")
    add("--patience", type=float, default=600, help="seconds that one turn or warm-up may take")
    add("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    add("--memory", action="store_true", help="also measure peak memory, on Linux")
    add("--output", type=Path, default=_ROOT / "out" / "bench-capture.json", help="JSON results")
    add_limit(parser)
    return parser


def main(argv: list[str]) -> None:
    options = (parser := _parser()).parse_args(argv)
    if options.release and not (options.release / "rhgnn").is_dir():
        parser.error(f"{options.release} has no folder rhgnn. Name the folder that holds it.")
    is_gpu = options.device.type == "cuda"
    machine = torch.cuda.get_device_name(options.device) if is_gpu else "the CPU"
    what = "epoch" if options.script else "step"
    print(f"On {machine}, with torch {torch.__version__}. The median {what}, and rhgnn's gain.")
    progress = Progress(options, _summary, version=1, device=machine, torch=torch.__version__)
    cases = list(_cases(options))
    ways = [way for way in options.against if way != "compiled"] + ["rhgnn"]
    ways += ["release"] * bool(options.release)
    ways += ["uninstalled"] * bool(options.models and "torch" in ways)
    # Compiling takes far longer than timing, so several cases compile at once while none is timed.
    count = min(os.cpu_count() or 1, _MOST_COMPILERS, len(cases)) * ("compiled" in options.against)
    with contextlib.ExitStack() as stack:

        def start(way: str) -> _Process:
            return stack.enter_context(contextlib.closing(_Process(way, options)))

        processes = {way: start(way) for way in ways}
        compilers = [start("compiled") for _ in range(count)]
        compiled: dict[Case, tuple[_Process, Future[Any]]] = {}
        for i, case in enumerate(cases):
            if progress.is_late():
                break
            if compilers and not compiled:
                batch = zip(cases[i:], compilers, strict=False)
                compiled = {each: (p, p.ask("prepare", each)) for each, p in batch}
                wait([future for _, future in compiled.values()], options.patience)
            prepared = {
                way: (process, process.ask("prepare", case))
                for way, process in processes.items()
                if way != "uninstalled" or case.file is None
            }
            prepared |= {"compiled": compiled.pop(case)} if compiled else {}
            progress.add(record := _race(case, prepared, options))
            print(_line(record), flush=True)
    progress.finish()
