"""The results of a run that has a time limit, and that may be ended before it has finished."""

import argparse
import json
import math
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

Record = dict[str, Any]


def add_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--limit", type=float, default=math.inf, help="start no case after so many seconds"
    )


class Progress:
    """Saves the records and their summary after each one. A record lists its ``faults``."""

    def __init__(
        self, options: argparse.Namespace, summarise: Callable[[list[Record]], Iterable[str]],
        **setting: object,
    ) -> None:  # fmt: skip
        self._output, self._end = options.output, time.monotonic() + options.limit
        self._summarise, self._setting = summarise, setting
        self._records: list[Record] = []
        self._output.parent.mkdir(parents=True, exist_ok=True)

    def is_late(self) -> bool:
        if is_late := time.monotonic() > self._end:
            print(f"The time limit ends the run after {len(self._records)} cases.")
        return is_late

    def add(self, record: Record) -> None:
        self._records.append(record)
        summary = list(self._summarise(self._records))
        partial = self._output.with_suffix(".partial")
        results = {**self._setting, "summary": summary, "records": self._records}
        partial.write_text(json.dumps(results, indent=1))
        partial.replace(self._output)

    def finish(self) -> None:
        print(*self._summarise(self._records), sep="\n")
        if any(record["faults"] for record in self._records):
            sys.exit("some contenders failed, or disagreed")
