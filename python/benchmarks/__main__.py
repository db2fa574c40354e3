"""The benchmarks' entry point. Each takes its own options: `python -m benchmarks NAME --help`."""

import argparse
import importlib
import sys

# Each one's module, whose `main` takes the remaining arguments, and what it measures.
_BENCHMARKS = {
    "peers": ("peers", "epochs and aggregations against dhg, PyG, DGL and tuned torch"),
    "dropin": ("dropin", "dhg's and PyG's layers against their replacements"),
    "attention": ("attention", "the attention layers against another build of rhgnn"),
    "capture": ("capture", "plain torch programs, with and without rhgnn, on any device"),
    "experiment": ("experiment", "a table of models and seeds against a plain dhg or PyG script"),
    "growth": ("growth", "how the work done once for a hypergraph grows with its size"),
    "loading": ("loading", "reading files"),
    "stream": ("stream.command", "out-of-core training"),
    "grid": ("grid.command", "sharded training"),
    "gpu": ("gpu", "the CUDA kernels against cuSPARSE and PyG"),
    "gpu-job": ("gpu_jobs", "streaming through a GPU, or a one-rank NCCL job"),
    "gpu-sweep": ("gpu_sweep", "the constants of the CUDA kernels and their planner"),
    "report": ("report", "nothing: it writes the last run of peers into the manual"),
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = parser.add_subparsers(dest="name", required=True, metavar="NAME")
    for name, (_, measures) in _BENCHMARKS.items():
        names.add_parser(name, help=measures)
    module, _ = _BENCHMARKS[parser.parse_args(argv[:1]).name]
    return importlib.import_module(f"benchmarks.{module}").main(argv[1:]) or 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
