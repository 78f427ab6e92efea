"""Mistakes that compilers really make, to be injected after a pass. No checker knows anything of them."""

from tilegate.faults import fitting, graph, machine, structure, tiles  # noqa: F401  (they register)
from tilegate.faults.injection import FAULTS, Injected, parse_injection

__all__ = ["FAULTS", "Injected", "parse_injection"]
