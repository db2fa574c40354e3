"""A streamed step, beside the bus's rate, the plain baseline and the host's processor alone."""

import copy
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import rhgnn
from benchmarks import gpu
from benchmarks.datasets import Incidence
from benchmarks.stream.plain import PlainStream
from rhgnn._offload.budget import parse_size

_ROUNDS, _BUS_BYTES = 5, 64 << 20


def _milliseconds(work: Callable[[], object], device: torch.device) -> float:
    """The median of the time until the device has finished, after a round that is not counted."""
    times = []
    for _ in range(1 + _ROUNDS):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def _bus_rate(device: torch.device) -> float:
    """GB/s of one large copy from pinned memory and one back, in turn."""
    host = torch.zeros(_BUS_BYTES, dtype=torch.uint8, pin_memory=device.type == "cuda")
    there = host.to(device, copy=True)

    def round_trip() -> None:
        there.copy_(host, non_blocking=True)
        host.copy_(there, non_blocking=True)

    return 2 * _BUS_BYTES / _milliseconds(round_trip, device) / 1e6


def _step(network: torch.nn.Module, x: Tensor, hg: rhgnn.Hypergraph) -> list[Tensor]:
    network.zero_grad()
    out = network(x, hg)
    out.square().sum().backward()
    return [out.detach(), *(p.grad for p in network.parameters() if p.grad is not None)]


def _in_memory(
    model: torch.nn.Module, x: Tensor, hg: rhgnn.Hypergraph, device: torch.device
) -> tuple[list[Tensor], float, int]:
    """The step's results, its time, and a GPU's peak with the features and the plans."""
    step = partial(_step, copy.deepcopy(model).to(device), x.to(device), hg)
    results = [part.cpu() for part in step()]
    ms = _milliseconds(step, device)
    if device.type != "cuda":
        return results, ms, 0
    torch.cuda.reset_peak_memory_stats(device)
    step()
    return results, ms, torch.cuda.max_memory_allocated(device)


def report(
    h: Incidence, model: rhgnn.models.HGNN, x: Tensor, device: torch.device, memory: str
) -> None:
    """No hyperedges of h may be equal. Each line is printed at once, and a wrong result exits."""
    hg, budget = rhgnn.Hypergraph.from_csr(h.num_v, h.indptr, h.indices), parse_size(memory)
    expected, whole, peak = _in_memory(model, x, hg, device)
    bus = _bus_rate(device)
    print(f"The bus copies {bus:.1f} GB/s. One forward and backward pass:")
    print(f"{'in the memory of the device':<34}{whole:9.1f} ms, peak {peak >> 20} MiB", flush=True)

    def timed(name: str, step: Callable[[], list[Tensor]], moved: Callable[[], int]) -> float:
        if not all(gpu.agree(*pair) for pair in zip(step(), expected, strict=True)):
            sys.exit(f"{name}: the output or a gradient differs from that of the whole model")
        ms = _milliseconds(step, device)
        share = moved() / ms / 1e6 / bus
        print(f"{name:<34}{ms:9.1f} ms{moved() / 1e6:9.0f} MB, {share:4.0%} of the bus", flush=True)
        return ms

    def streamed(name: str, size: int) -> float:
        network = rhgnn.offload(model, device, size)

        def step() -> list[Tensor]:
            network.counters.reset()
            return _step(network, x, hg)

        return timed(f"rhgnn through {name}", step, lambda: network.counters.bytes_moved)

    ours = streamed(memory, budget)
    thetas = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    plain = PlainStream(h, x, thetas, device, budget)
    step = partial(plain.step, lambda out: 2 * out)
    theirs = timed(f"plain blocks through {memory}", step, lambda: plain.bytes_moved)
    print(f"rhgnn is {theirs / ours:.2f}× as fast as plain blocks.", flush=True)
    if peak:
        half = streamed("half of the peak", peak // 2)
        streamed("the whole peak", peak)
        alone = _in_memory(model, x, hg, torch.device("cpu"))[1]
        print(f"{f'on {torch.get_num_threads()} threads of the host':<34}{alone:9.1f} ms")
        print(f"Through half of the peak, rhgnn is {alone / half:.2f}× as fast as the host.")
