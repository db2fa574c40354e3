"""Mistakes that the command reports in one line, without a traceback."""


class UserError(Exception):
    """The input cannot be used; the message names the cause."""

    status = 1


class UsageError(UserError):
    """The command line itself is wrong."""

    status = 2
