"""What the ranks of the distributed tests run. Each imports this file, so it imports little."""

import contextlib
import io
import os
import signal
import time
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor

import rhgnn
from benchmarks.grid import counting
from benchmarks.pyg_import import import_pyg
from rhgnn.distributed import load_checkpoint, parallelize, save_checkpoint, write_shards
from rhgnn.distributed._world import naming_lost_ranks


class Case(NamedTuple):
    grid: str
    model: str = "HGNN"
    widths: tuple = (7, 11, 5)
    options: tuple = ()
    num_v: int = 61
    num_e: int = 43
    sparse: bool = False
    dtype: torch.dtype = torch.float64
    epochs: int = 2
    placing: tuple = ()

    def __str__(self):
        changed = [
            f"{k}={v}" for k, v in self._asdict().items() if v != self._field_defaults.get(k)
        ]
        return ",".join(changed).replace(" ", "")


def problem(num_v=61, num_e=43, width=7, classes=5, dtype=torch.float64):
    """Has communities, weights, isolated vertices, repeated members and an empty hyperedge."""
    random = np.random.default_rng(num_v)
    active = max(num_v * 9 // 10, 1)
    edges = [
        (random.integers(active) + random.integers(active if e % 5 == 0 else 9, size=e % 7))
        % active
        for e in range(num_e)
    ]
    edges = [(edge * 7919 % num_v).tolist() for edge in edges]
    hg = rhgnn.Hypergraph(num_v, edges, random.uniform(0.5, 2, num_e), merge=False)
    x = random.normal(size=(num_v, width)) * (random.random((num_v, width)) < 0.6)
    train = torch.from_numpy(random.random(num_v) < 0.5).index_fill(0, torch.tensor(0), True)
    return (
        hg,
        torch.from_numpy(x).to(dtype),
        torch.from_numpy(random.integers(classes, size=num_v)),
        train,
    )


def build(case):
    hg, x, labels, train = problem(case.num_v, case.num_e, *case.widths[::2], case.dtype)
    torch.manual_seed(1)
    options = {"num_layers": 3, **dict(case.options)}
    model = getattr(rhgnn.models, case.model)(*case.widths, **options).to(case.dtype)
    return model, hg, x.to_sparse() if case.sparse else x, labels, train


def whole(state):
    return {k: v.full_tensor() if isinstance(v, DTensor) else v for k, v in state.items()}


class Trainer:
    """The same training in one process or, with a grid, over the job's ranks."""

    def __init__(self, case, sharded, source=None):
        self.model, hg, x, self.labels, self.train = build(case)
        self.net, self.args, self.mean, self.gather = self.model, (x, hg), torch.mean, torch.clone
        if sharded:
            net = parallelize(self.model, source or hg, case.grid, **dict(case.placing))
            self.net, self.mean, self.gather = net, net.mean, net.gather
            self.args = (net.local_features(None if source else x),)
            self.labels = net.local_rows("labels" if source else self.labels)
            self.train = net.local_rows(self.train)
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.01, weight_decay=5e-4)

    def step(self):
        self.optimizer.zero_grad()
        scores = self.net.train()(*self.args)[self.train]
        loss = self.mean(
            nn.functional.cross_entropy(scores, self.labels[self.train], reduction="none")
        )
        loss.backward()
        self.optimizer.step()
        return loss.item()


def train(case, sharded=True, source=None):
    trainer = Trainer(case, sharded, source)
    losses = [trainer.step() for _ in range(case.epochs)]
    with torch.no_grad():
        scores = trainer.net.eval()(*trainer.args)
    named = trainer.model.named_parameters()
    return {
        "losses": torch.tensor(losses, dtype=torch.float64),
        "scores": trainer.gather(scores),
        "train": trainer.gather(trainer.train),
        "accuracy": trainer.mean((scores.argmax(1) == trainer.labels).double()),
        "state": whole(trainer.model.state_dict()),
        "grads": whole({name: p.grad for name, p in named if p.grad is not None}),
    }


def each(*calls):
    """Runs several (job, *args) in one launch."""
    return [job(*args) for job, *args in calls]


def refusal(job, *args):
    try:
        job(*args)
    except (ValueError, TypeError, OSError) as error:
        return str(error)
    return "nothing was raised"


def start(grid, source=None, change=None):
    model, hg, *_ = build(Case(grid))
    if change == "layer":
        model.layers[1] = rhgnn.nn.JHConv(11, 11).double()
    if change == "activation":
        model.layers[0].act = nn.Softmax(1)
    if change == "hypergraph" and dist.get_rank() == 1:
        hg.add_hyperedges([1, 2, 3])
    if change == "aggregation":
        hg.smoothing_with_HGNN = torch.clone
    if change == "twice":
        parallelize(model, hg, grid)
    optimizer = torch.optim.SGD(model.parameters())
    if isinstance(source, list):
        source = source[dist.get_rank()]
    net = parallelize(model.half() if change == "half" else model, source or hg, grid)
    if change == "early optimiser":
        optimizer.step()
    if change == "whole features":
        net(torch.zeros(61, 7, dtype=torch.float64))
    net.local_features()


def customised(grid, sharded=True):
    """Mixed layers, another activation, a frozen weight, input gradients and clipping."""
    model, hg, x, *_ = build(Case(grid, options=(("use_bn", True),)))
    model.layers[1] = rhgnn.nn.UniSAGEConv(11, 11, bias=False).double()
    model.layers[0].act, model.layers[0].bn.momentum = nn.GELU(), None
    model.layers[0].theta.weight.requires_grad_(False)
    net = parallelize(model, hg, grid) if sharded else None
    x = (net.local_features(x) if net else x).requires_grad_()
    (net.mean(net(x).square()) if net else model(x, hg).square().mean()).backward()
    grads = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    unclipped = {name: grad.clone() for name, grad in grads.items()}
    norm = nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    squares = x.grad.square().sum()
    if net:
        dist.all_reduce(squares)
    others = {**dict(model.named_buffers()), "norm": norm, "input": squares}
    return whole({**unclipped, **others}), whole(grads)


def learned_inputs(case, sharded=True):
    """For each kind of loss, the gradients of all that feeds it. One process is plain torch."""
    model, hg, x, labels, train = build(case)
    second = rhgnn.models.HGNN(case.widths[2], 3, 2, drop_rate=0.0).double()
    table, scales, head = (
        tensor.double().requires_grad_()
        for tensor in (x, torch.rand(case.num_v), torch.rand(case.widths[2]))
    )
    first, last = (lambda x, net=net: net(x, hg) for net in (model, second))
    rows = gather = replicated = torch.clone
    mean = torch.mean
    if sharded:
        net, other = (parallelize(each, hg, case.grid) for each in (model, second))
        first, last = (lambda x, net=net: net(net.local_features(x)) for net in (net, other))
        rows, gather, replicated, mean = net.local_rows, net.gather, net.replicated, net.mean
    losses = {
        "own rows": lambda y: mean((y.sin().sum(1) * rows(scales))[rows(train)]),
        "gathered": lambda y: nn.functional.cross_entropy(gather(y) * head, labels),
        "both": lambda y: mean(y.square()) + gather(y).cumsum(0).sin().mean(),
        "own by gathered": lambda y: mean((y @ replicated(gather(y)).T).logsumexp(1)),
        "own head": lambda y: mean((y @ replicated(head)).sin()),
        "nested means": lambda y: mean((y - replicated(mean(y))) ** 3),
        "second model": lambda y: mean(last(gather(y).tanh()).square()),
    }
    found = {}
    for name, loss in losses.items():
        tensors = {"table": table, "scales": scales, "head": head, **dict(model.named_parameters())}
        for tensor in tensors.values():
            tensor.grad = None
        torch.manual_seed(0)
        loss(first(table.tanh())).backward()
        found[name] = whole({key: t.grad for key, t in tensors.items() if t.grad is not None})
    return found


def shares_of_gradients(grid):
    """What each way to give a whole tensor only a rank's share of its gradient raises."""
    model, hg, x, *_ = build(Case(grid))
    net, messages = parallelize(model, hg, grid), []
    for whole_of in (net.gather, net.mean):
        y = net(net.local_features(x))
        loss = net.mean(y * whole_of(y).sum())
        try:
            loss.backward()
        except RuntimeError as error:
            messages.append(str(error))
    return [*messages, refusal(net.local_features, x.to_sparse().requires_grad_())]


def traffic(case):
    """The bytes that this rank's sockets carry in a step, its incidences and its weights."""
    trainer = Trainer(case, True)
    trainer.step()
    held = sum(p.to_local().numel() for p in trainer.model.parameters() if p.dim() == 2)
    return counting.sent_during(trainer.step), trainer.net._shard.incidences, held


def resume(case, load, save, sharded=True):
    trainer = Trainer(case, sharded)
    done = load_checkpoint(load, trainer.net, trainer.optimizer)["losses"] if load else []
    losses = done + [trainer.step() for _ in range(case.epochs)]
    if save:
        save_checkpoint(save, trainer.net, trainer.optimizer, {"losses": losses})
    return losses


def die_while_saving(case, folder):
    """Rank 1 is killed once it has written part of the second checkpoint."""
    trainer = Trainer(case, True)
    save_checkpoint(folder, trainer.net, trainer.optimizer, {"losses": [trainer.step()]})
    trainer.step()
    if dist.get_rank() == 1:
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
    save_checkpoint(folder, trainer.net, trainer.optimizer, {"losses": []})


def die_while_sharding(folder, moment):
    """Killed in the first array, or just after the earlier folder was moved away."""
    rename = os.rename

    def kill(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    if moment == "writing":
        os.fsync = kill
    else:
        os.rename = lambda *paths: kill(rename(*paths))
    write_shards(folder, problem()[0])


def flip(path, bit):
    with open(path, "r+b") as file:
        file.seek(bit // 8)
        byte = file.read(1)[0]
        file.seek(bit // 8)
        file.write(bytes([byte ^ 1 << bit % 8]))


def open_flipped(grid, folder, flips):
    """What this rank says to each (file, bit) in turn."""
    messages = []
    for name, bit in flips:
        for trying in (True, False):
            dist.barrier()
            if dist.get_rank() == 0:
                flip(folder / name, bit)
            dist.barrier()
            if trying:
                messages.append(refusal(start, grid, folder))
    return messages


def fall_silent(case, flag):
    """Rank 1 stays connected, and does nothing until rank 0 has given up."""
    trainer = Trainer(case, True)
    try:
        while dist.get_rank() == 1 and not flag.exists():
            time.sleep(0.05)
        with naming_lost_ranks():
            trainer.step()
    finally:
        flag.touch()


def command(*argv):
    """The status, output and errors of `rhgnn` on this rank."""
    from rhgnn._cli import main

    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(list(map(str, argv)))
    return status, out.getvalue(), err.getvalue()


def write_file(path):
    """A data set for the command line, with sparse features and no masks."""
    hg, x, labels, _ = problem(200, 150, 40, 3, torch.float32)
    features = (x * (x > 1)).to_sparse()
    rhgnn.write(path, rhgnn.Dataset(hg, features=features, labels=labels))
    return path


def write_task(path, task):
    """A data set for regression, or one without features that has lists of labels."""
    hg, x, classes, _ = problem(200, 150, 6, 4, torch.float32)
    lists = ["a", "a|b", "b|c", "c"]
    labels = x.sum(1).tolist() if task == "regression" else [lists[c] for c in classes]
    rhgnn.write(path, rhgnn.Dataset(hg, features=x if task == "regression" else None))
    lines = (f"{v},{label}\n" for v, label in enumerate(labels))
    path.with_suffix(".csv").write_text("".join(["vertex,label\n", *lines]))
    return path, "--labels", path.with_suffix(".csv")


class Own(nn.Module):
    def __init__(self, width, outputs):
        super().__init__()
        self.conv, self.head = rhgnn.nn.HGNNConv(width, 8), nn.Linear(8, outputs)

    def forward(self, x, hg):
        h = self.conv(x, hg)
        return self.head(h + hg.v2v(h, "max"))


class Holding(Own):
    def forward(self, x, hg):
        return super().forward(x, self.hg) + hg.v2v(self.head(self.conv(x, hg)))


class Dense(Own):
    """It does to its features what only a dense tensor allows."""

    def forward(self, x, hg):
        return super().forward(nn.functional.dropout(x, 0.5, self.training) + 0.1, hg)


class Indexed(nn.Module):
    def __init__(self, width, outputs):
        super().__init__()
        self.conv = rhgnn.nn.HypergraphConv(width, 8, variant="paper")
        self.last = import_pyg().nn.HypergraphConv(8, outputs)

    def forward(self, x, hyperedge_index):
        return self.last(self.conv(x, hyperedge_index).tanh(), hyperedge_index.to(x.device))


class Halving(Indexed):
    def forward(self, x, hyperedge_index):
        return super().forward(x, hyperedge_index // 2)


def train_own(kind, path=None, features="dense", **settings):
    """The losses, whole weights and predictions that `rhgnn.train` gives for a user's module."""
    hg, x, labels, _ = problem(dtype=torch.float32)
    hg.add_hyperedges([[1, 2, 3]], group_name="second")
    x = {"dense": x, "sparse": x.to_sparse(), "none": None}[features]
    data, model = rhgnn.Dataset(hg, features=x, labels=labels), kind
    if kind is Holding:
        torch.manual_seed(0)
        model = kind(7, 5)
        model.hg = hg
    result = rhgnn.train(path or data, model, epochs=3, **settings)
    predicted = [] if path else result.predict(data)["probability"]
    return result.runs[0]["losses"], dict(result.model.state_dict()), torch.tensor(predicted)


def penalised(case, sharded=True):
    """The gradients of a penalty on the input's gradient, which comes through `gather`."""
    model, hg, x, *_ = build(case)
    net, x = parallelize(model, hg, case.grid) if sharded else None, x.requires_grad_()
    torch.manual_seed(0)
    y = net.gather(net(net.local_features(x))) if net else model(x, hg)
    (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    slope.square().sum().backward()
    return whole({"x": x.grad, **{name: p.grad for name, p in model.named_parameters()}})
