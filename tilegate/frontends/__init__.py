"""Submitted graphs and their inputs, into the IR."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilegate.frontends.source import Source
    from tilegate.simulator import Host

__all__ = ["read_graph"]


def read_graph(graph: object, host: "Host") -> "Source":
    """Read a path, bytes, an `onnx.ModelProto` or a `Module`. A file's format is told by its content.

    The importer asks `host` for the results of the host ops that shapes depend on.
    """
    from tilegate.frontends.reading import read  # so that a client which only lists a model's files loads no compiler

    return read(graph, host)
