"""One module a subcommand, with ``HELP``, ``add_options(parser)`` and ``run(options)``."""
