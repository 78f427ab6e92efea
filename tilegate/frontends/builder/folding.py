"""Shape arithmetic, done while importing: small integer tensors whose elements may be symbolic sizes."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilegate.frontends.builder.assumptions import Assumptions
from tilegate.ir import Expr, Op, Size, Type
from tilegate.ir.dtypes import STRING, Array, is_integer, numpy_dtype
from tilegate.ir.sizes import at_most, differ, evaluate, maximum, minimum, names_in, product
from tilegate.ops import PRIMITIVES, Trap
from tilegate.ops.attributes import Fill, Reduce

MAX_ELEMENTS = 256
MAX_SYMBOLIC_ELEMENTS = 32  # each costs an op if it is ever needed as data
_REARRANGING = ("reshape", "transpose", "broadcast", "slice", "concat", "gather", "scatter", "select")
_COMBINING: dict[str, Callable[..., Any]] = {"add": operator.add, "mul": operator.mul, "min": minimum, "max": maximum}
_ARITHMETIC: dict[str, Callable[..., Any]] = {**_COMBINING, "sub": operator.sub, "neg": operator.neg}


class _Open(Exception):
    """The result is not a polynomial in the sizes, or depends on how they compare."""


def sizes_array(values: Any, dtype: str) -> Array:
    """Make an ordinary array if no element is symbolic, else an array of objects."""
    array = np.array(values, object)
    return array if any(isinstance(item, Expr) for item in array.flat) else array.astype(numpy_dtype(dtype))


def is_symbolic(array: Array, type_: Type) -> bool:
    """Tell whether a known value holds symbolic sizes."""
    return array.dtype == object and type_.dtype != STRING


def is_small(type_: Type) -> bool:
    """Tell whether a type is static, with few enough elements to fold."""
    return not names_in(type_.shape) and at_most(product(type_.shape), MAX_ELEMENTS)


def is_shape_like(type_: Type) -> bool:
    """Tell whether a type could hold a shape, or a condition on one."""
    return (is_integer(type_.dtype) or type_.dtype == "bool") and is_small(type_)


def fold(op: Op, result: Type, operands: Sequence[Array], assumptions: Assumptions | None = None) -> Array | None:
    """Compute the op's value if it is shape arithmetic.

    Without `assumptions`, only what holds for all sizes is used.
    """
    compute = PRIMITIVES[op.kind].evaluate
    if compute is None or not is_shape_like(result):
        return None
    fills_with_a_size = op.kind == "fill" and isinstance(Fill(op).value, Expr)
    symbolic = fills_with_a_size or any(operand.dtype == object for operand in operands)
    if symbolic and not at_most(product(result.shape), MAX_SYMBOLIC_ELEMENTS):
        return None
    try:
        if fills_with_a_size:
            return sizes_array(np.full(evaluate(Fill(op).shape, {}), Fill(op).value, object), result.dtype)
        if any(map(names_in, op.attrs.values())):
            return None
        with np.errstate(all="ignore"):
            if not symbolic:
                return np.asarray(compute(op.attrs, *operands))
            return sizes_array(_symbolic(op, result, operands, assumptions), result.dtype)
    except (_Open, Trap):
        return None


def _symbolic(op: Op, result: Type, operands: Sequence[Array], assumptions: Assumptions | None) -> Any:
    def le(a: Size, b: Size) -> bool:
        if assumptions is None and not (at_most(a, b) or at_most(b + 1, a)):
            raise _Open
        return assumptions.at_most(a, b) if assumptions else at_most(a, b)

    def eq(a: Size, b: Size) -> bool:
        if assumptions is None and not (a == b or differ(a, b)):
            raise _Open
        return assumptions.equal(a, b) if assumptions else a == b

    def div(a: Size, b: Size) -> Size:
        a_sign, b_sign = (1 if le(0, size) else -1 for size in (a, b))
        return a_sign * b_sign * ((a_sign * a) // (b_sign * b))

    functions: dict[str, Callable[..., Any]] = {
        **_ARITHMETIC,
        "le": le,
        "eq": eq,
        "lt": lambda a, b: le(a + 1, b),
        "div": div,
        "rem": lambda a, b: a - b * div(a, b),
        "abs": lambda a: a if le(0, a) else -a,
    }
    objects = [operand.astype(object) for operand in operands]
    compute = PRIMITIVES[op.kind].evaluate
    if op.kind in functions:
        return np.frompyfunc(functions[op.kind], len(objects), 1)(*objects)
    if op.kind == "cast" and result.dtype in ("int32", "int64"):
        return objects[0]
    if op.kind == "cast" and result.dtype == "bool":
        return np.frompyfunc(lambda a: not eq(a, 0), 1, 1)(objects[0])
    if op.kind == "reduce" and objects[0].size:
        for axis in Reduce(op).axes:
            objects[0] = np.frompyfunc(_COMBINING[Reduce(op).combine], 2, 1).reduce(objects[0], axis, keepdims=True)
        return objects[0]
    control = {"gather": 1, "scatter": 1, "select": 0}.get(op.kind)
    if compute is None or op.kind not in _REARRANGING or (control is not None and operands[control].dtype == object):
        raise _Open
    return compute(op.attrs, *(operands[k] if k == control else each for k, each in enumerate(objects)))
