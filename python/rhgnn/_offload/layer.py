"""The parts of a step that treat each row by itself, forward and backward, on the device.

Rows go by four names: x is a step's input, z its projection, t the sum that the epilogue is given,
and y the output.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .._core.epilogue import activated, rate_of
from .._core.step import Step
from .._native.torch_internals import is_wrapper
from .._ops.activate import draw_seed
from .._ops.backends import dropout
from .._ops.backends.cpu import CPU
from .._ops.backends.products import suits_go
from .._ops.project import compress, project, weight_grad
from .norm import Moments, Norm
from .pipeline import Pipeline
from .rows import Rows


def is_plain(step: Step) -> bool:
    """Whether the epilogue is nothing, or a ReLU with any dropout. Then y shows its gradient."""
    act, norm, drop = step.epilogue
    return norm is None and (isinstance(act, nn.ReLU) or (act is None and drop is None))


def tensors_of(step: Step) -> list[Tensor | None]:
    """What a step has gradients for, in the order of ``Layer.gradients``."""
    self_term = step.self_term if isinstance(step.self_term, Tensor) else None
    norm = [getattr(step.epilogue.norm, name, None) for name in ("weight", "bias")]
    return [*step.projection, step.bias, self_term, *norm]


def _is_for_go(x: Tensor, weight: Tensor, other: Tensor | None = None) -> bool:
    """Go's products skip zeros, but copy the weight, which must be small beside any budget."""
    if any(tensor is not None and is_wrapper(tensor) for tensor in (x, weight, other)):
        return False
    return x.is_cpu and suits_go(weight.numel())


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if _is_for_go(x, weight, bias):
        return CPU.project(x, weight, None, bias)
    return nn.functional.linear(x, weight, bias)


def _differentiable(
    function: Callable[[Tensor], Tensor], x: Tensor
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """function(x), and what takes its gradient to that of x."""
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        y = function(x)
    return y.detach(), lambda grad: torch.autograd.grad(y, x, grad)[0]


class Layer:
    """A step in one call of a model. Its seed and moments serve the backward pass too."""

    def __init__(self, step: Step, vertices: Rows) -> None:
        self.code, self.width = step.code, step.projection.weight.shape[0]
        self.self_term, self._tensors = step.self_term, tensors_of(step)
        self.learns_self_term = isinstance(step.self_term, Tensor) and step.self_term.requires_grad
        self.act, norm, drop = step.epilogue
        self.is_plain, self.rate = is_plain(step), rate_of(drop)
        # Only dropout needs the vertex in each stored row.
        self._seed, self.vertices = draw_seed(self.rate), vertices if self.rate > 0 else None
        self.moments = Moments(norm, len(vertices)) if isinstance(norm, nn.BatchNorm1d) else None

    def load(self, pipeline: Pipeline) -> "Layer":
        """Sends the weights to the device. Each pass loads a copy, so none stays between passes."""
        weight, *vectors = self._tensors
        assert weight is not None
        self.weight, self._on_host = pipeline.send(weight), pipeline.transport is None
        self.z_bias, self._t_bias, self_term, gain, shift = (
            None if tensor is None else pipeline.send(tensor) for tensor in vectors
        )
        self.self_term = self.self_term if self_term is None else self_term
        moments = self.moments
        self.norm = Norm(moments, gain, shift, weight.dtype, pipeline) if moments else None
        return self

    def project(self, x: Tensor) -> Tensor:
        if not x.is_sparse:
            return linear(x, self.weight, self.z_bias)
        w = self.weight
        z = project(x, w, compress(x), None) if self._on_host else torch.sparse.mm(x, w.t())
        return z if self.z_bias is None else z.add_(self.z_bias)

    def add_self_term(self, t: Tensor, z: Tensor) -> Tensor:
        if isinstance(self.self_term, Tensor):
            return t.addcmul_(z, self.self_term)
        return t.add_(z, alpha=self.self_term or 0)

    def add_bias(self, t: Tensor) -> Tensor:
        return t if self._t_bias is None else t.add_(self._t_bias)

    def activate(self, t: Tensor) -> Tensor:
        if self.act is None:
            return t
        return self.act(t.clone() if getattr(self.act, "inplace", False) else t)

    def _drop(self, x: Tensor, vertices: Tensor | None) -> Tensor:
        return activated(x, False, self.rate, self._seed, vertices)

    def epilogue(self, t: Tensor, vertices: Tensor | None = None) -> Tensor:
        """y. Dropout needs the rows' vertices."""
        if self.is_plain:
            return activated(t, self.act is not None, self.rate, self._seed, vertices)
        x = self.activate(t)
        return self._drop(self.norm.stretch(self.norm.standardise(x)) if self.norm else x, vertices)

    def start_backward(self) -> None:
        zeros = self.weight.new_zeros
        self.weight_grad = zeros(self.weight.shape)
        self._z_bias_grad, self._t_bias_grad, self._self_term_grad = (
            zeros(size, dtype=torch.float64) for size in (self.width, self.width, 1)
        )

    def plain_backward(self, above: "Layer | None", grad: Tensor, y: Tensor) -> Tensor:
        """Takes the gradient of the next layer's z, or else of y, to that of t."""
        scale = dropout.scale(self.rate)
        grad = grad.mul_(scale) if above is None else above.project_backward(y, grad, scale)
        if self.act is None:
            return grad
        return torch.ops.aten.threshold_backward.grad_input(grad, y, 0, grad_input=grad)

    def epilogue_backward(
        self, above: "Layer | None", grad: Tensor, t: Tensor, vertices: Tensor | None = None
    ) -> Tensor:
        """The same for any epilogue, which it runs again.

        With batch norm it stops at the norm's output, and ``norm_backward`` goes on from there.
        """
        if self.norm is None:
            y, back = _differentiable(lambda t: self.epilogue(t, vertices), t)
            return back(grad if above is None else above.project_backward(y, grad))
        unit = self.norm.standardise(self.activate(t))
        y, back = _differentiable(lambda x: self._drop(x, vertices), self.norm.stretch(unit))
        grad = back(grad if above is None else above.project_backward(y, grad))
        self.norm.observe_gradient(grad, unit)
        return grad

    def norm_backward(self, grad: Tensor, t: Tensor) -> Tensor:
        assert self.norm is not None
        x, back = _differentiable(self.activate, t)
        return back(self.norm.gradient(grad, x))

    def observe_t_gradient(self, grad: Tensor, z: Tensor | None = None) -> Tensor:
        if self._t_bias is not None:
            self._t_bias_grad += grad.sum(0)
        if z is not None:
            self._self_term_grad += (grad * z).sum()
        return grad

    def observe_z_gradient(self, grad: Tensor) -> Tensor:
        if self.z_bias is not None:
            self._z_bias_grad += grad.sum(0)
        return grad

    def add_weight_grad(self, x: Tensor, grad: Tensor) -> None:
        if x.is_sparse and self._on_host:
            self.weight_grad += weight_grad(x, grad, compress(x))
        elif x.is_sparse:
            self.weight_grad += torch.sparse.mm(x.t(), grad).t()
        elif _is_for_go(x, self.weight_grad, grad):
            self.weight_grad += CPU.weight_grad(x, grad, None)
        else:
            self.weight_grad.addmm_(grad.t(), x)

    def project_backward(self, x: Tensor, grad: Tensor, scale: float = 1) -> Tensor:
        """Adds to the weight's gradient, and returns that of x times the scale."""
        self.add_weight_grad(x, grad)
        if _is_for_go(grad, self.weight):
            return CPU.project(grad, (self.weight * scale).t(), None, None)
        return torch.addmm(self.weight[0], grad, self.weight, beta=0, alpha=scale)

    def gradients(self, pipeline: Pipeline) -> list[Tensor | None]:
        """Hands the totals over, each to where its parameter is."""
        totals = [self.weight_grad, self._z_bias_grad, self._t_bias_grad, self._self_term_grad]
        totals += [self.norm.gain_grad, self.norm.shift_grad] if self.norm else []
        return [
            pipeline.fetch(totals[i].to(like.dtype), like.device).view(like.shape)
            if like is not None and like.requires_grad
            else None
            for i, like in enumerate(self._tensors)
        ]
