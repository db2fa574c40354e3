import math
from typing import Any

import torch
from torch import Tensor, nn

from .._core import executor
from .._core.aggregate import inverse, linear, reduce
from .._core.checks import check_features, check_matrix, checked_choice, checked_count, per_item
from .._core.precision import dense, narrowed, widened
from .._core.projection import head_scores, project, project_with_scores
from .._core.sharded import Sharded
from .._core.step import Step, refusal
from .._hypergraph.hypergraph import Hypergraph, on_device, valued_structure_of
from .._native import streams
from .._ops.checks import check_device
from .._ops.definition import is_direct
from .._ops.reduce import spread, totals
from .._ops.resident import constant_like
from .._ops.softmax import pair_scores, segment_softmax
from .._sparse import Incidences, from_index, maps, valued


def _glorot(weight: Tensor) -> None:
    bound = math.sqrt(6 / (weight.shape[-2] + weight.shape[-1]))
    nn.init.uniform_(weight, -bound, bound)


class GlorotLinear(nn.Linear):
    def reset_parameters(self) -> None:
        _glorot(self.weight)


class LazyGlorotLinear(nn.LazyLinear):
    cls_to_become = GlorotLinear

    def reset_parameters(self) -> None:
        if not nn.parameter.is_lazy(self.weight) and self.weight.numel():
            _glorot(self.weight)


def structure_for(
    x: Tensor, hyperedges: Tensor | Hypergraph, num_edges: int | None, may_list: bool = False
) -> Incidences:
    if isinstance(hyperedges, Sharded) and (hyperedges := hyperedges.hypergraph) is None:
        raise NotImplementedError("a sharded hyperedge_index cannot be edited: pass the hypergraph")
    if isinstance(hyperedges, Tensor):
        check_matrix(x)
        if not hyperedges.is_cpu:
            check_device(hyperedges, x, "hyperedge_index")
        return from_index(hyperedges, x.shape[0], num_edges, may_list and x.is_cpu and is_direct(x))
    structure = valued_structure_of(hyperedges)
    check_features(x, structure.num_v, "vertices")
    return structure


def _per_hyperedge(rows: Tensor, name: str, index: Any, num_e: int) -> Tensor:
    """Cuts or pads to ``num_e`` rows. PyG reads only the rows that an index names."""
    if not isinstance(rows, Tensor) or rows.dim() == 0:
        raise TypeError(f"{name} must be a tensor with a row for each hyperedge")
    given = rows.shape[0]
    if given == num_e:
        return rows
    if not isinstance(index, Tensor):
        raise ValueError(f"{name} has {given} rows, but the hypergraph has {num_e} hyperedges")
    if given > num_e:
        return dense(rows)[:num_e]
    if index.shape[1] and (last := int(index[1].max())) >= given:
        raise ValueError(f"{name} has {given} rows, but hyperedge_index names hyperedge {last}")
    rows = dense(rows)
    return torch.cat([rows, rows.new_zeros(num_e - given, *rows.shape[1:])])


class HypergraphConv(nn.Module):
    """PyG's layer from Hypergraph Convolution and Hypergraph Attention (Bai et al., 2021).

    Dv^-1 H De^-1 Hᵀ Z + b, where Z = X Θ

    With attention, each head replaces H in both hops by the dropout of the softmax of
    LeakyReLU(att · [Z[v], (hyperedge_attr Θ)[e]]).

    Example:
        >>> index = torch.tensor([[0, 1, 2, 1, 2, 3], [0, 0, 0, 1, 1, 1]])
        >>> rhgnn.nn.HypergraphConv(16, 8)(torch.rand(4, 16), index)

    Args:
        in_channels: The width of the input, or -1 to take it from the first call.
        out_channels: The width of one head's output.
        use_attention: Whether incidences are weighted by attention.
        attention_mode: The softmax runs within each hyperedge for ``"node"``, and within each
            vertex for ``"edge"``.
        heads: The number of attention heads.
        concat: Whether heads are concatenated rather than averaged.
        negative_slope: The slope of the LeakyReLU.
        dropout: The dropout on the attention weights.
        bias: Whether to add b.
        aggr: What replaces the sum in both hops, after the division by the degree: ``"add"``,
            ``"sum"``, ``"mean"``, ``"max"`` or ``"min"``.
        variant: With ``"pyg"`` hyperedge weights enter Dv only. ``"paper"`` also puts them
            between the hops.
        aggr_kwargs: Accepted as in PyG, but none of these aggregations takes any.
        decomposed_layers: Accepted as in PyG, where it saves memory that this layer never takes.

    Shapes:
        x is (vertices, in_channels), dense or sparse. hyperedge_index is (2, incidences), vertices
        over hyperedges, or a Hypergraph, whose weights are then the default hyperedge_weight.
        hyperedge_weight is (hyperedges,) and hyperedge_attr (hyperedges, in_channels). The result
        is (vertices, heads × out_channels), or (vertices, out_channels) without ``concat``.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        use_attention: bool = False,
        attention_mode: str = "node",
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0,
        bias: bool = True,
        *,
        aggr: str = "add",
        variant: str = "pyg",
        aggr_kwargs: dict[str, Any] | None = None,
        decomposed_layers: int = 1,
    ) -> None:
        super().__init__()
        checked_choice(attention_mode, "attention_mode", ("node", "edge"))
        checked_choice(aggr, "aggr", ("add", "sum", "mean", "max", "min"))
        if aggr_kwargs:
            raise ValueError(f"aggr={aggr!r} takes no aggr_kwargs, but got {aggr_kwargs}")
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be between 0 and 1, not {dropout}")
        if checked_count(heads, "heads") > 1 and not use_attention and concat and bias:
            raise ValueError(
                f"heads={heads} needs use_attention=True; without it there is one head"
            )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.use_attention, self.attention_mode = use_attention, attention_mode
        self.heads, self.concat = (heads, concat) if use_attention else (1, True)
        self.negative_slope, self.dropout, self.aggr = negative_slope, dropout, aggr
        self.variant = checked_choice(variant, "variant", ("pyg", "paper"))

        width = self.heads * out_channels
        self.lin: nn.Linear = (
            GlorotLinear(in_channels, width, bias=False)
            if in_channels > 0
            else LazyGlorotLinear(width, bias=False)
        )
        if use_attention:
            self.att = nn.Parameter(torch.empty(1, heads, 2 * out_channels))
        self.bias = nn.Parameter(torch.empty(width if concat else out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        if self.use_attention:
            _glorot(self.att)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self,
        x: Tensor,
        hyperedge_index: Tensor | Hypergraph,
        hyperedge_weight: Tensor | None = None,
        hyperedge_attr: Tensor | None = None,
        num_edges: int | None = None,
    ) -> Tensor:
        weights, attr = hyperedge_weight, hyperedge_attr if self.use_attention else None
        if self.use_attention and attr is None:
            raise ValueError("use_attention=True needs hyperedge_attr, a row for each hyperedge")
        if torch.compiler.is_compiling() or (
            isinstance(x, Tensor) and not x.is_cpu and streams.is_capturing(x.device)
        ):
            # Shapes are known here, where the index's largest id is not.
            for rows in (weights, attr):
                if isinstance(rows, Tensor) and rows.dim():
                    num_edges = len(rows) if num_edges is None else min(num_edges, len(rows))
        if weights is None and self._is_fixed():
            step = self._declared_step()
            unread = on_device(hyperedge_index, x, step.code)
            is_mean = step.code | maps.EDGE_WEIGHT == maps.MEAN
            pairs = unread or structure_for(x, hyperedge_index, num_edges, may_list=is_mean)
            return executor.run(step, x, pairs)
        structure = structure_for(x, hyperedge_index, num_edges)
        valued.without_values(structure, "HypergraphConv with attention, hyperedge_weight or aggr")
        if attr is None:
            z, scores = project(self.lin, x), None
        else:
            for_vertex = self.att[0, :, : self.out_channels]
            z, scores = project_with_scores(self.lin, self.lin, x, for_vertex)
        wide, num_e = widened(z), structure.num_e
        if weights is not None:
            weights = _per_hyperedge(weights, "hyperedge_weight", hyperedge_index, num_e)
            weights = per_item(weights, num_e, "hyperedge_weight", "hyperedges", wide)
        elif structure.weights is not None:
            weights = constant_like(wide, structure.weights)
        else:
            weights = wide.new_ones(num_e)
        shares = None
        if scores is not None and attr is not None:
            attr = _per_hyperedge(attr, "hyperedge_attr", hyperedge_index, num_e)
            check_features(attr, num_e, "hyperedges")
            check_device(attr, wide, "hyperedge_attr")
            shares = self._attention(scores.to(wide.dtype), attr, structure)
        out = self._propagate(wide, structure, weights.unsqueeze(1), shares)
        return narrowed(out if self.bias is None else out + self.bias, z)

    def _is_fixed(self) -> bool:
        """Whether, given no hyperedge_weight, the layer aggregates by a planned linear map."""
        return not self.use_attention and self.aggr in ("add", "sum")

    def _declared_step(self) -> Step:
        code = maps.MEAN if self.variant == "paper" else maps.MEAN & ~maps.EDGE_WEIGHT
        return Step(code, self.lin, self.bias)

    def _declared_steps(self) -> list[Step]:
        if not self._is_fixed():
            raise refusal(self)
        return [self._declared_step()]

    def _propagate(
        self, z: Tensor, structure: Incidences, weights: Tensor, shares: Tensor | None
    ) -> Tensor:
        """Both hops, for all heads at once. ``weights`` is a column."""
        edge_weights, ones = spread(weights, True, structure), z.new_ones(structure.count, 1)
        edge_scale = inverse(totals(ones, True, structure))
        vertex_scale = inverse(totals(edge_weights, False, structure))
        if self.aggr == "mean":
            edge_scale = edge_scale.square()
            vertex_scale = vertex_scale * inverse(totals(ones, False, structure))
        if self._is_fixed() and self.variant != "paper":
            return linear(structure, z, maps.BOTH | maps.EDGE_MEAN) * vertex_scale

        # Scaling the incidences costs less than scaling the rows, and comes before a maximum.
        first, second = spread(edge_scale, True, structure), spread(vertex_scale, False, structure)
        if self.variant == "paper":
            second = second * edge_weights
        if shares is not None:
            first, second = shares * first, shares * second
        how = self.aggr if self.aggr in ("max", "min") else "sum"
        z = reduce(structure, False, reduce(structure, True, z, first, how), second, how)
        return z if self.concat else z.unflatten(1, (self.heads, z.shape[1] // self.heads)).mean(1)

    def _attention(self, vertices: Tensor, attr: Tensor, structure: Incidences) -> Tensor:
        """The weight of each incidence and head, given the vertices' scores."""
        for_edge = self.att[0, :, self.out_channels :]
        edges = head_scores(self.lin, attr, for_edge).to(vertices.dtype)
        slope = self.negative_slope
        scores, _ = pair_scores(vertices, edges, slope, None, None, 0.0, None, structure)
        shares = segment_softmax(scores, self.attention_mode == "node", structure)
        return nn.functional.dropout(shares, self.dropout, self.training)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"
