"""Time one aggregation and one epoch on a GPU, against cuSPARSE (torch CSR) and PyG."""

import argparse
import statistics
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks import gpu_clock
from benchmarks.datasets import SETS, Dataset
from benchmarks.generated import find, is_found
from benchmarks.gpu_clock import Times
from benchmarks.gpu_contenders import MODELS, Contender, available
from benchmarks.progress import Progress, add_limit
from benchmarks.tensors import features, initial_weights, random_matrix
from rhgnn._ops.backends import choice

_ROOT = Path(__file__).resolve().parents[2]
# The peer that each task is to beat, and by how much.
_TARGETS = {"aggregation": ("cusparse", 2.0), "epoch": ("pyg", 3.5)}
_WARM_UP, _BATCH, _LAYERS, _TOLERANCE = 12, 10, 3, 1e-3

# A result to compare between contenders, and the step to time.
Prepared = tuple[Tensor, Callable[[], object]]


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks {name}", description=description)
    add = parser.add_argument
    add("--device", type=torch.device, default="cuda", help="default: %(default)s")
    add("--data", type=Path, default=_ROOT.parent / "shared" / "data", help="folder of .npz files")
    add("--sets", nargs="*", default=SETS, help="those in the folder that are to run")
    add("--generated", nargs="*", type=int, default=[10**6, 10**7], help="their incidences")
    add("--rounds", type=int, default=9, help="default: %(default)s")
    add(
        "--output", type=Path, default=_ROOT / "out" / f"bench-{name}.json", help="the JSON results"
    )
    return parser


def machine_of(options: argparse.Namespace) -> str:
    """Names the device, once it is known that there is something to time and somewhere to write."""
    options.output.parent.mkdir(parents=True, exist_ok=True)
    if options.device.type != "cuda":
        return "the CPU, where torch's CSR product stands for cuSPARSE"
    if not torch.cuda.is_available():
        sys.exit("torch sees no GPU")
    if choice.kernels_for(torch.empty(0, device=options.device)) is None:
        sys.exit("the CUDA kernels are not in use, so there is nothing to time")
    return torch.cuda.get_device_name(options.device)


def agree(result: Tensor, reference: Tensor) -> bool:
    return bool((result - reference).norm() <= _TOLERANCE * reference.norm())


def cells(times: Times) -> str:
    return "".join(f"{name:>8} {ms:9.3f}" for name, ms in times._asdict().items())


def datasets(options: argparse.Namespace) -> Iterator[Dataset]:
    for name in [*options.sets, *(f"generated-{size}" for size in options.generated)]:
        if is_found(path := options.data / f"{name}.npz"):
            yield find(path)
        else:
            print(f"{name}: not run, as {path} is missing")


def _aggregation(dataset: Dataset, options: argparse.Namespace, contender: Contender) -> Prepared:
    x = random_matrix(dataset.raw.num_v, options.width).to(options.device)
    smooth = contender.smoothing(dataset.merged, x)
    for _ in range(_WARM_UP):
        y = smooth(x)
    return y, partial(smooth, x)


def _epoch(
    model: str, dataset: Dataset, options: argparse.Namespace, contender: Contender
) -> Prepared:
    x = features(dataset, sparse=False).to(options.device)
    widths = [x.shape[1], *[options.width] * (_LAYERS - 1), dataset.num_classes]
    network = contender.network(dataset.merged, x, model, initial_weights(widths)).to(x.device)
    rows = torch.from_numpy(dataset.train_mask.nonzero()[0]).to(x.device)
    labels = torch.from_numpy(dataset.labels).long().to(x.device)[rows]
    optimizer = torch.optim.Adam(network.parameters(), fused=x.is_cuda)

    def gradients() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network()[rows], labels).backward()

    with torch.no_grad():
        for _ in range(_WARM_UP):
            logits = network.eval()()
    network.train()
    run = _in_a_graph(gradients) if contender.graphed and x.is_cuda else gradients

    def step() -> None:
        run()
        optimizer.step()

    return logits, step


def _in_a_graph(work: Callable[[], None]) -> Callable[[], None]:
    """With no wait in it, its time is the device's alone."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UP):
            work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    # The graph reads what `work` refers to.
    return partial(lambda _: graph.replay(), work)


def _race(
    prepare: Callable[[Contender], Prepared], options: argparse.Namespace, is_epoch: bool
) -> tuple[dict[str, Times], list[str]]:
    """The median times of the contenders, which take turns, and why any that fits has none."""
    steps, reference, faults = {}, None, []
    for name, contender in available().items():
        if contender.graphed and not is_epoch:
            continue
        try:
            result, step = prepare(contender)
            gpu_clock.measure(step, options.device, _BATCH)
        except torch.OutOfMemoryError:
            print(f"{name} ran out of memory")
            continue
        except Exception as error:  # the others can still be timed
            traceback.print_exc()
            faults.append(f"{name} failed: {error}")
            continue
        reference = result if reference is None else reference
        if agree(result, reference):
            steps[name] = step
        else:
            faults.append(f"{name}'s result differs from the first contender's")
    rounds = [
        {name: gpu_clock.measure(step, options.device, _BATCH) for name, step in steps.items()}
        for _ in range(options.rounds)
    ]
    return {name: gpu_clock.median([times[name] for times in rounds]) for name in steps}, faults


def _summary(records: list[dict[str, Any]]) -> Iterator[str]:
    for kind, (peer, target) in _TARGETS.items():
        times = [record["ms"] for record in records if record["task"].endswith(kind)]
        if peer not in available():
            yield f"{kind}: {peer} is not installed, so plain torch's scatter stands for it"
            peer = "scatter"
        for ours in ("rhgnn", "rhgnn+graph"):
            if both := [ms for ms in times if {peer, ours} <= ms.keys()]:
                wall, device = (
                    statistics.geometric_mean(ms[peer][clock] / ms[ours][clock] for ms in both)
                    for clock in ("wall", "device")
                )
                yield (
                    f"{kind}: {ours} is {wall:.2f}× {peer}, and {device:.2f}× on the device alone "
                    f"(geometric means of {len(both)}; target {target}×)"
                )


def _tasks(options: argparse.Namespace) -> Iterator[tuple[str, str, Callable[..., Prepared]]]:
    """The most valuable first: each set's aggregation and HGNN, and only then the other models."""
    for dataset in datasets(options):
        yield dataset.name, "aggregation", partial(_aggregation, dataset, options)
        yield dataset.name, f"{MODELS[0]} epoch", partial(_epoch, MODELS[0], dataset, options)
    for model in MODELS[1:]:
        for dataset in datasets(options):
            yield dataset.name, f"{model} epoch", partial(_epoch, model, dataset, options)


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for("gpu", __doc__)
    parser.add_argument("--width", type=int, default=128, help="default: %(default)s")
    add_limit(parser)
    options = parser.parse_args(argv)
    machine = machine_of(options)
    print(f"On {machine}, with torch {torch.__version__}. Medians in ms, as wall/host/device.")
    progress = Progress(
        options, _summary, version=2, device=machine, torch=torch.__version__, width=options.width
    )
    for name, task, prepare in _tasks(options):
        if progress.is_late():
            break
        times, faults = _race(prepare, options, task != "aggregation")
        ms = {contender: each._asdict() for contender, each in times.items()}
        progress.add({"set": name, "task": task, "ms": ms, "faults": faults})
        row = "  ".join("{} {:.3f}/{:.3f}/{:.3f}".format(each, *times[each]) for each in times)
        print(f"{name:<20}{task:<12}{row}", *faults, sep="\n", flush=True)
    progress.finish()
