"""Compiles the Go library into the package. Everything else is in pyproject.toml."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, PlatformError

ROOT = Path(__file__).resolve().parent


def find_go() -> str:
    """Return the go command, having checked that the C compiler it will call exists."""
    go = shutil.which("go")
    if go is None:
        raise PlatformError(
            "rhgnn is compiled with Go, but `go` is not on PATH. "
            "Install Go 1.24 or later from https://go.dev/dl/ and try again."
        )
    setting = subprocess.run([go, "env", "CC"], cwd=ROOT, capture_output=True, text=True)
    if setting.returncode != 0:
        raise PlatformError(
            f"rhgnn needs a working Go 1.24 or later, but `go env` said: {setting.stderr.strip()}"
        )
    compiler = shlex.split(setting.stdout)[0]
    if shutil.which(compiler) is None:
        raise PlatformError(
            f"rhgnn needs a C compiler, but `{compiler}` was not found. Install gcc or clang "
            "(Debian, Ubuntu: `apt install build-essential`; macOS: `xcode-select --install`), "
            "or set CC to the one you have."
        )
    return go


def notices(go: str) -> str:
    """The licences of Go and of the modules in the library, which must travel with it."""

    def ask(*arguments: str) -> list[str]:
        environment = {**os.environ, "CGO_ENABLED": "1"}
        output = subprocess.check_output([go, *arguments], cwd=ROOT, env=environment, text=True)
        return sorted(set(output.splitlines()) - {""})

    linked = "{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}"
    parts = [f"Go {ask('env', 'GOROOT')[0]}", *ask("list", "-deps", "-f", linked, "./pybind")]
    texts = []
    for name, _, folder in (part.partition(" ") for part in parts):
        # Homebrew keeps Go's licence beside GOROOT, and some distributions keep it elsewhere.
        found = [*Path(folder).glob("LICENSE*"), *Path(folder).parent.glob("LICENSE")]
        text = found[0].read_text(encoding="utf-8") if found else "See its source for its licence."
        texts.append(f"{name}\n\n{text}")
    return "\n\n".join(texts)


class BuildLibrary(build_ext):
    """Builds the c-shared library where setuptools would build an extension module."""

    def get_ext_filename(self, fullname: str) -> str:
        # ctypes opens the library by path, so one name serves every platform and Python.
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext: Extension) -> None:
        library = Path(self.get_ext_fullpath(ext.name)).resolve()
        flags = ["-trimpath", "-buildvcs=false", "-buildmode=c-shared"]
        go = find_go()
        command = [go, "build", *flags, "-o", str(library), "./pybind"]
        library.parent.mkdir(parents=True, exist_ok=True)
        if subprocess.run(command, cwd=ROOT, env={**os.environ, "CGO_ENABLED": "1"}).returncode:
            raise CompileError(f"`{shlex.join(command)}` failed; its output is above.")
        library.with_suffix(".h").unlink(missing_ok=True)
        library.with_suffix(".licenses.txt").write_text(notices(go), encoding="utf-8")


class PlatformWheel(bdist_wheel):
    """Tags the wheel for any Python 3, because the library does not link to Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension("rhgnn._native.librhgnn", sources=[])],
    cmdclass={"build_ext": BuildLibrary, "bdist_wheel": PlatformWheel},
)
