"""Memory that others can write: the files that a fork shares, and features that change."""

import multiprocessing
import os
import signal

import numpy as np
import pytest
import torch

from rhgnn._offload import arrays
from support.emulated_device import EmulatedDevice
from support.offloading import assert_same, features, hypergraph, network, offloaded, step

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
ROWS = 300


def forked(work):
    """Forks now. The function that is returned lets the child work, and waits for its success."""
    go, ready = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: (ready.recv(), work()), daemon=True)
    child.start()

    def finish():
        go.send(None)
        child.join(60)
        assert child.exitcode == 0

    return finish


@pytest.fixture(params=["files", "RAM"])
def streamed(request):
    model = offloaded(network("HGNN").eval(), memory="256KiB")
    if request.param == "RAM":  # as with a GPU and no spill_dir
        model._engine.folder = None
    return model


def result_and_gradient(model, x, hg):
    out = model(x := x.clone().requires_grad_(), hg)
    return [out.detach(), *torch.autograd.grad(out.square().sum(), x)]


def test_a_forked_child_has_its_own_copy_of_results_and_gradients(streamed):
    hg, x = hypergraph(ROWS), features(ROWS)
    expected = result_and_gradient(network("HGNN").eval(), x, hg)
    kept = result_and_gradient(streamed, x, hg)
    forked(lambda: [tensor.zero_() for tensor in kept])()
    assert_same(kept, expected)
    finish = forked(lambda: assert_same(kept, expected))
    kept[0].zero_()
    kept.clear()
    result_and_gradient(streamed, 2 * x, hg)
    finish()


@pytest.mark.parametrize("first", ["parent", "child"])
def test_both_sides_of_a_fork_finish_a_step_and_train_on(streamed, first):
    model, hg, x = network("HGNN").eval(), hypergraph(ROWS), features(ROWS)
    expected = torch.autograd.grad(model(x, hg).square().sum(), list(model.parameters()))
    later = step(model, -x, hg)
    step(streamed, x, hg)  # leaves idle files
    losses = [streamed(x, hg).square().sum()]

    def go_on():
        assert_same(torch.autograd.grad(losses.pop(), list(streamed.parameters())), expected)
        assert_same(step(streamed, -x, hg), later)

    turns = [go_on, forked(go_on)]
    for turn in turns if first == "parent" else turns[::-1]:
        turn()


def rewrite(path):
    """Changes one number, and neither the size nor the time of modification."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(128)
        file.write(np.float64(7).tobytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "rewritten": rewrite,
    "emptied": lambda path: os.truncate(path, 0),
    "a number shorter": lambda path: os.truncate(path, os.path.getsize(path) - 8),
}
OPENERS = {
    "path": lambda path: path,
    "memmap": lambda path: np.load(path, mmap_mode="r"),
    "tensor": lambda path: torch.from_numpy(np.load(path, mmap_mode="r+")),
}


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "x.npy", features(ROWS).numpy())
    return tmp_path / "x.npy"


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", OPENERS)
def test_a_file_that_changes_before_the_backward_pass_is_refused(kind, change, path):
    model, hg, x = network("HGNN"), hypergraph(ROWS), features(ROWS)
    streamed = offloaded(model, memory="256KiB")
    out = streamed(OPENERS[kind](path), hg)
    CHANGES[change](path)
    with pytest.raises(RuntimeError, match="changed while the model was using them"):
        out.sum().backward()
    assert all(parameter.grad is None for parameter in streamed.parameters())
    assert_same(step(streamed, x, hg), step(model, x, hg))


@pytest.mark.parametrize("kind", OPENERS)
def test_an_emptied_file_is_refused_after_the_signal_handler_is_replaced(kind, path):
    def work():
        # A child loads the library again, with its handler, so that has to come first.
        out = offloaded(network("HGNN"), memory="256KiB")(OPENERS[kind](path), hypergraph(ROWS))
        signal.signal(signal.SIGBUS, signal.SIG_DFL)
        os.truncate(path, 0)
        with pytest.raises(RuntimeError, match="changed while the model was using them"):
            out.sum().backward()

    forked(work)()


@pytest.mark.parametrize("device", [None, EmulatedDevice(pins=False)])
def test_an_array_that_changes_before_the_backward_pass_is_refused(device):
    x = features(ROWS).numpy()
    out = offloaded(network("HGNN"), device)(x, hypergraph(ROWS))
    x[[5, 6]] = x[[6, 5]]
    with pytest.raises(RuntimeError, match="the features changed"):
        out.sum().backward()


def after_the_first_block(monkeypatch, action):
    read = arrays.ArrayRows.read

    def interrupted(self, begin, end, into):
        read(self, begin, end, into)
        if begin == 0:
            action()
        return into

    monkeypatch.setattr(arrays.ArrayRows, "read", interrupted)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["path", "memmap"])
def test_a_file_that_changes_during_the_forward_pass_is_refused(kind, change, path, monkeypatch):
    after_the_first_block(monkeypatch, lambda: CHANGES[change](path))
    with torch.no_grad(), pytest.raises(RuntimeError, match=r"x\.npy changed"):
        offloaded(network("HGNN"))(OPENERS[kind](path), hypergraph(ROWS))


def test_a_write_through_another_mapping_is_noticed(path, monkeypatch):
    other = np.load(path, mmap_mode="r+")
    other += 1  # from now on its writes leave the file's times alone
    after_the_first_block(monkeypatch, lambda: other.fill(0))
    with torch.no_grad(), pytest.raises(RuntimeError, match=r"x\.npy changed"):
        offloaded(network("HGNN"))(path, hypergraph(ROWS))


def test_a_file_that_is_replaced_whole_is_still_read_as_it_was(path, monkeypatch):
    def replace():
        np.save(new := path.with_name("new.npy"), np.zeros(3))
        os.replace(new, path)

    after_the_first_block(monkeypatch, replace)
    model, hg = network("HGNN"), hypergraph(ROWS)
    assert_same(step(offloaded(model), path, hg), step(model, features(ROWS), hg))


@pytest.mark.parametrize("dtype", ["?", "<i2", ">f4", "<f8", np.longdouble])
def test_arrays_are_read_whatever_their_strides(dtype):
    whole = np.random.default_rng(0).integers(0, 9, (150, 14)).astype(dtype)
    views = whole, whole[::-2, 3:], whole[:, ::-3], whole.T, np.broadcast_to(whole[0], (70, 14))
    for view in views:
        into = torch.empty(len(view) - 1, view.shape[1], dtype=torch.float64)
        arrays.ArrayRows(view, into.dtype).read(1, len(view), into)
        assert np.array_equal(into.numpy(), view[1:])
