"""A build without Go or a C compiler says what to install."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def failed_build(folder, **environment):
    """Run the step of `pip install .` that compiles, and return what it printed."""
    result = subprocess.run(
        [sys.executable, "setup.py", "build_ext", "-b", folder, "-t", folder],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return result.stderr


def test_missing_go_is_named(tmp_path):
    assert "Install Go 1.24" in failed_build(tmp_path, PATH=str(tmp_path))


@pytest.mark.skipif(shutil.which("go") is None, reason="Go is not on PATH")
def test_missing_c_compiler_is_named(tmp_path):
    message = failed_build(tmp_path, CC="absent-cc -O2")
    assert "`absent-cc` was not found" in message
    assert "Install gcc or clang" in message
