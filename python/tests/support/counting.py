"""`python -m support.counting cpu|device|captured` counts the Python calls of a warm training step.

It runs in a process of its own, as capture leaves hooks in torch once any model has used it.
"""

import collections
import contextlib
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rhgnn
from rhgnn._native.library import library
from rhgnn._ops import placement
from rhgnn._ops.backends import choice
from support import devices, pretend
from support.oracles import random_edges

MODELS = ("HGNN", "HGNNP", "HGCN", "UniGCN")
FORMS = ("dense", "mostly zero", "sparse", "sparse COO")
needs_vectors = pytest.mark.skipif(library().kernels == "go", reason="torch makes the products")
_PACKAGE = str(Path(rhgnn.__file__).parent)


def warm_step(model, form, num_v, width, device="cpu"):
    """A forward and backward pass of three layers with dropout, on constant features."""
    torch.manual_seed(0)
    hg = rhgnn.Hypergraph(num_v, *random_edges(1, num_v, num_v // 2)).to(device)
    x = torch.randn(num_v, width)
    if form != "dense":
        x *= torch.rand(num_v, width) < 0.03
    layout = {"sparse": torch.sparse_csr, "sparse COO": torch.sparse_coo}.get(form)
    x = (x.to_sparse(layout=layout) if layout else x).to(device)
    net = getattr(rhgnn.models, model)(width, 64, 5, num_layers=3).to(device)

    def step():
        net.forward(x, hg).sum().backward()  # on a GPU, calling the model would replay it

    for _ in range(4):
        step()
    return step


class PlainNetwork(torch.nn.Module):
    """Two layers in plain torch, each a projection and a scaled sum over hyperedges and back."""

    def __init__(self, width):
        super().__init__()
        self.hidden, self.last = torch.nn.Linear(width, 128), torch.nn.Linear(128, 8)

    def forward(self, x, ids, scales):
        def smooth(z):
            sums = z.new_zeros(len(z) // 2, z.shape[1]).index_add_(0, ids[1], z[ids[0]])
            return torch.zeros_like(z).index_add_(0, ids[0], sums[ids[1]]) * scales[:, None]

        x = torch.nn.functional.dropout(smooth(self.hidden(x)).relu(), 0.3, self.training)
        return smooth(self.last(x))


def captured_step(form, num_v=3000, width=200):
    torch.manual_seed(0)
    x = torch.randn(num_v, width) * (torch.rand(num_v, width) < (1 if form == "dense" else 0.03))
    ids = torch.stack([torch.randint(size, (4 * num_v,)) for size in (num_v, num_v // 2)])
    net, scales = rhgnn.accelerate(PlainNetwork(width)), torch.rand(num_v)

    def step():
        net(x, ids, scales).sum().backward()

    for _ in range(8):
        step()
    return step


def python_calls(step):
    """The calls of each of rhgnn's functions, with the backward pass on this thread."""
    calls = collections.Counter()

    def watch(frame, event, _):
        # The pretence's choice of a back end takes the place of a function of rhgnn's.
        path = frame.f_code.co_filename
        if event == "call" and path.startswith((_PACKAGE, pretend.__file__)):
            calls[f"{Path(path).stem}.{frame.f_code.co_name}"] += 1

    with torch.autograd.set_multithreading_enabled(False):
        sys.setprofile(watch)
        try:
            step()
        finally:
            sys.setprofile(None)
    return calls


def counts(where):
    """For each case, its calls of each function."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = sys.executable, "-m", "support.counting", where
    return json.loads(subprocess.check_output(command, env=environment))


def main(where):
    if where == "captured":
        return print(json.dumps({form: python_calls(captured_step(form)) for form in FORMS[:2]}))
    device, context, sizes = "cpu", contextlib.nullcontext(), [(120, 40)]
    if where == "cpu":
        sizes.append((3000, 200))  # its tensors come from the pool
    elif devices.ON_GPU:
        device = "cuda"
    else:
        choice._chosen[devices.CPU] = kernels = devices.standin_kernels()
        kernels.stream, kernels.is_capturing = int, bool  # on a GPU they are built in too
        kernels.generator, context = devices.Generator(), pretend.taking_the_cpu_for_a_device()
    if where != "cpu":  # mostly-zero features are compressed, as those of a real size are
        placement.most_entries = lambda spec: 1 << 30
    if where == "cpu" or devices.ON_GPU:
        choice.backend_for = pretend._backend_for.__defaults__[0]
    with context:
        found = {
            f"{model}, {form}, {size[0]} vertices": python_calls(
                warm_step(model, form, *size, device)
            )
            for model, form, size in itertools.product(MODELS, FORMS, sizes)
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
