"""The `fold-constants` pass."""

from dataclasses import replace

import numpy as np

from tilegate.ir import Constant, Function, Module, Op
from tilegate.ir.dtypes import DTYPES, Array, is_float
from tilegate.ir.rewrite import map_graphs, map_ops, prune, with_body
from tilegate.ir.sizes import at_most, names_in, product
from tilegate.ops import PRIMITIVES, Trait, Trap, has
from tilegate.pipeline import Context, Pass

# Past this, a folded tensor would be a second copy of a weight, for work that a kernel's copies do for nothing.
MAX_ELEMENTS = 4096


class FoldConstants(Pass):
    """Evaluates the small ops that depend on constants alone, each in its own type.

    Where copies pay for strides, it also stores weights of any size in the order in which they are read.
    """

    name = "fold-constants"
    requires = ("normalized",)
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        with np.errstate(all="ignore"):
            return map_graphs(module, lambda function: _fold(function, context.target.pays_for_strides))


def _fold(function: Function, rearranges: bool) -> Function:
    values: dict[str, Array] = {}

    def fold(op: Op) -> list[Op]:
        compute = PRIMITIVES[op.kind].evaluate
        if compute is None or not _is_static(op) or not all(name in values for name in op.operands):
            return [op]
        if not _is_small(op) and not (rearranges and (op.kind == "const" or has(op, Trait.PERMUTES))):
            return [op]
        try:
            values[op.result.name] = value = np.asarray(compute(op.attrs, *(values[name] for name in op.operands)))
        except Trap:
            return [op]  # it may stand in a branch that is never taken
        return [op if op.kind == "const" or has(op, Trait.GENERATOR) else _literal(op, value)]

    folded = map_ops(function.body, fold)
    return function if folded is function.body else with_body(function, prune(folded))


def _is_static(op: Op) -> bool:
    type_ = op.result.type
    return type_.dtype in DTYPES and not names_in(type_.shape) and not any(map(names_in, op.attrs.values()))


def _is_small(op: Op) -> bool:
    return at_most(product(op.result.type.shape), MAX_ELEMENTS)


def _literal(op: Op, value: Array) -> Op:
    type_ = op.result.type
    if value.size == 1 and not (is_float(type_.dtype) and np.isnan(value).any()):
        number = float(value.item()) if is_float(type_.dtype) else value.item()
        return replace(
            op, kind="fill", operands=(), attrs={"dtype": type_.dtype, "shape": type_.shape, "value": number}
        )
    return replace(op, kind="const", operands=(), attrs={"value": Constant(np.array(value, order="C"))})
