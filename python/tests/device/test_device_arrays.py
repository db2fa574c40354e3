"""Memory that NumPy shares is read at the call, also when a replay has to make that call again."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rhgnn
from rhgnn._capture.replay import segments, tape
from support.capturing import at_any_size  # noqa: F401
from support.devices import standin  # noqa: F401
from support.replaying import CPU, assert_alike, device, replays, twins  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.filterwarnings("ignore")
NUM_V, NUM_E, COUNT, WIDE, LATE = 2100, 40, 3000, 128, 9


class Model(nn.Module):
    """``first(self, x)`` reads an array of over 1 MiB, which ``edit(array)`` may then change."""

    def __init__(self, first, density, width=WIDE):
        super().__init__()
        self.first, self.edit, self.diverges = first, None, False
        self.linear, self.bias = nn.Linear(WIDE, width), nn.Parameter(torch.randn(NUM_V, 1))
        self.array = (torch.randn(NUM_V, WIDE) * (torch.rand(NUM_V, WIDE) < density)).numpy()
        self.row = torch.tensor(3)
        self.register_buffer("vertex", torch.randint(NUM_V, (COUNT,)))
        self.register_buffer("edge", torch.arange(COUNT) % NUM_E)

    def rows(self):
        """They come through too many calls to be kept."""
        return self.bias[:WIDE].cos().sin().tanh().expand(WIDE, WIDE) * 2

    def forward(self, x):
        x = self.first(self, x)
        if self.edit:
            self.edit(self.array)
        sums = x.new_zeros(NUM_E, x.shape[1]).index_add_(0, self.edge, x[self.vertex])
        x = self.bias.new_zeros(NUM_V, x.shape[1]).index_add(0, self.vertex, sums[self.edge])
        return x * 2 if self.diverges else x.neg()


def moved(m, x):
    return x.to(m.bias.device)


def deep(m):
    """Its gradient passes through too many results for a replay to keep them."""
    return m.bias.cos().sin().cos().sin().cos()


def _twice(m, x):
    first = deep(m) + moved(m, x)
    if m.edit:
        m.edit(m.array)
    return first * moved(m, x + 1)


def _transposed(m, x):
    return m.bias * (moved(m, x).T @ m.rows().repeat(17, 1)[: len(x)]).sum(0)


# How the array is read, its share of non-zeros, the projection's width, and whether a steady step
# on the CPU may pay for a snapshot.
READS = {
    "mostly zeros": (lambda m, x: m.linear(moved(m, x)), 0.02, 8, False),
    "a transposed weight": (lambda m, x: moved(m, x) @ (m.linear.weight * 2).t(), 0.02, 8, False),
    "wide": (lambda m, x: m.linear(moved(m, x)), 1, 8, False),
    "narrow": (lambda m, x: m.linear(moved(m, x)), 1, WIDE, False),
    "normalised": (lambda m, x: m.linear(F.layer_norm(moved(m, x), (WIDE,))), 0.02, 8, False),
    "an operator": (lambda m, x: moved(m, x) @ m.linear(m.rows()), 0.02, 8, False),
    "its transpose": (lambda m, x: _transposed(m, x), 0.02, 8, False),
    "a part of it": (lambda m, x: _transposed(m, x[9:]), 0.02, 8, True),
    "a view": (lambda m, x: moved(m, x[:, :8].exp()) + m.bias, 1, 8, False),
    "a gather": (lambda m, x: moved(m, x)[m.vertex[:NUM_V]] + m.bias, 1, 8, False),
    "a constant": (lambda m, x: moved(m, x / (x.abs() + 1).sum().log()) + m.bias, 1, 8, False),
    "a residual": (lambda m, x: deep(m) + moved(m, x), 1, 8, True),
    "edited in place": (lambda m, x: m.linear(moved(m, x)).tanh_(), 1, 8, True),
    "a row": (lambda m, x: moved(m, x[m.row] * 2) + m.bias, 1, 8, True),
    "twice": (_twice, 1, 8, True),
}


def _rewrite(array):
    array[:] = array[::-1] + 1


def stepper(edits, diverges):
    def step(m, number):
        m.edit, m.diverges = _rewrite if edits(number) else None, diverges(number)
        m.zero_grad()
        out = m(torch.from_numpy(m.array))
        after = torch.tensor(m.array)
        m.array[:] = m.original  # torch's own backward pass reads the array too
        out.mean().backward()
        return out, after, m.linear.weight.grad, m.bias.grad

    return step


def pair_of(name, device, make=twins):
    torch.manual_seed(0)
    model = Model(*READS[name][:3])
    model.original = model.array.copy()
    return make(model, device)


@pytest.mark.parametrize("name", READS)
def test_an_edit_in_a_call_that_diverges(device, replays, monkeypatch, name):
    snapshots, usual = [], tape.Slot.snapshot_of
    monkeypatch.setattr(tape.Slot, "snapshot_of", lambda *args: snapshots.append(1) or usual(*args))
    is_late = LATE.__le__
    assert_alike(pair_of(name, device), stepper(is_late, is_late), LATE + 1, 1e-3)
    assert replays[-2] is None and replays[-1]
    assert READS[name][3] or not snapshots


@pytest.mark.parametrize("name", ["mostly zeros", "a constant", "a residual"])
def test_an_edit_in_every_call(device, replays, name):
    assert_alike(pair_of(name, device), stepper(lambda _: True, LATE.__le__), LATE + 1, 1e-3)
    assert replays[-2] is None and replays[-1]


def test_an_edit_under_a_read_only_mapping_is_an_error(at_any_size, replays, tmp_path):
    pair = pair_of("a residual", CPU)
    for place, m in enumerate(pair):
        np.save(path := tmp_path / f"{place}.npy", m.array)
        m.array, m.mapped = np.load(path, "r+"), np.load(path, "r")

    def step(m, _):
        return m(torch.from_numpy(m.mapped))

    assert_alike(pair, step, LATE, 1e-3)
    plain, ours = pair
    ours.edit, ours.diverges = _rewrite, True
    with pytest.raises(RuntimeError, match="a read-only array changed"):
        step(ours, 0)
    _rewrite(plain.array)
    assert np.array_equal(ours.array, plain.array)
    ours.edit, plain.diverges = None, True
    assert_alike(pair, step, 2, 1e-3)


def test_features_that_are_dropped_by_our_masks(at_any_size, replays, monkeypatch):
    def both(model, _):
        pair = twins(model, CPU)[0], twins(model, CPU)[0]
        return [rhgnn.accelerate(m, replay=m is pair[1]) for m in pair]

    monkeypatch.setitem(READS, "dropout", (lambda m, x: m.linear(F.dropout(x)), 0.02, 8))
    assert_alike(pair_of("dropout", CPU, both), stepper(LATE.__le__, LATE.__le__), LATE + 1, 1e-3)
    assert replays[-2] is None and replays[-1]


def test_a_counter_that_stops_is_not_taken_for_a_constant(device, replays):
    """A copy from the end of the recording would equal it, though the tape has its old value."""

    def first(m, x):
        count = int(torch.from_numpy(m.counter).sum())
        m.counter += m.counts
        return m.bias * count

    def step(m, number):
        m.counts = number <= m.last
        return [m(m.bias)]

    for last in (2, 3):
        model = Model(first, 1)
        model.counter, model.last = np.zeros(1, np.int64), last
        assert_alike(twins(model, device), step, 6)


def test_a_number_that_a_kernel_takes_from_the_host(device, replays, monkeypatch):
    """A deferred step that has no graph would read it after the edit."""

    def first(m, x):
        y = m.bias * torch.from_numpy(m.scale)
        m.scale += m.counts
        return y

    def step(m, number):
        m.counts = number == LATE
        return [m(m.bias)]

    monkeypatch.setattr(segments, "_FEWEST_STEPS", 100)
    model = Model(first, 1)
    model.scale = np.array(2, np.float32)
    assert_alike(twins(model, device), step, LATE + 1)
    assert replays[-1] is None


def test_a_result_that_only_the_diverging_call_uses(device, replays):
    def first(m, x):
        spare = x[:, :4].exp()
        return m.bias + moved(m, spare) if m.diverges else m.bias * 2

    def step(m, number):
        m.diverges = number == LATE
        m.array += m.diverges
        return [m(torch.from_numpy(m.array[:, :8]))]

    assert_alike(twins(Model(first, 1), device), step, LATE + 1, 1e-3)
    assert replays[-2] is None


@pytest.mark.parametrize("density", [0.02, 1])
def test_the_gradient_passes_through_a_weight_that_is_held(at_any_size, replays, density):
    def first(m, x):
        weight = (m.linear.weight * 2).t()
        y = x @ weight
        if m.diverges:
            _rewrite(m.array)
            weight.register_hook(lambda grad: grad * 3)
        return y

    torch.manual_seed(0)
    model = Model(first, density, 8)
    model.original = model.array.copy()
    assert_alike(twins(model, CPU), stepper(lambda _: False, LATE.__le__), LATE + 1, 1e-3)
    assert replays[-2] is None and replays[-1]


def test_a_leaf_that_is_copied_from_an_array_gets_its_gradient(device, replays):
    def first(m, x):
        m.leaf = torch.tensor(x, requires_grad=True)
        return m.bias * moved(m, m.leaf)

    def step(m, number):
        m.diverges = number == LATE
        m(torch.from_numpy(m.array)).mean().backward()
        return [m.leaf.grad]

    assert_alike(twins(Model(first, 1), device), step, LATE + 1)
    assert replays[-2] is None and replays[-1]


def test_an_array_that_is_expanded(device, replays):
    def step(m, number):
        m.edit, m.diverges = _rewrite if number == LATE else None, number == LATE
        return [m(torch.from_numpy(m.array)[:1, :4].expand(NUM_V, 4))]

    assert_alike(pair_of("a residual", device), step, LATE + 1, 1e-3)
    assert replays[-2] is None


@pytest.mark.parametrize("count", [0, 1])
def test_a_column_with_hardly_any_rows(device, replays, count):
    """Torch calls it contiguous, whatever its stride is."""
    pair = twins(Model(lambda m, x: m.bias * moved(m, x).sum(), 1), device)
    assert_alike(pair, lambda m, _: [m(torch.from_numpy(m.array[:count, 0]))], 6)
    assert replays[-1] is None


def test_an_array_that_was_wrapped_in_inference_mode(at_any_size, replays):
    def step(m, number):
        m.edit, m.diverges = _rewrite if number == LATE else None, number == LATE
        with torch.inference_mode():
            x = torch.from_numpy(m.array)
        return m(x), torch.tensor(m.array)

    assert_alike(pair_of("a residual", CPU), step, LATE + 1, 1e-3)
    assert replays[-2] is None and replays[-1]


def test_a_table_that_is_too_large_to_copy_gets_no_tape(at_any_size, replays):
    table = torch.from_numpy(np.ones((1 << 21, 4), np.float32))
    pair = twins(Model(lambda m, x: deep(m) * x[:NUM_V], 1), CPU)
    assert_alike(pair, lambda m, _: [m(table)], 6)
    assert not replays
