"""The rules of our IR. Importing this package declares them."""

from tilegate.checks.rules import graph, machine, moves, scopes, shapes, structure, types  # noqa: F401
