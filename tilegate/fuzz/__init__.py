"""Checks random graphs, and leaves each distinct failure as a graph of a few nodes."""

from tilegate.fuzz.plan import Plan
from tilegate.fuzz.running import fuzz

__all__ = ["Plan", "fuzz"]
