"""Rules of the source tree that the linters do not cover."""

import ast
from pathlib import Path

import pytest
import torch

import rhgnn

PACKAGE, TESTS = Path(rhgnn.__file__).parent, Path(__file__).parents[1]
_OWNERS = torch.Tensor, torch.nn.Module(), torch.autograd.Function
PRIVATE = {name for owner in _OWNERS for name in dir(owner) if name[0] == "_" and name[-1] != "_"}


def nodes(path):
    return ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def imported(node):
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def is_private_to_torch(name):
    root, *parts = name.split(".")
    return root == "torch" and any(part[0] == "_" and part[-1] != "_" for part in parts if part)


def dotted(node):
    """The chain of attributes, without the arguments of its calls."""
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return f"{dotted(node.func)}()" if isinstance(node, ast.Call) else ast.unparse(node)


def private_uses(path):
    for node in nodes(path):
        yield from filter(is_private_to_torch, imported(node))
        if isinstance(node, ast.Attribute):
            text = dotted(node)
            if is_private_to_torch(text) or (node.attr in PRIVATE and text != f"self.{node.attr}"):
                yield text


def test_private_torch_apis_are_in_one_file():
    found = {path.name: uses for path in PACKAGE.rglob("*.py") if (uses := [*private_uses(path)])}
    assert found.pop("torch_internals.py")
    assert found == {}


def test_only_the_command_parses_flags():
    users = [
        p
        for p in PACKAGE.rglob("*.py")
        if "import argparse" in (t := p.read_text("utf-8")) or "from argparse" in t
    ]
    assert {path.relative_to(PACKAGE).parts[0] for path in users} == {"_cli"}


@pytest.mark.parametrize("folder", sorted(p.name for p in TESTS.iterdir() if any(p.glob("*.py"))))
def test_no_test_imports_another(folder):
    names = [name for p in (TESTS / folder).glob("*.py") for n in nodes(p) for name in imported(n)]
    assert [name for name in names if "test_" in name] == []
