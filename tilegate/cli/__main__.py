"""Runs the command line, as `python -m tilegate.cli`."""

from tilegate.cli import main

main()
