"""`rhgnn run`."""

import argparse
import builtins
import contextlib
import functools
import os
import runpy
import sys
import types
import zipfile
from importlib.machinery import SourceFileLoader

import rhgnn
from rhgnn._cli.errors import UsageError

HELP = "run a Python script with every model accelerated"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run a script as `python` would, after rhgnn.install(). Options for rhgnn come before the "
        "script, and all that follows it is the script's."
    )
    add = parser.add_argument
    add("--profile", action="store_true", help="at the end, say what was captured and what not")
    add("--torch-dropout", action="store_true", help="keep torch's dropout, and so its masks")
    add("--no-replay", action="store_true", help="run every step afresh, and record none")
    add("script", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS ...]")


def run(options: argparse.Namespace) -> None:
    if options.script[:1] == ["--"]:
        del options.script[0]
    if not options.script:
        raise UsageError("name the script to run (see `rhgnn run --help`)")
    if not os.path.exists(options.script[0]):
        raise ValueError(f"{options.script[0]}: there is no such script")
    options.afterwards = functools.partial(_run_script, options)


def _run_script(options: argparse.Namespace) -> None:
    path = options.script[0]
    sys.argv[:] = options.script
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    rhgnn.install(dropout=not options.torch_dropout, replay=not options.no_replay)
    with rhgnn.profile() if options.profile else contextlib.nullcontext() as report:
        try:
            _run_as_main(os.path.abspath(path))
        finally:
            if report is not None:
                print(report, file=sys.stderr)


def _run_as_main(path: str) -> None:
    if os.path.isdir(path) or zipfile.is_zipfile(path):
        runpy.run_path(path, run_name="__main__")
        return
    # runpy would take `__main__` back after the last line, from under threads and atexit handlers.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader, __builtins__=builtins, __cached__=None)
    exec(loader.source_to_code(loader.get_data(path), path), vars(main))
