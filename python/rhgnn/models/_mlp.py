"""The baseline that uses no hyperedge."""

from torch import Tensor, nn

from .._core.checks import check_matrix
from .._core.epilogue import Epilogue
from .._core.projection import project
from .._hypergraph.hypergraph import Hypergraph
from ..nn._reset import Resettable
from ._stacks import widths


class MLP(Resettable):
    """A perceptron on each vertex's own features. It shows what a hypergraph adds to them.

    Args:
        in_channels: The width of the features.
        hid_channels: The width between layers.
        num_classes: The width of the output.
        use_bn: Whether batch norm follows each activation.
        drop_rate: The dropout between layers.
        num_layers: The number of layers.
    """

    def __init__(
        self, in_channels: int, hid_channels: int, num_classes: int, use_bn: bool = False,
        drop_rate: float = 0.5, *, num_layers: int = 2,
    ) -> None:  # fmt: skip
        super().__init__()
        sizes = widths(in_channels, hid_channels, num_classes, num_layers)
        self.layers = nn.ModuleList(nn.Linear(*size) for size in sizes)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _, width in sizes[:-1] if use_bn)
        self.act, self.drop = nn.ReLU(inplace=True), nn.Dropout(drop_rate)
        self._hidden = len(sizes) - 1

    def forward(self, X: Tensor, hg: Hypergraph | None = None) -> Tensor:
        check_matrix(X)
        for i, layer in enumerate(self.layers):
            X = project(layer, X)  # type: ignore[arg-type]
            if i < self._hidden:
                X = Epilogue(self.act, self.norms[i] if self.norms else None, self.drop).apply(X)
        return X
