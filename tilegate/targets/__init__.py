"""The machines that tilegate compiles for, as data."""

from tilegate.targets.loading import builtin, builtin_names, load, parse
from tilegate.targets.schema import DDR, Path, Target

__all__ = ["DDR", "Path", "Target", "builtin", "builtin_names", "load", "parse"]
