"""What a training run is, apart from its tensors."""

import json
import statistics
from dataclasses import asdict, dataclass, field, replace
from typing import Any

# What a checkpoint calls these fields of a Run, whatever the task measures.
_STORED = {
    "val_scores": "val_accuracies",
    "val_score": "val_accuracy",
    "test_score": "test_accuracy",
}

# The "means" and the "deviations" of the feature columns: 0 and 1 for a column that is left alone.
Scaling = dict[str, list[float]]


@dataclass
class Run:
    """The settings, what the model reads and predicts, and the history, which counts from 1."""

    settings: dict[str, Any]
    in_channels: int
    class_names: list[str]  # of the output's columns
    # The name of each input column. If the features are the identity, those are the vertices.
    columns: list[str] | None = None
    identity: bool = False
    losses: list[float] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)
    val_scores: list[float] = field(default_factory=list)
    best_epoch: int = 0
    val_score: float | None = None
    test_score: float | None = None
    # The task's other measures of the best epoch, and the score of the "baseline".
    test_details: dict[str, float] = field(default_factory=dict)
    # Whether the run went on from a checkpoint without a split, on one that was not its own.
    split_is_lost: bool = False
    # In regression, the target is offset + scale × the model's output.
    offset: float = 0.0
    scale: float = 1.0
    # In hyperedge prediction, a hash of the hypergraph, which with the seed decides the split.
    digest: str | None = None
    scaling: Scaling | None = None
    # How many vertices or hyperedges are in each part of the split.
    sizes: dict[str, int] = field(default_factory=dict)
    # The keywords of `rhgnn.read` that decide what the model is given. Later commands repeat them.
    reading: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps({_STORED.get(name, name): value for name, value in asdict(self).items()})

    @staticmethod
    def from_json(text: str) -> "Run":
        stored = json.loads(text)
        scores = {name: stored.pop(key) for name, key in _STORED.items()}
        return Run(**stored, **scores)

    def with_seed(self, seed: int) -> "Run":
        """A copy of a run that has not begun."""
        settings = self.settings | {"seed": seed}
        return replace(self, settings=settings, losses=[], step_seconds=[], val_scores=[])

    @property
    def epoch_ms(self) -> float:
        """The median time of a training step, without evaluation."""
        return 1000 * statistics.median(self.step_seconds)
