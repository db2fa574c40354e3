from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .._core.aggregate import inverse
from .._core.checks import check_features
from .._core.epilogue import Epilogue
from .._core.precision import narrowed, widened
from .._core.projection import project
from .._hypergraph.hypergraph import Hypergraph, structure_of
from .._ops.reduce import spread, totals
from .._sparse import Incidences
from ._conv import Layer, initial_features
from ._perceptron import Perceptron
from ._sets import checked_aggr, pool, sizes


def _depths(mlp_layers: int | Sequence[int]) -> tuple[int, int, int]:
    """The linear layers of encode, message and update."""
    if isinstance(mlp_layers, Sequence):
        depths = tuple(mlp_layers)
    else:
        depths = mlp_layers, 2 if mlp_layers else 0, mlp_layers
    if len(depths) != 3 or depths[1] not in (0, 1, 2) or min(depths) < 0:
        raise ValueError(
            "mlp_layers must be a number of layers, or three of them of which the second is at "
            f"most 2, not {mlp_layers!r}"
        )
    return depths[0], depths[1], depths[2]


class EDHNNConv(Layer):
    """The layer of Equivariant Hypergraph Diffusion Neural Operators (Wang et al., ICLR 2023).

    A hyperedge e gathers y[e] = Σ encode(X[u]) over its members. It sends each member v a message
    of its own, C ReLU(A X[v] + B y[e] + b). With m[v] the sum of those and d[v] their number, the
    result is ReLU(update(X[v], m[v], X0[v], log(1 + d[v]))). encode and update are perceptrons.
    Hyperedge weights play no part. The messages take incidences × channels of memory.

    With ``alpha`` the result is ReLU(update((1 - alpha) m[v] + alpha X0[v])), and ``use_norm`` also
    normalises what encode and update read. The authors' published results come from this form.

    Example:
        >>> x = torch.rand(hg.num_v, 16)
        >>> rhgnn.nn.EDHNNConv(16)(x, hg, X0=x)

    Args:
        channels: The width of the input and of the output.
        mlp_layers: The linear layers in encode and in update, or three numbers: those in encode,
            in a message and in update. A perceptron of 0 layers is the identity. A message of 1
            layer is A X[v] + B y[e] + b, and one of 0 is y[e]; neither takes memory for each
            incidence. A single 0 means (0, 0, 0).
        aggr: ``"sum"``, as in the paper, or ``"mean"``, as in its experiments.
        use_norm: Whether layer norm follows each ReLU inside a perceptron.
        use_bn: Whether batch norm follows the last activation.
        drop_rate: The dropout inside the perceptrons, and at the end of the layer.
        is_last: ``True`` leaves out the last activation and all that follows it.
        alpha: The restart weight. An update of 0 layers needs one, and there it defaults to 0.5.

    Shapes:
        X, X0 and the result are (vertices, channels). X0 defaults to X.
    """

    # For pickled layers that lack these attributes.
    alpha: float | None = None
    message_layers = 2

    def __init__(
        self,
        channels: int,
        mlp_layers: int | Sequence[int] = 2,
        aggr: str = "sum",
        use_norm: bool = True,
        use_bn: bool = False,
        drop_rate: float = 0.5,
        is_last: bool = False,
        *,
        alpha: float | None = None,
    ) -> None:
        super().__init__(channels, use_bn, drop_rate, is_last)
        self.aggr = checked_aggr(aggr)
        encode_layers, self.message_layers, update_layers = _depths(mlp_layers)
        if alpha is not None and not 0 <= alpha <= 1:
            raise ValueError(f"alpha must be between 0 and 1, not {alpha}")
        self.alpha = 0.5 if alpha is None and update_layers == 0 else alpha

        def perceptron(width: int, layers: int) -> nn.Module:
            if layers == 0:
                return nn.Identity()
            mlp = Perceptron(width, channels, channels, layers, use_norm, drop_rate)
            normalises_input = use_norm and self.alpha is not None
            return nn.Sequential(nn.LayerNorm(width), mlp) if normalises_input else mlp

        self.encode = perceptron(channels, encode_layers)
        if self.message_layers > 0:
            self.message_vertex = nn.Linear(channels, channels)
            self.message_edge = nn.Linear(channels, channels, bias=False)
        if self.message_layers == 2:
            self.message_out = nn.Linear(channels, channels, bias=False)
        width = 3 * channels + 1 if self.alpha is None else channels
        self.update = perceptron(width, update_layers)

    def forward(self, X: Tensor, hg: Hypergraph, X0: Tensor | None = None) -> Tensor:
        structure = structure_of(hg, "EDHNNConv")
        check_features(X, structure.num_v, "vertices")
        X, X0 = initial_features(X, None), initial_features(X, X0)
        y = pool(structure, self.encode(X), True, self.aggr)
        degrees = sizes(structure, False, widened(X[:, :0])).unsqueeze(1)
        messages = self._messages(X, y, degrees, structure)
        if self.alpha is None:
            read = torch.cat([narrowed(part, X) for part in (X, messages, X0, degrees.log1p())], 1)
        else:
            read = torch.lerp(messages.to(X.dtype), X0.to(X.dtype), self.alpha)
        return self._epilogue().apply(self.update(read))

    def _messages(self, x: Tensor, y: Tensor, degrees: Tensor, structure: Incidences) -> Tensor:
        """m, given the hyperedges' rows y."""
        if self.message_layers == 0:
            return pool(structure, y, False, self.aggr)
        own, sent = widened(project(self.message_vertex, x)), widened(project(self.message_edge, y))
        if self.message_layers == 1:
            total = pool(structure, sent, False, "sum") + degrees * own
        else:
            # A, B and C are linear, so only the activation needs a row for each incidence.
            hidden = spread(own, False, structure).add_(spread(sent, True, structure))
            total = totals(Epilogue(self.act).apply(hidden), False, structure)
        total = narrowed(total * inverse(degrees) if self.aggr == "mean" else total, x)
        return total if self.message_layers == 1 else project(self.message_out, total)
