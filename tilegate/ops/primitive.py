"""What it takes to define an op: its attributes, its type rule, its numpy semantics and its traits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any

from tilegate.ir import Constant, Expr, Shape, Size, Type
from tilegate.ir.dtypes import DTYPES


class Trait(Flag):
    """What passes and checkers may ask about an op, in place of its name."""

    __hash__ = object.__hash__  # each is one object, and an enum's own hash is a call into Python

    GRAPH = auto()  # may stand in a graph: the entry function, or a kernel not yet tiled
    TILE = auto()  # may stand in a tiled kernel
    ELEMENTWISE = auto()  # its operands broadcast as numpy's do
    COMMUTATIVE = auto()
    SLOW = auto()  # runs at the vector unit's reduced rate
    MOVEMENT = auto()  # only rearranges elements, so a copy's descriptor can do it
    GENERATOR = auto()  # makes a tensor from its attributes alone
    COMPUTE = auto()  # runs on the cube or the vector unit
    BOXED = auto()  # carries a descriptor: `offset`, `axes` and `steps`
    COPY = auto()  # runs on a path between two tiers
    STORES = auto()  # its result names one of the kernel's outputs, and it writes part of that
    SYNC = auto()  # orders pipes or cores, and has no result
    FLAG = auto()  # sets a flag, or waits for one
    ALIAS = auto()  # in a kernel, its result is its operand's bytes, and needs no buffer
    RENAMES = auto()  # in a graph, its result is its operand under another name
    PERMUTES = auto()  # its result has each element of its operand exactly once
    INDEXED = auto()  # takes the positions along its `axis` from an operand
    CONTROL = auto()  # binds, calls, branches or repeats
    SEQUENCED = auto()  # needs no unit, so it may stand outside kernels
    ACCUMULATES = auto()  # gathers many elements into each one, so a kernel is built around it
    ENDS_KERNEL = auto()  # decides how its kernel stores, so nothing is fused after it
    NEEDS_LOWERING = auto()  # a move that `generate-moves` turns into instructions

    __hash__ = object.__hash__  # each is a singleton, and an enum's own hash is slow


NOTHING = Trait(0)
MANY = 1 << 30


class IllTyped(Exception):
    """An op's operands or attributes do not meet its type rule."""


class Trap(Exception):
    """An op cannot run on the values that it was given. `rule` is what the report will call it."""

    def __init__(self, rule: str, message: str) -> None:
        super().__init__(message)
        self.rule = rule


@dataclass(frozen=True)
class Attr:
    """The values that an attribute can take."""

    description: str
    accepts: Callable[[Any], bool]
    required: bool = True

    def optional(self) -> "Attr":
        return Attr(self.description, self.accepts, required=False)

    def listed(self, description: str) -> "Attr":
        return Attr(description, lambda value: isinstance(value, tuple) and all(map(self.accepts, value)))


INT = Attr("an integer", lambda value: type(value) is int)
SIZE = Attr("a size", lambda value: type(value) is int or isinstance(value, Expr))
BOOL = Attr("true or false", lambda value: isinstance(value, bool))
TEXT = Attr("text", lambda value: isinstance(value, str))
NAME = Attr("an identifier", lambda value: isinstance(value, str) and value.isidentifier())
SCALAR = Attr("a number", lambda value: isinstance(value, int | float | Expr))
DTYPE = Attr("a dtype", lambda value: isinstance(value, str) and value in DTYPES)
TENSOR = Attr("a constant", lambda value: isinstance(value, Constant))
INTS, SIZES, NAMES = INT.listed("a list of integers"), SIZE.listed("a list of sizes"), NAME.listed("a list of names")


def one_of(*words: str) -> Attr:
    """Describe an attribute that is one of these words."""
    return Attr(f"one of {', '.join(words)}", lambda value: value in words)


@dataclass(frozen=True)
class Primitive:
    """The definition of one kind of op."""

    kind: str
    traits: Trait
    operands: tuple[int, int]  # the fewest and the most
    attrs: Mapping[str, Attr] = field(default_factory=dict)
    # (op, *operand types) -> the result's dtype and shape. Without one, `tilegate.ops.typing` has the rule.
    infer: Callable[..., Type] | None = None
    # (attributes with their sizes made integers, *operands) -> the result. Without one, the simulator has it.
    evaluate: Callable[..., Any] | None = None
    results: tuple[int, int] = (1, 1)
    regions: int = 0


PRIMITIVES: dict[str, Primitive] = {}


def define(kind: str, traits: Trait, operands: int | tuple[int, int], **parts: Any) -> None:
    """Add a kind of op to `PRIMITIVES`. An instruction also gets the attribute `pipe`, and a graph's op `host`."""
    arity = (operands, operands) if isinstance(operands, int) else operands
    if traits & (Trait.COMPUTE | Trait.COPY):
        parts["attrs"] = {**parts.get("attrs", {}), "pipe": TEXT.optional()}
    if traits & Trait.GRAPH and not traits & Trait.SEQUENCED:
        parts["attrs"] = {**parts.get("attrs", {}), "host": TEXT.optional()}
    PRIMITIVES[kind] = Primitive(kind, traits, arity, **parts)


def require(holds: bool, otherwise: str) -> None:
    """Raise `IllTyped` with this message, unless the condition holds."""
    if not holds:
        raise IllTyped(otherwise)


def require_axes(axes: Sequence[int], rank: int) -> None:
    """Raise `IllTyped` unless these are distinct axes of a tensor of this rank."""
    distinct = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    require(distinct, f"{list(axes)} are not distinct axes of a tensor of rank {rank}")


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Broadcast shapes as numpy does, where only a literal 1 stretches."""
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and size != result[axis]:
                if result[axis] != 1:
                    raise IllTyped(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
                result[axis] = size
    return tuple(result)
