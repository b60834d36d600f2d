"""The subcommands. Each imports its workflow when it runs, so that help and usage errors are instant.

A command's docstring is its help text.
"""
