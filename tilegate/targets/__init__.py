"""The machines that tilegate compiles for, as data."""

from tilegate.targets.loading import builtin, builtin_names, load, parse
from tilegate.targets.schema import DDR, Path, Target
from tilegate.targets.units import Cube, Vector

__all__ = ["DDR", "Cube", "Path", "Target", "Vector", "builtin", "builtin_names", "load", "parse"]
