"""The models that a name stands for, and a user's own."""

import contextlib
import copy
import inspect
import random
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rhgnn import Hypergraph, accelerate, models
from rhgnn._core.sharded import Sharded
from rhgnn.tasks import HyperedgeScorer
from rhgnn.training._errors import UsageError, option
from rhgnn.training._run import Run
from rhgnn.training._settings import CUSTOM, FIELDS, MODELS, is_taken

# The parameters that users' functions have made for one of several runs, by their ids.
_used = weakref.WeakValueDictionary[int, nn.Parameter]()


class HyperedgeNetwork(nn.Module):
    """Embeds the vertices, and scores sets of them."""

    def __init__(self, encoder: nn.Module, channels: int) -> None:
        super().__init__()
        self.encoder, self.scorer, self._channels = encoder, HyperedgeScorer(channels), channels

    def forward(self, X: Tensor, hg: Hypergraph, *candidates: Hypergraph) -> list[Tensor]:
        embeddings = check_width(self.encoder(X, hg), hg.num_v, self._channels)
        return [self.scorer(embeddings, sets) for sets in candidates]


class ByIndex(nn.Module):
    """Gives a module that was written for PyG its (2, incidences) index."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, X: Tensor, hg: Hypergraph) -> Tensor:
        return self.module(X, index_of(hg))


def index_of(hg: Hypergraph) -> Tensor:
    index = torch.stack([hg.v2e_src, hg.v2e_dst])
    if isinstance(index, Sharded):
        index.hypergraph = hg
    return index


def encoder_of(network: nn.Module) -> nn.Module:
    """The model that was named or given, without what training has put around it."""
    network = network.encoder if isinstance(network, HyperedgeNetwork) else network
    return network.module if isinstance(network, ByIndex) else network


def check_width(rows: Any, num_v: int, width: int) -> Tensor:
    if not isinstance(rows, Tensor) or rows.shape != (num_v, width):
        found = tuple(rows.shape) if isinstance(rows, Tensor) else f"a {type(rows).__name__}"
        raise ValueError(
            f"the model must return a ({num_v}, {width}) tensor, not {found}: a row for each "
            "vertex, with a column for each class or label, one for a number, or `hidden` columns "
            "to predict hyperedges from"
        )
    return rows


@contextlib.contextmanager
def other_generators(run: Run) -> Iterator[None]:
    """Seeds Python and NumPy for a user's module, by the run and its epoch, and restores them."""
    if run.settings["model"] != CUSTOM:
        yield
        return
    states = random.getstate(), np.random.get_state()
    random.seed(f"{run.settings['seed']} {len(run.losses)}")
    np.random.seed(random.getrandbits(32))
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def build_network(run: Run, model: Any = None, copies: bool = False) -> nn.Module:
    """Seeds torch, and returns the network as the run starts with it.

    ``model`` is a user's own module or function. With ``copies``, such a module is left as it is.
    """
    settings, embeds = run.settings, run.settings["task"] == "hyperedge"
    name, hidden = settings["model"], settings["hidden"]
    widths = run.in_channels, hidden, hidden if embeds else len(run.class_names)
    torch.manual_seed(settings["seed"])
    if name == CUSTOM:
        with other_generators(run.with_seed(settings["seed"])):
            network = _own(model, widths, copies)
    else:
        arguments = {
            FIELDS[key].metadata["argument"]: value
            for key, value in settings.items()
            if FIELDS[key].metadata["argument"] and value is not None and is_taken(key, name)
        }
        try:
            network = MODELS[name](*widths, **arguments)
        except ValueError as error:
            raise UsageError(f"{option('model', name)}: {error}") from error
    return HyperedgeNetwork(network, hidden) if embeds else network


def _own(model: Any, widths: tuple[int, int, int], copies: bool) -> nn.Module:
    if not callable(model):
        raise UsageError(
            "this run trained a module of your own, whose code is not in the file. In Python, "
            "pass the module, or the function that makes it, as model=."
        )
    if isinstance(model, nn.Module):
        module = _copy_of(model) if copies else model
    else:
        choices = {0: (), 2: widths[::2], 3: widths}
        if (needed := len(_required(model))) not in choices:
            raise TypeError(
                "a function that makes a model takes (), (in_channels, out_channels) or "
                f"(in_channels, hidden, out_channels), not ({', '.join(_required(model))})"
            )
        if not isinstance(module := model(*choices[needed]), nn.Module):
            raise TypeError(f"the function must return an nn.Module, not {type(module).__name__}")
        learned = {id(p): p for p in module.parameters() if p.requires_grad and copies}
        if any(key in _used for key in learned):
            raise UsageError(
                "the function returned parameters that an earlier run has trained, perhaps on this "
                "run's test vertices. Make new layers in each call, or pass the module itself."
            )
        _used.update(learned)
    names = list(inspect.signature(module.forward).parameters)
    accelerate(module)
    return ByIndex(module) if len(names) > 1 and "index" in names[1] else module


def _copy_of(module: nn.Module) -> nn.Module:
    advice = "Each run needs a module of its own, so pass a function that makes one."
    try:
        twin = copy.deepcopy(module)
    except Exception as error:  # A user's own module may raise anything.
        raise UsageError(f"the module cannot be copied. {advice} ({error})") from error
    # Functions are not copied, so the twin's would go on calling the original's layers.
    originals = {id(part) for part in (*module.modules(), *module.parameters())}
    for name, value in (item for part in twin.modules() for item in vars(part).items()):
        held = value.values() if isinstance(value, dict) else value
        for each in held if isinstance(value, dict | list | tuple) else [value]:
            cells = inspect.isfunction(each) and each.__closure__
            if any(id(cell.cell_contents) in originals for cell in cells or ()):
                raise UsageError(f"a copy's {name} would still use the original module. {advice}")
    return twin


def _required(function: Callable[..., Any]) -> list[str]:
    given = inspect.signature(function).parameters.values()
    return [p.name for p in given if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]


@torch.no_grad()
def draw_links(
    network: nn.Module, features: Tensor, hg: Hypergraph, run: Run
) -> Callable[[], None]:
    """HyperGCN keeps a random graph. Drawn right after seeding, it is the same in every command.

    Returns a function that gives the model this graph again, after it has seen other hyperedges.
    """
    encoder = encoder_of(network)
    if not isinstance(encoder, models.HyperGCN):
        return lambda: None
    if run.settings["model"] == CUSTOM:  # It may have been made long before, and have run.
        torch.manual_seed(run.settings["seed"])
        encoder.cached_g = None
    encoder.eval()(features, hg)
    return partial(setattr, encoder, "cached_g", encoder.cached_g)


def ignores_isolated(settings: dict[str, Any]) -> bool:
    """Whether the model's output is the same for all vertices that are in no hyperedge."""
    if settings["model"] in ("unigcnii", "edhnn"):
        return bool(settings["restart"] == 0)
    return settings["model"] not in ("unisage", "unigin", "hypergcn", "mlp", CUSTOM)


class _Skipped(nn.Module):
    def forward(self, X: Tensor, hg: object = None) -> Tensor:
        return X


def without_last_layer(network: Any, run: Run) -> nn.Module:
    """Changes the network to return what its last layer, its classifier or its scorer read."""
    if isinstance(network, HyperedgeNetwork):
        return network.encoder
    if run.settings["model"] == CUSTOM:
        raise UsageError("only you know your module's embeddings: compute them with its own layers")
    if hasattr(network, "classify"):
        network.classify = _Skipped()
    elif run.settings["layers"] == 1:
        raise UsageError("a model of one layer has no embeddings")
    elif isinstance(network, models.UniGAT):
        network.add_module("out_layer", _Skipped())
    elif isinstance(network, models.HGCN):
        network.layers[-1] = _Skipped()
    else:
        del network.layers[-1]
    return network
