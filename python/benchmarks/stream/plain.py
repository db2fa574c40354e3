"""The plain way to stream an HGNN: torch's sparse product on blocks of rows in id order.

Every matrix is pinned. The host gathers each block's distinct rows into one of two pinned buffers
while the device works on the block before. Nothing stays on the device but the weights.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.contenders.csr_product import transposed
from benchmarks.datasets import Incidence
from benchmarks.scalings import scalings
from benchmarks.tensors import csr

# A block's sums, and what a layer makes of them, take so many rows each.
_ROWS_PER_SUM = 3


class _Block(NamedTuple):
    rows: slice
    sources: Tensor
    # The CSR arrays, whose columns number the sources.
    arrays: list[Tensor]


def _blocks(matrix: Tensor, memory: int, row: int, pin: bool) -> Iterator[_Block]:
    """Runs of rows, each as long as fits the memory. One row is a block even if it does not."""
    offsets, columns = matrix.crow_indices().numpy().astype(np.int64), matrix.col_indices().numpy()
    # Each entry's latest predecessor in its column.
    order, earlier = np.argsort(columns, kind="stable"), np.full(len(columns), -1)
    repeats = columns[order[1:]] == columns[order[:-1]]
    earlier[order[1:][repeats]] = order[:-1][repeats]
    begin = 0
    while begin < len(matrix):
        first, ends = offsets[begin], offsets[begin + 1 :] - offsets[begin]
        distinct = np.concatenate([[0], np.cumsum(earlier[first:] < first)])[ends]
        sizes = (distinct + _ROWS_PER_SUM * np.arange(1, len(ends) + 1)) * row + 8 * ends
        end = begin + max(int(sizes.searchsorted(memory, "right")), 1)
        sources, compact = np.unique(columns[first : offsets[end]], return_inverse=True)
        ids = [torch.from_numpy(a).int() for a in (offsets[begin : end + 1] - first, compact)]
        arrays = [*ids, matrix.values()[first : offsets[end]]]
        pinned = [array.pin_memory() if pin else array for array in arrays]
        yield _Block(slice(begin, end), torch.from_numpy(sources), pinned)
        begin = end


class PlainStream:
    """``step`` is a forward and backward pass of these layers, with ReLU between them."""

    def __init__(
        self, h: Incidence, x: Tensor, layers: list[nn.Linear], device: torch.device, memory: int
    ) -> None:
        self.device, self.layers, self.bytes_moved = device, layers, 0
        pin, widths = device.type == "cuda", [layer.out_features for layer in layers]
        before, between, after = scalings("hgnn", h)
        v2e = csr(h.indptr, h.indices, between[h.hyperedges] * before[h.indices], h.num_v)
        e2v = transposed(csr(h.indptr, h.indices, after[h.indices], h.num_v))
        self.hops = [list(_blocks(m, memory, 4 * max(widths), pin)) for m in (v2e, e2v)]
        longest = max(len(block.sources) for hop in self.hops for block in hop)

        def matrices(rows: int) -> list[Tensor]:
            return [torch.empty(rows, width, pin_memory=pin) for width in widths]

        self.staging = [torch.empty(longest * max(widths), pin_memory=pin) for _ in range(2)]
        self.inputs = [x.pin_memory() if pin else x, *matrices(h.num_v)]
        self.summed, self.edges = matrices(h.num_v), matrices(h.num_e)

    def _send(self, tensor: Tensor) -> Tensor:
        self.bytes_moved += tensor.nbytes
        return tensor.to(self.device, non_blocking=True)

    def _save(self, to: Tensor, rows: Tensor) -> None:
        self.bytes_moved += rows.nbytes
        to.copy_(rows, non_blocking=True)

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def _sums(self, blocks: list[_Block], x: Tensor) -> Iterator[tuple[slice, Tensor]]:
        self._wait()
        for number, (rows, sources, arrays) in enumerate(blocks):
            staged = self.staging[number % 2][: len(sources) * x.shape[1]].view(-1, x.shape[1])
            torch.index_select(x, 0, sources, out=staged)
            self._wait()  # for the block before, whose buffer and memory the next one takes
            offsets, columns, values = map(self._send, arrays)
            shape = rows.stop - rows.start, len(sources)
            matrix = torch.sparse_csr_tensor(
                offsets, columns, values, shape, check_invariants=False
            )
            yield rows, matrix @ self._send(staged)

    def _smoothed(self, layer: int) -> Iterator[tuple[slice, Tensor]]:
        """HGNN's map is symmetric, so this serves the backward pass too."""
        for rows, sums in self._sums(self.hops[0], self.summed[layer]):
            self._save(self.edges[layer][rows], sums)
        return self._sums(self.hops[1], self.edges[layer])

    @torch.no_grad()
    def step(self, gradient_of: Callable[[Tensor], Tensor]) -> list[Tensor]:
        """The result, and the gradient of each weight and bias."""
        self.bytes_moved, last = 0, len(self.layers) - 1
        weights = [(self._send(layer.weight), self._send(layer.bias)) for layer in self.layers]
        for rows, _, _ in self.hops[1]:
            z = nn.functional.linear(self._send(self.inputs[0][rows]), *weights[0])
            self._save(self.summed[0][rows], z)
        for layer in range(last + 1):
            for rows, y in self._smoothed(layer):
                self._save(self.inputs[layer + 1][rows], y if layer == last else y.relu_())
                if layer < last:
                    z = nn.functional.linear(y, *weights[layer + 1])
                    self._save(self.summed[layer + 1][rows], z)
        self._wait()
        self.summed[last].copy_(gradient_of(self.inputs[-1]))
        grads = [[torch.zeros_like(tensor) for tensor in pair] for pair in weights]
        for layer in range(last, -1, -1):
            for rows, grad in self._smoothed(layer):
                x = self._send(self.inputs[layer][rows])
                grads[layer][0].addmm_(grad.t(), x)
                grads[layer][1].add_(grad.sum(0))
                if layer > 0:
                    self._save(self.summed[layer - 1][rows], (grad @ weights[layer][0]).mul_(x > 0))
        return [self.inputs[-1], *(grad.cpu() for pair in grads for grad in pair)]
