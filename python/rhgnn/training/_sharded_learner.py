"""Training on one rank of a grid."""

import contextlib
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from rhgnn._native.torch_internals import map_leaves
from rhgnn.distributed import ShardedModel, save_checkpoint
from rhgnn.distributed._parameters import shard_like
from rhgnn.distributed._world import from_all, together
from rhgnn.training import _checkpoint as checkpoint
from rhgnn.training._learner import VertexLearner, own_generator
from rhgnn.training._networks import build_network
from rhgnn.training._outputs import Destination
from rhgnn.training._run import Run
from rhgnn.training._tasks import Classification


class _ShardedClassification(Classification):
    """Each rank has its own rows, and gets the results of all."""

    def __init__(self, run: Run, network: ShardedModel) -> None:
        self.run, self._mean = run, network.mean

    def total(self, counts: Tensor) -> Tensor:
        return torch.tensor(from_all(counts.tolist())).sum(0)

    def loss(self, rows: Tensor, targets: Tensor) -> Tensor:
        return self._mean(nn.functional.cross_entropy(rows, targets, reduction="none"))

    def score(self, rows: Tensor, targets: Tensor) -> float:
        return self._mean(rows.argmax(1) == targets).item()


class ShardedLearner(VertexLearner):
    """Learns from this rank's features, and its rows of the labels and the split."""

    def __init__(self, network: ShardedModel, hg: Any, run: Run, *data: Any) -> None:
        super().__init__(network, hg, run, *data, task=_ShardedClassification(run, network))
        self._model, self.speaks = network.module, torch.distributed.get_rank() == 0

    def _outputs(self, features: Tensor) -> Tensor:
        return self.network(features)

    def keep_best(self) -> None:
        self._best = {k: v.clone() for k, v in self._model.state_dict().items()}

    def trained(self) -> nn.Module:
        """Every rank gets the whole model."""
        weights = self._best or self._model.state_dict()
        with own_generator():
            self.module = build_network(self.run)
        self.module.load_state_dict(map_leaves(DTensor, lambda t: t.full_tensor(), weights))
        return self.module.eval()

    def save(self, to: Destination) -> None:
        """Writes a folder, unless the path is the file of a run that began in one process."""
        with self.drawing(), contextlib.ExitStack() as stack:
            with together():
                if self.speaks:
                    stack.enter_context(to.replacing())
            if not from_all(to.path.is_file())[0]:
                extra = checkpoint.own_entries(self.run, self._best, self._roster)
                return save_checkpoint(to.path, self.network, self._optimizer, extra)
            whole = map_leaves(DTensor, lambda t: t.full_tensor().cpu(), tuple(self.state()))
            with together():
                if self.speaks:
                    checkpoint.write(to.path, checkpoint.Checkpoint(*whole))

    def restore(self, saved: checkpoint.Checkpoint) -> None:
        ours, parameters = self._model.state_dict(), list(self._model.parameters())
        weights = {k: shard_like(ours[k], v) for k, v in saved.weights.items()}
        best = saved.best and {k: shard_like(ours[k], v) for k, v in saved.best.items()}
        moments = {
            i: {name: shard_like(parameters[i], tensor) for name, tensor in state.items()}
            for i, state in saved.optimizer["state"].items()
        }
        optimizer = {**saved.optimizer, "state": moments}
        super().restore(saved._replace(weights=weights, best=best, optimizer=optimizer))
