"""The figure of an Analysis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._sparse import Incidences

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.colors import LinearSegmentedColormap, LogNorm
    from matplotlib.figure import Figure
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "plot() needs matplotlib. Run `pip install matplotlib`.", name=error.name
    ) from error

_BLUE, _ORANGE, _GREY = "#0072B2", "#D55E00", "#BBBBBB"
_CELLS = 300  # along each side of the incidence picture


def draw(facts: dict[str, Any], structure: Incidences, order: NDArray[np.int64]) -> Figure:
    figure, (left, middle, right) = pyplot.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    indptr, indices, _ = structure.arrays()
    _degrees(left, np.bincount(indices), np.diff(indptr))
    _incidences(middle, indptr, indices, order)
    _loads(right, facts)
    return show_once(figure)


def _degrees(axes: Axes, degrees: NDArray[Any], sizes: NDArray[Any]) -> None:
    for values, label, colour, marker in (
        (degrees, "vertices", _BLUE, "o"),
        (sizes, "hyperedges", _ORANGE, "^"),
    ):
        distinct, counts = np.unique(values[values > 0], return_counts=True)
        axes.plot(distinct, counts, marker, color=colour, markersize=4, alpha=0.7, label=label)
    if degrees.size:
        axes.loglog()
    axes.set(title="Degrees", xlabel="degree", ylabel="count")
    axes.legend(frameon=False)


def block_picture(
    indptr: NDArray[Any], indices: NDArray[Any], order: NDArray[np.int64]
) -> tuple[NDArray[np.float64], int]:
    """The incidences in each cell of the picture, and the number of vertices in it.

    Hyperedges run in ``order``, and vertices in the order of their first hyperedge.
    """
    columns = np.repeat(np.argsort(order), np.diff(indptr))
    first = np.full(indices.max() + 1, order.size)
    np.minimum.at(first, indices, columns)
    rows, used = np.argsort(np.argsort(first, kind="stable"))[indices], (first < order.size).sum()
    bins = min(used, _CELLS), min(order.size, _CELLS)
    return np.histogram2d(rows, columns, bins, ((0, used), (0, order.size)))[0], int(used)


def _incidences(
    axes: Axes, indptr: NDArray[Any], indices: NDArray[Any], order: NDArray[np.int64]
) -> None:
    axes.set(
        title="Incidence matrix", xlabel="hyperedges, block by block", ylabel="vertices, as met"
    )
    if indices.size:
        cells, used = block_picture(indptr, indices, order)
        image = axes.imshow(
            np.ma.masked_equal(cells, 0),
            LinearSegmentedColormap.from_list("", ["#8CC3E6", _BLUE, "black"]),
            LogNorm(1, max(cells.max(), 10)),
            aspect="auto",
            extent=(0, order.size, used, 0),
        )
        axes.figure.colorbar(image, ax=axes, label="incidences in a cell")


def _loads(axes: Axes, facts: dict[str, Any]) -> None:
    plain = np.array([facts["num_incidences"]] * 2 + [facts["loads_plain"]])
    planned = np.array([facts["loads_v2e"], facts["loads_e2v"], facts["loads_planned"]])
    places = np.arange(3)
    axes.bar(places - 0.2, plain, 0.4, color=_GREY, label="plain")
    bars = axes.bar(places + 0.2, planned, 0.4, color=_BLUE, label=f"planned ({facts['strategy']})")
    axes.bar_label(bars, [f"{a / b:.0%}" if b else "" for a, b in zip(planned, plain, strict=True)])
    axes.set_xticks(places, ["v → e", "e → v", "smoothing"])
    axes.set(title="Row loads", ylabel="rows read")
    axes.margins(y=0.1)
    axes.legend(frameon=False, loc="upper left")


def show_once(figure: Any) -> Figure:
    """A notebook shows both a cell's value and its open figures, which would be this twice."""

    def show() -> None:
        from IPython.display import display

        del figure._ipython_display_
        pyplot.close(figure)
        display(figure)

    if "inline" in pyplot.get_backend():
        figure._ipython_display_ = show
    return figure
