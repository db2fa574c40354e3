"""``torch_scatter`` where it is installed, or else slow ops with its schemas and its answers."""

import functools
import importlib.util
import types

import torch

_library = torch.library.Library("torch_scatter", "FRAGMENT")


def _reduce(how, src, index, size):
    index = index.view(len(index), -1)[:, 0]
    size = int(index.max()) + 1 if size is None else size
    if how in ("sum", "mean"):
        members = (torch.arange(size)[:, None] == index).to(src.dtype)
        counts = members.sum(1, True).clamp_min(1) if how == "mean" else 1
        return torch.tensordot(members / counts, src, 1)
    signed = (src if how == "max" else -src).detach().nan_to_num(-torch.inf, torch.inf, -torch.inf)
    places = index.new_full((size, *src.shape[1:]), len(src))
    for k, row in enumerate(index.cpu().tolist()):
        padded = torch.cat([signed, torch.full_like(signed[:1], -torch.inf)])
        places[row] = places[row].where(signed[k] <= padded.gather(0, places[row][None])[0], k)
    return torch.cat([src, torch.zeros_like(src[:1])]).gather(0, places), places


def _owners(indptr):
    return torch.repeat_interleave(indptr.diff())


def _define(name, arguments, function):
    results = "(Tensor, Tensor)" if "max" in name or "min" in name else "Tensor"
    _library.define(f"{name}(Tensor src, Tensor index, {arguments}) -> {results}")
    _library.impl(name, function, "CompositeImplicitAutograd")


@functools.cache
def torch_scatter():
    if importlib.util.find_spec("torch_scatter"):
        return importlib.import_module("torch_scatter")
    for how in ("sum", "mean", "max", "min"):
        reduce = functools.partial(_reduce, how)
        sized = "Tensor? out, int? size"
        _define(f"scatter_{how}", f"int dim, {sized}", lambda s, i, d, o, n, f=reduce: f(s, i, n))
        _define(f"segment_{how}_coo", sized, lambda s, i, o, n, f=reduce: f(s, i, n))
        _define(
            f"segment_{how}_csr",
            "Tensor? out",
            lambda s, p, o, f=reduce: f(s, _owners(p), len(p) - 1),
        )
    _define("gather_coo", "Tensor? out", lambda src, index, out: src[index])
    _define("gather_csr", "Tensor? out", lambda src, indptr, out: src[_owners(indptr)])
    return types.SimpleNamespace(scatter_softmax=_softmax)


def _softmax(src, index, dim):
    index = index.view(-1, *[1] * (src.dim() - 1)).expand_as(src)
    peaks = torch.ops.torch_scatter.scatter_max(src, index, dim, None, None)[0]
    powers = (src - peaks.gather(dim, index)).exp_()
    sums = torch.zeros(peaks.shape, dtype=src.dtype, device=src.device).scatter_add_(
        dim, index, powers
    )
    return powers.div(sums.gather(dim, index))
