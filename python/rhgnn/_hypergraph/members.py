"""What a Hypergraph can be asked: its sizes, lists, neighbours and matrices."""

import operator
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from .._sparse import arrays
from . import matrices
from .groups import Groups
from .matrices import diagonal, edge_degrees, vertex_degrees
from .placement import CPU, Placement, moved
from .tracing import untraced
from .view import View

T = TypeVar("T", covariant=True)


class Property(Protocol[T]):
    def __get__(self, hg: Any, owner: Any = None) -> T: ...


@untraced
def _kept(
    cache: dict[str, Any], key: str, build: Callable[[Any], T], source: Any,
    device: torch.device = CPU,
) -> T:  # fmt: skip
    if cache.get(key) is None:
        # A tensor made in inference mode could not be used in training later.
        with torch.inference_mode(False):
            # This passes a Cache's refusal. A program may have put a plain dict in its place.
            dict.__setitem__(cache, key, moved(build(source), device))
    return cache[key]


def _with_group(
    name: str, doc: str, build: Callable[[View], T], keep: bool | None = True
) -> tuple[Property[T], Callable[[Any, str], T]]:
    """A property of all hyperedges, and the method that gives the same of one group.

    ``keep`` says whether the value is cached. None caches it only off the CPU, where copying it
    to the device for every read would be slow.
    """

    def is_kept(device: torch.device) -> bool:
        return device.type != "cpu" and not torch.compiler.is_compiling() if keep is None else keep

    def of_all(self: "Members") -> T:
        view = self._hyperedges.whole()
        if is_kept(self.device):
            return _kept(self.cache, name, build, view, self.device)
        return moved(build(view), self.device)

    def of_group(self: "Members", group_name: str) -> T:
        view = self._hyperedges.view(group_name)
        if is_kept(self.device):
            return _kept(self.group_cache[group_name], name, build, view, self.device)
        return moved(build(view), self.device)

    of_group.__name__ = of_group.__qualname__ = f"{name}_of_group"
    of_group.__doc__ = f"``{name}`` of the hypergraph that has only this group."
    whole: Any = property(of_all, doc=doc)
    return whole, of_group


def _position(index: Any, size: int, of: str) -> int:
    position = operator.index(index)
    if not -size <= position < size:
        raise IndexError(f"there is no {of} {position}: the hypergraph has {size}")
    return position % size


def _by_vertex(view: View) -> tuple[arrays.Ids, Any]:
    indptr, vertices, _ = view.structure.distinct.arrays()
    order = np.argsort(vertices, kind="stable")
    return vertices[order], arrays.owners(indptr)[order]


@untraced
def _edges_of(view: View, cache: dict[str, Any], v_idx: int) -> Tensor:
    vertex = _position(v_idx, view.structure.num_v, "vertex")
    vertices, edges = _kept(cache, "by_vertex", _by_vertex, view)
    begin, end = vertices.searchsorted(np.array([vertex, vertex + 1], np.int32))
    return torch.from_numpy(edges[begin:end].copy())


@untraced
def _vertices_of(view: View, e_idx: int) -> Tensor:
    edge = _position(e_idx, view.structure.num_e, "hyperedge")
    indptr, vertices, _ = view.structure.distinct.arrays()
    return torch.from_numpy(vertices[indptr[edge] : indptr[edge + 1]].astype(np.int64))


def _rounded(values: Any) -> list[float]:
    """Rounded to torch's default dtype, so that they equal the matrices' entries."""
    return torch.from_numpy(values).to(torch.get_default_dtype()).tolist()


class Members(Placement):
    """The members of Hypergraph that only read it."""

    _hyperedges: Groups
    # None is all ones. Once a list has been handed out, edits to it count, as in dhg.
    _v_weight: arrays.Weights | list[float] | None

    @property
    def num_v(self) -> int:
        return self._hyperedges.num_v

    @property
    def num_e(self) -> int:
        return self._hyperedges.total()

    def num_e_of_group(self, group_name: str) -> int:
        return self._hyperedges.count(group_name)

    @property
    def num_groups(self) -> int:
        return len(self._hyperedges.names)

    @property
    def group_names(self) -> list[str]:
        return self._hyperedges.names

    @property
    def v(self) -> list[int]:
        """The vertices."""
        return _kept(self.cache, "v", list, range(self.num_v))

    @property
    def v_weight(self) -> list[float]:
        """The vertices' weights, which only ``W_v`` uses."""
        if not isinstance(self._v_weight, list):
            weights = np.ones(self.num_v) if self._v_weight is None else self._v_weight
            self._v_weight = list(weights.tolist())
        return self._v_weight

    @v_weight.setter
    def v_weight(self, v_weight: Any) -> None:
        self._v_weight = vertex_weights(v_weight, self.num_v)
        self.cache.pop("W_v", None)

    @property
    def W_v(self) -> Tensor:
        """diag(vertex weights)."""

        def build(weights: Any) -> Tensor:
            return diagonal(arrays.weights(weights, self.num_v, "v_weight", "vertex"))

        return _kept(self.cache, "W_v", build, self._v_weight, self.device)

    @property
    def vars_for_DL(self) -> list[str]:
        """The names of the tensors that a layer may read."""
        matrix_names = "H H_T L_sym L_rw L_HGNN W_v W_e D_v D_v_neg_1 D_v_neg_1_2 D_e D_e_neg_1"
        vectors = [f"{hop}_{end}" for hop in ("v2e", "e2v") for end in ("src", "dst", "weight")]
        return [*matrix_names.split(), *vectors]

    def N_e(self, v_idx: int) -> Tensor:
        """The hyperedges of a vertex."""
        return _edges_of(self._hyperedges.whole(), self.cache, v_idx).to(self.device)

    def N_e_of_group(self, v_idx: int, group_name: str) -> Tensor:
        view = self._hyperedges.view(group_name)
        return _edges_of(view, self.group_cache[group_name], v_idx).to(self.device)

    def N_v(self, e_idx: int) -> Tensor:
        """The distinct vertices of a hyperedge."""
        return _vertices_of(self._hyperedges.whole(), e_idx).to(self.device)

    def N_v_of_group(self, e_idx: int, group_name: str) -> Tensor:
        return _vertices_of(self._hyperedges.view(group_name), e_idx).to(self.device)

    def nbr_e(self, v_idx: int) -> list[int]:
        """``N_e`` as a list."""
        return self.N_e(v_idx).tolist()

    def nbr_e_of_group(self, v_idx: int, group_name: str) -> list[int]:
        return self.N_e_of_group(v_idx, group_name).tolist()

    def nbr_v(self, e_idx: int) -> list[int]:
        """``N_v`` as a list."""
        return self.N_v(e_idx).tolist()

    def nbr_v_of_group(self, e_idx: int, group_name: str) -> list[int]:
        return self.N_v_of_group(e_idx, group_name).tolist()

    e, e_of_group = _with_group("e", "The hyperedges as tuples, and their weights.", matrices.edges)
    deg_v, deg_v_of_group = _with_group(
        "deg_v",
        "Each vertex's summed hyperedge weights: H w.",
        lambda view: _rounded(vertex_degrees(view)),
        keep=False,
    )
    deg_e, deg_e_of_group = _with_group(
        "deg_e",
        "Each hyperedge's size: H's column sum.",
        lambda view: edge_degrees(view).tolist(),
        keep=False,
    )

    v2e_src, v2e_src_of_group = _with_group(
        "v2e_src",
        "Each incidence's vertex: by group, vertex and hyperedge, or as in a hyperedge_index.",
        lambda view: view.ends()[0],
        keep=None,
    )
    v2e_dst, v2e_dst_of_group = _with_group(
        "v2e_dst", "Each incidence's hyperedge.", lambda view: view.ends()[1], keep=None
    )
    v2e_weight, v2e_weight_of_group = _with_group(
        "v2e_weight", "Each incidence's entry in H.", lambda view: view.counts(), keep=None
    )
    e2v_src, e2v_src_of_group = v2e_dst, v2e_dst_of_group
    e2v_dst, e2v_dst_of_group = v2e_src, v2e_src_of_group
    e2v_weight, e2v_weight_of_group = v2e_weight, v2e_weight_of_group

    H, H_of_group = _with_group(
        "H", "How often each hyperedge lists each vertex, or their real value.", matrices.incidence
    )
    H_v2e = H_e2v = R_v2e = R_e2v = H
    H_v2e_of_group = H_e2v_of_group = R_v2e_of_group = R_e2v_of_group = H_of_group
    H_T, H_T_of_group = _with_group("H_T", "Hᵀ.", lambda view: matrices.incidence(view).t())
    W_e, W_e_of_group = _with_group(
        "W_e", "W = diag(hyperedge weights).", lambda view: diagonal(matrices.edge_weights(view))
    )
    D_v, D_v_of_group = _with_group(
        "D_v", "Dv = diag(H w).", lambda view: diagonal(vertex_degrees(view))
    )
    D_v_neg_1, D_v_neg_1_of_group = _with_group(
        "D_v_neg_1", "Dv^-1, with 0 for 0.", matrices.vertex_inverse
    )
    D_v_neg_1_2, D_v_neg_1_2_of_group = _with_group(
        "D_v_neg_1_2", "Dv^-½, with 0 for 0.", matrices.vertex_inverse_root
    )
    D_e, D_e_of_group = _with_group(
        "D_e", "De = diag(hyperedge sizes).", lambda view: diagonal(edge_degrees(view))
    )
    D_e_neg_1, D_e_neg_1_of_group = _with_group(
        "D_e_neg_1", "De^-1, with 0 for 0.", matrices.edge_inverse
    )
    L_HGNN, L_HGNN_of_group = _with_group("L_HGNN", "Dv^-½ H W De^-1 Hᵀ Dv^-½.", matrices.smoothing)
    L_sym, L_sym_of_group = _with_group("L_sym", "I − L_HGNN.", matrices.symmetric_laplacian)
    L_rw, L_rw_of_group = _with_group("L_rw", "I − Dv^-1 H W De^-1 Hᵀ.", matrices.walk_laplacian)


def vertex_weights(v_weight: Any, num_v: int) -> arrays.Weights | None:
    return None if v_weight is None else arrays.weights(v_weight, num_v, "v_weight", "vertex")
