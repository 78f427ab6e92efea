"""Gives an op's numpy semantics, in its own types or with every float widened to float64."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilegate.ir import Op, Type
from tilegate.ir.dtypes import Array, dtype_name, holds, is_float
from tilegate.ir.sizes import Bindings, evaluate, names_in
from tilegate.ops import PRIMITIVES
from tilegate.ops.elementwise import cast

Semantics = Callable[..., Any]  # (sizes, *operands) -> result


def semantics(op: Op, types: Mapping[str, Type], float64: bool) -> Semantics:
    compute, attrs = PRIMITIVES[op.kind].evaluate, op.attrs
    if compute is None:
        raise ValueError(f"{op.kind} cannot stand here")
    symbolic = [key for key, value in attrs.items() if names_in(value)]

    def native(sizes: Bindings, *operands: Array) -> Any:
        bound = {**attrs, **{key: evaluate(attrs[key], sizes) for key in symbolic}} if symbolic else attrs
        return np.asarray(compute(bound, *operands))

    if not float64:
        return native
    source = types[op.operands[0]].dtype if op.operands else ""
    if op.kind == "cast" and is_float(source) and holds(attrs["dtype"], source):
        return lambda sizes, x: x  # only a cast that narrows still rounds
    if op.kind == "bitcast":
        return lambda sizes, x: widen(native(sizes, cast(x, source)))
    return lambda sizes, *operands: widen(native(sizes, *operands))


def widen(value: Any) -> Any:
    return cast(value, "float64") if isinstance(value, np.ndarray) and is_float(dtype_name(value.dtype)) else value
