from torch import Tensor

from .._hypergraph.hypergraph import Hypergraph
from .._ops import maps
from ._conv import Conv
from ._overrides import HOPS, is_overridden
from ._submodules import project


class HGNNPConv(Conv):
    """The layer of HGNN+: General Hypergraph Neural Networks (Gao et al., TPAMI 2022).

    ReLU(Dv^-1 H W De^-1 Hᵀ Z)

    Example:
        >>> rhgnn.nn.HGNNPConv(16, 8)(torch.rand(hg.num_v, 16), hg)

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
        if is_overridden(hg, HOPS):
            return self._tail().whole(hg.v2v(project(self.theta, X), aggr="mean"))
        return self._convolve(X, hg, maps.MEAN)
