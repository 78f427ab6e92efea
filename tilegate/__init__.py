"""tilegate: an NPU compiler that checks every one of its passes."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# ONNX Runtime reports usage to its vendor unless this is set before it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from tilegate.api import Result, check, compile_graph, trace
    from tilegate.reduction import reduce

__all__ = ["Result", "check", "compile_graph", "reduce", "trace"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `tilegate --help` and `submit` never import numpy or onnx.
    if name in __all__:
        return getattr(import_module("tilegate.reduction" if name == "reduce" else "tilegate.api"), name)
    if name == "adapters":
        return import_module("tilegate.adapters")
    raise AttributeError(f"module 'tilegate' has no attribute {name!r}")
