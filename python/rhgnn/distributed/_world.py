"""Joining a job, and failing as one."""

import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")

# How long a rank waits for another, in seconds.
TIMEOUT = 300.0


def join(device: torch.device, timeout: float) -> None:
    """Starts torch.distributed, unless the program has. Without torchrun, the job is one rank."""
    if not 0 < timeout < 1e9:
        raise ValueError(f"the timeout must be a positive number of seconds, not {timeout}")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if dist.is_initialized():
        return
    settings: dict[str, Any] = {}
    if "RANK" not in os.environ:
        settings = {"store": dist.HashStore(), "rank": 0, "world_size": 1}
        if sys.platform == "linux":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    backend = "nccl" if device.type == "cuda" else "gloo"
    with connecting():
        dist.init_process_group(backend, timeout=timedelta(seconds=timeout), **settings)
    # Gloo's threads abort the process if they outlive the interpreter. But leaving NCCL is a
    # collective, in which a rank that has failed would hang, and an exit handler cannot tell.
    if backend == "gloo":
        atexit.register(leave)


@contextlib.contextmanager
def connecting() -> Iterator[None]:
    """Torch 2.8's gloo announces each group on standard output. That goes to standard error."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # either may be closed
            output = os.dup(1)
            stack.callback(os.close, output)
            os.dup2(2, 1)
            stack.callback(os.dup2, output, 1)
        yield


def leave() -> None:
    """Ends torch.distributed. On NCCL, every rank must get here."""
    if dist.is_initialized():
        gc.collect()  # A model that a cycle keeps alive would keep its groups' threads running.
        dist.destroy_process_group()


def size() -> int:
    """The number of ranks, whether or not they have joined."""
    if dist.is_initialized():
        return dist.get_world_size()
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def ranks_per_host() -> int:
    """Rank 0's count, so that all ranks plan alike."""
    return from_all(int(os.environ.get("LOCAL_WORLD_SIZE", dist.get_world_size())))[0]


def from_all(value: T) -> list[T]:
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Raises on every rank if the block, which may not communicate, raises on any."""
    try:
        yield
    except Exception as error:
        from_all(str(error) or type(error).__name__)
        raise
    for rank, message in enumerate(from_all("")):
        if message:
            raise ValueError(f"rank {rank} stopped: {message}")


def check_same(**values: object) -> None:
    everyone = from_all(values)
    for rank, theirs in enumerate(everyone):
        for name, value in theirs.items():
            if value != everyone[0][name]:
                found = f"rank {rank} has {value} and rank 0 has {everyone[0][name]}"
                raise ValueError(f"every rank must be given the same {name}, but {found}")


@contextlib.contextmanager
def naming_lost_ranks() -> Iterator[None]:
    """Gloo reports a peer that died or fell silent as a RuntimeError like any other."""
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo/transport" not in str(error):
            raise
        cause = str(error).splitlines()[0].split("] ", 1)[-1].split(". ")[0]
        raise ConnectionError(f"another rank has died, or missed the time-out: {cause}") from error
