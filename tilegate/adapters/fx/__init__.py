"""Records and checks passes on `torch.fx` graphs and exported programs."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilegate.adapters.fx.recorder import Recorder

__all__ = ["Recorder"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, since the rest of this package must work where torch is not installed.
    if name == "Recorder":
        from tilegate.adapters.fx.recorder import Recorder

        return Recorder
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
