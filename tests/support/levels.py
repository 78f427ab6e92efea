"""The example models, lowered to each level of the IR."""

from functools import cache

from tests.support.processes import EXAMPLES
from tilegate.api import compile_graph

LEVELS = {"graph": "fuse", "tile": "assign-memory", "machine": "insert-sync"}


@cache
def lowered(model, level):
    return compile_graph(EXAMPLES / f"{model}.onnx", until=LEVELS[level], target="tiny")
