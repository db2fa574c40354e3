"""What the command reports in one line, without a traceback."""

import argparse
from typing import NoReturn

from rhgnn.training._errors import UsageError as UsageError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")
