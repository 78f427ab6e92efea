"""Rewrites a graph an op at a time, for passes that add many ops."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tilegate.ir import Constant, Function, Op, Region, Value
from tilegate.ir.dtypes import Array, is_float, numpy_dtype
from tilegate.ir.rewrite import Names, map_regions, prune, replace_uses, with_body, with_ops
from tilegate.ir.sizes import names_in
from tilegate.ops import PRIMITIVES, Trap


class GraphWriter:
    """The new form of one function. Ops that nothing comes to need are dropped at the end, so they cost nothing."""

    def __init__(self, function: Function) -> None:
        self.function, self.types, self.names = function, dict(function.types), Names(function.types)
        self.definitions: dict[str, Op] = {}
        self.origin: tuple[str | int, ...] = ()  # for the ops that are added
        self._ops: list[Op] = []
        self._added: ChainMap[object, str] = ChainMap()
        self._replaced: dict[str, str] = {}
        self._constants: dict[str, Array | None] = {}

    def rewritten(self, visit: Callable[[Op], None]) -> Function:
        """Offer each op to `visit`, after the ops of its regions. That must `keep` it, or give its result anew."""

        def region(old: Region) -> Region:
            outer, self._ops, self._added = self._ops, [], self._added.new_child()
            for op in old.ops:
                op = map_regions(replace_uses(op, self._replaced), region)
                self.origin = op.origin
                visit(op)
            ops, self._ops, self._added = self._ops, outer, self._added.parents
            return with_ops(old, ops, [self._replaced.get(name, name) for name in old.yields])

        body = prune(region(self.function.body))
        is_unchanged = body.digest == prune(self.function.body).digest
        return self.function if is_unchanged else with_body(self.function, body)

    @property
    def ops(self) -> tuple[Op, ...]:
        """Those of the region that is being written."""
        return tuple(self._ops)

    def keep(self, op: Op) -> None:
        self._ops.append(op)
        self.definitions.update((value.name, op) for value in op.results)
        self.types.update((value.name, value.type) for value in op.results)

    def give(self, old: Op, new: str) -> None:
        """Make a value stand for an op's result. One that was just added takes the result's name, to be known by."""
        last = self._ops[-1] if self._ops else None
        if last is None or new in self.function.types or [value.name for value in last.results] != [new]:
            self._replaced[old.result.name] = new
        else:
            self.keep(replace(last, results=old.results))

    def add(self, kind: str, *operands: str, **attrs: Any) -> str:
        """Add an op, unless its twin is in scope, and return its result."""
        op = Op(kind, operands, attrs=attrs, origin=self.origin)
        if (key := (op.work, operands)) not in self._added:
            infer = PRIMITIVES[kind].infer
            assert infer is not None
            result = Value(self.names.fresh(kind), infer(op, *(self.types[name] for name in operands)))
            self.keep(replace(op, results=(result,)))
            self._added[key] = result.name
        return self._added[key]

    def again(self, op: Op, *operands: str, **changes: Any) -> str:
        """Add an op like this one, on other operands."""
        return self.add(op.kind, *operands, **{**op.attrs, **changes})

    def cast(self, name: str, dtype: str) -> str:
        return name if self.types[name].dtype == dtype else self.add("cast", name, dtype=dtype)

    def literal(self, values: Any, dtype: str) -> str:
        """Add a constant. One of a single element is a scalar."""
        array = np.array(values, numpy_dtype(dtype), order="C")
        if array.size != 1:
            return self.add("const", value=Constant(array))
        return self.add("fill", dtype=dtype, shape=(), value=float(array.item()) if is_float(dtype) else array.item())

    def constant(self, name: str) -> Array | None:
        """Work out a value that depends on no input and no size."""
        pending = [name]
        while pending:
            op = self.definitions.get(current := pending[-1])
            if current in self._constants or op is None or not _can_be_evaluated(op):
                self._constants.setdefault(pending.pop(), None)
            elif any(each in self._constants and self._constants[each] is None for each in op.operands):
                self._constants[pending.pop()] = None
            elif unknown := [each for each in op.operands if each not in self._constants]:
                pending += unknown
            else:
                self._constants[pending.pop()] = _evaluated(op, [self._constants[each] for each in op.operands])
        return self._constants[name]


def _can_be_evaluated(op: Op) -> bool:
    return PRIMITIVES[op.kind].evaluate is not None and not any(map(names_in, op.attrs.values()))


def _evaluated(op: Op, operands: list[Any]) -> Array | None:
    evaluate = PRIMITIVES[op.kind].evaluate
    assert evaluate is not None
    try:
        with np.errstate(all="ignore"):
            return np.asarray(evaluate(op.attrs, *operands))
    except Trap:
        return None  # it may stand in a branch that is never taken
