"""Importing a module of steps registers them."""

from . import control, elementwise, indexing, linear, movement, patterns, quantised, reductions, windows  # noqa: F401
from .registry import STEPS, Step

__all__ = ["STEPS", "Step"]
