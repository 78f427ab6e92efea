"""Seeded random ONNX graphs that are valid, and finite on the inputs that come with them."""

from tilegate.fuzz.graphs.growing import Graph, draw_graph
from tilegate.fuzz.graphs.limits import Limits

__all__ = ["Graph", "Limits", "draw_graph"]
