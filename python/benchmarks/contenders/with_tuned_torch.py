"""Tuned torch: what an expert would write by hand, and the baseline to beat.

Duplicate hyperedges are merged, the scalings are folded into int32 CSR matrices, both orientations
are stored behind an autograd Function, each product takes the faster of torch's two kernels, and
sparse features are multiplied as CSR.
"""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from benchmarks.contenders.csr_product import CsrProduct, transposed
from benchmarks.contenders.handwritten import Layer
from benchmarks.contenders.interface import Bound, Contender, Map, Stack
from benchmarks.datasets import Dataset
from benchmarks.scalings import scalings
from benchmarks.tensors import LayerWeights, csr


class Implementation(Contender):
    version = str(torch.__version__)

    def __init__(self, dataset: Dataset) -> None:
        self.incidence = dataset.merged

    def smoothing(self, width: int) -> Map:
        return self._aggregation("hgnn", {width}, train=False)

    def network(self, model: str, x: torch.Tensor, weights: Sequence[LayerWeights]) -> nn.Module:
        aggregate = self._aggregation(model, {len(bias) for _, bias in weights}, train=True)
        first = Layer(model, weights[0], aggregate, projection(x, len(weights[0][1])))
        layers = [first, *(Layer(model, w, aggregate) for w in weights[1:])]
        return Bound(Stack(layers, drop_half), x)

    def _aggregation(self, model: str, widths: set[int], train: bool) -> Map:
        h = self.incidence
        before, between, after = scalings(model, h)
        v2e = csr(h.indptr, h.indices, between[h.hyperedges] * before[h.indices], h.num_v)
        e2v_transposed = csr(h.indptr, h.indices, after[h.indices], h.num_v)
        gather = CsrProduct(v2e, transposed(v2e), widths, train)
        scatter = CsrProduct(transposed(e2v_transposed), e2v_transposed, widths, train)
        return lambda x: scatter(gather(x))


def projection(x: torch.Tensor, width: int) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """Return (x, weight) ↦ x · weight for these fixed features."""
    if x.layout == torch.strided:
        return torch.mm
    product = CsrProduct(x, transposed(x), {width}, train=True)
    return lambda _, weight: product(weight)


def drop_half(x: torch.Tensor) -> torch.Tensor:
    """Dropout at rate 0.5, drawing one random number for eight elements.

    Torch's own dropout takes five times as long in 2.16 as in 2.3, and would be the largest part
    of an epoch. This one is as fast as the older one in both.
    """
    words = torch.empty((x.numel() + 7) // 8, dtype=torch.int64).random_(-(2**63), None)
    zero_or_two = words.view(torch.uint8)[: x.numel()].view(x.shape).bitwise_and_(2)
    return x * zero_or_two.float()
