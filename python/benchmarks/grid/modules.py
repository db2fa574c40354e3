"""The traffic and the memory of models whose own forward runs on sharded rows."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

import rhgnn
from benchmarks.generated import generate
from benchmarks.grid.counting import sent_during
from rhgnn.distributed import _folder, parallelize, write_shards

_WIDTH, _CLASSES = 64, 8
# Each model, and its number of layers. A layer goes to the hyperedges and back.
MODELS: dict[str, tuple[Callable[[int, int], nn.Module], int]] = {
    "UniGCNII": (lambda a, b: rhgnn.models.UniGCNII(a, _WIDTH, b), 2),
    "AllSetTransformer": (lambda a, b: rhgnn.models.AllSetTransformer(a, _WIDTH, b, 4), 1),
}


def _stepper(
    net: nn.Module, args: tuple[Any, ...], labels: Tensor, mean: Callable[[Tensor], Tensor]
) -> Callable[[], float]:
    optimizer = torch.optim.Adam(net.parameters(), 0.01)

    def step() -> float:
        optimizer.zero_grad()
        loss = mean(nn.functional.cross_entropy(net(*args), labels, reduction="none"))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _sharded(model: nn.Module, folder: Path) -> Callable[[], float]:
    net = parallelize(model, folder)
    return _stepper(net, (net.local_features(),), net.local_rows("labels"), net.mean)


def sent(name: str, folder: Path, widths: list[int]) -> int:
    step = _sharded(MODELS[name][0](widths[0], widths[-1]), folder)
    step()
    return sent_during(step)


def all_gathered(name: str, folder: Path, ranks: int) -> float:
    """Calculated: a rank sends its rows to all others before each hop, and so for the gradient."""
    arranged = _folder.open_shards(folder)
    own = (arranged.num_v + arranged.num_e) * _WIDTH * 4 / ranks
    return 2 * MODELS[name][1] * own * (ranks - 1)


def write(folder: Path, incidences: int) -> None:
    """A generated hypergraph, whole and as shards, and a tiny one to warm up on."""
    for size, count in (("tiny", 1000), ("large", incidences)):
        h = generate(count)
        x, labels = torch.randn(h.num_v, _WIDTH), torch.randint(_CLASSES, (h.num_v,))
        np.savez(folder / size, indptr=h.indptr, indices=h.indices, x=x, labels=labels)
        hg = rhgnn.Hypergraph.from_csr(h.num_v, h.indptr, h.indices)
        write_shards(folder / size, hg, x, {"labels": labels})


def _resident(field: str) -> int:
    return 1024 * int(re.findall(field + r":\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak(name: str, folder: Path) -> tuple[int, float]:
    """The kernel's peak over loading and three steps, above that of the tiny set, and the loss."""
    idle, loss = 0, 0.0
    for size in ("tiny", "large"):
        idle = _resident("VmRSS")
        torch.manual_seed(0)
        model = MODELS[name][0](_WIDTH, _CLASSES)
        if dist.get_world_size() > 1:
            step = _sharded(model, folder / size)
        else:
            data = np.load(folder / f"{size}.npz")
            x, labels = torch.from_numpy(data["x"]), torch.from_numpy(data["labels"])
            hg = rhgnn.Hypergraph.from_csr(len(x), data["indptr"], data["indices"])
            step = _stepper(model, (x, hg), labels, torch.mean)
        loss = [step() for _ in range(3)][-1]
    return _resident("VmHWM") - idle, loss
