"""Nested tensors in a folder: an index in JSON, which names one torch.distributed.checkpoint."""

import contextlib
import pickle
import re
import shutil
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.metadata import TensorProperties
from torch.distributed.tensor import DTensor

from . import _stored
from ._world import from_all, together

INDEX, _KEY, _VERSION = "checkpoint.json", "rhgnn_sharded_checkpoint", 2
_STATE = re.compile("state-[0-9a-f]{32}")
Like = Callable[[tuple[Any, ...]], Tensor | None]


def write_tree(folder: Path, tree: Any, sharded: bool) -> None:
    """Replacing the index is the one step that makes the new checkpoint the folder's."""
    agreed = together if sharded else contextlib.nullcontext
    tensors: dict[str, Tensor] = {}
    name = f"state-{uuid.uuid4().hex}"
    state = folder / (from_all(name)[0] if sharded else name)
    with agreed():
        outline = _outline(tree, "", tensors)
        state.mkdir(parents=True, exist_ok=True)
    with _plain_errors(OSError, f"{folder} cannot be written"):
        dcp.save(tensors, storage_writer=dcp.FileSystemWriter(state), no_dist=not sharded)
    with agreed():
        if not sharded or dist.get_rank() == 0:
            index = {
                _KEY: _VERSION, "torch": torch.__version__,
                "state": state.name, "files": _describe_files(state), "tree": outline,
            }  # fmt: skip
            _stored.write_json(folder / INDEX, index)
            for old in folder.iterdir():
                if _STATE.fullmatch(old.name) and old != state:
                    shutil.rmtree(old, ignore_errors=True)


def _describe_files(state: Path) -> dict[str, tuple[int, int]]:
    """The size and checksum of every rank's file. Not every torch's ``save`` returns the names."""
    parts = _Reader(state).read_metadata().storage_data.values()
    paths = [state / name for name in sorted({".metadata", *(p.relative_path for p in parts)})]
    if not all(path.exists() for path in paths):
        raise OSError(f"{state.parent} must be on a file system that all hosts share")
    return {path.name: (path.stat().st_size, _stored.checksum(path)) for path in paths}


def read_tree(folder: Path, sharded: bool = False, like: Like = lambda path: None) -> Any:
    """A tensor is read whole, unless ``like`` gives a DTensor of its shape for its path of keys."""
    with together() if sharded else contextlib.nullcontext():
        index = _stored.read_json(folder / INDEX, _KEY, _VERSION)
        tensors: dict[str, Tensor] = {}
        unreadable = f"the checkpoint {folder} is damaged"
        if (writer := index.get("torch", "of an unknown version")) != str(torch.__version__):
            unreadable += f", or torch {torch.__version__} cannot read what torch {writer} wrote"
        try:
            state = folder / index["state"]
            rank, ranks = (dist.get_rank(), dist.get_world_size()) if sharded else (0, 1)
            for i, (name, (size, checksum)) in enumerate(index["files"].items()):
                _stored.check_size(state / name, size, "checkpoint file")
                if i % ranks == rank and _stored.checksum(state / name) != checksum:
                    raise ValueError(f"the checkpoint file {state / name} is damaged")
            reader = _Reader(state)
            stored = reader.read_metadata().state_dict_metadata

            def allocate(key: str, path: tuple[Any, ...]) -> Tensor:
                size, dtype, model = stored[key].size, stored[key].properties.dtype, like(path)
                if isinstance(model, DTensor) and model.shape == size:
                    return tensors.setdefault(key, torch.empty_like(model, dtype=dtype))
                return tensors.setdefault(key, torch.empty(size, dtype=dtype, device="cpu"))

            tree = _filled(index["tree"], (), allocate)
        except (KeyError, TypeError, AttributeError, EOFError, pickle.UnpicklingError) as error:
            raise ValueError(f"{unreadable}: {error}") from error
        with _plain_errors(ValueError, unreadable):
            dcp.load(tensors, storage_reader=reader, no_dist=True)
    return tree


def _outline(node: Any, key: str, tensors: dict[str, Tensor]) -> Any:
    """The tree in JSON's types. Tensors move to ``tensors``, under the keys that lead to them."""
    if isinstance(node, Tensor):
        while key in tensors:
            key += "'"
        tensors[key] = node
        return {"tensor": key}
    if isinstance(node, Mapping | list | tuple):
        kind = "dict" if isinstance(node, Mapping) else "list" if type(node) is list else "tuple"
        items = list(node.items() if isinstance(node, Mapping) else enumerate(node))
        if all(isinstance(k, str | int) for k, _ in items):
            return {kind: [[k, _outline(v, f"{key}.{k}".lstrip("."), tensors)] for k, v in items]}
    elif node is None or isinstance(node, str | int | float):
        return node
    raise TypeError(f"a checkpoint cannot hold {key}, which is this {type(node).__name__}")


def _filled(node: Any, path: tuple[Any, ...], allocate: Callable[..., Tensor]) -> Any:
    if not isinstance(node, dict):
        return node
    ((kind, contents),) = node.items()
    if kind == "tensor":
        return allocate(contents, path)
    items = {key: _filled(value, (*path, key), allocate) for key, value in contents}
    return items if kind == "dict" else (list if kind == "list" else tuple)(items.values())


@contextlib.contextmanager
def _plain_errors(kind: type[Exception], message: str) -> Iterator[None]:
    """Torch wraps each rank's traceback in an error that ``except Exception`` does not catch."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
            warnings.filterwarnings("ignore", "TypedStorage is deprecated")  # torch 2.8 uses it
            yield
    except CheckpointException as error:
        cause = next(iter(error.failures.values()))[0]
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise kind(f"{message}: {cause.__context__ or cause}") from error


class _Reader(dcp.FileSystemReader):
    """Torch's own reader unpickles whatever its metadata file asks for."""

    def read_metadata(self, *args: Any, **kwargs: Any) -> Any:
        with open(Path(self.path, ".metadata"), "rb") as file:
            return _Unpickler(file).load()


class _Properties(TensorProperties):
    """Torch pickles these as a tuple that later versions lengthen. Loading needs only the dtype."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        TensorProperties.__init__(self, dtype=state[0])


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "torch", _ if name == "Size" or isinstance(vars(torch).get(name), torch.dtype):
                return getattr(torch, name)
            case "torch.distributed.checkpoint.metadata", "TensorProperties":
                return _Properties
            case "torch.distributed.checkpoint.metadata", _ if name in _RECORDS:
                return super().find_class(module, name)
            case "torch.distributed.checkpoint.filesystem", "_StorageInfo":
                return super().find_class(module, name)
            case "torch.serialization", "_get_layout":
                return lambda _: torch.strided
            case "pathlib" | "pathlib._local", "PosixPath":
                return lambda *parts: Path(*parts)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and loading runs no code")


# Without BytesStorageMetadata, whose contents torch would unpickle too.
_RECORDS = {"Metadata", "MetadataIndex", "StorageMeta", "ChunkStorageMetadata"}
_RECORDS |= {"TensorStorageMetadata", "_MEM_FORMAT_ENCODING"}
