"""Training on one rank of a grid."""

import contextlib
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from rhgnn._native.torch_internals import map_leaves
from rhgnn.distributed import ShardedModel, save_checkpoint
from rhgnn.distributed._module import ShardedModule
from rhgnn.distributed._parameters import shard_like
from rhgnn.distributed._rows import Rows
from rhgnn.distributed._world import from_all, together
from rhgnn.training import _checkpoint as checkpoint
from rhgnn.training._learner import VertexLearner
from rhgnn.training._networks import check_width
from rhgnn.training._outputs import Destination
from rhgnn.training._run import Run
from rhgnn.training._tasks import Task, task_of


def _task_on(network: ShardedModel, run: Run) -> Task:
    """The run's task, in which each rank has its own rows and gets the results of all."""
    task: Any = task_of(run)
    own_loss = task.loss
    task.total = lambda counts: torch.stack(from_all(counts.cpu())).sum(0)
    # A rank's loss is the mean over its rows, so it counts once for each.
    task.loss = lambda rows, targets: network.mean(own_loss(rows, targets).expand(len(rows)))
    return task


def _whole(tree: Any) -> Any:
    return map_leaves((DTensor, Rows), lambda tensor: tensor.full_tensor(), tree)


class ShardedLearner(VertexLearner):
    """Learns from this rank's features, and its rows of the labels and the split."""

    def __init__(self, network: ShardedModel, hg: Any, run: Run, *data: Any) -> None:
        super().__init__(network, hg, run, *data, task=_task_on(network, run))
        self._model, self.speaks = network.module, torch.distributed.get_rank() == 0
        # A module that holds the hypergraph is given it too, as in one process.
        self._stand_in = [network.hypergraph] if isinstance(network, ShardedModule) else []

    def _outputs(self, features: Tensor) -> Tensor:
        rows = self.network(features, *self._stand_in)
        return check_width(rows, len(self.network.vertices), len(self.run.class_names))

    def keep_best(self) -> None:
        self._best = {k: v.clone() for k, v in self._model.state_dict().items()}

    def trained(self) -> nn.Module:
        """Every rank gets the whole model."""
        weights = self._best or self._model.state_dict()
        is_split = any(isinstance(tensor, DTensor | Rows) for tensor in weights.values())
        self._model.zero_grad()
        self._model.load_state_dict(_whole(weights), assign=is_split)
        for attributes, name in self.network.held if self._stand_in else ():
            attributes[name] = self._hg
        return self._model.eval()

    def save(self, to: Destination) -> None:
        """Writes a folder, unless the path is the file of a run that began in one process."""
        with self.drawing(), contextlib.ExitStack() as stack:
            with together():
                if self.speaks:
                    stack.enter_context(to.replacing())
            if not from_all(to.path.is_file())[0]:
                extra = checkpoint.own_entries(self.run, self._best, self._roster)
                return save_checkpoint(to.path, self.network, self._optimizer, extra)
            whole = map_leaves(Tensor, Tensor.cpu, _whole(tuple(self.state())))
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
