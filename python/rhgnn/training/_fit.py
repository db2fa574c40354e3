"""The training loop, wherever the model runs, and its start from a checkpoint."""

import itertools
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rhgnn.training._checkpoint import Checkpoint
from rhgnn.training._errors import option, warn
from rhgnn.training._learner import Learner
from rhgnn.training._outputs import Destination
from rhgnn.training._reports import shown
from rhgnn.training._run import Run
from rhgnn.training._settings import Settings
from rhgnn.training._tasks import task_of

# On other hardware, a near tie among many vertices may fall the other way.
_ROUNDING = 1e-4
_MOST_AT_ONCE = 10


def progress_bar(total: int, unit: str, is_shown: bool, done: int = 0) -> Any:
    from tqdm import tqdm  # here, so that `rhgnn doctor` runs with torch and NumPy alone

    # The bar is seldom redrawn in a log, where every redraw is kept.
    interval = 0.1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10.0
    return tqdm(initial=done, total=total, unit=unit, mininterval=interval, disable=not is_shown)


@dataclass
class _Begun:
    learner: Learner
    steps: Iterator[str]
    error: Exception | None = None

    def advance(self) -> None:
        """An error waits for the run's turn, so that the runs before it are not lost."""
        try:
            next(self.steps, None)
        except Exception as error:
            self.error = error


def fit(
    learners: Iterator[Learner], settings: Settings, destination: Destination | None, keep: bool,
    starting: Callable[[Learner], None],
) -> Iterator[Learner]:  # fmt: skip
    """Yields each run at its end, in order. ``keep`` remembers the best weights, as saving does.

    While all that have begun are replayed, another joins them. The bar is the earliest one's.
    """
    begun, lanes = deque[_Begun](), itertools.cycle(range(_MOST_AT_ONCE))

    def begin() -> bool:
        if (learner := next(learners, None)) is not None:
            begun.append(_Begun(learner, epochs(learner, settings, destination, keep, next(lanes))))
        return learner is not None

    def finish(first: _Begun) -> None:
        starting(first.learner)
        if first.error:
            raise first.error
        done, is_shown = len(first.learner.run.losses), first.learner.speaks and settings.progress
        with progress_bar(max(done, settings.epochs), "epoch", is_shown, done) as bar:
            for status in first.steps:
                bar.set_postfix_str(status, refresh=False)
                bar.update()
                for other in itertools.islice(begun, 1, None):
                    other.advance()
                if len(begun) < _MOST_AT_ONCE and all(each.learner.is_replayed for each in begun):
                    begin()

    while begun or begin():
        finish(begun[0])
        yield begun.popleft().learner


def epochs(
    learner: Learner, settings: Settings, destination: Destination | None, keep: bool, lane: int = 0
) -> Iterator[str]:
    """Trains an epoch for each item, which is its status. Several runs may be stepped in turn.

    The last of equally good validation epochs counts.
    """
    if settings.patience and not learner.validates:
        items = task_of(learner.run).items
        cause = f"needs validation {items}, and the data's split has none"
        raise ValueError(f"{option('patience')} {cause}. Choose one with {option('split')}.")
    return _epochs(learner, settings, destination, keep or destination is not None, lane)


def _epochs(
    learner: Learner, settings: Settings, destination: Destination | None, keep: bool, lane: int
) -> Iterator[str]:
    run, first = learner.run, len(learner.run.losses) + 1
    with learner.replaying(lane):
        is_over = _is_over(run, settings)
        while not is_over:
            with learner.drawing():
                status = _epoch(learner, run, keep)
            if not (is_over := _is_over(run, settings)):
                # Saving after the first epoch finds a path that does not work before any is lost.
                due = len(run.losses) == first or len(run.losses) % settings.save_every == 0
                if destination is not None and due:
                    learner.save(destination)
                learner.launch()
            yield status
    if not learner.validates:
        run.best_epoch = len(run.losses)
        with learner.drawing():
            _record(learner, *learner.evaluate())
    if destination is not None:
        learner.save(destination)


def resume(learner: Learner, saved: Checkpoint, settings: Settings) -> None:
    """Restores the learner, and scores the best epoch anew, so that later ones compare with it."""
    run, path, trusted = saved.run, settings.resume, settings.same_vertices
    recorded = run.val_score, run.test_score
    weights = saved.best or saved.weights
    learner.restore(saved._replace(weights=weights))
    scores = learner.evaluate()
    learner.restore(saved._replace(best=weights if learner.validates else None))

    if not learner.validates:
        run.val_scores = []
    elif run.val_score is None and scores[0] is not None:
        run.best_epoch, run.val_scores = len(run.losses), [scores[0]]
    _record(learner, *scores)

    if run.digest is not None:
        return  # a split of hyperedges follows from the seed and the unchanged hypergraph
    if saved.roster is None:
        # Without validation vertices, only a finished run recorded an accuracy.
        pairs = [(a, b) for a, b in zip(recorded, scores, strict=True) if a is not None]
        run.split_is_lost = any(b is None or abs(a - b) > _ROUNDING for a, b in pairs)
        if run.split_is_lost and not trusted:
            raise ValueError(
                f"cannot resume: {path} has format 1, which holds no split, and this split does "
                "not give its accuracies, so trained vertices would probably be tested. Resume on "
                f"its own data, sharded if at all with --seed {run.settings['seed']}, or pass "
                f"{option('same_vertices', True)} to go on regardless."
            )
    if run.split_is_lost:
        warn(
            f"{path} goes back to a checkpoint of format 1, which held no split, and whose "
            "accuracies this split did not give: trained vertices are probably tested. Resume that "
            f"checkpoint on its own data, sharded if at all with --seed {run.settings['seed']}."
        )
    elif saved.roster is None:
        warn(
            f"{path} has format 1, which holds no split, so the run takes the data's. If vertices, "
            "labels or masks have changed since it began, trained vertices may be tested."
        )


def _record(learner: Learner, val: float | None, test: float | None) -> None:
    """Makes the learner's last evaluation the run's result."""
    run = learner.run
    _check_finite("test score", test or 0.0, run)
    run.val_score, run.test_score, run.test_details = val, test, {}
    if test is not None:
        learner.record_details()


def _is_over(run: Run, settings: Settings) -> bool:
    epoch = len(run.losses)
    if settings.patience and run.val_score is not None:
        # A resumed run may have gained its first validation vertices after some epochs.
        history = run.val_scores
        skipped = epoch - len(history)
        improved = skipped + history.index(history[run.best_epoch - skipped - 1]) + 1
        if epoch - improved >= settings.patience:
            return True
    return epoch >= settings.epochs


def _epoch(learner: Learner, run: Run, keep: bool) -> str:
    start = learner.launched_at or time.perf_counter()
    loss = learner.step()
    run.step_seconds.append(time.perf_counter() - start)
    run.losses.append(loss)
    _check_finite("loss", loss, run)
    if not learner.validates:
        return f"loss {loss:.4f}"
    val, test = learner.evaluate()
    assert val is not None
    _check_finite("validation score", val, run)
    run.val_scores.append(val)
    task = task_of(run)
    if run.val_score is None or task.sign * val >= task.sign * run.val_score:
        run.best_epoch = len(run.losses)
        _record(learner, val, test)
        if keep:
            learner.keep_best()
    return f"loss {loss:.4f}, validation {shown(task.measures[0], val)}"


def _check_finite(name: str, value: float, run: Run) -> None:
    if not math.isfinite(value):
        raise ValueError(
            f"the {name} became {value} in epoch {len(run.losses)}: "
            f"lower {option('lr')}, or add {option('batch_norm', True)} or "
            f"{option('standardize', True)}"
        )
