"""One core's state during one call of a kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilegate.ir import Op


@dataclass(slots=True)
class Frame:
    values: dict[str, Any]
    sizes: dict[str, int]
    core: int
    cores: int
    shapes: int  # the same for calls whose tensors have the same shapes and types

    def operands(self, op: Op) -> list[Any]:
        """Return those of the op's operands that have a value."""
        return [self.values[name] for name in op.operands if name in self.values]


Step = Callable[[Frame], Any]
