"""The bytes that one vertex-to-hyperedge aggregation sends to a device."""

import statistics
from collections.abc import Sequence

import numpy as np
import torch

import rhgnn
from benchmarks.datasets import Dataset
from benchmarks.tables import _table
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn._native.abi import Budget
from rhgnn._offload import Counters, traffic
from rhgnn._offload.hop import sum_into
from rhgnn._offload.pipeline import Pipeline
from rhgnn._offload.rows import Rows
from rhgnn._offload.schedule import Scheduling
from rhgnn._offload.traffic import schedule_for

WIDTH = 128
_STRATEGIES = {
    "id": Scheduling("id", "next-use"),
    "paper": Scheduling("paper", "next-use"),
    "paper, hyperdegree": Scheduling("paper", "hyperdegree"),
    "clustered": Scheduling("clustered", "next-use"),
    "greedy": Scheduling("greedy", "next-use"),
    "auto, hyperdegree": Scheduling("auto", "hyperdegree"),
    "auto": Scheduling("auto", "next-use"),
}


def bytes_sent(hg: rhgnn.Hypergraph, room: int) -> int:
    """Run the default schedule through the pipeline, check its sums, and read its counter."""
    indptr, indices, _ = structure_of(hg).arrays()
    # Whole numbers add up exactly in any order.
    x = torch.randint(-8, 8, (hg.num_v, WIDTH), generator=torch.Generator().manual_seed(0)).float()
    schedule, sums = (
        schedule_for(hg, room, 4 * WIDTH, _STRATEGIES["auto"]),
        x.new_empty(hg.num_e, WIDTH),
    )
    if schedule.workspace_rows > room:
        raise AssertionError(f"the schedule takes {schedule.workspace_rows} rows of {room}")
    pipeline = Pipeline(None, Counters())
    pipeline.reserve(Budget(arena=2 * (x.nbytes + sums.nbytes) + 4096))
    sum_into(pipeline, schedule, Rows(x), None, Rows(sums))
    edges = torch.from_numpy(np.repeat(np.arange(hg.num_e), np.diff(indptr)))
    if not torch.equal(
        sums, torch.zeros_like(sums).index_add_(0, edges, x[indices])[schedule.order]
    ):
        raise AssertionError("the streamed sums are wrong")
    return pipeline.counters.bytes_to_device


def _with_mean(
    names: list[str], texts: list[list[str]], shares: list[list[float]]
) -> list[list[str]]:
    means = [statistics.mean(column) for column in zip(*shares, strict=True)]
    rows = zip([*names, "**mean**"], [*texts, [""] * len(texts[0])], [*shares, means], strict=True)
    return [[name, *text, *(f"{share:.1%}" for share in row)] for name, text, row in rows]


def tables(datasets: Sequence[Dataset]) -> str:
    texts, savings, by_strategy = [], [], []
    for dataset in datasets:
        raw = dataset.raw
        hg = rhgnn.Hypergraph.from_csr(raw.num_v, raw.indptr, raw.indices, merge=False)
        room = len(np.unique(raw.indices)) // 4
        counted, sent = traffic(hg, room), bytes_sent(hg, room)
        loose, base = traffic(hg, raw.num_v // 4), counted.baseline
        texts.append([f"{room:,}", f"{base / 1e6:,.2f}", f"{sent / 1e6:,.2f}"])
        savings.append(
            [
                1 - sent / base,
                1 - counted.reordered / base,
                (counted.reordered - sent) / base,
                1 - counted.least / base,
                1 - bytes_sent(hg, raw.num_v // 4) / loose.baseline,
                1 - loose.least / loose.baseline,
            ]
        )
        by_strategy.append(
            [
                1 - traffic(hg, room, order=order, cache=cache).scheduled / base
                for order, cache in _STRATEGIES.values()
            ]
        )
    names = [dataset.name for dataset in datasets]
    header = ["Set", "Room", "Baseline, MB", "Sent, MB", "Saved", "By the order", "By the cache"]
    header += ["Bound", "Saved, N/4", "Bound, N/4"]
    return "\n\n".join(
        [
            _table("", header, _with_mean(names, texts, savings)),
            _table("", ["Set", *_STRATEGIES], _with_mean(names, [[]] * len(names), by_strategy)),
        ]
    )
