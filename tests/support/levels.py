"""The example models, lowered to each level of the IR."""

from functools import cache
from pathlib import Path

from tilegate.api import compile_graph

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
LEVELS = {"graph": "fuse", "tile": "assign-memory", "machine": "insert-sync"}


@cache
def lowered(model, level):
    return compile_graph(EXAMPLES / f"{model}.onnx", until=LEVELS[level], target="tiny")
