"""A tensor that the program can reach gets every gradient that torch would send through it."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import rhgnn
from rhgnn._capture import patches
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

pytestmark = [pytest.mark.usefixtures("at_any_size"), pytest.mark.filterwarnings("ignore")]


class Halved(torch.autograd.Function):
    """Reads nothing of its second argument, which gets half of the gradient."""

    @staticmethod
    def forward(ctx, value, other):
        return value.clone()

    @staticmethod
    def backward(ctx, grad):
        return None, grad / 2


halved = Halved.apply


def _function(m, x):
    rows = x[m.vertex]
    return halved(m.constant[:, None].expand_as(rows), rows.tanh()), rows


def _function_and_an_edit(m, x):
    messages = halved(x.detach()[m.vertex].sign(), x[m.vertex].sigmoid())
    x += to_vertices(m, messages)
    return (x,)


def _norm(m, x):
    hidden = m.norm(m.words)
    return m.wide(hidden), hidden


def _built_matrix(times):
    def body(m, x):
        matrix = m.incidence(m.learned[:, 0]).coalesce()
        return times(matrix, x[:NUM_E]), matrix

    return body


def _view_and_its_base(m, x):
    rows = x[m.vertex]
    heads = rows.view(COUNT, 2, -1)
    return to_edges(m, heads * m.learned[..., None]).sin(), heads, rows


def _saved_result(m, x):
    messages = x[m.vertex].tanh()
    return to_edges(m, messages).sin(), messages


def _made_real_by_the_other_operand(m, x):
    rows = x[m.vertex]
    return m.pair(torch.cat([rows, torch.cat(rows.chunk(2, 1), 1)], 1)), rows


def _softmax(m, x):
    scores = x[m.vertex][:, :2]
    index = m.edge[:, None].expand_as(scores)
    top = x.new_zeros(NUM_E, 2).scatter_reduce(
        0, index, scores.detach(), "amax", include_self=False
    )
    powers = (shifted := scores - top[m.edge]).exp()
    return (powers / to_edges(m, powers)[m.edge]).sin(), shifted, powers


BODIES = {
    "function": _function,
    "function and an edit": _function_and_an_edit,
    "constructor": lambda m, x: (torch.DoubleTensor(rows := x[m.vertex]).sin(), rows),
    "vmap": lambda m, x: (torch.vmap(torch.sin)(rows := x[m.vertex]), rows),
    "norm": _norm,
    "matrix": _built_matrix(torch.matmul),
    "sparse.mm": _built_matrix(torch.sparse.mm),
    "view and its base": _view_and_its_base,
    "saved result": _saved_result,
    "other operand": _made_real_by_the_other_operand,
    "softmax": _softmax,
}


def watching(order):
    def step(model, x):
        x = x.clone().requires_grad_()
        y, *held = model(x * 1)
        loss, inputs = y.sin().sum(), [x, *model.parameters()]
        for tensor in held:
            if not tensor.is_sparse:
                tensor.register_hook(lambda grad: None if grad is None else grad.clamp(-0.3, 0.3))
        if order == 2 and not any(tensor.is_sparse for tensor in held):
            grads = torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)
            loss = sum(grad.square().sum() for grad in grads)
        grads = torch.autograd.grad(loss, [*inputs, *held], materialize_grads=True)
        return [y, *(grad.to_dense().contiguous() for grad in grads)]

    return step


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_gradients_and_hooks(body, order):
    program = Program(body)
    program.norm, program.wide = nn.LayerNorm(64).double(), nn.Linear(64, 5).double()
    program.words = (torch.rand(NUM_V, 64) < 0.05) * torch.rand(NUM_V, 64).double()
    assert_same(program, step=watching(order))


def test_rows_that_are_held_but_never_used_are_never_computed():
    def body(m, x):
        rows = x[m.vertex]
        messages = F.gelu(rows) * m.constant[:, None]
        y = to_edges(m, messages).sin()
        is_lazy.append(type(rows) is not torch.Tensor and type(messages) is not torch.Tensor)
        return y

    is_lazy = []
    assert "gather and scatter by sum" in captured(assert_same(Program(body)))
    assert is_lazy == [False, True] * 6


def test_a_link_that_capture_cannot_see_is_an_error(monkeypatch):
    """A Function that is written in C++ links to its inputs as this one does when it is hidden."""
    model = rhgnn.accelerate(Program(_function))
    monkeypatch.setattr(patches.torch_internals, "sees_calls", lambda _: False)
    y, _ = model(features().requires_grad_())
    with pytest.raises(RuntimeError, match=r"Pass it `tensor.clone\(\)`"):
        y.sum().backward()


def test_a_function_can_still_be_given_its_setup_later():
    class Late(torch.autograd.Function):
        forward = staticmethod(lambda x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * ctx.factor)

    rhgnn.accelerate(nn.Identity())
    Late.setup_context = staticmethod(lambda ctx, inputs, output: setattr(ctx, "factor", 7))
    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(Late.apply(x), x) == (7,)


def _used_twice(m, x):
    rows = x[m.vertex]
    return to_edges(m, F.gelu(rows)).sin(), rows


def test_the_profiler_changes_no_gradient():
    with torch.profiler.profile(record_shapes=True):
        assert_same(Program(_used_twice), step=watching(1))


def test_the_way_that_is_not_taken_adds_no_nan():
    def step(model, x):
        y, rows = model(x := x.relu().requires_grad_())
        rows.register_hook(lambda grad: grad.nan_to_num(0, 0, 0))
        return torch.autograd.grad(y.sum(), x)

    def body(m, x):
        return to_edges(m, (rows := x[m.vertex]).pow(0.5)).sin(), rows

    assert_same(Program(body), step=step)


def test_a_gradient_of_none_stays_none():
    model = rhgnn.accelerate(
        Program(lambda m, x: halved(F.elu(to_edges(m, m.square(x)[m.vertex])), x[:NUM_E] * m.row))
    )
    for _ in range(3):
        model(features()).sum().backward()
    assert model.square.weight.grad is None and model.row.grad is not None


def test_a_kept_loss_keeps_no_rows():
    y, rows = rhgnn.accelerate(Program(_used_twice))(features().requires_grad_())
    loss, memory = y.sum() + rows.sum(), weakref.ref(rows.untyped_storage())
    gc.disable()
    try:
        del y, rows
        loss.backward()
        assert memory() is None
    finally:
        gc.enable()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_a_held_view_is_still_a_view():
    def body(m, x):
        heads = (x[m.vertex] * m.learned[:, :1]).view(COUNT, 2, -1)
        return to_edges(m, heads).sin(), heads

    _, heads = rhgnn.accelerate(Program(body))(features().requires_grad_())
    assert heads.grad_fn.name() == "ViewBackward0"
