"""A data set as a job poses it, for all of its seeds: features, targets and a split."""

from functools import cached_property

import numpy as np
from torch import Tensor, nn

from rhgnn import Dataset
from rhgnn._data.features import without_labels
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn._native import cuda_graphs
from rhgnn.training._checkpoint import Checkpoint
from rhgnn.training._errors import option, warn
from rhgnn.training._features import features_of
from rhgnn.training._graphed import GraphedLearner
from rhgnn.training._learner import Learner, VertexLearner
from rhgnn.training._networks import draw_links, ignores_isolated
from rhgnn.training._placement import place
from rhgnn.training._preparation import (
    isolated_and_labelled,
    run_for,
    standardized,
    with_self_loops,
)
from rhgnn.training._roster import Roster, carried_over, roster_of
from rhgnn.training._run import Run
from rhgnn.training._settings import CUSTOM, Settings
from rhgnn.training._source import JOINS, Source
from rhgnn.training._split import split_of
from rhgnn.training._tasks import TASKS, warn_about_labels


def labels_of(data: Dataset, source: Source) -> Tensor:
    if data.labels is None:
        advice = f". Name a table of them with {option('labels')}." if source.path else ""
        raise ValueError(f"{source.name}: has no 'labels'{advice}")
    return data.labels


class Problem:
    """A task on vertices. ``hg`` is the data's hypergraph with any self-loops."""

    def __init__(self, source: Source, settings: Settings, saved: Checkpoint | None = None) -> None:
        data = source.read_for(settings)
        if source.keywords.keys().isdisjoint(JOINS) and not source.keywords.get("keep_leaks"):
            data = without_labels(data, source.name)  # With those files, `read` has seen to it.
        self.data, self._settings, self._saved = data, settings, saved
        self._name, known = source.name_of("labels"), labels_of(data, source) >= 0
        if not known.any():
            cause = "'labels' gives no vertex a class (negative means unknown)"
            raise ValueError(f"{self._name}: {cause}")
        task, decimal = TASKS[settings.task], source.keywords.get("decimal", ".")
        try:
            self.targets, names = task.targets_of(data, settings.label_separator, decimal)
        except ValueError as error:
            raise ValueError(f"{self._name}: {error}. See {option(task.keyword)}.") from error
        # These are classes from 0 without gaps, or in other tasks 0. An unknown label is -1.
        self.labels = known.long() - 1 if self.targets.is_floating_point() else self.targets
        self.features = features_of(data, settings.normalize)
        self.run = run_for(
            data, self.features, names, settings, source, saved.run if saved else None
        )
        loops = self.run.settings["self_loops"]
        if loops is None and not isolated_and_labelled(data.hypergraph, data.labels):
            loops = False
        if loops not in source.hypergraphs:
            source.hypergraphs[loops] = with_self_loops(data.hypergraph, loops)
        self.hg = source.hypergraphs[loops]

    @cached_property
    def standardized(self) -> Tensor:
        return standardized(self.features, self.run.scaling, self.data.missing_features)

    def split(self, seed: int, is_stored: bool) -> tuple[np.ndarray, Roster | None]:
        """Each vertex's part. A roster hashes every row, so only a split that is stored has one."""
        data, settings, labels = self.data, self._settings, self.labels.numpy()
        parts = split_of(data, labels, settings.split, seed, self._name)
        if not is_stored:
            return parts, None
        features = None if self.run.identity else self.features
        roster = roster_of(data.vertex_names, features, labels, parts, self.targets)
        if self._saved and self._saved.roster:
            declared = bool(data.masks) and settings.split is None
            roster = carried_over(self._saved.roster, roster, declared, settings.same_vertices)
        return roster.split(labels), roster

    def learner(self, run: Run, network: nn.Module) -> Learner:
        """All the runs have one hypergraph, and so one plan."""
        parts, roster = self.split(run.settings["seed"], bool(self._saved or self._settings.save))
        hg = self.hg.clone() if run.settings["model"] == CUSTOM else self.hg  # which it may edit
        network, features = place(network, self.standardized, self._settings, hg)
        if self._settings.memory is None:
            # A first step would take the plain plan, and so round unlike that of a later run.
            structure_of(hg).graph().differentiated = True
        draw_links(network, features, hg, run)
        if run.settings["seed"] == self._settings.seed:
            self.warn_about_data()
        is_graphed = run.settings["model"] != CUSTOM and cuda_graphs.is_available(features.device)
        kind = GraphedLearner if is_graphed else VertexLearner
        return kind(network, hg, run, roster, features, self.targets, parts)

    def warn_about_data(self) -> None:
        """Warns of what would make a result worse than it need be."""
        settings, labelled = self.run.settings, int((self.labels >= 0).sum())
        if settings["task"] == "classification":
            warn_about_labels(self.run.class_names, labelled)
        if (isolated := isolated_and_labelled(self.hg, self.labels)) and ignores_isolated(settings):
            warn(
                f"{isolated:,} of the {labelled:,} labelled vertices ({isolated / labelled:.0%}) "
                f"are in no hyperedge, and {settings['model']} gives them all the same output. "
                f"A run with {option('self_loops', True)} uses their own features."
            )
