"""Timing several contenders on one case: check that they agree, then let them take turns."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.contenders import PEERS
from benchmarks.workers import Failure, Pool, Worker

# Relative to the largest output. Float32 sums in different orders differ by about 1e-6.
TOLERANCE = 1e-4
_MAX_CALLS_PER_TURN = 30
# A peer this many times slower than the leading one decides no target by a few percent.
_OUTCLASSED = 2.5


@dataclass(frozen=True)
class Rules:
    rounds: int
    # Seconds that a peer may take over its set-up and first call, or over one turn.
    patience: float
    # Seconds of calls after which a contender other than rhgnn sits out the remaining rounds.
    allowance: float
    turn_seconds: float = 0.03


class Race:
    """One worker a contender. One that fails drops out, and keeps its reason."""

    def __init__(
        self, pool: Pool, rules: Rules, contenders: Iterable[str], job: str, *arguments: object
    ) -> None:
        self.rules = rules
        self.workers: dict[str, Worker] = {}
        self.failures: dict[str, Failure] = {}
        for name in contenders:
            try:
                self.workers[name] = pool.start(name, job, *arguments)
            except Failure as failure:
                self.failures[name] = failure

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()

    def ask(self, name: str, method: str, *arguments: object) -> Any:
        """Return one contender's answer, or None if it has dropped out."""
        if name not in self.workers:
            return None
        patience = self.rules.patience if name in PEERS else None
        try:
            return self.workers[name].call(method, *arguments, patience=patience)
        except Failure as failure:
            self._drop(name, failure)
            return None

    def run(self, *arguments: object, cold_start: bool = False) -> dict[str, dict[str, Any]]:
        """Prepare every worker with these arguments, and return each survivor's timing.

        With `cold_start`, each contender first makes a call that is not counted, unless it is an
        outclassed peer and that one call outlasts its whole allowance.
        """
        self._check({name: self.ask(name, "prepare", *arguments) for name in list(self.workers)})
        times: dict[str, list[float]] = {name: [] for name in self.workers}
        if cold_start:
            cold = {name: self.ask(name, "turn", 0, 1) or [] for name in times}
            for name in self.workers:
                if self._outclassed(name, cold) and cold[name][0] > self.rules.allowance:
                    times[name] = cold[name]
        for _ in range(self.rules.rounds):
            for name in list(self.workers):
                if not self._sits_out(name, times):
                    turn = self.ask(name, "turn", self.rules.turn_seconds, _MAX_CALLS_PER_TURN)
                    times[name] += turn or []
        return {
            name: {
                "ms": 1000 * statistics.median(times[name]),
                "min_ms": 1000 * min(times[name]),
                "calls": len(times[name]),
            }
            for name in self.workers
        }

    def _sits_out(self, name: str, times: dict[str, list[float]]) -> bool:
        if name == "rhgnn" or not times[name]:
            return False
        if self._outclassed(name, times):
            return sum(times[name]) > self.rules.allowance / _OUTCLASSED
        return sum(times[name]) > self.rules.allowance and len(times[name]) >= 2

    def _outclassed(self, name: str, times: dict[str, list[float]]) -> bool:
        if name not in PEERS:
            return False
        return min(times[name]) > _OUTCLASSED * min(min(times[p]) for p in PEERS if times.get(p))

    def _check(self, fingerprints: dict[str, np.ndarray]) -> None:
        if not self.workers:
            return
        judge = next(iter(self.workers))
        reference = fingerprints[judge]
        for name in list(self.workers):
            error = np.abs(fingerprints[name] - reference).max() / np.abs(reference).max()
            if not error <= TOLERANCE:
                self._drop(name, Failure("disagrees", f"differs from {judge} by {error:.1e}"))

    def _drop(self, name: str, failure: Failure) -> None:
        self.workers.pop(name).close()
        self.failures[name] = failure
