"""A model's forward and backward pass as sweeps.

A sweep ends only where all rows must be known: before an aggregation, and at batch norm. So a
layer's second aggregation, its epilogue and the next layer's projection share one. The names z, t
and y are explained in ``layer``.
"""

import copy
from collections.abc import Sequence
from functools import partial

from torch import Tensor

from .._core.step import Step
from .arrays import ArrayRows
from .features import Matrix, keep_features, source_of
from .hop import multiplying, sum_into, summand, summing
from .itinerary import Itinerary
from .layer import Layer
from .pipeline import Pipeline
from .rows import Rows, even_spans
from .sweep import Sweep, over

# What the backward pass needs of each layer: y or else t, and z.
Saved = list[tuple[Rows | None, Rows | None]]


class Passes:
    """One call of a model."""

    def __init__(
        self, steps: list[Step], matrix: Matrix, itinerary: Itinerary, pipeline: Pipeline
    ) -> None:
        self.itinerary, self.pipeline = itinerary, pipeline
        self._dtype, self._store = steps[0].projection.weight.dtype, itinerary.store
        self._batch, self._features = itinerary.budget.batch, source_of(matrix, itinerary.budget)
        self._layers = [Layer(step, itinerary.vertices) for step in steps]
        widths = {layer.width for layer in self._layers}
        self._collapsed_batch = {w: itinerary.collapsed_batch(w, self._dtype) for w in widths}
        # An isolated vertex's hidden rows reach the result only through a self term or a norm.
        # Otherwise they can be left out, unless a dense product is going to read them.
        is_local = all(step.self_term is None and step.epilogue.norm is None for step in steps)
        skips = is_local and not any(self._collapsed_batch.values())
        self._idle_blocks = itinerary.to_vertices.empty_blocks if skips else 0

    def _load(self) -> list[Layer]:
        """Starts a pass. The tables are read most often, so the device keeps those first."""
        itinerary, pipeline = self.itinerary, self.pipeline
        pipeline.reserve(itinerary.budget)
        for layer in self._layers:
            pipeline.keep(*itinerary.scales(layer.code, self._dtype))
            if self._collapsed_batch[layer.width]:
                pipeline.keep(itinerary.collapsed(layer.code, self._dtype))
        if not all(self._collapsed_batch.values()):
            for schedule in (itinerary.to_edges, itinerary.to_vertices):
                pipeline.keep(schedule.sent, schedule.indices)
        pipeline.keep(itinerary.vertices, itinerary.places)
        return [copy.copy(layer).load(pipeline) for layer in self._layers]

    def _over(self, rows: Rows) -> Sweep:
        return Sweep(self.pipeline, over(rows, even_spans(len(rows), self._batch)))

    def _save(self, sweep: Sweep, layer: Layer, index: Rows | None = None) -> Rows:
        """The matrix that the sweep's vertex rows will be in, once it has run."""
        shape, whole = (self.itinerary.num_v, layer.width), index is not None
        return sweep.save(self.pipeline.empty(self._store, self._dtype, *shape, whole), index)

    def _summand(self, layer: Layer, to_edges: bool) -> Rows:
        itinerary = self.itinerary
        schedule = itinerary.to_edges if to_edges else itinerary.to_vertices
        shape = itinerary.num_v if to_edges else itinerary.num_e, layer.width
        return summand(self.pipeline, schedule, self._store, self._dtype, *shape)

    def _for_caller(self, sweep: Sweep, width: int, index: Rows | None = None) -> Tensor:
        """Runs the sweep, and returns its vertex rows as a tensor that is the caller's own."""

        def fill(matrix: Tensor) -> None:
            sweep.save(Rows(matrix), index)
            sweep.run()

        return self.itinerary.results.for_caller(fill, self._dtype, self.itinerary.num_v, width)

    def _smooth(
        self, sweep: Sweep, layer: Layer, scales: Sequence[Rows | None], every_vertex: bool,
        index: Rows | None = None,
    ) -> tuple[Sweep, Rows | None]:  # fmt: skip
        """Runs the sweep, and starts one over L x + self_term · x, where x is what it made.

        ``scales`` are L's three diagonals, from the input on. With a self term, x is returned too.
        """
        itinerary, pipeline, (before, between, after) = self.itinerary, self.pipeline, scales
        scaled, x = self._summand(layer, True), None
        if layer.self_term is not None:
            # The next layer's resident rows would overwrite x while it is still being read.
            is_same = before is None and not scaled.on_device
            x = scaled if is_same else self._save(sweep, layer, index)
        sweep.scale(before)
        sweep.save(scaled, index)
        sweep.run()
        # A dense product would spread a NaN or an infinity beyond the vertex's neighbours.
        if (batch := self._collapsed_batch[layer.width]) and scaled.matrix.sum().isfinite():
            matrix = itinerary.collapsed(layer.code, self._dtype)
            sweep = Sweep(pipeline, multiplying(pipeline, matrix, scaled, batch))
            sweep.scale(after)
        else:
            edges = self._summand(layer, False)
            sum_into(pipeline, itinerary.to_edges, scaled, between, edges)
            first = 0 if every_vertex else self._idle_blocks
            sweep = summing(pipeline, itinerary.to_vertices, edges, after, self._batch, first)
        if x is not None:
            sweep.apply(layer.add_self_term, x)
        return sweep, x

    def forward(self, for_backward: bool) -> tuple[Tensor, Saved]:
        itinerary, layers, saved = self.itinerary, self._load(), Saved()
        if self.pipeline.transport is not None:
            keep_features(self._features, itinerary, self.pipeline)
        sweep = Sweep(self.pipeline, self._features)
        for layer in layers:
            is_first, is_last, kept = layer is layers[0], layer is layers[-1], None
            sweep.apply(layer.project)
            before, between, after, by_id = itinerary.scales(layer.code, self._dtype)
            before, index = (by_id, itinerary.places) if is_first else (before, None)
            sweep, z = self._smooth(sweep, layer, (before, between, after), is_last, index)
            sweep.apply(layer.add_bias)
            if layer.norm is not None and layer.norm.moments.from_batch:
                kept = self._save(sweep, layer)
                sweep.apply(layer.activate)
                sweep.apply(layer.norm.observe)
                sweep.run()
                layer.norm.settle()
                sweep = self._over(kept)
            elif for_backward and not layer.is_plain:
                kept = self._save(sweep, layer)
            sweep.apply(layer.epilogue, layer.vertices)
            if for_backward and layer.is_plain and not (is_last and layer.act is None):
                kept = self._save(sweep, layer)
            if for_backward:
                saved.append((kept, z if layer.learns_self_term else None))
        result = self._for_caller(sweep, layers[-1].width, itinerary.vertices)
        # Autograd notices an edit to a tensor, but not one to an array or a file.
        if isinstance(features := self._features.lanes[0].rows, ArrayRows):
            features.check_settled(for_backward)
        for layer in layers:
            if layer.moments is not None:
                layer.moments.record()
        return result, saved

    def backward(self, grad: Tensor, saved: Saved, for_features: bool) -> list[Tensor | None]:
        """The gradients of the features, and of each step's ``tensors_of``."""
        itinerary, layers, above = self.itinerary, self._load(), None
        if self._store.pins:  # autograd's memory is not pinned
            grad = self._store.copy(grad, grad.dtype)
        sweep, first = self._over(Rows(grad, itinerary.vertices)), layers[0]
        for layer, (kept, z) in zip(layers[::-1], saved[::-1], strict=True):
            layer.start_backward()
            if not layer.is_plain:
                sweep.apply(partial(layer.epilogue_backward, above), kept, layer.vertices)
            elif kept is not None:
                sweep.apply(partial(layer.plain_backward, above), kept)
            if layer.norm is not None:
                normalised = self._save(sweep, layer)
                sweep.run()
                sweep = self._over(normalised)
                sweep.apply(layer.norm_backward, kept)
            sweep.apply(layer.observe_t_gradient, z)
            scales = itinerary.scales(layer.code, self._dtype)[2::-1]
            sweep = self._smooth(sweep, layer, scales, layer is first)[0]
            sweep.apply(layer.observe_z_gradient)
            above = layer
        z_grad = sweep.save(self._summand(first, True)).by(itinerary.places)
        sweep.run()
        sweep, x_grad = Sweep(self.pipeline, self._features), None
        sweep.apply(first.project_backward if for_features else first.add_weight_grad, z_grad)
        if for_features:
            x_grad = self._for_caller(sweep, first.weight.shape[1])
        else:
            sweep.run()
        return [x_grad, *(g for layer in layers for g in layer.gradients(self.pipeline))]
