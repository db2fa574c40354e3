"""Asks Go's cost model where a layer makes its product, and names the maps on either side."""

from ctypes import byref
from typing import NamedTuple

from .._native.abi import Demand, LayerSpec, Placement
from .._native.library import library
from .._native.torch_internals import run_while_tracing
from .._sparse import maps


class Layout(NamedTuple):
    """The maps before and after a product of so many rows. 0 is the map that changes nothing.

    ``back`` is the transpose of ``after``, for a gradient of the active vertices.
    """

    before: int
    after: int
    back: int
    rows: int


def lay_out(placement: int, code: int, num_v: int, active: int, num_e: int) -> Layout:
    into, out = (maps.COMPACT_IN, maps.COMPACT_OUT) if active < num_v else (0, 0)
    if placement == Placement.LAST:
        return Layout(code | out, maps.STAY | into, 0, active)
    if placement == Placement.BETWEEN:
        before, after, rows = maps.first_hop(code), maps.second_hop(code), num_e
    elif placement == Placement.FIRST_OF_ALL:
        before, after, rows = 0, code, num_v
    else:
        before, after, rows = maps.STAY | out, code | into, active
    return Layout(before, after, maps.transposed(after) | into, rows)


def place(spec: LayerSpec, graph: int = 0, x: int = 0) -> int:
    """The place of a product that torch makes or, given the address of its input, that Go does."""
    return library().ask("place", byref(spec), graph, x)


def most_entries(spec: LayerSpec) -> int:
    """The non-zeros up to which a GPU multiplies a dense input as a sparse one. It may be 0."""
    return library().ask("most_entries", byref(spec))


@run_while_tracing
def place_by_sizes(sizes: tuple[int, ...], is_constant: bool, on_device: bool) -> int:
    """``place`` for torch's product, from the six sizes that a LayerSpec starts with."""
    demand = Demand.WEIGHT_GRADIENT if is_constant else Demand.INPUT_GRADIENT
    return place(LayerSpec(*sizes, demand=demand, on_device=on_device))
