"""Other people's passes, and the forms of their snapshots. These names are all that a new format needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilegate.adapters.formats import Format
    from tilegate.checks.registry import Place
    from tilegate.checks.snapshot import Snapshot
    from tilegate.frontends.inputs import Port, Signature
    from tilegate.frontends.source import Imported
    from tilegate.runtimes import NoAnswer, Runtime, Unimplemented

__all__ = ["Format", "Imported", "NoAnswer", "Place", "Port", "Runtime", "Signature", "Snapshot", "Unimplemented"]

_HOMES = {
    "Format": "tilegate.adapters.formats",
    "Place": "tilegate.checks.registry",
    "Snapshot": "tilegate.checks.snapshot",
    "Imported": "tilegate.frontends.source",
    **dict.fromkeys(["Port", "Signature"], "tilegate.frontends.inputs"),
    **dict.fromkeys(["NoAnswer", "Runtime", "Unimplemented"], "tilegate.runtimes"),
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, since a recorder runs beside its compiler, where none of our dependencies need be.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in ("fx", "tvm"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
