import pytest
import torch
from oracles import assert_close, incidence_matrix, random_edges

import rhgnn
from rhgnn import _fused
from rhgnn._hypergraph.hypergraph import structure_of
from rhgnn._recipes import recipes, scalings


@pytest.mark.parametrize("name", ["HGNN", "HGNNP", "HGCN", "UniGCN", "UniSAGE", "UniGIN"])
def test_recipes_reproduce_the_model(name):
    torch.manual_seed(0)
    edges, weights = random_edges(1)
    hg = rhgnn.Hypergraph(40, edges, weights, merge=False)
    model = getattr(rhgnn.models, name)(5, 7, 3, use_bn=True, num_layers=3).double().eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    H, x = incidence_matrix(40, edges), torch.randn(40, 5, dtype=torch.float64)
    expected = model(x, hg)
    for step in recipes(model):
        into, mid, out = map(torch.from_numpy, scalings(structure_of(hg), step.code))
        z = torch.nn.functional.linear(x, step.weight, step.bias_first)
        x = (out[:, None] * H * mid) @ (H.T * into) @ z + (step.own or 0) * z
        x = x if step.bias_last is None else x + step.bias_last
        for module in filter(None, (step.act, step.bn, step.dropout)):
            x = module(x)
    assert_close(x, expected, 1e-10)


def test_other_layers_are_refused_by_name():
    with pytest.raises(TypeError, match="UniGAT cannot"):
        recipes(rhgnn.models.UniGAT(4, 4, 2, 1))
    model = rhgnn.models.HGNN(4, 4, 2)
    model.layers[1] = rhgnn.nn.JHConv(4, 2)
    with pytest.raises(TypeError, match="JHConv cannot"):
        recipes(model)


@pytest.mark.parametrize("first", [0, 5, 16, 131])
def test_dropout_of_a_part_is_that_part_of_the_whole(first):
    torch.manual_seed(0)
    x, seed, ending = torch.randn(50, 200), torch.tensor(7), _fused.Ending(True, 0.4)
    rows = torch.randperm(50)[:20]
    whole = _fused.end_part(x, ending, seed, None, 0)
    part = _fused.end_part(x[rows, first : first + 37], ending, seed, rows, first)
    assert torch.equal(part, whole[rows, first : first + 37])
    assert 0.2 < (part != 0).float().mean() < 0.4
