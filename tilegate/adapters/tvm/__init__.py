"""Records and checks the Relax and TIR passes of Apache TVM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilegate.adapters.tvm.from_onnx import record_onnx
    from tilegate.adapters.tvm.recorder import Recorder

__all__ = ["Recorder", "record_onnx"]

_HOMES = {"Recorder": "recorder", "record_onnx": "from_onnx"}


def __getattr__(name: str) -> Any:
    # Loaded on first use: the recorder needs TVM and none of our dependencies, and the rest needs only those.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
