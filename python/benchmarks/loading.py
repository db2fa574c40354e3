"""Time and memory of `rhgnn.read`, and how soon Ctrl-C stops it: `python -m benchmarks.loading`.

Each file is read in a new process, from the page cache, with equal hyperedges merged.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import rhgnn
from benchmarks import memory

# A file whose name starts so has strings for names, and the others integers.
NAMED = "named"
FILES = (
    "ids.txt", "named.txt", "ids.csv", "named.csv", "named-shuffled.csv", "named.csv.gz",
    "ids.hgr", "ids.mtx", "ids-nverts.txt", "ids.json", "named.json", "named.parquet", "ids.npz",
)  # fmt: skip


def generate(path: Path, incidences: int) -> None:
    """Hyperedges of 2 to 8 uniform members, and a vertex for every ten incidences."""
    rng = np.random.default_rng(0)
    num_v, ends = incidences // 10, np.cumsum(rng.integers(2, 9, incidences // 2))
    indptr = np.concatenate([[0], ends[ends < incidences], [incidences]])
    hg = rhgnn.Hypergraph.from_csr(num_v, indptr, rng.integers(0, num_v, incidences), merge=False)
    dataset = rhgnn.Dataset(hg)
    if path.name.startswith(NAMED):
        dataset.vertex_names = [f"Item-{v}" for v in range(num_v)]
        dataset.hyperedge_names = [f"B{e}" for e in range(hg.num_e)]
    rhgnn.write(path, dataset)
    if "shuffled" in path.name:
        header, *rows = path.read_bytes().splitlines(keepends=True)
        path.write_bytes(header + b"".join(rows[r] for r in rng.permutation(len(rows)).tolist()))


def read_here(path: Path) -> None:
    read = rhgnn.read
    rhgnn.Hypergraph(2, [[0, 1]])  # loads the library
    level = memory.reset_peak()
    print(flush=True)
    start = time.perf_counter()
    try:
        read(path)
    except KeyboardInterrupt:
        print("null", flush=True)
        return
    print(json.dumps([time.perf_counter() - start, memory.peak() - level]), flush=True)


def read_apart(path: Path, interrupt_after: float | None = None) -> tuple[float, int]:
    """The seconds and peak bytes of a read, or the seconds that it took to stop."""
    command = [sys.executable, "-m", "benchmarks.loading", "--read", os.fspath(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        child.stdout.readline()
        if interrupt_after is None:
            seconds, peak = json.loads(child.stdout.readline())
            return seconds, peak
        time.sleep(interrupt_after)
        start = time.perf_counter()
        child.send_signal(signal.SIGINT)
        if child.stdout.readline().strip() != "null":
            raise RuntimeError("the read ended before it was interrupted")
        return time.perf_counter() - start, 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--files", nargs="+", default=FILES, help="names, whose suffixes choose the formats")
    add("--millions", nargs="+", type=int, default=[1, 3, 10], help="sizes, in incidences")
    add("--repeats", type=int, default=3, help="reads of which the median counts")
    add("--interrupts", type=int, default=0, help="moments at which to stop the largest read")
    add("--folder", type=Path, help="keeps the generated files, and uses those that are there")
    add("--read", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.read:
        return read_here(options.read)
    titles = [f"{millions} M: s | MB" for millions in options.millions]
    titles += ["Ctrl-C: s"] * bool(options.interrupts)
    print(f"| File | {' | '.join(titles)} |\n|---|{'--:|' * (' | '.join(titles).count('|') + 1)}")
    for name in options.files:
        row = []
        for millions in options.millions:
            with tempfile.TemporaryDirectory() as scratch:
                path = (options.folder or Path(scratch)) / str(millions) / name
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    generate(path, millions * 10**6)
                runs = [read_apart(path) for _ in range(options.repeats)]
                seconds, peak = (statistics.median(values) for values in zip(*runs, strict=True))
                row.append(f"{seconds:.2f} | {peak / 1e6:,.0f}")
                if options.interrupts and millions == options.millions[-1]:
                    moments = np.linspace(0, 0.8 * seconds, options.interrupts + 1)[1:]
                    row.append(f"{max(read_apart(path, at)[0] for at in moments):.2f}")
        print(f"| `{name}` | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
