"""Each primitive, defined once: its attributes, type rule, numpy semantics and traits."""

from tilegate.ir import Op
from tilegate.ops import control, elementwise, fixed_point, movement, reductions, tiles  # noqa: F401  (they register)
from tilegate.ops.primitive import PRIMITIVES, IllTyped, Primitive, Trait, Trap

__all__ = ["PRIMITIVES", "IllTyped", "Primitive", "Trait", "Trap", "has", "kinds"]


def kinds(trait: Trait) -> frozenset[str]:
    """List the kinds of op that have any of these traits."""
    if trait not in _KINDS:
        _KINDS[trait] = frozenset(kind for kind, primitive in PRIMITIVES.items() if primitive.traits & trait)
    return _KINDS[trait]


def has(op: Op, trait: Trait) -> bool:
    """Tell whether an op has any of these traits."""
    return op.kind in kinds(trait)


_KINDS: dict[Trait, frozenset[str]] = {}
