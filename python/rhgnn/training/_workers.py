"""Shares the cores between runs. A small hypergraph gains more from processes than from threads."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch

from rhgnn._data.errors import extra
from rhgnn.training._errors import names_flags, naming_flags, option, warn
from rhgnn.training._source import Source

T = TypeVar("T")

# In a worker, the source of its last task, whose hypergraphs have their plans.
_last: dict[str, Source] = {}


def spread(
    function: Callable[..., T], tasks: Iterable[tuple[Any, ...]], workers: int | None
) -> Iterator[T]:
    """``function(*task)`` for each task, in order. A task starts with its Source."""
    if (workers or 1) == 1:
        yield from (function(*task) for task in tasks)
        return
    joblib = extra(option("workers", workers), "compare", "joblib")
    threads = max(torch.get_num_threads() // (workers or 1), 1)
    setting = function, threads, os.getcwd(), names_flags()
    calls = (joblib.delayed(_work)(*setting, *task) for task in tasks)
    given = set[str]()
    for result, messages in joblib.Parallel(workers, return_as="generator", batch_size=1)(calls):
        for message in (message for message in messages if message not in given):
            given.add(message)
            warn(message)
        yield result


def _work(
    function: Callable[..., T], threads: int, folder: str, as_flags: bool, source: Source,
    *arguments: Any,
) -> tuple[T, list[str]]:  # fmt: skip
    os.chdir(folder)  # A worker may have been started by an earlier call, from elsewhere.
    torch.set_num_threads(threads)
    if source.token not in _last:
        _last.clear()
    with warnings.catch_warnings(record=True) as caught, naming_flags(as_flags):
        result = function(_last.setdefault(source.token, source), *arguments)
    return result, [str(each.message) for each in caught]
