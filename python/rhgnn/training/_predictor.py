"""A trained model, with what its training did to the data."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rhgnn import Dataset, Hypergraph
from rhgnn._atomic import FilePath
from rhgnn._data import FileError
from rhgnn.training import _checkpoint, _onnx
from rhgnn.training._errors import UsageError
from rhgnn.training._features import normalized
from rhgnn.training._learner import own_generator
from rhgnn.training._matching import matched_features
from rhgnn.training._networks import build_network, draw_links, encoder_of, without_last_layer
from rhgnn.training._outputs import check_output
from rhgnn.training._placement import place
from rhgnn.training._preparation import standardized, with_self_loops
from rhgnn.training._problem import labels_of
from rhgnn.training._run import Run
from rhgnn.training._settings import CUSTOM, Settings, checked
from rhgnn.training._source import JOINS, READING, Source
from rhgnn.training._tables import Table
from rhgnn.training._tasks import task_of
from rhgnn.training._values import COUNT

_HOW = ("device", "memory", "same_vertices", "label_separator")


class Predictor:
    """A trained model, which prepares any data as its training did. `rhgnn.load` returns one.

    Each method takes data as `rhgnn.train` does, which need not be what was trained on. Feature
    columns are matched by name, and so are the vertices of a model that had no features. The
    keywords are ``device``, ``memory``, ``same_vertices``, ``label_separator`` and, with a path,
    those of `rhgnn.read`.

    Attributes:
        model: The torch module, with the best epoch's weights. Unlike the methods here, a direct
            call of it adds no self-loops and scales no features.
        task: What it predicts.
        outputs: The name of each of the module's output columns, such as the classes.
    """

    def __init__(self, run: Run, network: nn.Module) -> None:
        self._run, self._network, self._task = run, network, task_of(run)
        self.model, self.task = encoder_of(network), run.settings["task"]
        self.outputs = run.class_names

    def predict(self, data: Any, top: int = 1, **keywords: Any) -> Table:
        """The table of ``rhgnn predict``: each vertex's name, and its class, labels or value.

        ``top`` adds columns for the next likeliest classes or labels.
        """
        if self.task == "hyperedge":
            raise UsageError("a model of hyperedges predicts with score(data, candidates)")
        opened = self._open(data, keywords)
        columns = self._task.columns(self._outputs(*opened), COUNT(top))
        if all(name.isdecimal() and str(int(name)) == name for name in self._run.class_names):
            columns |= {k: list(map(int, v)) for k, v in columns.items() if k.startswith("class")}
        return Table({"vertex": opened[0].vertex_names, **columns})

    def embed(self, data: Any, **keywords: Any) -> Tensor:
        """What the last layer reads, with a row for each vertex."""
        return self._outputs(*self._open(data, keywords), embeds=True)

    def score(self, data: Any, candidates: Any = None, **keywords: Any) -> Any:
        """Scores a model of vertices against the data's labels, or scores possible hyperedges.

        For vertices, it returns the task's main measure on ``candidates``, a mask or ids. The
        default is the data's test mask or, without one, every labelled vertex. Neither need be
        what the training tested on.

        For hyperedges, it returns a tensor with the probability of each of the ``candidates``, a
        list of lists of the data's vertex names, or a hypergraph.
        """
        if self.task != "hyperedge":
            return self._measure(*self._open(data, keywords, labelled=True), candidates)
        if candidates is None:
            raise UsageError("a model of hyperedges needs candidates, such as [[0, 1], [1, 2, 3]]")
        data, source, how = self._open(data, keywords)
        if not hasattr(candidates, "num_v"):
            place = {str(name): v for v, name in enumerate(data.vertex_names)}
            sets = [s.tolist() if isinstance(s, Tensor) else s for s in candidates]
            if any(isinstance(s, str) or not np.iterable(s) for s in sets):
                raise ValueError("each candidate must be a list of vertices, as in [[0, 1]]")
            try:
                members = [{place[str(name)] for name in names} for names in sets]
            except KeyError as error:
                raise ValueError(
                    f"a candidate has the vertex {error}, which the data lacks"
                ) from None
            for i in (i for i, each in enumerate(members) if len(each) < 2):
                raise ValueError(f"candidates[{i}] has fewer than two vertices")
            candidates = Hypergraph(len(data.vertex_names), list(map(list, members)), merge=False)
        return self._outputs(data, source, how, candidates).double().sigmoid()

    def export(self, path: FilePath, data: Any = None, **keywords: Any) -> None:
        """Writes the weights and the preparation of data, but no labels, split or optimiser.

        A path that ends in ``.onnx`` gets standard ops, and needs the ``data`` whose hypergraph it
        will hold. Its input, ``features``, is dense and unscaled, with NaN for a missing value. Its
        ``output`` has each vertex's probabilities or value or, for hyperedges, its embedding.
        """
        target = Path(path)
        check_output("the file", target, [], saves=_checkpoint.is_exported(target))
        if (target.suffix.lower() == ".onnx") != (data is not None):
            raise UsageError(
                "an .onnx file needs data=, for its hypergraph, and no other file does"
            )
        if data is None:
            return _checkpoint.export(target, self._run, self._network.state_dict())
        if self._run.identity:
            raise UsageError("a model without features has no input for ONNX: keep its predictions")
        opened = self._open(data, keywords)
        with self._running(*opened, embeds=self.task == "hyperedge") as (network, features, hg):
            _onnx.write(target, network, features, hg, self._run, self._task.values)

    def _measure(self, data: Dataset, source: Source, how: Any, chosen: Any) -> float:
        is_scored = labels_of(data, source) >= 0
        if (chosen := data.masks.get("test") if chosen is None else chosen) is not None:
            is_scored &= _mask_of(chosen, len(is_scored))
        if not is_scored.any():
            raise ValueError("none of the vertices to score has a label")
        decimal = source.keywords.get("decimal", ".")
        targets, names = self._task.targets_of(data, how.get("label_separator"), decimal)
        # A class or a label that the model has no output for is one that it never predicts.
        place = {name: i for i, name in enumerate(dict.fromkeys([*self.outputs, *names]))}
        rows = self._outputs(data, source, how)[is_scored]
        rows = nn.functional.pad(rows, (0, len(place) - rows.shape[1]), value=-torch.inf)
        targets, columns = targets[is_scored], torch.tensor([place[name] for name in names])
        if targets.dim() == 2:
            targets = torch.zeros(rows.shape).index_copy_(1, columns, targets)
        return self._task.score(rows, targets if targets.is_floating_point() else columns[targets])

    def _open(
        self, data: Any, keywords: Mapping[str, Any], labelled: bool = False
    ) -> tuple[Dataset, Source, Any]:
        for name in keywords.keys() - {*_HOW, *JOINS, *READING}:
            raise TypeError(f"{name!r} is neither {', '.join(_HOW)} nor a keyword of rhgnn.read")
        source, how = Source(data, keywords), {name: keywords.get(name) for name in _HOW}
        return self._read(source, labelled, how["memory"]), source, how

    def _read(self, source: Source, labelled: bool, memory: Any) -> Dataset:
        source.follow(self._run)
        return source.read(self.task, labelled, mmap=memory is not None)

    def _outputs(
        self, data: Dataset, source: Source, how: Mapping[str, Any], sets: Hypergraph | None = None,
        embeds: bool = False,
    ) -> Tensor:  # fmt: skip
        """The rows of the vertices, or the logits of some sets."""
        with self._running(data, source, how, embeds) as (network, features, hg):
            found = (
                network(features, hg) if sets is None else network(features, hg, sets)[0]
            ).cpu()
        for i in (~found.isfinite()).nonzero()[:1, 0].tolist():
            item = f"vertex {data.vertex_names[i]}" if sets is None else f"candidate {i + 1}"
            raise ValueError(f"the result for {item} is not a finite number")
        return found

    @contextlib.contextmanager
    def _running(
        self, data: Dataset, source: Source, how: Mapping[str, Any], embeds: bool
    ) -> Iterator[tuple[nn.Module, Tensor, Hypergraph]]:
        """The network, and the features and the hypergraph as it reads them."""
        run, is_custom = self._run, self._run.settings["model"] == CUSTOM
        given = {"device": str(next(self._network.parameters()).device), **checked(how)}
        settings = Settings(model=self.model if is_custom else run.settings["model"], **given)
        hg = with_self_loops(data.hypergraph, run.settings["self_loops"])
        features, missing = matched_features(data, run, source, settings.same_vertices)
        features = normalized(features) if run.settings["normalize"] else features
        features = standardized(features, run.scaling, missing)
        with own_generator(), torch.no_grad():
            # A new network draws what the run's first drew, and may lose its last layer.
            network = self._network if is_custom else build_network(run)
            network.load_state_dict(self._network.state_dict())
            network = without_last_layer(network, run) if embeds else network
            network, features = place(network, features, settings, hg)
            draw_links(network, features, hg, run)
            yield network.eval(), features, hg

    def __repr__(self) -> str:
        return f"Predictor({self._run.settings['model']}, {self.task})"


def _mask_of(chosen: Any, num_v: int) -> Tensor:
    given = np.array(chosen.tolist() if isinstance(chosen, Tensor) else [*chosen])
    if given.shape == (num_v,) and np.isin(given, (0, 1)).all():
        return torch.from_numpy(given != 0)
    if given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= num_v:
        raise ValueError(f"candidates must be a mask of the {num_v:,} vertices, or ids from 0")
    return torch.from_numpy(np.isin(np.arange(num_v), given))


def load(path: FilePath, model: Any = None) -> Predictor:
    """Opens an exported model or a checkpoint, without running code from it.

    Args:
        path: From `Predictor.export`, or saved by `rhgnn.train`.
        model: Your own module, or the function that makes it, if that is what was trained.

    Example:
        >>> rhgnn.load("model.rhgnn").predict(data)["class"]
    """
    run, last, best, *_ = _checkpoint.read(Path(path), resumes=False)
    if model is not None and run.settings["model"] != CUSTOM:
        raise UsageError(f"{path} holds rhgnn's {run.settings['model']}: leave model= out")
    with own_generator():
        network = build_network(run, model)
    try:
        network.load_state_dict(best or last)
    except (RuntimeError, TypeError) as error:
        cause = " ".join(str(error).split())
        raise FileError(path, f"has the weights of another model. {cause}") from None
    return Predictor(run, network.eval())
