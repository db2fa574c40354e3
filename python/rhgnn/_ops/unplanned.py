"""The linear maps over incidences that were sorted on a device, and that the host has not read."""

import functools

from torch import Tensor

from .._sparse import Incidences, maps
from .backends.interface import Backend
from .backends.torch_segments import detached_wide
from .checks import matrix


def map_by_segments(backend: Backend, x: Tensor, code: int, structure: Incidences) -> Tensor:
    """The map of a code over all vertices, in float32 or float64."""
    y = detached_wide(matrix(x, structure.size(code & maps.HOPS == maps.TO_VERTICES)))

    def sums(rows: Tensor, to_edges: bool) -> Tensor:
        return backend.segment_sum(rows, structure, None, None, to_edges)

    def counts(to_edges: bool) -> Tensor:
        if structure.forms is None:  # as in an export, which has no sorted lists
            return sums(y.new_ones(structure.size(not to_edges), 1), to_edges)
        return structure.segments(to_edges, x.device).offsets.diff().to(y.dtype).unsqueeze(1)

    @functools.cache
    def degrees() -> Tensor:
        # Each is a whole number, and a vertex that has none neither sends nor gets anything.
        return (counts(False) if weights is None else sums(weights, False)).clamp_min(1)

    if not code & maps.HOPS:
        return y.clone()
    weights = None if structure.weights is None else structure.weights.to(y.dtype).unsqueeze(1)
    if code & (maps.IN_INVERSE | maps.IN_ROOT):
        y = y / (degrees().sqrt() if code & maps.IN_ROOT else degrees())
    y = sums(y, True) if code & maps.TO_EDGES else y
    y = y if weights is None else y * weights
    if code & maps.EDGE_MEAN:
        y = y / counts(True).clamp_min(1)
    if code & maps.EDGE_UNI:
        y = y / (sums(degrees(), True) / counts(True).clamp_min(1)).clamp_min(1).sqrt()
    y = sums(y, False) if code & maps.TO_VERTICES else y
    if code & (maps.OUT_INVERSE | maps.OUT_ROOT):
        y = y / (degrees().sqrt() if code & maps.OUT_ROOT else degrees())
    return y
