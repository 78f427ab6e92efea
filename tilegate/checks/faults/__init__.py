"""Mistakes that compilers really make, to be injected after a pass. No checker knows anything of them."""

from tilegate.checks.faults import graph, machine, structure, tiles  # noqa: F401  (they register)
from tilegate.checks.faults.injection import FAULTS, Injected, parse_injection

__all__ = ["FAULTS", "Injected", "parse_injection"]
