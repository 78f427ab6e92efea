"""The rules of our IR. Importing this package declares them."""

from tilegate.checks.rules import graph, machine, moves, scopes, shapes, structure, targets, types  # noqa: F401
