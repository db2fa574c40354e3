"""Importing PyG on a torch that is newer than it."""

import importlib
from types import ModuleType
from unittest import mock

import torch


def import_pyg() -> ModuleType:
    """Return `torch_geometric`.

    PyG 2.8 passes two pooling classes through `torch.jit.script` as it is imported, and torch 2.16
    no longer has that function. Nothing that is measured here uses those classes.
    """
    if hasattr(torch.jit, "script"):
        return importlib.import_module("torch_geometric")
    with mock.patch.object(torch.jit, "script", lambda unchanged: unchanged, create=True):
        return importlib.import_module("torch_geometric")
