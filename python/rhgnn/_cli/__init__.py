"""The `rhgnn` command."""

import os
import sys
from collections.abc import Sequence

from rhgnn._cli.arguments import parse
from rhgnn._cli.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return the exit status."""
    try:
        options = parse(argv)
        options.run(options)
        sys.stdout.flush()
    except UserError as error:
        return _fail(str(error), error.status)
    except (MemoryError, RuntimeError) as error:
        # Torch's CPU allocator has no exception type of its own.
        if isinstance(error, RuntimeError) and "allocate memory" not in str(error):
            raise
        return _fail("out of memory: the file or the model is too large for this machine", 1)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:
        # Python flushes again on exit, which would print the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _fail(message: str, status: int) -> int:
    print("rhgnn: error:", " ".join(message.splitlines()), file=sys.stderr)
    return status
