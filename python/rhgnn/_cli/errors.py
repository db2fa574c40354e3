"""What the command reports in one line, without a traceback."""

from rhgnn.training._errors import UsageError as UsageError
