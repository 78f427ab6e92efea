"""Records and checks the Relax and TIR passes of Apache TVM."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilegate.adapters.tvm.recorder import Recorder

__all__ = ["Recorder"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, since the rest of this package must work where TVM is not installed.
    if name == "Recorder":
        from tilegate.adapters.tvm.recorder import Recorder

        return Recorder
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
