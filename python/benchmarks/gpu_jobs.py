"""Check and time float32 training that is streamed through a GPU, or is a one-rank NCCL job."""

import argparse
import copy
import sys
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

import rhgnn
from benchmarks import gpu, gpu_clock
from benchmarks.generated import generate
from benchmarks.stream import through_gpu
from benchmarks.tensors import random_matrix

_WIDTH, _CLASSES = 128, 8


def _step(network: torch.nn.Module, forward: Callable[[], Tensor]) -> list[Tensor]:
    """The output and the gradients, as whole tensors."""
    network.zero_grad()
    out = forward()
    out.square().sum().backward()
    grads = [parameter.grad for parameter in network.parameters()]
    return [out.detach(), *(getattr(grad, "full_tensor", lambda g=grad: g)() for grad in grads)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks gpu-job", description=__doc__)
    parser.add_argument("job", choices=("streaming", "nccl"))
    parser.add_argument("--device", type=torch.device, default="cuda:0", help="default: cuda:0")
    parser.add_argument("--incidences", type=int, default=4 * 10**6, help="default: %(default)s")
    parser.add_argument("--memory", default="64MiB", help="for streaming (default: %(default)s)")
    options = parser.parse_args(argv)
    h = generate(options.incidences)
    hg, x = rhgnn.Hypergraph.from_csr(h.num_v, h.indptr, h.indices), random_matrix(h.num_v, _WIDTH)
    torch.manual_seed(0)
    model = rhgnn.models.HGNN(_WIDTH, _WIDTH, _CLASSES, drop_rate=0, num_layers=3)
    if options.job == "streaming":
        through_gpu.report(h.merged(), model, x, options.device, options.memory)
        return
    # The second is not made of Steps, so its own forward runs on sharded rows.
    for each in (model, rhgnn.models.AllSetTransformer(_WIDTH, 32, _CLASSES, 4, drop_rate=0)):
        _compare(each, hg, x, options.device)
    torch.distributed.destroy_process_group()


def _compare(model: torch.nn.Module, hg: rhgnn.Hypergraph, x: Tensor, device: torch.device) -> None:
    whole, x_there = copy.deepcopy(model).to(device), x.to(device)
    steps = {"in the device's memory": lambda: _step(whole, lambda: whole(x_there, hg))}
    sharded = rhgnn.distributed.parallelize(model.to(device), hg, "1x1x1", timeout=30)
    block, rows = sharded.local_features(x), sharded.vertices.cpu()
    backend = torch.distributed.get_backend()
    steps[f"as one rank on {backend}"] = lambda: _step(sharded, lambda: sharded(block))
    expected, actual = ([part.cpu() for part in step()] for step in steps.values())
    expected[0] = expected[0][rows]
    if not all(gpu.agree(*pair) for pair in zip(actual, expected, strict=True)):
        sys.exit("the output or a gradient differs from that of the whole model")
    print(f"{type(model).__name__}: the output and the gradients agree.")
    print("One forward and backward pass, in ms:")
    for name, step in steps.items():
        step()  # the second step makes the searched plans
        print(f"{name:<26}{gpu.cells(gpu_clock.measure(step, device, 2))}", flush=True)
