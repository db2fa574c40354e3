"""Writes a trained model, with one hypergraph and the scaling of its features, as ONNX."""

import json
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from rhgnn import Hypergraph
from rhgnn._atomic import atomic
from rhgnn._data.errors import extra
from rhgnn.training._run import Run


class _Whole(nn.Module):
    def __init__(self, network: nn.Module, hg: Hypergraph, run: Run, finish: Callable) -> None:
        super().__init__()
        self.network, self._hg, self._run, self._finish = network, hg, run, finish

    def forward(self, features: Tensor) -> Tensor:
        x, gaps, scaling = features, features.isnan(), self._run.scaling
        if self._run.settings["normalize"]:
            x = x.masked_fill(gaps, 0)
            x = x / (sums := x.abs().sum(1, keepdim=True)).masked_fill(sums == 0, 1)
        if scaling is not None:
            x = (x - x.new_tensor(scaling["means"])) / x.new_tensor(scaling["deviations"])
        return self._finish(self.network(x.masked_fill(gaps, 0), self._hg))


def write(
    path: Path, network: nn.Module, features: Tensor, hg: Hypergraph, run: Run,
    finish: Callable[[Tensor], Tensor],
) -> None:  # fmt: skip
    """``finish`` turns the network's rows into the output."""
    extra(path, "onnx", "onnxscript")
    try:
        program = torch.onnx.export(
            _Whole(network, hg, run, finish).eval(), (features.to_dense(),), dynamo=True,
            verbose=False, input_names=["features"], output_names=["output"],
        )  # fmt: skip
    except torch.onnx.OnnxExporterError as error:
        raise ValueError(
            f"{path}: torch cannot export this model. Its sizes must not depend on a tensor's "
            "values, so give PyG's HypergraphConv num_edges=, and it must use no sparse matrix, so "
            "call the hypergraph's methods. A .rhgnn file holds any model."
        ) from error
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # They hold stack traces, with the paths of this machine.
    program.model.metadata_props["outputs"] = json.dumps(run.class_names)
    with atomic(path) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())
