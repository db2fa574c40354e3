"""Exports to ONNX, run in ONNX Runtime on other inputs than they were traced with."""

import json

import numpy as np
import pytest
import torch

import rhgnn
from support.catalogue import features, hypergraph, make
from support.planted import QUICK, WIDTH, N, planted

onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore")


class Calls(torch.nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, torch.nn.ModuleList(modules)

    def forward(self, x, index):
        return self.function(x, index)


def run(proto, *inputs):
    assert {node.domain for node in proto.graph.node} == {""}
    # Its threads race on a repeated index.
    assert "ScatterND" not in {node.op_type for node in proto.graph.node}
    session = runtime.InferenceSession(proto.SerializeToString())
    given = {each.name: x.numpy() for each, x in zip(session.get_inputs(), inputs, strict=False)}
    return [torch.from_numpy(y) for y in session.run(None, given)]


def assert_exports(module, traced, other, **options):
    expected = module.eval()(*other)
    program = torch.onnx.export(module, traced, dynamo=True, verbose=False, **options)
    torch.testing.assert_close(run(program.model_proto, *other), expected, rtol=1e-4, atol=1e-5)


def test_models_hold_their_hypergraph():
    names = [
        "HGNN",
        "HGCN",
        "UniGIN",
        "UniGAT",
        "HNHN",
        "HyperGCN",
        "AllSetTransformer",
        "EDHNN",
        "v2v-max",
    ]
    cases, hg = list(map(make, names)), hypergraph()
    module, x = Calls(lambda x, _: [case(x, hg) for case in cases], *cases), features(hg)
    assert_exports(module, (x, None), (x.cos(), None))


def test_an_index_stays_an_input_of_any_length():
    def function(x, index):
        weight = rhgnn.softmax(x[index[0], :2], index[1], 9)
        heads = x.view(-1, 2, 3)
        plain = [rhgnn.aggregate(x, *index, 9, how) for how in ("sum", "mean", "max", "min")]
        return [
            *plain,
            rhgnn.aggregate(heads, *index, 9, weight=weight),
            conv(x, index, num_edges=9),
        ]

    torch.manual_seed(0)
    conv = rhgnn.nn.HypergraphConv(6, 4)
    traced, other = ((torch.randn(12, 6), torch.randint(8, (2, count))) for count in (20, 31))
    shapes = {"x": None, "index": {1: torch.export.Dim.DYNAMIC}}
    assert_exports(Calls(function, conv), traced, other, dynamic_shapes=shapes)


@pytest.mark.parametrize(
    ("task", "column"), [("classification", "probability"), ("regression", "value")]
)
def test_a_trained_model_brings_its_preparation(tmp_path, task, column):
    gaps, path = torch.arange(N * WIDTH).view(N, WIDTH) % 11 == 0, tmp_path / "m.onnx"
    data, new = (
        planted(features=planted(s).features * 9 * ~gaps, missing_features=gaps) for s in (0, 1)
    )
    result = rhgnn.train(data, task=task, standardize=True, normalize=task == "regression", **QUICK)
    result.export(path, data)
    (found,) = run(onnx.load(path), new.features.masked_fill(gaps, torch.nan))
    expected = result.predict(new)[column]
    np.testing.assert_allclose(found.view(N, -1).max(1).values, expected, rtol=1e-4, atol=1e-5)
    assert json.loads(onnx.load(path).metadata_props[-1].value) == result.outputs
    assert rhgnn.__path__[0].encode() not in path.read_bytes()
    with pytest.raises(ValueError, match="needs data="):
        result.export(path)
