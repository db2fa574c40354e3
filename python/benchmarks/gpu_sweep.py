"""Race the constants of the CUDA kernels and their planner, one at a time, and print the best."""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

import rhgnn
from benchmarks import gpu, gpu_clock
from benchmarks.datasets import Incidence
from benchmarks.tensors import random_matrix
from rhgnn._ops.backends import choice

# The values to try beside the present one. gocore/internal/cuda/tuning.go explains each.
_CANDIDATES = {
    "shortRow": (0, 16),
    "groupLoads": (2, 4),
    "blockShare": (20, 200),
    "leastBlock": (256, 2048),
    "piece": (16, 64),
    "maskedReads": (0, 8),
    "stageCost": (10_000, 160_000),
    "leastPiece": (4,),
}
_SETS = ("cora-cocitation", "dblp", "cooking200", "mushroom", "walmart", "gowalla")
_WIDTHS, _USES_UNTIL_SEARCHED = (8, 128), 10
Step = Callable[[], Tensor]


def _smoothing(hg: rhgnn.Hypergraph, x: Tensor) -> Step:
    return partial(hg.smoothing_with_HGNN, x)


def _backward(hg: rhgnn.Hypergraph, x: Tensor) -> Step:
    """The weight's gradient of a layer with a ReLU, whose input is too wide to be mapped first."""
    layer = rhgnn.nn.HGNNConv(4 * x.shape[1], x.shape[1], drop_rate=0).to(x.device)
    # Positive numbers keep every sum away from 0, where rounding would change the mask.
    for parameter in layer.parameters():
        torch.nn.init.constant_(parameter, 1 / x.shape[1])
    y = layer(x.abs().repeat(1, 4), hg)
    return lambda: torch.autograd.grad(y, layer.theta.weight, x.abs(), retain_graph=True)[0]


# The strategy and the step that a constant is raced on, if not a planned smoothing.
_RACES = {"piece": ("plain", _smoothing), "maskedReads": ("auto", _backward)}
_USUAL_RACE = "auto", _smoothing


class _Cases:
    """A step on each hypergraph at each width, with the results to expect."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._expected = options, dict[object, Tensor]()
        self._sets: dict[str, Incidence] = {each.name: each.raw for each in gpu.datasets(options)}

    def times(self, strategy: str, make: Callable[..., Step]) -> dict[str, float]:
        """Device milliseconds, with plans that are made anew."""
        times, device = {}, self._options.device
        for name, h in self._sets.items():
            hg = rhgnn.Hypergraph.from_csr(h.num_v, h.indptr, h.indices, device=device)
            with rhgnn.config(strategy=strategy):
                for _ in range(_USES_UNTIL_SEARCHED if strategy == "auto" else 0):
                    hg.smoothing_with_HGNN(torch.ones(h.num_v, 1, device=device))
                for width in _WIDTHS:
                    x, case = random_matrix(h.num_v, width).to(device), f"{name} at {width}"
                    step = make(hg, x)
                    if not gpu.agree(y := step(), self._expected.setdefault((make, case), y)):
                        sys.exit(f"the result of {case} has changed")
                    rounds = range(self._options.rounds)
                    times[case] = min(gpu_clock.measure(step, device, 1).device for _ in rounds)
        return times


def main(argv: Sequence[str] | None = None) -> None:
    parser = gpu.parser_for("gpu-sweep", __doc__)
    parser.set_defaults(sets=_SETS, generated=[10**6], rounds=5)
    options = parser.parse_args(argv)
    machine, kernels = (
        gpu.machine_of(options),
        choice.kernels_for(torch.empty(0).to(options.device)),
    )
    if kernels is None:
        sys.exit("the sweep needs the CUDA kernels")
    cases, results = _Cases(options), dict[str, object]()
    first = cases.times(*_USUAL_RACE)
    present = {race: cases.times(*race) for race in (_USUAL_RACE, *_RACES.values())}
    print(f"On {machine}. Device time against the present value's, as a geometric mean.")
    noise = statistics.geometric_mean(ms / present[_USUAL_RACE][case] for case, ms in first.items())
    print(f"Two runs of the present values differ by {abs(noise - 1):.0%}.")
    for constant, values in _CANDIDATES.items():
        race = _RACES.get(constant, _USUAL_RACE)
        usual = kernels.tune(constant, values[0])
        times = {usual: present[race]}
        for value in (value for value in values if value != usual):
            kernels.tune(constant, value)
            times[value] = cases.times(*race)
        kernels.tune(constant, usual)
        ratios = {
            value: statistics.geometric_mean(ms[case] / times[usual][case] for case in ms)
            for value, ms in sorted(times.items())
        }
        best = min(ratios, key=ratios.__getitem__)
        cells = ", ".join(f"{value}: {ratio:.2f}" for value, ratio in ratios.items())
        print(f"{constant:<14} best {best:<7} now {usual:<7} ({cells})", flush=True)
        results[constant] = {"best": best, "now": usual, "device_ms": times}
        options.output.write_text(
            json.dumps({"version": 1, "device": machine, **results}, indent=1)
        )
