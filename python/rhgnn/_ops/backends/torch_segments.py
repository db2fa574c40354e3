"""The segment ops by torch operations, from CSR arrays on the device. Sums have a fixed order."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..._native.abi import MASK_BITS
from ..._sparse import Incidences
from . import dropout
from .interface import Attention, Chosen

# The most elements in a temporary that has a row for each incidence, unless it is one word wide.
_CHUNK = 1 << 24


def detached_wide(x: Tensor) -> Tensor:
    """It is detached too, as autograd is above the kernels."""
    return x.detach() if x.dtype == torch.float64 else x.detach().float()


def _parts(x: Tensor, structure: Incidences) -> Iterator[tuple[slice, slice]]:
    """Stretches of x's columns, each with its words of a mask."""
    words = max(_CHUNK // max(structure.count * MASK_BITS, 1), 1)
    for first in range(0, dropout.mask_words(x.shape[1]), words):
        yield slice(first * MASK_BITS, (first + words) * MASK_BITS), slice(first, first + words)


def _rows(x: Tensor, ids: Tensor, part: slice = slice(None)) -> Tensor:
    return x.detach()[:, part].index_select(0, ids)


def _factors(x: Tensor, weights: Tensor | None, part: slice) -> Tensor | int:
    if weights is None:
        return 1
    heads = torch.arange(x.shape[1], device=x.device) // (x.shape[1] // weights.shape[1])
    return weights.detach()[:, heads[part]]


def _product(left: Tensor, right: Tensor | int, chosen: Chosen | None, words: slice) -> Tensor:
    if chosen is None:
        return left * right
    is_chosen = dropout.unpacked(chosen.mask[:, words], left.shape[1])
    return left * is_chosen * right if chosen.strict else torch.where(is_chosen, left * right, 0)


def _reduced(terms: Tensor, receivers: Tensor, size: int, how: str) -> Tensor:
    out = terms.new_zeros(size, terms.shape[1])
    index = receivers.long().unsqueeze(1).expand_as(terms)
    return out.scatter_reduce_(0, index, terms, how, include_self=False)


def csr_product(
    x: Tensor, offsets: Tensor, entries: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Unlike a sparse tensor's product, it takes repeated entries and adds in a fixed order."""
    if not x.numel() or not entries.numel():
        return x.new_zeros(len(offsets) - 1, x.shape[1])
    return torch.nn.functional.embedding_bag(
        entries, x.detach(), offsets[:-1], mode="sum", per_sample_weights=weights
    )


def segment_sum(
    x: Tensor, structure: Incidences, weights: Tensor | None, chosen: Chosen | None, to_edges: bool
) -> Tensor:
    offsets, senders, places, pair_senders, _ = structure.segments(to_edges, x.device)
    if chosen is None and weights is None:
        return csr_product(x, offsets, senders)
    if chosen is None and weights is not None:
        columns = _rows(weights, places).t().contiguous()
        heads = zip(x.tensor_split(len(columns), 1), columns, strict=True)
        return torch.cat([csr_product(z.contiguous(), offsets, senders, w) for z, w in heads], 1)
    out = x.new_empty(structure.size(to_edges), x.shape[1])
    for part, words in _parts(x, structure):
        rows = _rows(x, pair_senders, part)
        terms = _product(rows, _factors(x, weights, part), chosen, words)
        out[:, part] = csr_product(terms, offsets, places)
    return out


def pair_dots(
    vertices: Tensor, structure: Incidences, edges: Tensor, chosen: Chosen | None, heads: int
) -> Tensor:
    pairs, out = structure.segments(True, edges.device), edges.new_zeros(structure.count, heads)
    columns = edges.shape[1] // heads
    for part, words in _parts(edges, structure):
        sides = _rows(vertices, pairs.pair_senders, part), _rows(edges, pairs.pair_receivers, part)
        terms = _product(*sides, chosen, words)
        pieces = range(-part.start % columns or columns, terms.shape[1], columns)
        for head, piece in enumerate(terms.tensor_split([*pieces], 1), part.start // columns):
            out[:, head].add_(piece.sum(1))
    return out


def segment_max(
    x: Tensor, structure: Incidences, weights: Tensor | None,
    largest: bool, only_first: bool, to_edges: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    size, count = structure.size(to_edges), structure.count
    *_, senders, receivers = structure.segments(to_edges, x.device)
    out, chosen = x.new_empty(size, x.shape[1]), dropout.new_mask(x, count, True, 0.0)
    numbers = torch.arange(count, device=x.device).unsqueeze(1)
    for part, words in _parts(x, structure):
        messages = _rows(x, senders, part) * _factors(x, weights, part)
        out[:, part] = best = _reduced(messages, receivers, size, "amax" if largest else "amin")
        wins = (messages == _rows(best, receivers)) | messages.isnan()
        if only_first:
            first = _reduced(torch.where(wins, numbers, count), receivers, size, "amin")
            wins = numbers == _rows(first, receivers)
        chosen[:, words] = dropout.packed(wins)
    return out, chosen


def listed_sum(
    x: Tensor, weights: Tensor | None, source: Tensor, target: Tensor, rows: int
) -> Tensor:
    pairs = Incidences.sorted_on_device(source, target, len(x), rows)
    return segment_sum(x, pairs, weights, None, True)


def listed_dots(
    senders: Tensor, receivers: Tensor, source: Tensor, target: Tensor, heads: int
) -> Tensor:
    terms = _rows(senders, source) * _rows(receivers, target)
    return terms.unflatten(1, (heads, terms.shape[1] // heads)).sum(2)


def totals(x: Tensor, structure: Incidences, to_edges: bool) -> Tensor:
    offsets, _, places, *_ = structure.segments(to_edges, x.device)
    return csr_product(detached_wide(x), offsets, places).to(x.dtype)


def spread(x: Tensor, structure: Incidences, to_edges: bool) -> Tensor:
    return _rows(x, structure.segments(to_edges, x.device).pair_receivers)


def pair_scores(
    vertices: Tensor, structure: Incidences, edges: Tensor, attention: Attention
) -> tuple[Tensor, Tensor]:
    slope, low, high, rate, seed = attention
    by_vertex, by_edge = detached_wide(vertices), detached_wide(edges)
    sums = spread(by_vertex, structure, False) + spread(by_edge, structure, True)
    slopes = torch.ones_like(sums).masked_fill_(sums <= 0, slope) * dropout.scale(rate)
    if rate > 0:
        only_row = sums.new_zeros(1, dtype=torch.int64)
        slopes *= dropout.is_kept(seed, only_row, 0, sums.numel(), rate).view(sums.shape)
    scores = sums * slopes
    clamped = scores.clamp(low, high)
    return clamped.to(edges.dtype), torch.where(clamped == scores, slopes, 0).to(edges.dtype)


def segment_softmax(scores: Tensor, structure: Incidences, to_edges: bool) -> Tensor:
    receivers = structure.segments(to_edges, scores.device).pair_receivers
    wide = detached_wide(scores)
    maxima = _reduced(wide, receivers, structure.size(to_edges), "amax")
    powers = (wide - _rows(maxima, receivers)).exp_()
    return powers.div_(_rows(totals(powers, structure, to_edges), receivers)).to(scores.dtype)
