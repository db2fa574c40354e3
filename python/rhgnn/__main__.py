"""`python -m rhgnn`, the same as the `rhgnn` command."""

import sys

from rhgnn._cli import program

if __name__ == "__main__":
    sys.exit(program())
