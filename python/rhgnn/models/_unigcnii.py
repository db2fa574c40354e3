import math

from torch import Tensor, nn

from .._core.checks import check_matrix, checked_count
from .._core.epilogue import Epilogue, drop
from .._core.projection import project, project_dropped
from .._hypergraph.hypergraph import Hypergraph
from ..nn import UniGCNIIConv
from ..nn._reset import Resettable


class UniGCNII(Resettable):
    """A projection, a stack of :class:`rhgnn.nn.UniGCNIIConv` and a linear classifier.

    Every layer restarts from the ReLU of the projection. Dropout comes before each part.

    Args:
        in_channels: The width of the features.
        hid_channels: The width of the layers.
        num_classes: The width of the output.
        alpha: The share of the initial features in each layer.
        lamda: Layer l, counted from 1, has beta = log(lamda / l + 1).
        use_norm: Whether aggregated rows are scaled to unit length.
        use_bn: Whether batch norm follows each layer's activation.
        drop_rate: The dropout.
        num_layers: The number of layers.
    """

    def __init__(
        self,
        in_channels: int,
        hid_channels: int,
        num_classes: int,
        alpha: float = 0.1,
        lamda: float = 0.5,
        use_norm: bool = False,
        use_bn: bool = False,
        drop_rate: float = 0.5,
        *,
        num_layers: int = 2,
    ) -> None:
        super().__init__()
        if lamda < 0:
            raise ValueError(f"lamda must not be negative, but is {lamda}")
        betas = [
            math.log1p(lamda / (i + 1)) for i in range(checked_count(num_layers, "num_layers"))
        ]
        self.embed = nn.Linear(in_channels, hid_channels)
        self.layers = nn.ModuleList(
            UniGCNIIConv(hid_channels, alpha, beta, use_norm, use_bn, drop_rate) for beta in betas
        )
        self.classify = nn.Linear(hid_channels, num_classes)
        self.act: nn.Module = nn.ReLU(inplace=True)
        self.drop = nn.Dropout(drop_rate)

    def forward(self, X: Tensor, hg: Hypergraph) -> Tensor:
        check_matrix(X)
        X0 = Epilogue(self.act).apply(project_dropped(self.embed, self.drop, X))
        X = drop(self.drop, X0)
        for layer in self.layers:
            X = layer(X, hg, X0)
        return project(self.classify, X)
