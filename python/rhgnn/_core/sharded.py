"""How the layers tell a tensor that ``rhgnn.distributed`` has spread over ranks."""

from typing import Any

from torch import Tensor


class Sharded(Tensor):
    """It has no memory for any kernel to read, and runs the calls that are made on it itself."""

    # No rank can read a whole hyperedge_index, so one carries the hypergraph that it lists.
    hypergraph: Any = None

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise NotImplementedError(f"{func} cannot run on sharded rows, as C++ code called it")
