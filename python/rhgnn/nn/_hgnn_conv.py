from torch import Tensor

from .._hypergraph.hypergraph import Hypergraph
from .._ops import maps
from ._conv import Conv
from ._overrides import SMOOTHING, is_overridden
from ._submodules import project


class HGNNConv(Conv):
    """The layer of Hypergraph Neural Networks (Feng et al., AAAI 2019).

    ReLU(Dv^-½ H W De^-1 Hᵀ Dv^-½ Z)

    Example:
        >>> rhgnn.nn.HGNNConv(16, 8)(torch.rand(hg.num_v, 16), hg)

    Args:
        in_channels: The width of the input.
        out_channels: The width of the output.
        bias: Whether the projection Z = X Θ + b has a bias.
        use_bn: Whether batch norm follows the activation.
        drop_rate: The dropout that ends the layer.
        is_last: ``True`` leaves out the activation and all that follows it.

    Shapes:
        X is (vertices, in_channels), dense or sparse. The result is (vertices, out_channels).
    """

    def forward(self, X: Tensor, hg: Hypergraph) -> Tensor:
        if is_overridden(hg, SMOOTHING):
            return self._tail().whole(hg.smoothing_with_HGNN(project(self.theta, X)))
        return self._convolve(X, hg, maps.HGNN)
