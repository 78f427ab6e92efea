"""Elementwise ops. They run on the vector unit, and mean the same on a tensor and on a tile."""

from collections.abc import Callable, Set
from typing import Any

import numpy as np

from tilegate.ir import Attrs, Op, Type
from tilegate.ir.dtypes import DTYPES, Array, dtype_name, numpy_dtype
from tilegate.ops.primitive import DTYPE, NOTHING, Trait, broadcast_shapes, define, require

# Narrower types are for storage: they can be cast, selected and moved, but have no arithmetic.
FLOATS = frozenset(name for name, dtype in DTYPES.items() if dtype.kind == "float" and dtype.bits >= 16)
INTEGERS = frozenset(name for name, dtype in DTYPES.items() if dtype.kind in ("int", "uint") and dtype.bits >= 8)
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {"bool"}
ORDERED = NUMBERS | {"bool"}

ELEMENTWISE = Trait.GRAPH | Trait.TILE | Trait.COMPUTE | Trait.ELEMENTWISE


def elementwise(
    kind: str, arity: int, semantics: Callable[..., Any], dtypes: Set[str], traits: Trait = NOTHING, result: str = ""
) -> None:
    """Define an elementwise op on these dtypes. Its result has its operands' dtype, unless `result` names one."""

    def infer(op: Op, *operands: Type) -> Type:
        dtype = operands[0].dtype
        require(operands[-1].dtype == dtype, f"its operands are {dtype} and {operands[-1].dtype}")
        require(dtype in dtypes, f"it is not defined on {dtype}")
        return Type(result or dtype, broadcast_shapes(*(operand.shape for operand in operands)))

    def evaluate(attrs: Attrs, *operands: Array) -> Any:
        return semantics(*operands)

    define(kind, ELEMENTWISE | traits, arity, infer=infer, evaluate=evaluate)


def dense(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function see its operands in row-major layout.

    numpy picks its routine by layout, and the routines round differently. One layout gives one answer.
    """
    return lambda *operands: function(*(np.asarray(operand, order="C") for operand in operands))


def _erf(x: Array) -> Any:
    from scipy.special import erf  # slow to import, and most graphs never need it

    return erf(x) if x.itemsize >= 4 else erf(x.astype(np.float32)).astype(x.dtype)


def _divide(a: Array, b: Array) -> Any:
    """Divide. Integers truncate toward zero, and give 0 when divided by it."""
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind != "i":
        return np.power(a, b)
    return np.where((b < 0) & (a != 1) & (a != -1), 0, np.power(a, np.where(b < 0, b & 1, b)))


elementwise("neg", 1, np.negative, NUMBERS)
elementwise("abs", 1, np.abs, NUMBERS)
elementwise("floor", 1, np.floor, FLOATS)
elementwise("round", 1, np.rint, FLOATS)  # ties to even
elementwise("not", 1, np.invert, BITS)
elementwise("identity", 1, np.copy, DTYPES.keys())
elementwise("sqrt", 1, np.sqrt, FLOATS, Trait.SLOW)
elementwise("exp", 1, dense(np.exp), FLOATS, Trait.SLOW)
elementwise("log", 1, dense(np.log), FLOATS, Trait.SLOW)
elementwise("erf", 1, _erf, FLOATS, Trait.SLOW)
elementwise("tanh", 1, dense(np.tanh), FLOATS, Trait.SLOW)
elementwise("sin", 1, dense(np.sin), FLOATS, Trait.SLOW)
elementwise("cos", 1, dense(np.cos), FLOATS, Trait.SLOW)
elementwise("atan", 1, dense(np.arctan), FLOATS, Trait.SLOW)

elementwise("add", 2, np.add, NUMBERS, Trait.COMMUTATIVE)
elementwise("sub", 2, np.subtract, NUMBERS)
elementwise("mul", 2, np.multiply, NUMBERS, Trait.COMMUTATIVE)
elementwise("div", 2, _divide, NUMBERS, Trait.SLOW)
elementwise("rem", 2, np.fmod, NUMBERS, Trait.SLOW)  # takes the dividend's sign
elementwise("pow", 2, dense(_power), NUMBERS, Trait.SLOW)
elementwise("min", 2, dense(np.minimum), ORDERED, Trait.COMMUTATIVE)  # NaN wins
elementwise("max", 2, dense(np.maximum), ORDERED, Trait.COMMUTATIVE)
elementwise("and", 2, np.bitwise_and, BITS, Trait.COMMUTATIVE)
elementwise("or", 2, np.bitwise_or, BITS, Trait.COMMUTATIVE)
elementwise("xor", 2, np.bitwise_xor, BITS, Trait.COMMUTATIVE)
elementwise("shl", 2, np.left_shift, INTEGERS)
elementwise("shr", 2, np.right_shift, INTEGERS)
elementwise("eq", 2, np.equal, ORDERED, Trait.COMMUTATIVE, result="bool")
elementwise("lt", 2, np.less, ORDERED, result="bool")
elementwise("le", 2, np.less_equal, ORDERED, result="bool")


def _infer_select(op: Op, condition: Type, a: Type, b: Type) -> Type:
    require(condition.dtype == "bool", f"its condition is {condition.dtype}, not bool")
    require(a.dtype == b.dtype, f"it chooses between {a.dtype} and {b.dtype}")
    return Type(a.dtype, broadcast_shapes(condition.shape, a.shape, b.shape))


define("select", ELEMENTWISE, 3, infer=_infer_select, evaluate=lambda attrs, *operands: np.where(*operands))


def cast(x: Array, dtype: str) -> Array:
    """Convert an array to a dtype.

    Floats round to the nearest float and truncate to an integer. Integers wrap. Nothing saturates.
    """
    wanted = numpy_dtype(dtype)
    if x.dtype == wanted:
        return x
    if (source := dtype_name(x.dtype)) not in ORDERED or source == "bfloat16":
        x = x.astype(np.float32 if DTYPES[source].kind == "float" else np.int8)
    if DTYPES[dtype].kind in ("int", "uint") and x.dtype.kind == "f" and dtype != "uint64":
        x = x.astype(np.int64)  # so that a value out of range wraps, whichever routine numpy picks
    return x.astype(wanted)


def _infer_bitcast(op: Op, x: Type) -> Type:
    dtype = op.attrs["dtype"]
    require(DTYPES[x.dtype].bits == DTYPES[dtype].bits, f"{x.dtype} and {dtype} differ in width")
    return Type(dtype, x.shape)


define(
    "cast",
    ELEMENTWISE,
    1,
    attrs={"dtype": DTYPE},
    infer=lambda op, x: Type(op.attrs["dtype"], x.shape),
    evaluate=lambda attrs, x: cast(x, attrs["dtype"]),
)
define(
    "bitcast",
    ELEMENTWISE,
    1,
    attrs={"dtype": DTYPE},
    infer=_infer_bitcast,
    evaluate=lambda attrs, x: x.view(numpy_dtype(attrs["dtype"])),
)
