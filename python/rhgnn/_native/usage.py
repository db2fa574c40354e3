"""The one rule for when something is worth a plan: it is, once it is used in a second step."""

import threading

from torch import Tensor

from . import tracing


class _Settings(threading.local):
    """What ``rhgnn.config`` forces on this thread."""

    def __init__(self) -> None:
        self.strategy = "auto"
        self.fuse = True


settings = _Settings()


class Usage:
    """How a hypergraph, an index or a product has been used so far."""

    uses = 0
    # Whether a step has ended since its first use, as a backward pass through it shows.
    differentiated = False

    def is_reused(self, uses_per_step: int = 9) -> bool:
        """Counts a use. With no backward pass, a step is taken to end after so many.

        A strategy that the user has forced needs its plan at once.
        """
        self.uses += 1
        if self.differentiated or self.uses > uses_per_step or settings.strategy != "auto":
            return True
        self.differentiated = tracing.unsteady()  # a step is traced only if it has come before
        return self.differentiated

    def watch(self, result: Tensor) -> Tensor:
        """Returns the result, whose gradient will end the step."""
        if result.requires_grad and not self.differentiated:
            result.register_hook(lambda _: setattr(self, "differentiated", True))
        return result
