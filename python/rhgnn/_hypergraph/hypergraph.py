"""The Hypergraph class: how one is made, changed and stored."""

import collections
import types
import warnings
from typing import Any, TypeVar

import numpy as np
import torch

from .. import _dhg
from .._sparse import Incidences, arrays, maps, valued
from . import derive, device_nearest, files, foreign, sources, state
from .display import hypergraph_html
from .groups import Groups
from .matrix_edits import Cache, refuse_ignored_matrices
from .members import Members, vertex_weights
from .messages import Messages
from .nearest import nearest
from .placement import CPU, Device, checked_device, moved
from .tracing import untraced
from .view import View

Kind = TypeVar("Kind", bound="Hypergraph")


class Hypergraph(Members, Messages):
    """A hypergraph with weighted hyperedges in named groups, used as a ``dhg.Hypergraph`` is.

    Args:
        num_v: The number of vertices, which are numbered from 0.
        e_list: The hyperedges, each a list of vertices. A flat list is one hyperedge.
        e_weight: One weight for all hyperedges, or one for each. The default is 1.
        v_weight: A weight for each vertex. No aggregation uses it.
        merge_op: How the weights of equal hyperedges combine: ``"mean"``, ``"sum"`` or ``"max"``.
        device: Where its matrices and vectors are, as after ``to``.
        merge: ``False`` keeps equal hyperedges apart, now and when more are added.

    Example:
        >>> hg = rhgnn.Hypergraph(4, [[0, 1, 2], [2, 3]])
        >>> hg.smoothing_with_HGNN(torch.rand(4, 16)).shape
        torch.Size([4, 16])
    """

    # The attributes that a pickle holds in another form, or not at all.
    _derived: tuple[str, ...] = ("_hyperedges", "_v_weight", "cache", "group_cache", "device")
    # The tensors of ids that a subclass holds, and that `to` moves too.
    _ids: tuple[str, ...] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        refuse_ignored_matrices(cls, Hypergraph)
        super().__init_subclass__(**kwargs)

    @untraced
    def __init__(
        self,
        num_v: int,
        e_list: Any = None,
        e_weight: Any = None,
        v_weight: Any = None,
        merge_op: str = "mean",
        device: Device = CPU,
        *,
        merge: bool = True,
    ) -> None:
        num_v = arrays.count(num_v, "num_v")
        place = checked_device(device)
        if e_list is None:
            arrays.merge_code(merge_op)
            groups = Groups(num_v, {}, merge)
        else:
            groups = Groups.from_csr(num_v, *arrays.flatten(e_list), e_weight, merge_op, merge)
        self._hold(groups, vertex_weights(v_weight, num_v), place)

    def _hold(
        self, groups: Groups, v_weight: arrays.Weights | None, device: torch.device = CPU
    ) -> None:
        self._hyperedges, self._v_weight, self.device = groups, v_weight, device
        self._clear_cache()

    def _clear_cache(self, group_name: str | None = None) -> None:
        self.cache = Cache()
        if group_name is None:
            self.group_cache = collections.defaultdict(Cache)
        else:
            self.group_cache.pop(group_name, None)

    def _vertex_weights(self) -> arrays.Weights | None:
        return vertex_weights(self._v_weight, self.num_v)

    def __repr__(self) -> str:
        return f"Hypergraph(num_v={self.num_v}, num_e={self.num_e})"

    def _repr_html_(self) -> str:
        return hypergraph_html(self)

    def to(self: Kind, device: Device) -> Kind:
        """Moves the hypergraph's matrices and vectors to a device, and returns it.

        Layers run on the device of their features, with or without this call.
        """
        if not (isinstance(device, torch.device) and device == self.device):
            self._move(checked_device(device))
        for name in self._ids:
            setattr(self, name, moved(getattr(self, name), self.device))
        return self

    # Building

    @staticmethod
    @untraced
    def from_csr(
        num_v: int, indptr: Any, indices: Any, e_weight: Any = None, v_weight: Any = None,
        merge_op: str = "mean", device: Device = CPU, *, merge: bool = True,
    ) -> "Hypergraph":  # fmt: skip
        """Copies arrays in which hyperedge e is ``indices[indptr[e]:indptr[e + 1]]``."""
        num_v = arrays.count(num_v, "num_v")
        place = checked_device(device)
        groups = Groups.from_csr(num_v, indptr, indices, e_weight, merge_op, merge)
        return assemble(Hypergraph, groups, vertex_weights(v_weight, num_v), place)

    @staticmethod
    @untraced
    def from_hyperedge_index(
        hyperedge_index: Any, num_v: int | None = None, num_e: int | None = None,
        e_weight: Any = None, *, merge: bool = False, keep_order: bool = True,
    ) -> "Hypergraph":  # fmt: skip
        """Reads PyG's (2, incidences) index of vertices over hyperedges.

        The sizes default to the largest ids plus one. Hyperedges keep their ids, unless merged.

        The incidences keep the index's order, so ``v2e_weight`` and ``e2v_weight`` have a weight
        for each of its columns. With ``keep_order=False`` they run by vertex and hyperedge, as in
        dhg.

        Copies, ``save``, ``dual``, ``batch`` and removals keep the order, and ``H`` lists its
        entries in it, so it may be uncoalesced. Additions follow their group's incidences, by
        hyperedge and then by vertex. ``rhgnn.write`` keeps it in ``.npz``. ``to_dhg`` and
        ``split_hyperedges`` use dhg's order.

        A repeated column is one incidence, at its first place, but ``"sum"`` and ``"mean"`` also
        take a weight for each column.
        """
        num_v, csr, index = sources.hyperedge_index(hyperedge_index, num_v, num_e)
        kept = index if keep_order else None
        return assemble(
            Hypergraph, Groups.from_csr(num_v, *csr, e_weight, "mean", merge, kept), None
        )

    @staticmethod
    @untraced
    def from_incidence(
        H: Any, e_weight: Any = None, *, merge: bool = False, as_values: bool | None = None
    ) -> "Hypergraph":
        """Reads a vertices × hyperedges matrix: SciPy, torch or NumPy, sparse or dense.

        Its entries are counts, or positive real values whose sums are the degrees. Hyperedges keep
        their column numbers, unless merged; those with real values cannot be.

        By default the entries are values if one is not whole, or if their sum exceeds both a
        million and 16 times their number. ``as_values`` overrules that.

        Values pass through edits, copies, batches and ``save``. Incidence weights and UniGAT's
        attention replace them, and ``"max"`` and ``"min"`` ignore them. These refuse them with a
        ``ValueError``: streaming, sharding, sampling, ``analyze``, ``partition``, ``rhgnn.write``,
        hyperedge prediction, ``to_dhg``, ``draw``, ``to_hyperedge_index``, HyperGCN, AllSet,
        ED-HNN, and ``HypergraphConv`` with attention, ``hyperedge_weight`` or another ``aggr``.
        """
        structure = sources.incidence_matrix(H, e_weight, as_values)
        if not merge:
            return _of_view(View(structure), None, CPU)
        rows = valued.without_values(structure, "merge=True").arrays()
        return Hypergraph.from_csr(structure.num_v, *rows)

    @staticmethod
    @untraced
    def from_dhg(hg: Any) -> "Hypergraph":
        """Copies a ``dhg.Hypergraph``, with its groups, weights and device."""
        groups = groups_of(hg)
        copy = Groups(groups.num_v, groups.views(), groups.merge)
        return assemble(Hypergraph, copy, vertex_weights(hg._v_weight, groups.num_v), device_of(hg))

    @untraced
    def to_dhg(self) -> Any:
        """A copy as a ``dhg.Hypergraph``, with the groups, the weights and any equal hyperedges.

        Its incidences are in dhg's order, whatever this one's are in.
        """
        dhg = _dhg.require("Hypergraph.to_dhg")
        structure_of(self, "A dhg.Hypergraph")
        if self.num_v == 0:
            raise ValueError("a dhg.Hypergraph needs at least one vertex")
        hg = dhg.Hypergraph(self.num_v, v_weight=list(self.v_weight), device=self.device)
        hg._raw_groups = state.to_dict(self._hyperedges, None)["raw_groups"]
        return hg

    @staticmethod
    def from_feature_kNN(
        features: Any, k: int, device: Device = CPU, *, merge: bool = True
    ) -> "Hypergraph":
        """Joins each vertex with its k − 1 nearest others. Ties go to the lower id.

        With ``merge=False``, equal hyperedges stay apart, so that hyperedge v is vertex v's.
        The search is exact. Its time is quadratic in the vertices, and its memory is linear.
        """
        if device_nearest.suits(features, k):
            groups = device_nearest.NearestGroups(features, int(k), merge)
            return assemble(Hypergraph, groups, None, checked_device(device))
        return _of_neighbours(features, k, device, merge)

    @staticmethod
    @untraced
    def from_graph(graph: Any, device: Device = CPU) -> "Hypergraph":
        """Makes each edge of a ``dhg.Graph`` a hyperedge of the same weight."""
        return Hypergraph(sources.graph_size(graph), graph.e[0], graph.e[1], device=device)

    @staticmethod
    @untraced
    def from_graph_kHop(
        graph: Any, k: int, only_kHop: bool = False, device: Device = CPU
    ) -> "Hypergraph":
        """Joins each vertex with the ends of its walks of up to k steps, or of exactly k."""
        csr = sources.k_hop(graph, k, only_kHop)
        return Hypergraph.from_csr(graph.num_v, *csr, device=device)

    @staticmethod
    @untraced
    def from_bigraph(bigraph: Any, U_as_vertex: bool = True, device: Device = CPU) -> "Hypergraph":
        """Makes one side of a ``dhg.BiGraph`` the vertices, and the other the hyperedges."""
        num_v, csr = sources.bipartite(bigraph, U_as_vertex)
        return Hypergraph.from_csr(num_v, *csr, device=device)

    # Changing

    @untraced
    def add_hyperedges(
        self, e_list: Any, e_weight: Any = None, merge_op: str = "mean", group_name: str = "main"
    ) -> None:
        """Appends to a group, making it if need be. The arguments are the constructor's."""
        self._hyperedges.add(group_name, e_list, e_weight, merge_op)
        self._clear_cache(group_name)

    @untraced
    def add_hyperedges_from_feature_kNN(
        self, feature: Any, k: int, group_name: str = "main"
    ) -> None:
        """Adds the hyperedges of ``from_feature_kNN``."""
        self._check_size(len(feature), "the features")
        self._add_csr(group_name, *nearest(feature, k))

    @untraced
    def add_hyperedges_from_graph(self, graph: Any, group_name: str = "main") -> None:
        """Adds the hyperedges of ``from_graph``."""
        self._check_size(sources.graph_size(graph), "the graph")
        self.add_hyperedges(graph.e[0], graph.e[1], group_name=group_name)

    @untraced
    def add_hyperedges_from_graph_kHop(
        self, graph: Any, k: int, only_kHop: bool = False, group_name: str = "main"
    ) -> None:
        """Adds the hyperedges of ``from_graph_kHop``."""
        self._check_size(sources.graph_size(graph), "the graph")
        self._add_csr(group_name, *sources.k_hop(graph, k, only_kHop))

    @untraced
    def add_hyperedges_from_bigraph(
        self, bigraph: Any, U_as_vertex: bool = False, group_name: str = "main"
    ) -> None:
        """Adds the hyperedges of ``from_bigraph``."""
        num_v, csr = sources.bipartite(bigraph, U_as_vertex)
        self._check_size(num_v, f"side {'U' if U_as_vertex else 'V'} of the bipartite graph")
        self._add_csr(group_name, *csr)

    @untraced
    def add_self_loops(self: Kind, group_name: str = "main") -> Kind:
        """Gives each vertex a hyperedge of its own, unless it has one, and returns this hypergraph.

        Without one, most layers pass on nothing of an isolated vertex's features.
        """
        indptr, indices, _ = valued_structure_of(self).distinct.arrays()
        lacking = np.ones(self.num_v, bool)
        lacking[indices[indptr[:-1][np.diff(indptr) == 1]]] = False
        self._add_csr(group_name, np.arange(lacking.sum() + 1), np.flatnonzero(lacking))
        return self

    def _check_size(self, num_v: int, source: str) -> None:
        if num_v != self.num_v:
            raise ValueError(
                f"there are {num_v} vertices in {source}, but {self.num_v} in the hypergraph"
            )

    def _add_csr(self, group_name: str, indptr: Any, indices: Any) -> None:
        self._hyperedges.add_csr(group_name, indptr, indices)
        self._clear_cache(group_name)

    @untraced
    def remove_hyperedges(
        self, e_list: Any, group_name: str | None = None, *, missing_ok: bool = False
    ) -> None:
        """Removes every copy of these hyperedges, each a list of vertices, from one group or all.

        Those that are absent are ignored. If all are, it warns, unless ``missing_ok``.
        """
        matched = self._hyperedges.remove(group_name, e_list)
        self._clear_cache(group_name)
        if not matched and not missing_ok:
            warnings.warn(
                "remove_hyperedges removed nothing, as no hyperedge has the vertices given. It "
                "takes lists of vertices: to remove by number, pass [hg.e[0][i] for i in numbers].",
                stacklevel=3,
            )

    @untraced
    def remove_group(self, group_name: str, *, missing_ok: bool = False) -> None:
        """Removes a group. If there is none of that name, it warns, unless ``missing_ok``."""
        if group_name not in self.group_names and not missing_ok:
            warnings.warn(
                f"remove_group removed nothing, as there is no group {group_name!r}; the "
                f"hypergraph has {self.group_names}",
                stacklevel=3,
            )
        self._hyperedges.discard(group_name)
        self._clear_cache(group_name)

    @untraced
    def clear(self) -> None:
        """Removes all hyperedges, and sets the vertex weights to 1."""
        self._hold(Groups(self.num_v, {}, self._hyperedges.merge), None, self.device)

    # Deriving. As in dhg, the results are plain Hypergraphs even for a subclass.

    @untraced
    def clone(self) -> "Hypergraph":
        """An independent copy. It shares the immutable arrays, and so their plans."""
        return Hypergraph.from_dhg(self)

    @untraced
    def drop_hyperedges(self, drop_rate: float, ord: str = "uniform") -> "Hypergraph":
        """A copy that loses each hyperedge with this probability, drawn from ``random``."""
        groups = derive.dropped(self._hyperedges, self._hyperedges.names, drop_rate, ord)
        return assemble(Hypergraph, groups, self._vertex_weights(), self.device)

    @untraced
    def drop_hyperedges_of_group(
        self, group_name: str, drop_rate: float, ord: str = "uniform"
    ) -> "Hypergraph":
        """``drop_hyperedges`` that leaves the other groups whole."""
        self._hyperedges.check(group_name)
        groups = derive.dropped(self._hyperedges, [group_name], drop_rate, ord)
        return assemble(Hypergraph, groups, self._vertex_weights(), self.device)

    @untraced
    def subgraph(self, v_list: Any, keep_edges_with_only_one_nodes: bool = True) -> "Hypergraph":
        """The hypergraph on these vertices, renumbered in ascending order.

        Hyperedges that become equal merge and keep the last weight, unless ``merge`` is off.
        """
        vertices = np.unique(derive.vertex_ids(v_list, self.num_v, "v_list"))
        if vertices.size == 0:
            raise ValueError("v_list must name at least one vertex")
        least, weights = 1 if keep_edges_with_only_one_nodes else 2, self._vertex_weights()
        groups = derive.induced(self._hyperedges, vertices, least)
        return assemble(
            Hypergraph, groups, None if weights is None else weights[vertices], self.device
        )

    @untraced
    def dual(self) -> "Hypergraph":
        """The hypergraph whose H is this one's transpose, in one group, with nothing merged.

        The vertices' weights become the hyperedges', and the other way round.
        """
        structure = valued_structure_of(self)
        indptr, members, weights = structure.arrays()
        dual = valued.from_entries(
            self.num_e, self.num_v, arrays.owners(indptr), members, structure.values,
            self._vertex_weights(),
        )  # fmt: skip
        index = self._hyperedges.whole().index
        flipped = None if index is None else index[::-1].copy()
        return _of_view(View(dual, flipped), weights.copy(), self.device)

    @untraced
    def to_hyperedge_index(self) -> torch.Tensor:
        """PyG's (2, incidences) index of vertices over hyperedges, in the order of ``v2e_src``.

        A vertex that is listed twice has two columns. The hyperedges' weights are not included.
        """
        structure_of(self, "A hyperedge_index")
        view = self._hyperedges.whole()
        if view.index is not None:
            return torch.from_numpy(view.index.astype(np.int64)).to(self.device)
        return view.ends().repeat_interleave(view.counts().long(), 1).to(self.device)

    @untraced
    def incidence_order(self, hyperedge_index: Any) -> torch.Tensor:
        """The permutation that takes weights in an index's order to that of ``v2e_src``.

        Example:
            >>> index = torch.tensor([[2, 3, 0, 1, 2], [1, 1, 0, 0, 0]])
            >>> hg = rhgnn.Hypergraph(4, [[0, 1, 2], [2, 3]])
            >>> Y = hg.v2e(X, "sum", weights[hg.incidence_order(index)])
        """
        return sources.order_of(hyperedge_index, self._hyperedges.whole().ends()).to(self.device)

    # Storing and showing

    @property
    def state_dict(self) -> dict[str, Any]:
        """A copy of the hypergraph in dhg's form, with extra entries for what that lacks.

        One with real values, which dhg would ignore, has a form of rhgnn's own.
        """
        return state.to_dict(self._hyperedges, self._vertex_weights())

    @staticmethod
    @untraced
    def from_state_dict(state_dict: dict[str, Any]) -> "Hypergraph":
        """Reads a ``state_dict`` of rhgnn's or dhg's."""
        return assemble(Hypergraph, *state.from_dict(state_dict))

    def save(self, file_path: files.FilePath) -> None:
        """Writes a file that dhg opens too. A failure leaves an earlier file as it was."""
        files.write(file_path, self.state_dict)

    @staticmethod
    def load(file_path: files.FilePath) -> "Hypergraph":
        """Opens a file that rhgnn or dhg saved, without running code from it."""
        return Hypergraph.from_state_dict(files.read(file_path, "Hypergraph")[1])

    def __getstate__(self) -> dict[str, Any]:
        attributes = {key: value for key, value in vars(self).items() if key not in self._derived}
        slots = {name: getattr(self, name) for name in _slots(type(self)) if hasattr(self, name)}
        packed = state.pack(self._hyperedges, self._vertex_weights())
        if self.device.type != "cpu":
            # As a tensor, so that torch.load's map_location applies to it.
            packed["device"] = torch.empty(1, device=self.device)
        return {**packed, "attributes": attributes, "slots": slots}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        if state.FORMAT_KEY in stored:
            device = checked_device(stored["device"].device) if "device" in stored else CPU
            self._hold(*state.unpack(stored), device)
            vars(self).update(stored["attributes"])
            for name, value in stored["slots"].items():
                object.__setattr__(self, name, value)
        elif "_raw_groups" in stored:  # a subclass, pickled when its base was dhg's
            own = ("num_v", "raw_groups", "v_weight")
            attributes = dict(stored)
            contents = state.from_dict({key: attributes.pop(f"_{key}", None) for key in own})
            vars(self).update(attributes)
            self._hold(*contents)
        else:  # from a subclass's own __getstate__
            vars(self).update(stored)

    def draw(self, *args: Any, **kwargs: Any) -> None:
        """Draws with dhg, and takes the arguments of ``dhg.Hypergraph.draw``."""
        _dhg.require("Hypergraph.draw")
        self.to_dhg().draw(*args, **kwargs)


def _slots(kind: type) -> list[str]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return [name for name, value in members if isinstance(value, types.MemberDescriptorType)]


def assemble(
    kind: type[Kind], groups: Groups, v_weight: arrays.Weights | None, device: torch.device = CPU
) -> Kind:
    """A hypergraph that takes over checked contents."""
    hg = kind.__new__(kind)
    hg._hold(groups, v_weight, device)
    return hg


@untraced
def _of_neighbours(features: Any, k: int, device: Device, merge: bool) -> Hypergraph:
    indptr, indices = nearest(features, k)
    return Hypergraph.from_csr(len(indptr) - 1, indptr, indices, device=device, merge=merge)


def _of_view(view: View, v_weight: arrays.Weights | None, device: torch.device) -> Hypergraph:
    groups = Groups(view.structure.num_v, {"main": view} if view.structure.num_e else {}, False)
    return assemble(Hypergraph, groups, v_weight, device)


def of_structure(structure: Incidences, device: torch.device) -> Hypergraph:
    return _of_view(View(structure, None), None, device)


def groups_of(hg: Any) -> Groups:
    """The groups of an ``rhgnn.Hypergraph`` or a ``dhg.Hypergraph``, to read only."""
    return hg._hyperedges if isinstance(hg, Hypergraph) else foreign.groups_of(hg)


def device_of(hg: Any) -> torch.device:
    return hg.device if isinstance(hg, Hypergraph) else checked_device(hg.device)


def on_device(hg: Any, x: Any, code: int) -> Incidences | None:
    """The hyperedges for a map of x, while only x's device has them."""
    index = hg._hyperedges.on_device(x) if isinstance(hg, Hypergraph) else None
    return index if index and code == maps.both_hops(code) else None


def valued_structure_of(hg: Any) -> Incidences:
    """The incidences that a layer runs on: one object, until the hypergraph changes."""
    return groups_of(hg).whole().structure


def structure_of(hg: Any, user: str = "This operation") -> Incidences:
    """The same for a user that cannot use real values, and is named where there are some."""
    return valued.without_values(valued_structure_of(hg), user)
