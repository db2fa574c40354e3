"""Everything that can be said about a training job. The command's flags are made from it."""

# ruff: noqa: RUF009 (`_setting` returns a field)

import difflib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from torch import nn

from rhgnn import models
from rhgnn.tasks._hyperedges import METHODS
from rhgnn.training._errors import UsageError, option
from rhgnn.training._run import Run
from rhgnn.training._tasks import TASKS
from rhgnn.training._values import COUNT, RATE, SEED, SHARE, STEP, depths, split_text, switch

# DHCF is a recommender, and reads no features.
MODELS: dict[str, Callable[..., nn.Module]] = {
    name.lower(): getattr(models, name) for name in sorted(models.__all__) if name != "DHCF"
}
# What a run records as its model, if that is the user's own module.
CUSTOM = "custom"


def _setting(default: Any, check: Any, text: str, argument: str = "") -> Any:
    """``check`` converts a value or lists the choices. ``argument`` is the models' name for it."""
    return field(default=default, metadata={"check": check, "text": text, "argument": argument})


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """What defines a run. A checkpoint stores these, and a resumed run keeps its own."""

    task: str = _setting("classification", TASKS, "what to predict")
    model: Any = _setting("hgnn", MODELS, "the kind of layer")
    layers: int = _setting(3, COUNT, "number of layers", "num_layers")
    hidden: int = _setting(128, COUNT, "hidden width")
    heads: int = _setting(1, COUNT, "attention heads", "num_heads")
    mlp_layers: int | list[int] | None = _setting(
        None, depths, "layers of a perceptron (or edhnn's three, as in 0/0/1)", "mlp_layers"
    )
    aggr: str | None = _setting(None, ("sum", "mean"), "how a set is pooled", "aggr")
    restart: float | None = _setting(
        None, SHARE, "the initial features' share of each layer", "alpha"
    )
    classifier_layers: int | None = _setting(
        None, COUNT, "layers of the classifier", "classifier_layers"
    )
    dropout: float = _setting(0.5, RATE, "after each hidden layer", "drop_rate")
    input_dropout: float = _setting(0.0, RATE, "on the features")
    batch_norm: bool = _setting(False, switch, "normalise each hidden layer", "use_bn")
    normalize: bool = _setting(False, switch, "divide feature rows by their L1 norm")
    self_loops: bool | None = _setting(
        None, switch, "a hyperedge for each vertex (default: if labelled vertices are isolated)"
    )
    standardize: bool | None = _setting(
        None, switch, "give columns mean 0 and deviation 1 (default: a table's numeric columns)"
    )
    split: str | None = _setting(None, split_text, "percentages as in 50/25/25, in place of masks")
    negatives: str | None = _setting(None, METHODS, "the kind of set to tell hyperedges from")
    lr: float = _setting(0.01, STEP, "learning rate")
    weight_decay: float | None = _setting(
        None, STEP, "Adam's (default: 5e-4, but 0 without features or batch norm)"
    )
    seed: int = _setting(0, SEED, "for weights, dropout and the split")


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings):
    """The keywords of `rhgnn.train`, which are also the flags of ``rhgnn train``.

    None leaves a choice to the data or to the model's class.

    Attributes:
    """

    label_separator: str | None = _setting(None, str, "between a cell's labels (default: | ; or ,)")
    runs: int | None = _setting(None, COUNT, "train with this many seeds, from the given one")
    workers: int | None = _setting(None, COUNT, "processes that share the runs and torch's threads")
    epochs: int = _setting(200, COUNT, "in all, if resumed")
    patience: int | None = _setting(None, COUNT, "stop after this many epochs without a gain")
    save: Path | None = _setting(None, Path, "keep a checkpoint here, to resume or predict from")
    save_every: int = _setting(10, COUNT, "epochs between saves")
    resume: Path | None = _setting(None, Path, "go on from this checkpoint, or from the saved one")
    overwrite: bool = _setting(False, switch, "let a save replace what it would move aside")
    same_vertices: bool = _setting(False, switch, "resume although vertices seem renamed")
    progress: bool = _setting(True, switch, "show a progress bar")
    device: str = _setting("cpu", str, "cpu, cuda, cuda:1...")
    memory: Any = _setting(
        None, lambda size: size, "stream through at most this much of the device, as in 2GiB"
    )
    grid: str | None = _setting(
        None, str, "under torchrun: auto, or each axis's ranks, as in 2x2x2"
    )
    order: str | None = _setting(
        None, ("partition", "random"), "shard by a partition (default), or by a random permutation"
    )
    machine: Path | None = _setting(None, Path, "constants from `rhgnn plan --calibrate`")
    timeout: int | None = _setting(None, COUNT, "seconds that a rank waits for another (300)")

    def of_run(self) -> dict[str, Any]:
        """A Run's ``settings``."""
        return {name: getattr(self, name) for name in DEFAULTS} | {"model": _name(self.model)}


FIELDS = {each.name: each for each in fields(Settings)}
DEFAULTS = {each.name: each.default for each in fields(RunSettings)}
Settings.__doc__ = (Settings.__doc__ or "").rstrip() + "".join(
    f"\n        {name}: {each.metadata['text']}" for name, each in FIELDS.items()
)
# The settings of a job with one run, which it saves or shards.
ONE_RUN = (
    "save", "save_every", "resume", "overwrite", "same_vertices", "grid", "order", "machine",
    "timeout",
)  # fmt: skip
# The defaults that differ for a task, and then for a model.
_DEEP_LAYER = {"layers": 1, "lr": 0.001}
OWN_DEFAULTS: dict[str, dict[str, Any]] = {
    "hyperedge": {
        "layers": 1, "hidden": 64, "input_dropout": 0.5, "weight_decay": 0.0, "self_loops": True,
        "split": "60/20/20", "negatives": "degree",
    },
    "alldeepsets": _DEEP_LAYER,
    "allsettransformer": _DEEP_LAYER,
    "edhnn": _DEEP_LAYER,
}  # fmt: skip


def _name(model: Any) -> str:
    return model if isinstance(model, str) else CUSTOM


def takers(name: str) -> list[str]:
    """The models whose classes have a setting as an argument."""
    argument = FIELDS[name].metadata["argument"]
    return [k for k, v in MODELS.items() if argument in inspect.signature(v).parameters]


def is_taken(name: str, model: Any) -> bool:
    return not FIELDS[name].metadata["argument"] or _name(model) in takers(name)


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were given, each in the one form that a checkpoint compares."""
    values = dict[str, Any]()
    for name, value in given.items():
        if name not in FIELDS:
            advice = [f"Did you mean {near}?" for near in difflib.get_close_matches(name, FIELDS)]
            advice.append("They are listed in help(rhgnn.training.Settings).")
            raise TypeError(f"there is no setting {name!r}. {advice[0]}")
        if name == "resume" and isinstance(value, bool):
            if value and given.get("save") is None:
                cause = f"needs the path of a checkpoint, or {option('save')}"
                raise UsageError(f"{option(name)} {cause}")
            value = given["save"] if value else None
        if value is None:
            continue
        try:
            if callable(check := FIELDS[name].metadata["check"]):
                value = check(value)
            elif isinstance(value, str) and value.lower() in check:
                value = value.lower()
            elif name != "model" or not callable(value):
                raise ValueError(f"expected one of {', '.join(check)}, got {value!r}")
        except (TypeError, ValueError) as error:
            raise UsageError(f"{name}: {error}") from None
        values[name] = value
    return values


def settled(given: Mapping[str, Any], resumed: Run | None = None) -> Settings:
    """Fills in what some ``checked`` settings leave out, and refuses those that conflict."""
    if resumed is None:
        task, model = (OWN_DEFAULTS.get(_name(given.get(k)), {}) for k in ("task", "model"))
        settings = Settings(**{**task, **model, **given})
    else:
        settings = Settings(**{**resumed.settings, **given})
        for name, value in settings.of_run().items():
            if value != (old := resumed.settings[name]):
                raise UsageError(
                    f"{option(name)} is {value}, but {settings.resume} was trained "
                    f"{'without it' if old is None else f'with {old}'}. Leave it out to resume."
                )
    for name, owner in (("negatives", "hyperedge"), ("label_separator", "multilabel")):
        if getattr(settings, name) is not None and settings.task != owner:
            cause = f"applies to {option('task', owner)}, not to {settings.task}"
            raise UsageError(f"{option(name)} {cause}")
    for name, value in given.items():
        if not is_taken(name, settings.model) and value != DEFAULTS[name]:
            cause = f"applies to {', '.join(takers(name))}, not to {_name(settings.model)}"
            raise UsageError(f"{option(name)} {cause}")
    if (settings.runs or 1) > 1 and (settings.save or settings.resume):
        raise UsageError(
            f"{option('save')} and {option('resume')} keep one run: give its {option('seed')} in "
            f"place of {option('runs')}"
        )
    if settings.memory is not None and settings.input_dropout and settings.task != "hyperedge":
        cause = f"copies all the features, and does not work with {option('memory')}"
        raise UsageError(f"{option('input_dropout')} {cause}")
    return settings
