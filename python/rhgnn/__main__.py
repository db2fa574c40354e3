"""`python -m rhgnn`, the same as the `rhgnn` command."""

import sys

from rhgnn._cli import main

if __name__ == "__main__":
    sys.exit(main())
