"""Capture in half precision and under autocast, against torch's own casts."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from rhgnn._capture import autocast, rowwise
from rhgnn._capture.rules import spellings
from support.capturing import (
    COUNT,
    NUM_E,
    NUM_V,
    Program,
    assert_same,
    captured,
    features,
    to_edges,
    to_vertices,
)

pytestmark = pytest.mark.usefixtures("at_any_size")


def _softmax(m, x):
    scores = x[m.vertex].tanh()[:, :2] + m.learned.to(x.dtype)
    index = m.edge[:, None].expand_as(scores)
    top = scores.new_zeros(NUM_E, 2).scatter_reduce(
        0, index, scores.detach(), "amax", include_self=False
    )
    shares = (scores - top[m.edge]).exp()
    shares = shares / to_edges(m, shares)[m.edge]
    return to_edges(m, x.view(NUM_V, 2, 4)[m.vertex] * shares[..., None])


PROGRAMS = {
    "two hops": lambda m, x: to_vertices(m, to_edges(m, x[m.vertex])[m.edge]).mul(0.1).add(x),
    "constant weights": lambda m, x: to_edges(m, x[m.vertex] * m.constant[:, None]) / m.by_edge,
    "a division": lambda m, x: to_edges(m, x[m.vertex] / m.constant[:, None]),
    "learned weights": lambda m, x: to_edges(m, x[m.vertex] * m.learned[:, :1]),
    "a cast": lambda m, x: to_edges(m, x[m.vertex].float().tanh()),
    "a mean": lambda m, x: x.new_zeros(NUM_E, 8).index_reduce(0, m.edge, x[m.vertex], "mean"),
    "a linear map": lambda m, x: to_edges(m, m.square(x[m.vertex])),
    "a pair": lambda m, x: to_edges(m, m.pair(torch.cat([x[m.vertex], x[:NUM_E][m.edge]], -1))),
    "dot products": lambda m, x: (x[m.vertex] * x[:NUM_E][m.edge]).sum(-1),
    "a softmax": _softmax,
    "a table": lambda m, x: x[m.vertex.view(COUNT // 3, 3)].mean(1),
    "a sparse matrix": lambda m, x: torch.spmm(m.incidence(), x[:NUM_E]),
}


def _linear_loss(model, x):
    """The sine of a rounded result would make its gradient differ."""
    y = model(x := x.clone().requires_grad_())
    grad = torch.arange(y.numel()).sin().view(y.shape).to(y.dtype)
    grads = torch.autograd.grad(y, [x, *model.parameters()], grad, materialize_grads=True)
    return [y, *(grad.contiguous() for grad in grads)]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_autocast", [False, True], ids=["cast", "autocast"])
@pytest.mark.parametrize("body", PROGRAMS.values(), ids=PROGRAMS)
def test_results_and_their_dtypes_are_torchs(body, is_autocast, dtype):
    def whole(m, x):
        with torch.autocast("cpu", dtype, is_autocast):
            return body(m, m.square(x))

    stored = torch.float32 if is_autocast else dtype
    model, tolerance = Program(whole, dtype=stored), 8 * torch.finfo(dtype).eps
    report = assert_same(model, features(dtype=stored), tolerance=tolerance, step=_linear_loss)
    assert captured(report) - {"projection"}


def _calls():
    """Each function of rules that may change a dtype, with what it takes after a matrix."""
    unary = rowwise._ELEMENTWISE + " tanh sigmoid exp sqrt rsqrt"
    by_name = dict.fromkeys(unary.split(), ())
    by_name |= dict.fromkeys(["pow", "__pow__", "clamp", "clamp_min", "clamp_max"], (2,))
    by_name |= dict.fromkeys(["sum", "mean", "softmax", "log_softmax"], (1,))
    by_name |= dict.fromkeys(
        ["linear", "matmul", "__matmul__", "mm", "spmm", "mul", "div", "add", "sub"], (...,)
    )
    by_name |= {"layer_norm": ((4,),), "normalize": (), "addmm": (..., ...)}
    return [(func, args) for name, args in by_name.items() for func in spellings(name)]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_table_of_casts_is_torchs(device):
    """Fake tensors go through CUDA's autocast, with no GPU."""
    before = torch.get_autocast_dtype(device)
    torch.set_autocast_enabled(device, True)  # torch.autocast would look for a GPU
    try:
        with FakeTensorMode(), torch.no_grad():
            for dtype in (torch.float32, before):
                x = torch.empty(4, 4, dtype=dtype, device=device)
                for func, args in _calls():
                    y = func(x, *(x if arg is ... else arg for arg in args))
                    assert y.dtype == (autocast.dtype_for(func, x.device) or dtype), func
    finally:
        torch.set_autocast_enabled(device, False)
