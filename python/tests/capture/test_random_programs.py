"""Random programs of the captured operations, with and without capture.

They take views, edit tensors before and after using them, hand them to Functions and to C++, and
watch their gradients in every way that autograd offers. RHGNN_PROGRAMS sets how many are drawn.
"""

import contextlib
import copy
import itertools
import os
import random

import pytest
import torch
from torch.nn import functional as F

from rhgnn._capture import indices
from support.capturing import COUNT, NUM_E, NUM_V, WIDTH, Program, assert_same, features, layout

pytestmark = [pytest.mark.usefixtures("at_any_size"), pytest.mark.filterwarnings("ignore")]


def _scatter(draw, rows, index, size):
    zeros, spread = rows.new_zeros(size, WIDTH), index[:, None].expand_as(rows)
    counts = index.bincount(minlength=size)[:, None] + 1.0
    return draw([
        lambda: zeros.index_add_(0, index, rows),
        lambda: zeros.scatter_add(0, spread, rows),
        lambda: zeros.scatter_add_(0, spread, rows).div_(counts),
        lambda: zeros.scatter_reduce_(0, spread, rows, draw(["mean", "amax"]), include_self=False),
    ])()  # fmt: skip


def _without_grad(work):
    with torch.no_grad():
        return work()


def _halve_through_numpy(x):
    x.detach().numpy()[...] *= 0.5
    torch.autograd.graph.increment_version(x)  # so that torch refuses it if x has been saved


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensors[0]


class Straight(torch.autograd.Function):
    """Gives its second argument a gradient without ever looking at it."""

    @staticmethod
    def forward(ctx, hard, soft):
        return hard.clone()

    @staticmethod
    def backward(ctx, grad):
        return None, grad


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return -grad


# Bound before capture has started, as a model's file would.
straight = Straight.apply


def _hook(m, tensor):
    """The hook is not linear, so a gradient that came in two parts would show."""
    seen = torch.zeros(tensor.shape, dtype=tensor.dtype)

    def hook(grad):
        if grad is not None:
            seen.add_(grad.detach())
            return grad + grad.sin()

    if tensor.requires_grad:
        if type(tensor) is torch.Tensor:
            _ = tensor.grad_fn  # torch 2.8 crashes on a view whose history has yet to be renewed
        tensor.register_hook(hook)
        m.seen.append(seen)


def _layer_norm(m, x):
    m.most_derivatives = min(m.most_derivatives, 2)  # torch's third derivative of it is wrong
    return F.layer_norm(x, [2 * WIDTH])


def _retain(m, tensor):
    if tensor.requires_grad:
        tensor.retain_grad()
        m.retained.append(tensor)


def _operation(draw, m, pools, ends, hooked):
    """Runs one, and returns its result if it has any."""
    rows = draw([size for size in (NUM_V, NUM_E, COUNT, COUNT) if pools[size]])
    # The latest tensors are the likeliest, which makes chains.
    a, b = draw(pools[rows][-2:]), draw(pools[rows])
    size = draw([NUM_V, NUM_E])
    column = m.constant[:, None] if rows == COUNT else m.by_vertex if rows == NUM_V else m.by_edge
    common = [
        lambda: a * column, lambda: a / column, lambda: a * 0.5, lambda: a + b, lambda: a - b * 0.5,
        lambda: a - b if a is not b else a * 1,  # all zeros would make every maximum a tie
        lambda: a * b, lambda: a + m.row, lambda: a * m.row, lambda: a.relu(), lambda: a.tanh(),
        lambda: F.dropout(a, 0.3), lambda: m.square(a), lambda: m.pair(torch.cat([a, b], 1)),
        lambda: m.pair(_layer_norm(m, torch.cat([a, b], 1))),
        lambda: a * (a * b).sum(1, keepdim=True).tanh(),
        lambda: a.view(rows, 2, -1).flatten(1), lambda: a[:, :], lambda: a.detach(),
        lambda: a.mul_(column), lambda: a.relu_(), lambda: a.add_(b), lambda: b.mul_(1.5),
        lambda: b[:, 2:5].add_(1).mean() + a, lambda: b.__setitem__(1, 0.25),
        lambda: _halve_through_numpy(b),
        lambda: _without_grad(lambda: a * column), lambda: _without_grad(lambda: b.add_(1)),
        lambda: Twice.apply(a).tanh(), lambda: straight(a.detach().sign(), b),
        lambda: Reverse.apply(b) * 1, lambda: torch.DoubleTensor(b),
        lambda: torch.vmap(torch.sin)(b),
        lambda: a.t().contiguous().t(), lambda: b + a, lambda: -a + b * 0.5, lambda: F.gelu(a),
        lambda: torch.zeros_like(a).add_(b), lambda: a.softmax(1), lambda: F.elu(a),
        lambda: _without_grad(lambda: draw([column, m.row, m.learned]).mul_(1.25) is None),
        lambda: pools[rows].clear() or a * 1,
        *[lambda: _hook(m, b), lambda: _retain(m, b), lambda: hooked.append(b)] * 2,
        lambda: ends[size].copy_(ends[size].roll(1)) is None,
        lambda: a.clone(), lambda: torch.cat(a.chunk(2, 1)[::-1], 1),
        lambda: a * (column > 1), lambda: a.contiguous(), lambda: a.t().t(),
        lambda: a * F.bilinear(a, b, m.square.weight[None], m.row[:1]).tanh(),
        lambda: a * m.square.weight[:1].mm(b.t()).t().tanh(),
    ]  # fmt: skip
    if rows == COUNT:
        own = [
            *[lambda: _scatter(draw, a, ends[size], size)] * 4,
            lambda: (a.view(COUNT, 2, -1) * m.learned[..., None]).view(COUNT, WIDTH),
            lambda: pools[size] and draw(pools[size]).index_add_(0, ends[size], a),
        ]
    else:
        # With the buffer as its values, torch would not notice an edit before the backward pass.
        incidence = m.incidence(m.constant.clone())

        def product():
            return torch.sparse.mm(incidence if rows == NUM_E else incidence.t(), a)

        def table():
            members = a[ends[rows].view(-1, 3)] * draw([1, m.learned[:, :1].view(-1, 3, 1)])
            draw([lambda: None, lambda: hooked.append(members), lambda: b.mul_(2)])()
            return members.mean(1)[:size]

        def batch():
            members = a.view(rows, 2, -1).transpose(0, 1)[:, ends[rows]] * m.learned[:, 1:]
            draw([lambda: None, lambda: hooked.append(members), lambda: members.add_(1)])()
            sums = a.new_zeros(2, size, WIDTH // 2).index_add_(1, ends[size], members)
            return sums.transpose(0, 1).flatten(1)

        def two_uses():
            """The rows outlive a sum that does without them, and that something then reads."""
            gathered = a[ends[rows]]
            messages = draw([
                lambda: gathered, lambda: gathered * m.learned[:, :1], lambda: m.square(gathered),
                lambda: (gathered + m.row).tanh(), lambda: (gathered + m.row).tanh() * 2,
                lambda: gathered.view(COUNT, 2, -1).flatten(1), lambda: gathered * gathered,
            ])()  # fmt: skip
            pools[COUNT] += draw([[gathered], [messages], [gathered, messages]])
            return _scatter(draw, messages, ends[size], size).sin()

        def on_the_right():
            return (a.t() @ (incidence if rows == NUM_V else incidence.t())).t()

        def from_the_left():
            columns = torch.cat([a[ends[rows]], a[ends[NUM_E]]], 1).t()
            scores = draw([m.pair.weight, m.pair.weight.detach()]) @ columns
            draw([lambda: None, lambda: hooked.append(columns), lambda: _hook(m, columns)])()
            return scores.t().contiguous()

        def learned_product():
            values = m.learned[:, 0] * 1
            matrix = m.incidence(values)
            draw([lambda: None, lambda: values.mul_(2), lambda: ends[NUM_V].add_(0)])()
            m.most_derivatives = 1  # torch has no second derivative by a sparse matrix's values
            return (matrix.coalesce() if draw([0, 1]) else matrix) @ a[:NUM_E]

        def layer():
            """A projection, two hops and an epilogue, of which the program may hold any part."""
            other, given = NUM_V + NUM_E - rows, draw([a, a, m.fixed[:rows]])
            weight = draw([m.square.weight, m.square.weight.t()])
            z = F.linear(given, weight, draw([None, m.square.bias]))
            draw([*[lambda: None] * 4, lambda: pools[rows].append(z), lambda: given.mul_(2)])()
            sums = z.new_zeros(other, WIDTH).index_add_(0, ends[other], (z * column)[ends[rows]])
            y = z.new_zeros(rows, WIDTH).index_add_(0, ends[rows], sums[ends[other]]) * 0.0625
            y = y + draw([m.row, m.row, z]) if draw([0, 1]) else y
            y = draw([lambda: y, y.relu, lambda: F.dropout(y.relu(), 0.3)])()
            return draw([lambda: y, lambda: hooked.append(y) or y])()

        own = [
            *[lambda: a[ends[rows]], two_uses, layer] * 4, product, on_the_right, table, batch,
            lambda: a[draw([ends[rows].tolist(), ends[rows].numpy().copy()]), :],
            lambda: a[ends[rows]] * a.sum(1, keepdim=True)[ends[rows]],
            from_the_left, learned_product,
        ]  # fmt: skip
    return draw(draw([common, own]))()


def program(seed):
    def body(m, x):
        draw = random.Random(seed).choice
        pools = {NUM_V: [x], NUM_E: [], COUNT: []}
        ends, hooked = {NUM_V: m.vertex.clone(), NUM_E: m.edge.clone()}, []
        for _ in range(14):
            result = _operation(draw, m, pools, ends, hooked)
            if isinstance(result, torch.Tensor):
                pool = pools[len(result)]
                # Most programs let go of a tensor when they have the next.
                pool[-1:] = [result] if draw([0, 1]) and len(pool) > 1 else [*pool[-1:], result]
        return [*(pool[-1] for pool in pools.values() if pool and draw([1, 1, 0])), x * 1, *hooked]

    model = Program(body, seed)
    model.register_buffer("fixed", features(1))
    return model


def observer(seed):
    """A step that gives the results, and then every gradient that the program can get at."""

    def observe(model, x):
        draw, state = random.Random(-seed).choice, copy.deepcopy(model.state_dict())
        model.seen, model.retained, model.most_derivatives = [], [], 3
        x = x.clone().requires_grad_()
        try:
            results = model(given := x * 1)
            assert all(type(result) is torch.Tensor for result in results)
            values = [result.detach().clone() for result in results]
            strides = [torch.tensor(layout(result)) for result in results]
            loss = sum((result * (i + 1)).sin().sum() for i, result in enumerate(results))
            held = [result for result in results if result.requires_grad]
            draw([lambda: None, lambda: _hook(model, draw(held))])()
            with torch.no_grad():
                edited = draw([None, None, None, given, draw(results), model.row, model.by_edge])
                _ = edited is None or edited.add_(1)
            inputs = [x, *model.parameters(), *held]
            for _ in range(min(draw([1, 1, 2, 2, 3]), model.most_derivatives) - 1):
                grads = torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)
                loss = loss + sum(grad.tanh().sum() for grad in grads) / 16
            grads = torch.autograd.grad(loss, inputs, retain_graph=True, materialize_grads=True)
            loss.backward()
        finally:
            model.load_state_dict(state)
        kept = [torch.zeros_like(t) if t.grad is None else t.grad for t in (x, *model.retained)]
        model.zero_grad()
        return [*values, *strides, *(t.contiguous() for t in (*grads, *kept, *model.seen))]

    return observe


class Rounding(torch.overrides.TorchFunctionMode):
    """Rounds means and products otherwise, which breaks a tie between two that are equal."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func is torch.Tensor.mean and result.dim() == 2:
            return result * (1 + 1e-15 * torch.arange(len(result), dtype=result.dtype))[:, None]
        if func is torch.Tensor.matmul and result.shape[-1] == COUNT:
            return result * (1 + 1e-15 * torch.arange(COUNT, dtype=result.dtype))
        return result


def is_valid(seed):
    """Many of them edit what autograd has saved, which torch refuses. Some amplify rounding."""
    runs = []
    for scale, mode in ((1, contextlib.nullcontext()), (1 + 1e-14, Rounding())):
        try:
            with mode:
                runs.append(observer(seed)(program(seed), features() * scale))
        except RuntimeError:
            return False
    return all(torch.allclose(a, b, 1e-9, 1e-9) for a, b in zip(*runs, strict=True))


@pytest.mark.parametrize("first", range(0, int(os.environ.get("RHGNN_PROGRAMS", 400)), 50))
def test_random_programs(first, monkeypatch):
    if first % 100:
        monkeypatch.setattr(indices, "is_reused", lambda *_: False)  # as if new at every step
    seeds = filter(is_valid, itertools.count(1000 * first))
    for seed in itertools.islice(seeds, 50):
        try:
            assert_same(program(seed), tolerance=1e-7, step=observer(seed))
        except Exception as error:
            raise AssertionError(f"program {seed}") from error
