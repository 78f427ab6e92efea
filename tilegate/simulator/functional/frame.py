from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Frame:
    """One core's state during one call of a kernel."""

    values: dict[str, Any]
    sizes: dict[str, int]
    core: int
    cores: int
    shapes: int  # the same for calls whose tensors have the same shapes and types


Step = Callable[[Frame], Any]
