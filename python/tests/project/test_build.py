"""The sdist and the wheel, and what a build says without Go or a C compiler."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import rhgnn

ROOT = Path(__file__).resolve().parents[3]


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


@pytest.mark.skipif(shutil.which("go") is None, reason="Go is not on PATH")
def test_a_wheel_built_from_the_sdist_trains_without_go(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "dist", "out")
    )
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source, check=True)
    (wheel,) = (source / "dist").glob(f"rhgnn-{rhgnn.__version__}-py3-none-*.whl")
    assert not wheel.stem.endswith("any")
    zipfile.ZipFile(wheel).extractall(site)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"rhgnn"}
    assert (site / "rhgnn" / "py.typed").exists()
    assert "MIT License" in next(site.glob("*.dist-info/licenses/LICENSE")).read_text()
    assert "golang.org/x/sys" in (site / "rhgnn/_native/librhgnn.licenses.txt").read_text()

    script = "import rhgnn._cli as c, sys; print(c.__file__, file=sys.stderr); sys.exit(c.main())"
    result = subprocess.run(
        [sys.executable, "-c", script, "train", "digits", "--epochs", "30", "--json"],
        cwd=site, env={"PATH": str(site)}, capture_output=True, text=True, check=True,
    )  # fmt: skip
    assert result.stderr.startswith(str(site))
    assert json.loads(result.stdout)["test_accuracy"] > 0.8
