"""Shrinks a failing graph for as long as the same pass breaks the same rule."""

from tilegate.reduction.search import Reduction, reduce

__all__ = ["Reduction", "reduce"]
