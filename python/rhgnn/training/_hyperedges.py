"""The task of predicting hyperedges."""

import hashlib
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from rhgnn import Hypergraph, tasks
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn.tasks._hyperedges import degree_scores, draw_negatives, predictable
from rhgnn.training._checkpoint import Checkpoint
from rhgnn.training._errors import UsageError, option
from rhgnn.training._features import dropped, features_of
from rhgnn.training._learner import Learner
from rhgnn.training._networks import draw_links
from rhgnn.training._placement import place
from rhgnn.training._preparation import run_for, standardized, with_self_loops
from rhgnn.training._roster import keys_of
from rhgnn.training._run import Run
from rhgnn.training._settings import Settings
from rhgnn.training._source import Source
from rhgnn.training._values import shares_of

# A step passes messages along the first share of the training hyperedges, and predicts the last.
# Were it to predict those that it passes messages along, it would only learn to recognise them.
_STEP_SHARES = (75, 0, 25)


class HyperedgeLearner(Learner):
    """Learns to predict hyperedges. It is given the held-out ones only as candidates to score."""

    def __init__(self, hg: Hypergraph, file: str, run: Run, network: Any, x: Tensor) -> None:
        shares = run.settings["split"]
        split = tasks.split_hyperedges(hg, shares_of(shares), seed=run.settings["seed"])
        if not tasks.split_hyperedges(split.train, _STEP_SHARES, seed=0).test.num_e:
            raise ValueError(
                f"{file}: has too few different hyperedges of two or more vertices to train on, "
                f"with {option('split', shares)}"
            )
        sizes = {k: int(predictable(structure_of(v)).sum()) for k, v in split._asdict().items()}
        super().__init__(network, hg, run, None, sizes)
        self._features, self._train, self._settings = x, split.train, run.settings
        # The positives and negatives of validation, and then those of the test.
        self._held_out = list[Hypergraph]()
        for seed, part in enumerate(split[1:], 2 * run.settings["seed"]):
            negatives = tasks.negative_hyperedges(
                hg, part, run.settings["negatives"], seed=seed, seen=split.train
            )
            self._held_out += part, negatives
        self._all_seen = with_self_loops(split.train, bool(run.settings["self_loops"]))
        self._restore_links = draw_links(network, x, self._all_seen, run)
        self._rng = torch.get_rng_state()

    def _loss(self) -> Tensor:
        seen, _, hidden = tasks.split_hyperedges(self._train, _STEP_SHARES)
        negatives, _ = draw_negatives(self._train, hidden, self._settings["negatives"], None, seen)
        features = dropped(self._features, self._settings["input_dropout"])
        seen = with_self_loops(seen, bool(self._settings["self_loops"]))
        real, fake = self.network.train()(features, seen, hidden, negatives)
        return nn.functional.softplus(torch.cat([-real, fake])).mean()

    @torch.no_grad()
    def evaluate(self) -> tuple[float | None, float | None]:
        self._restore_links()
        scores = self.network.eval()(self._features, self._all_seen, *self._held_out)
        if any(part.isnan().any() for part in scores):
            raise ValueError(
                f"the scores became nan: lower {option('lr')}, or add {option('standardize', True)}"
            )
        self._tested = scores[2:]
        first, second = (tasks.auc(*s) if len(s[0]) else None for s in (scores[:2], scores[2:]))
        return first, second

    def details(self) -> dict[str, float]:
        return {
            "average_precision": tasks.average_precision(*self._tested),
            "baseline": self._baseline,
        }

    @cached_property
    def _baseline(self) -> float:
        """Low degrees may give hyperedges away just as high ones may."""
        auc = tasks.auc(*(degree_scores(self._train, sets) for sets in self._held_out[2:]))
        return max(auc, 1 - auc)


class HyperedgeProblem:
    """What ``Problem`` is for the tasks on vertices."""

    def __init__(self, source: Source, settings: Settings, saved: Checkpoint | None) -> None:
        for name, value in (("memory", settings.memory), ("labels", source.keywords.get("labels"))):
            if value is not None:
                raise UsageError(f"{option(name)} does not work with {option('task', 'hyperedge')}")
        data = source.read(settings.task)
        digest = _digest(data)
        if saved and saved.run.digest != digest:
            raise ValueError(
                "cannot resume: the vertices or the hyperedges are not the checkpoint's, so "
                "trained hyperedges might be tested. Restore them, or start a new run."
            )
        features = features_of(data, settings.normalize)
        self.run = run_for(data, features, [], settings, source, saved.run if saved else None)
        self.run.digest = digest
        self.standardized = standardized(features, self.run.scaling, data.missing_features)
        self._hg, self._name, self._settings = data.hypergraph, source.name, settings

    def learner(self, run: Run, network: nn.Module) -> Learner:
        placed = place(network, self.standardized, self._settings, self._hg)
        return HyperedgeLearner(self._hg, self._name, run, *placed)


def _digest(data: Any) -> str:
    """A hash of the vertices' names, and of the hyperedges in their order."""
    digest = hashlib.blake2b(keys_of(data.vertex_names).tobytes(), digest_size=16)
    for array in structure_of(data.hypergraph).arrays()[:2]:
        digest.update(array.tobytes())
    return digest.hexdigest()
