"""Models that are not Steps, and what the ranks run on them."""

import copy
import functools
import os
import random
import signal

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint  # noqa: F401 (an expression below uses it)

import rhgnn
from rhgnn import models
from rhgnn.distributed import (
    _parallelize,
    _rules,
    load_checkpoint,
    parallelize,
    save_checkpoint,
    write_shards,
)
from rhgnn.distributed._rows import Rows
from rhgnn.distributed._world import naming_lost_ranks
from support.grid_jobs import problem

WIDTH, HIDDEN, CLASSES = 7, 12, 5


class Residual(nn.Module):
    def __init__(self, hg):
        super().__init__()
        self.embed, self.head = nn.Linear(WIDTH, HIDDEN), nn.Linear(2 * HIDDEN, CLASSES)
        self.convs = nn.ModuleList(
            kind(HIDDEN, HIDDEN, use_bn=True) for kind in (rhgnn.nn.HGNNConv, rhgnn.nn.JHConv)
        )
        self.after = nn.Sequential(
            nn.BatchNorm1d(HIDDEN), nn.PReLU(HIDDEN), nn.Dropout(0.3), nn.LayerNorm(HIDDEN)
        )

    def forward(self, x, hg):
        h = first = self.embed(F.dropout(x, 0.2, self.training))
        for conv in self.convs:
            h = h + self.after(conv(h, hg))
        return self.head(torch.cat([first, h], 1))


class Attention(nn.Module):
    """Has heads, and learns a weight for each hyperedge and each incidence."""

    def __init__(self, hg):
        super().__init__()
        self.project, self.head = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, CLASSES)
        self.query, self.key = nn.Parameter(torch.randn(3, 4)), nn.Parameter(torch.randn(3, 4))
        self.e_weight = nn.Parameter(torch.rand(hg.num_e))
        self.prior = nn.Parameter(torch.rand(len(hg.v2e_src), 1))
        self.norm = nn.BatchNorm1d(HIDDEN)

    def forward(self, x, hg):
        z = self.project(x).view(x.size(0), 3, 4)
        by_vertex = (z * self.query).sum(-1)
        scores = F.leaky_relu(by_vertex[hg.v2e_src]) + self.prior
        y = hg.v2e(z, "softmax_then_sum", scores, self.e_weight.sigmoid())
        y = F.dropout(self.norm(y.flatten(1)), 0.2, self.training).view(hg.num_e, 3, 4)
        scores = torch.einsum("ehd,hd->eh", y, self.key)[hg.e2v_src] + by_vertex[hg.e2v_dst]
        scores = F.dropout(scores.tanh(), 0.2, self.training)
        return self.head(F.elu(hg.e2v(y, "softmax_then_sum", scores) + z).reshape(len(x), -1))


class Embedded(nn.Module):
    """Holds its hypergraph, and takes no features."""

    def __init__(self, hg):
        super().__init__()
        self.hg, self.table = hg, nn.Embedding(hg.num_v, HIDDEN)
        self.offsets = nn.Parameter(torch.randn(CLASSES, hg.num_v).T)
        self.conv = rhgnn.nn.UniSAGEConv(HIDDEN, CLASSES, is_last=True)
        self.register_buffer("norms", torch.zeros(hg.num_v))

    def forward(self):
        h = self.table(torch.arange(self.hg.num_v)) + self.hg.v2v(self.table.weight, "max")
        self.norms = h.detach().norm(dim=1)
        return self.conv(h, self.hg) + F.dropout(self.offsets, 0.2, self.training)


class WithEdgeFeatures(nn.Module):
    def __init__(self, hg):
        super().__init__()
        attend = functools.partial(rhgnn.nn.HypergraphConv, WIDTH, CLASSES, True, heads=2)
        self.convs = nn.ModuleList(
            [attend(concat=False, dropout=0.3), attend("edge", concat=False, aggr="max")]
        )

    def forward(self, x, hg, edges):
        return sum(conv(x, hg, hyperedge_attr=edges) for conv in self.convs)


def _stock(name, *args, **options):
    return lambda hg: getattr(models, name)(WIDTH, HIDDEN, CLASSES, *args, **options)


MODELS = {
    **{name: _stock(name) for name in ("HGNN", "HGNNP", "HGCN", "UniGCN", "UniSAGE", "UniGIN")},
    "MLP": _stock("MLP"),
    "HNHN": _stock("HNHN", use_bn=True),
    "UniGAT": _stock("UniGAT", 2),
    "UniGCNII": _stock("UniGCNII", use_norm=True, use_bn=True),
    "AllDeepSets": _stock("AllDeepSets", aggr="mean"),
    "AllSetTransformer": _stock("AllSetTransformer", 3),
    "EDHNN": _stock("EDHNN"),
    **{kind.__name__: kind for kind in (Residual, Attention, Embedded, WithEdgeFeatures)},
    "featureless HGNN": lambda hg: models.HGNN(hg.num_v, HIDDEN, CLASSES),
    "featureless AllSet": lambda hg: models.AllSetTransformer(hg.num_v, HIDDEN, CLASSES, 2),
}


def data(shape):
    """The hypergraph, features, labels and training mask, in one of several shapes."""
    hg, x, labels, train = problem(3, 2) if shape == "tiny" else problem()
    if shape == "lone":  # Its one hyperedge leaves most ranks without an incidence.
        hg = rhgnn.Hypergraph(hg.num_v, [[4, 9], []], merge=False)
    if shape == "single":
        hg = rhgnn.Hypergraph(hg.num_v, [[4, 9, 30, 50]], v_weight=list(range(hg.num_v)))
    if shape == "columns":  # The features lie column by column, as pandas gives them.
        x = x.T.contiguous().T
    if shape == "listed":  # It has as many hyperedges as vertices, and an order of its own.
        pairs = np.random.default_rng(0).choice(61 * 61, 200, replace=False)
        hg = rhgnn.Hypergraph.from_hyperedge_index(
            torch.tensor(np.array(divmod(pairs, 61))), 61, 61
        )
    return hg, x.to_sparse() if shape == "sparse" else x, labels, train


class Training:
    """The same training in one process, or over the job's ranks."""

    def __init__(self, name, shape, sharded, folder=None):
        hg, x, self.labels, self.train = data(shape)
        x = torch.eye(len(x), dtype=x.dtype).to_sparse() if "featureless" in name else x
        torch.manual_seed(1)
        self.net = self.model = MODELS[name](hg).double()
        self.mean, self.gather = torch.mean, torch.clone
        extra = [torch.rand(hg.num_e, WIDTH).double()] if name == "WithEdgeFeatures" else []
        self.args = [x, hg, *extra]
        if sharded:
            if folder and dist.get_rank() == 0:
                write_shards(folder, hg, x)
            dist.barrier()
            grid = f"{dist.get_world_size()}x1x1"
            self.net = net = parallelize(self.model, folder or hg, grid, features=x, blocks=2)
            self.mean, self.gather = net.mean, net.gather
            self.labels, self.train = net.local_rows(self.labels), net.local_rows(self.train)
            self.args = [net.local_features(x), *extra]
        self.args = [] if name == "Embedded" else self.args
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.01, eps=1e-4)

    def whole(self, tensors):
        return {k: getattr(t, "full_tensor", t.clone)().detach() for k, t in tensors.items()}

    def step(self):
        self.optimizer.zero_grad()
        scores = self.net.train()(*self.args)[self.train]
        loss = self.mean(F.cross_entropy(scores, self.labels[self.train], reduction="none"))
        loss.backward()
        grads = {k: p.grad for k, p in self.model.named_parameters() if p.grad is not None}
        found = self.whole({"loss": loss, **grads})
        self.optimizer.step()
        return found


def train(name, shape, steps, sharded=True, folder=None):
    """Each step's loss and gradients, and then the state and the scores."""
    training = Training(name, shape, sharded, folder)
    found = [training.step() for _ in range(steps)]
    with torch.no_grad():
        scores = training.gather(training.net.eval()(*training.args))
    return [*found, training.whole(training.model.state_dict()), scores]


def held(name):
    """The elements of each of this rank's parameters and moments that are sharded by vertex."""
    training = Training(name, "usual", True)
    training.step()
    tensors = [t for p, state in training.optimizer.state.items() for t in (p, *state.values())]
    own = [t for t in tensors if isinstance(t, Rows) and t.rows is training.net._rows]
    return len(training.net.vertices), [t.local.numel() for t in own]


def resume(name, load, save, sharded=True):
    """Two clipped steps, between a load and a save."""
    training = Training(name, "usual", sharded)
    if load:
        load_checkpoint(load, training.net, training.optimizer)
    clip = functools.partial(nn.utils.clip_grad_norm_, list(training.model.parameters()), 0.1)
    training.optimizer.register_step_pre_hook(lambda *_: [clip(), None][1])
    found = [training.step() for _ in range(2)]
    if save:
        save_checkpoint(save, training.net, training.optimizer)
    return found


def die(name, folder, moment):
    """Rank 1 is killed after the first checkpoint: in a backward pass, or in the second save."""
    training = Training(name, "usual", True)
    training.step(), training.step()
    save_checkpoint(folder, training.net, training.optimizer)
    if dist.get_rank() == 1:
        kill = functools.partial(os.kill, os.getpid(), signal.SIGKILL)
        if moment == "backward":
            training.model.conv.theta.weight.register_hook(lambda _: kill())
        os.fsync = lambda _: kill()
    with naming_lost_ranks():
        training.step()
        save_checkpoint(folder, training.net, training.optimizer)


def each(*calls):
    """Runs several (job, *args) on one set of process groups, as each group polls in a thread."""
    _parallelize.Axes = functools.cache(_parallelize.Axes)
    return [job(*args) for job, *args in calls]


class _Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


class _StraightThrough(torch.autograd.Function):
    """It makes no call on x."""

    @staticmethod
    def forward(ctx, x, y):
        return y.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad, None


_IDS = torch.tensor([60, 3, 3, -2, 17])
_RAMP = torch.linspace(-1, 1, 61 * 12).double().view(61, 12)
# What a program may do to its rows h. Each of these must give one process's result.
RIGHT = """h - h.mean(0)
h / h.abs().sum(dim=0, keepdim=True) * h.shape[0]
h * h.mean() + hg.v2e(h).sum(0)
h * h.sum(axis=1, keepdims=True) + h.mean(np.int64(1))[:, None]
h[_IDS]
h[_IDS] * h[_IDS.flip(0)]
h[_IDS.expand(2, 5)].sum(1)
h[torch.arange(61).flip(0)] - h
h[h.argmax(1)]
_RAMP[h.argmax(1)] * h
h * _RAMP + _RAMP[:, :1] - _RAMP[0] + _RAMP[:1]
torch.where(h > 0, 2 - h, 1 / (1 + h**2)).clamp(min=-1)
h.masked_fill(~(h > 0) & (h != 3), 0.5).float().to(h)
torch.max(h, -h) + h.max(1, keepdim=True).values + h.min(dim=-1)[0][:, None]
h.softmax(1) + F.log_softmax(h, dim=-1) + h.cumsum(1) + F.normalize(h)
h / h.norm(dim=1, keepdim=True) + h.std(1, keepdim=True) + h.norm(1, 1).unsqueeze(1)
torch.stack([h, h.sin()]).softmax(0).sum(0) + torch.stack([h, h.cos()], 1).mean(1)
torch.stack([h, _RAMP], -1).amax(2)
torch.cat(h.chunk(3, 1)[::-1], dim=-1) + torch.cat(h.split([5, 7], 1), 1)
h.view(-1, 3, 4).transpose(0, 1).contiguous().permute(1, 2, 0).flatten(1)
h[:, 2:5].sum(1).view(-1, 1).expand_as(h) + h[..., :1] + h[:, 3].unsqueeze(-1)
h[None].squeeze(0).T.t()
h.unsqueeze(0).expand(2, -1, -1).sum(0)
h.unsqueeze(1).expand(-1, 2, -1).unbind(1)[1]
h @ _RAMP[:12] + (_RAMP[:12] @ h.T).T + (h @ _RAMP[0])[:, None]
torch.bmm(h.view(61, 3, 4), h.view(61, 4, 3)).flatten(1)
F.linear(h.view(61, 3, 4), _RAMP[:2, :4], _RAMP[0, :2]).flatten(1)
F.group_norm(h, 3) + F.rms_norm(h, [12]) + F.gelu(h) + F.softplus(h) + torch.sigmoid(h)
F.dropout(h.clone(), 0.4, True, True) + torch.dropout(h, 0.3, True) + torch.randn_like(h)
F.relu(h.clone().mul_(2), inplace=True) + torch.zeros_like(h) + h.new_ones(61, 1)
checkpoint(lambda h: hg.v2v(h.sin()).cos(), h, use_reentrant=False)
hg.v2v(h, "sum") + hg.v2v(h, v2e_aggr="sum") + hg.smoothing_with_HGNN(h)
hg.v2v(h, drop_rate=0.3) + hg.smoothing_with_HGNN(h, 0.3) + hg.v2v(h, "softmax_then_sum")
hg.v2e(h, "max").mul_(2) + hg.v2e_aggregation(h, "min")
hg.e2v(hg.v2e(h + (h.round() - h).detach(), "max"), "min")
hg.e2v((y := hg.v2e(h)) + (y.round() - y).detach(), "max")
hg.v2v(h, "mean", v2e_weight=h[hg.v2e_src][:, 0].exp(), e2v_weight=hg.e2v_weight * 2)
hg.v2e(h, "max", h[:, 1][hg.v2e_src])
hg.v2v(h[:, 0]) + hg.v2v(_RAMP)[:, 1]
h * torch.linalg.vector_norm(h, 2, dim=0) + h.norm(dim=0, keepdim=True) + h.norm()
h + (h - h.detach()).norm()
F.dropout(h.T, 0.5).T + torch.randn_like(h.T).T
F.dropout(h.view(61, 3, 4).transpose(1, 2), 0.5).flatten(1)
h.type_as(other=h) * h.new_tensor([2.0]) * h.detach().frexp()[0]
h * torch.maximum(h.detach(), _RAMP, out=torch.empty_like(h))
h @ (h.T @ h) + _RAMP @ torch.einsum("nd,ne->de", h.sin(), h * _RAMP) + h[:, 0] @ h
h[hg.v2e_src] * hg.v2e(h)[hg.v2e_dst]
h.index_select(0, hg.v2e_src) * torch.index_select(hg.v2e(h), dim=-2, index=hg.v2e_dst)
_RAMP.index_select(0, h.argmin(1)) * h + h.index_select(0, _IDS.abs()).sum(0)
h * (h > 0).any(dim=()) + h * (h > 1).all(dim=[])
h * ~(h > 1.5).to(torch.uint8).any(0)
((d := h.relu() + 1).__setitem__(d == 1, 0), d)[1]
h[:, :2].repeat(1, 6) * h.repeat(2, 1, 1).prod(0) + h.T.repeat([2, 1])[6:18].T
h.sort()[0] + h.sort(1, True).values.cumprod(1) * h.argsort() + h.median(1)[0][:, None]
F.glu(h) * h.topk(6).values + torch.topk(h.T, 6, 0)[0].T
F.cosine_similarity(h, _RAMP) + torch.cosine_similarity(h.T, _RAMP[0, :, None], 0)
F.cosine_similarity(h[:, None], _RAMP[:5], dim=-1)
h + h.isnan().any() + 2 * h.isfinite().all()
h * (h > -1.5).all(dim=0) + h * (h > 1.5).any(0, True)""".splitlines()
# These run on one hyperedge, whose row looks like a dimension of size 1, and on weighted vertices.
SINGLE = ["hg.v2e(h)[None].sum(0)", "hg.v2e(h)[:, None].sum(1)", "h.T * torch.tensor(hg.v_weight)"]
# On these, a rank that holds one row must copy, share and draw as the whole tensor would.
ONE_ROW = """(h[:, :3].contiguous().mul_(2), h)[1]
(h[:, :4].view(-1, 2, 2).contiguous().mul_(2), h)[1]
(h.T.contiguous().mul_(2), h)[1]
(h.view(-1, 3, 4).contiguous().mul_(2), h)[1]
((g := h.T * 2).contiguous().mul_(2), g)[1].T
F.dropout(h.T, 0.5).T + F.dropout(h.T.contiguous(), 0.5).T + F.dropout(h.T * 2, 0.5).T
(h.T.contiguous().T * 2).T.view(3, 4, -1).sum(0).T
F.dropout(h.T[None], 0.5)[0].T""".splitlines()
# Torch's masks, and whether it shares memory, depend on strides. Each y is made from each g.
_SOURCES = (
    "h.view(-1, 3, 4).transpose(1, 2)",
    "h.view(-1, 4, 3).transpose(0, 1).contiguous().transpose(0, 1)",
    "h[:, :4, None].expand(-1, -1, 3)",
)
_RESULTS = """-g
2**g.detach()
F.logsigmoid(g)
g.detach().float().to("cpu", torch.float64)
_RAMP[: len(g)].view(-1, 3, 4).transpose(1, 2) + g.contiguous()
torch.zeros_like(g, device=g.device) + g
torch.randn_like(g)
g[torch.arange(len(g)).flip(0)]
g.sort(1)[0]
F.prelu(g, _RAMP[0, :1])
~(g > 0) * g
F.glu(h.view(-1, 3, 4).transpose(1, 2), 1)
g.transpose(1, torch.tensor(2)).topk(torch.tensor(2), 1)[0] + F.hardtanh(g, _RAMP[0, 0], 0.5).sum()
torch.stack([g, g], -1)
F.group_norm(h.view(-1, 3, 2, 2).permute(0, 3, 1, 2), 2)
g.contiguous()[..., None].repeat(1, 1, 1, 2).clone(memory_format=torch.channels_last)
h[torch.arange(2 * len(h)).view(2, -1).T % len(h)]
torch.randn_like(g, dtype=None, device=None) * (g.double() is g)
g.detach().to(torch.bfloat16).norm(dim=1, keepdim=True, dtype=torch.bfloat16).double()
(setattr(d := g.detach().contiguous(), "data", g.detach() * 2), d)[1]
torch.einsum("abc,bd->adc", g, _RAMP[:4, :4])
F.batch_norm(g[:, :, 0], None, None, training=True)[..., None]""".splitlines()
_USES = "F.dropout(y, 0.5) + (y.contiguous().mul_(2), y.flatten(1).add_(1), y)[2] + h.mean()"
STRIDED = [f"(g := {g}, y := {y}, {_USES})[2]" for g in _SOURCES for y in _RESULTS]
# And each of these must raise an error that has the word after the colon.
REFUSED = """h @ h.T: matmul
(_RAMP @ _RAMP.T) @ h: matmul
torch.einsum("nd,md->nm", h, h): einsum
h[:5]: __getitem__
h[0]: __getitem__
h[::2]: __getitem__
h[[1, 2]]: __getitem__
h[[1, 2], :]: __getitem__
h[h[:, 0] > 0]: __getitem__
h[_IDS, _IDS]: __getitem__
h.softmax(0): softmax
h.cumsum(0): cumsum
h.std(0): std
h.var(True): var
h.max(): max
h.max(axis=0): max
h.norm(1): norm
torch.linalg.vector_norm(h, 3, dim=0): vector_norm
torch.add(h, h, out=_RAMP.clone()): add
h.new_tensor(h): new_tensor
_StraightThrough.apply(h, _RAMP) + h: autograd.Function
F.normalize(h, dim=0): normalize
F.linear(h, h): linear
h.flip(0): flip
h.roll(1, 0): roll
h.sort(0)[0]: sort
h.topk(3, 0)[0]: topk
h[:, 0].topk(3)[0]: topk
h.prod(): prod
F.glu(h.T): glu
h.repeat(2, 1): repeat
h.index_select(1, _IDS[1:3]): index_select
h.index_select(2, _IDS[1:3]): index_select
h.index_select(0, _IDS): an id is negative
F.embedding(h.argmax(1) - 1, _RAMP): an id is negative
torch.addmm(_RAMP[0], h, _RAMP[:12]): addmm
F.cosine_similarity(h, _RAMP[:5, None]): cosine_similarity
F.cosine_similarity(h[:, None], h[None], dim=2): cosine_similarity
h.__setitem__(h > 0, h[:, 0]): __setitem__
h.__setitem__(0, 1): __setitem__
_RAMP.clone().__setitem__(h > 0, 1): __setitem__
h.view(12, 61): view
h.flatten(): flatten
h.chunk(2)[0]: chunk
torch.cat([h, h]): cat
h[:, :1] - h[:, 0]: sub
F.layer_norm(h, h.shape): layer_norm
F.batch_norm(h.T, None, None, training=True): batch_norm
torch.zeros(61, 12).double().add_(h): add_
torch.where(h[:, 0] > 0)[0]: where
h.detach().numpy(): numpy
h.tolist(): tolist
_Reversed.apply(h): clone
rhgnn.Hypergraph(61, [[0, 1]]).v2v(h): other than the sharded
rhgnn.nn.HGNNConv(12, 3).double()(h, rhgnn.Hypergraph(61, [[0, 1]])): other than the sharded
hg.L_HGNN: matrices
hg.v2e_of_group("main", h): groups
rhgnn.nn.HyperGCNConv(12, 3).double()(h, hg): sharded""".splitlines()


class Spelled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, HIDDEN).double()

    def forward(self, x, hg, code):
        return eval(code, {**globals(), "h": self.linear(x), "hg": hg})


def spelled(codes, shape, sharded=True):
    """For each expression, its result and the gradients, or its error's message."""
    hg, x, *_ = data(shape)
    torch.manual_seed(0)
    net = model = Spelled()
    if sharded:
        net = parallelize(model, hg)
        x = net.local_features(x)
    found = {}
    for code in codes:
        torch.manual_seed(0)
        model.zero_grad()
        try:
            y = net(x, hg, code)
            y = net.gather(y) if sharded else y
            (y.sin() * torch.arange(y.numel()).view(y.shape).cos()).sum().backward()
        except NotImplementedError as error:
            found[code] = str(error)
            continue
        found[code] = y.detach(), copy.deepcopy([p.grad for p in model.parameters()])
    return found


def beyond_the_largest_mask():
    """A dropout of ones, where torch's whole mask counts as too large to draw."""
    largest, _rules._LARGEST_MASK = _rules._LARGEST_MASK, 0
    try:
        code = "F.dropout(h - h.detach() + 1, 0.25)"
        return spelled([code], "usual")[code][0]
    finally:
        _rules._LARGEST_MASK = largest


def out_of_step(sharded=True):
    """The model draws whole tensors, after every rank but the first has drawn on its own."""
    hg, x, *_ = data("usual")
    torch.manual_seed(0)
    net = Spelled()
    if sharded:
        x = (net := parallelize(net, hg)).local_features(x)
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(dist.get_rank() if sharded else 0)
    y = net(x, hg, "h * F.dropout(_RAMP, 0.5) * random.random() * np.random.rand()")
    return (net.gather(y) if sharded else y).detach()


def tuned(sharded=True):
    """Other things that programs do to a table."""
    training = Training("Embedded", "usual", sharded)
    model = training.model
    model.offsets.requires_grad = False
    model.table.weight.data = F.normalize(model.table.weight.data)
    training.optimizer = torch.optim.AdamW(model.parameters(), 0.01, eps=1e-4, amsgrad=True)
    found = [training.step() for _ in range(3)]
    with torch.inference_mode():
        return found, training.gather(training.net.eval()()).clone()


def misuse(folder):
    """What each mistake raises."""
    hg, x, *_ = data("usual")
    model, messages = Residual(hg).double(), []
    net = parallelize(model, hg)
    early = torch.optim.SGD((tabled := Embedded(hg)).parameters())
    stale, own = tabled.offsets, net.local_features(x)
    other = parallelize(tabled, hg)
    if dist.get_rank() == 0:
        write_shards(folder, hg)
    dist.barrier()
    stored = parallelize(Spelled(), folder)
    for mistake in (
        lambda: parallelize(Residual(hg), hg, (1, 1, dist.get_world_size())),
        lambda: parallelize(tabled, hg),
        lambda: net(net.local_rows(x)),
        lambda: net(own, torch.arange(5) + dist.get_rank()),
        lambda: net.mean(net(own) * model.head.bias).backward(),
        lambda: net.gather(net(own) * model.head.bias).sum().backward(),
        lambda: net.mean(other() - tabled.offsets.mean(0)).backward(),
        lambda: tabled.offsets + stale,
        lambda: stored(stored.local_features(x), "hg.v_weight"),
        lambda: stored(stored.local_features(x), "hg.W_v"),
        early.step,
    ):
        try:
            mistake()
            messages.append("nothing was raised")
        except (TypeError, ValueError, RuntimeError) as error:
            messages.append(str(error))
    return messages
