"""What a run does to its data before the model reads it, and how `predict` does the same."""

import numpy as np
import torch
from torch import Tensor

from rhgnn import Dataset, Hypergraph
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn.training._features import column_names
from rhgnn.training._networks import ignores_isolated
from rhgnn.training._run import Run, Scaling
from rhgnn.training._settings import Settings
from rhgnn.training._source import Source


def run_for(
    data: Dataset,
    features: Tensor,
    class_names: list[str],
    settings: Settings,
    source: Source,
    resumed: Run | None,
) -> Run:
    """Decides the settings that were left to the data, unless the run has begun."""
    loops = settings.self_loops
    if loops is None and not ignores_isolated(settings.of_run()):
        loops = False
    elif loops is None and isolated_and_labelled(data.hypergraph, data.labels):
        loops = True
    run = Run({}, features.shape[1], class_names, column_names(data), data.features is None)
    run.scaling = None if resumed else _scaling_of(data, features, settings)
    run.reading = source.recorded
    return started(run, loops, settings, resumed)


def started(run: Run, self_loops: bool | None, settings: Settings, resumed: Run | None) -> Run:
    """Gives a run that describes the data its settings, or returns the resumed one if it fits."""
    if resumed is None:
        run.settings = settings.of_run()
        run.settings |= {"self_loops": self_loops, "standardize": run.scaling is not None}
        if settings.weight_decay is None:
            # A vertex's own learned row has a tiny gradient. Decay would erase it, unless rescaled.
            run.settings["weight_decay"] = 0.0 if run.identity and not settings.batch_norm else 5e-4
        return run
    if run.class_names != resumed.class_names:
        raise ValueError("cannot resume: the data's classes are not the checkpoint's")
    if (run.in_channels, run.columns) != (resumed.in_channels, resumed.columns):
        what = "vertices" if run.identity and resumed.identity else "feature columns"
        raise ValueError(f"cannot resume: the data's {what} are not the checkpoint's")
    resumed.reading = run.reading
    return resumed


def isolated(hg: Hypergraph) -> Tensor:
    """Whether each vertex is in no hyperedge."""
    return structure_of(hg).members.bincount(minlength=hg.num_v) == 0


def isolated_and_labelled(hg: Hypergraph, labels: Tensor | None) -> int:
    return 0 if labels is None else int((isolated(hg) & (labels >= 0)).sum())


def with_self_loops(hg: Hypergraph, setting: bool | None) -> Hypergraph:
    """None is for a run that began without needing any, and gives them to isolated vertices alone.

    Those are then judged by their own features, and every other vertex's result stays as it was.
    """
    if setting is None and len(alone := isolated(hg).nonzero()):
        (hg := hg.clone()).add_hyperedges(alone.tolist())
    return hg.clone().add_self_loops() if setting else hg


def _scaling_of(data: Dataset, features: Tensor, settings: Settings) -> Scaling | None:
    """By default only a table's numbers are scaled, and only if their rows are not normalised."""
    asked = settings.standardize
    if asked is None:
        asked = bool(data.numeric_columns) and not settings.normalize
    if not asked or data.features is None:
        return None
    x, missing = features.to_dense().numpy(), data.missing_features
    means, deviations = [0.0] * x.shape[1], [1.0] * x.shape[1]
    for c in range(x.shape[1]) if settings.standardize else data.numeric_columns or ():
        values = x[:, c] if missing is None else x[~missing[:, c].numpy(), c]
        # A column of 0 and 1 has a good scale, and standardising would blow up a rare 1.
        if not ((values == 0) | (values == 1)).all():
            # The mean is a float32, so that a gap which is filled with it becomes exactly 0.
            means[c] = float(np.float32(values.mean(dtype=np.float64)))
            if values.min() < values.max():
                deviations[c] = float(values.std(dtype=np.float64))
    return {"means": means, "deviations": deviations}


def filled(x: Tensor, scaling: Scaling | None, missing: Tensor | None) -> Tensor:
    """The features, with its column's mean in place of each missing value."""
    if scaling is None or missing is None:
        return x
    return torch.where(missing, x.new_tensor(scaling["means"]), x)


def standardized(x: Tensor, scaling: Scaling | None, missing: Tensor | None = None) -> Tensor:
    if scaling is None:
        return x
    x = filled(x.to_dense(), scaling, missing)
    return (x - x.new_tensor(scaling["means"])).div_(x.new_tensor(scaling["deviations"]))
