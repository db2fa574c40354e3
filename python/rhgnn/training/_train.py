"""`rhgnn.train`."""

from typing import Any

from torch import Tensor, nn

from rhgnn.training._job import Job
from rhgnn.training._reports import warn_unless_learned
from rhgnn.training._result import Result, is_better
from rhgnn.training._run import Run
from rhgnn.training._source import Source, without_reading


def train(data: Any, model: Any = None, **settings: Any) -> Result:
    """Trains a model with Adam, and tests it at its best validation epoch.

    It gives the numbers of ``rhgnn train``, and leaves the data and the generators as they were.

    Args:
        data: A `Dataset`, a file's path, a name from `rhgnn.datasets`, a dhg data set, or a PyG
            ``Data`` with a ``hyperedge_index``. To predict hyperedges, a hypergraph is enough.
        model: A name such as ``"hgnn"`` (the default), a module, or a function that makes one from
            ``()``, ``(in_channels, out_channels)`` or ``(in_channels, hidden, out_channels)``.
            Yours is accelerated, and called as ``model(X, hg)``. If its second parameter is named
            like ``hyperedge_index``, it gets PyG's index instead. Each run of a module starts from
            the weights that it has, and it ends with the best run's. A function gives each seed
            weights of its own.
        **settings: Any of `rhgnn.training.Settings`, such as ``task``, ``runs``, ``epochs``,
            ``patience``, ``lr``, ``device``, ``save`` and ``resume``. With a path, also the
            keywords of `rhgnn.read`, such as ``labels`` and ``features``.

    Example:
        >>> result = rhgnn.train(data, model="unigcn", runs=10, patience=50)
        >>> result.test, result.test.std, result.predict(data)["class"]
    """
    job = Job(Source(data, settings), {"model": model, **without_reading(settings)}, keeps=True)
    runs, best = list[Run](), None
    state = model.state_dict() if isinstance(model, nn.Module) else {}
    before = {k: v.clone() for k, v in state.items() if type(v) is Tensor}
    try:
        for outcome in job.outcomes():
            runs.append(outcome.run)
            best = outcome if best is None or is_better(outcome.run, best.run) else best
    except ValueError:
        if not all(state[name].isfinite().all() for name in before):  # The run diverged.
            model.load_state_dict(before, strict=False)
        raise
    assert best is not None and best.network is not None
    warn_unless_learned(runs)
    result = Result(runs, best.run, best.network, job.settings)
    if isinstance(model, nn.Module) and result.model is not model:
        model.load_state_dict(result.model.state_dict())
        result.model = model.eval()
    return result
