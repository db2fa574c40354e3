"""The `rhgnn` command."""

import argparse
import contextlib
import importlib
import pkgutil
import sys
import warnings
from collections.abc import Iterator, Sequence

import torch

from rhgnn import __version__
from rhgnn._cli import commands
from rhgnn._cli.errors import Parser, UsageError
from rhgnn._cli.watchdog import bounded_interrupts
from rhgnn.training._errors import naming_flags


def program() -> int:
    """`main`, which Ctrl-C stops even in a long call, by ending the process."""
    if sys.argv[1:2] == ["run"]:
        return main()  # Ctrl-C is the script's
    with bounded_interrupts(lambda: _fail("interrupted", 130)):
        return main()


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return the exit status."""
    try:
        with warnings.catch_warnings(), naming_flags(), _checked_output():
            warnings.showwarning = lambda message, *_, **__: _say("warning", str(message))
            warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
            options = parse(argv)
            options.run(options)
    except UsageError as error:
        return _fail(str(error), 2)
    except BrokenPipeError:
        return 141
    except (ValueError, OSError, torch.OutOfMemoryError) as error:
        # These are refusals, which name their cause.
        return _fail(str(error), 1)
    except (MemoryError, RuntimeError) as error:
        # Torch's CPU allocator has no exception type of its own.
        if isinstance(error, RuntimeError) and "allocate memory" not in str(error):
            raise
        return _fail("out of memory: the file or the model is too large for this machine", 1)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    if script := getattr(options, "afterwards", None):
        script()  # its errors, warnings and exit status are its own
    return 0


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Return the options; their `run` is the function that carries the subcommand out."""
    # A script that abbreviated a flag would break when a similar flag is added.
    description = "Train and analyse hypergraph neural networks."
    parser = Parser(prog="rhgnn", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"rhgnn {__version__}")
    subcommands = parser.add_subparsers(dest="command", required=True)
    for module in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{module.name}")
        subparser = subcommands.add_parser(module.name, help=command.HELP, allow_abbrev=False)
        subparser.set_defaults(run=command.run)
        command.add_options(subparser)
    return parser.parse_args(argv)


@contextlib.contextmanager
def _checked_output() -> Iterator[None]:
    """Prints through a buffer of our own, as `python -u` would drop the rest of a short write.

    Closing it reports a failure here, and leaves nothing that could fail again on exit.
    """
    given = sys.__stdout__
    if given is None or sys.stdout is not given:
        yield
        return
    given.flush()
    with (
        open(given.fileno(), "w", 1, given.encoding, given.errors, closefd=False) as own,
        contextlib.redirect_stdout(own),
    ):
        yield


def _say(kind: str, message: str) -> None:
    print(f"rhgnn: {kind}:", " ".join(message.splitlines()), file=sys.stderr, flush=True)


def _fail(message: str, status: int) -> int:
    _say("error", message)
    return status
