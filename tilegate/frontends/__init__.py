"""Submitted graphs and their inputs, into the IR."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilegate.frontends.source import Source

__all__ = ["read_graph"]


def read_graph(graph: object) -> "Source":
    """A path, bytes, an `onnx.ModelProto` or a `Module`. A file's format is told by its content."""
    from tilegate.frontends.reading import read  # so that a client which only lists a model's files loads no compiler

    return read(graph)
