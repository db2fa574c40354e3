"""Runs a function on real processes, joined by gloo on loopback.

The ranks are forked from a server that has imported torch, which saves seconds on each. They meet
through a file, so no port is fixed.
"""

import multiprocessing
import os
import pickle
import tempfile
import time
import traceback
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["rhgnn.distributed", "torch._dynamo"])


class Died(Exception):
    """Stands in for the result of a rank that gave none."""


def outcomes(ranks: int, job: Callable[..., Any], *args: Any, limit: float = 900) -> list[Any]:
    """What each rank returned or raised. Ranks still there after `limit` seconds are killed."""
    with tempfile.TemporaryDirectory() as name:
        folder, deadline = Path(name), time.monotonic() + limit
        (folder / "job").write_bytes(pickle.dumps((job, args)))
        processes = [
            _CONTEXT.Process(target=_serve, args=(rank, ranks, folder)) for rank in range(ranks)
        ]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(max(deadline - time.monotonic(), 0))
        finally:
            for process in filter(lambda process: process.is_alive(), processes):
                process.kill()
                process.join()
        paths = [folder / str(rank) for rank in range(ranks)]
        return [
            pickle.loads(path.read_bytes()) if path.exists() else Died(process.exitcode)
            for path, process in zip(paths, processes, strict=True)
        ]


def run(ranks: int, job: Callable[..., Any], *args: Any, limit: float = 900) -> list[Any]:
    """What each rank returned. It raises if any did not."""
    results = outcomes(ranks, job, *args, limit=limit)
    faults = [
        f"rank {rank}: {getattr(result, 'trace', repr(result))}"
        for rank, result in enumerate(results)
        if isinstance(result, Exception)
    ]
    if faults:
        raise RuntimeError("\n".join(faults))
    return results


def _serve(rank: int, ranks: int, folder: Path) -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", RANK=str(rank), WORLD_SIZE=str(ranks))
    torch.set_num_threads(1)
    result: Any
    try:
        job, args = pickle.loads((folder / "job").read_bytes())
        store = dist.FileStore(str(folder / "store"), ranks)
        dist.init_process_group("gloo", None, timedelta(seconds=120), ranks, rank, store)
        result = job(*args)
        dist.barrier()
    except Exception as error:
        result = error
        result.trace = traceback.format_exc()
    (folder / str(rank)).write_bytes(pickle.dumps(result))
