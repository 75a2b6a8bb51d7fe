"""One module for each command, imported only when it is used.

A command's docstring is printed by --help, after the command's summary in `main.COMMANDS`.
"""
