from collections.abc import Sequence
from typing import cast

from torch import Tensor, nn

from .._core.checks import check_matrix, checked_count
from .._core.epilogue import Epilogue, drop
from .._core.projection import project, project_dropped
from .._hypergraph.hypergraph import Hypergraph
from ..nn import EDHNNConv
from ..nn._perceptron import Perceptron
from ..nn._reset import Resettable


class EDHNN(Resettable):
    """A projection, one :class:`rhgnn.nn.EDHNNConv` applied repeatedly, and a classifier.

    As in the paper, the steps share their parameters. Each also sees the ReLU of the projection.
    Dropout comes before each part.

    Example:
        The authors' model for Cora:

        >>> rhgnn.models.EDHNN(1433, 256, 7, (0, 0, 1), "mean", num_layers=1, alpha=0.0)

    Args:
        in_channels: The width of the features.
        hid_channels: The width of the layer.
        num_classes: The width of the output.
        mlp_layers: The linear layers in each perceptron, as for the layer.
        aggr: ``"sum"`` or ``"mean"``.
        use_norm: Whether the perceptrons use layer norm.
        drop_rate: The dropout.
        num_layers: How often the layer is applied.
        alpha: The restart weight, as for the layer.
        classifier_layers: The linear layers in the classifier.
    """

    def __init__(
        self,
        in_channels: int,
        hid_channels: int,
        num_classes: int,
        mlp_layers: int | Sequence[int] = 2,
        aggr: str = "sum",
        use_norm: bool = True,
        drop_rate: float = 0.5,
        *,
        num_layers: int = 2,
        alpha: float | None = None,
        classifier_layers: int = 1,
    ) -> None:
        super().__init__()
        self.num_layers = checked_count(num_layers, "num_layers")
        self.embed = nn.Linear(in_channels, hid_channels)
        self.layer = EDHNNConv(
            hid_channels, mlp_layers, aggr, use_norm, drop_rate=drop_rate, alpha=alpha
        )
        self.classify = (
            nn.Linear(hid_channels, num_classes)
            if checked_count(classifier_layers, "classifier_layers") == 1
            else Perceptron(
                hid_channels, hid_channels, num_classes, classifier_layers, use_norm, drop_rate
            )
        )
        self.act: nn.Module = nn.ReLU(inplace=True)
        self.drop = nn.Dropout(drop_rate)

    def forward(self, X: Tensor, hg: Hypergraph) -> Tensor:
        check_matrix(X)
        X0 = Epilogue(self.act).apply(project_dropped(self.embed, self.drop, X))
        X = drop(self.drop, X0)
        for _ in range(self.num_layers):
            X = self.layer(X, hg, X0)
        return project(cast(nn.Linear, self.classify), X)
