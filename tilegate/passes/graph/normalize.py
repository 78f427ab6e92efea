"""The `normalize` pass."""

import heapq
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from tilegate.ir import UNTYPED, Function, Module, Op, Region, Value
from tilegate.ir.rewrite import map_functions, map_ops, map_regions, with_body, with_ops
from tilegate.ops import IllTyped
from tilegate.ops.typing import aliases, result_types
from tilegate.pipeline import Context, Pass


class Normalize(Pass):
    """Puts each definition before its uses, and infers the result types that a hand-written graph left out."""

    name = "normalize"
    provides = "normalized"
    exact = repairs = True

    def run(self, module: Module, context: Context) -> Module:
        return infer_types(map_functions(module, lambda function: with_body(function, _sorted(function.body))))


def infer_types(module: Module) -> Module:
    """Give a type to each untyped result whose op's rule has one."""
    functions = dict(module.functions)
    result = replace(module, functions=functions)
    for name in _callees_first(module):
        functions[name] = _typed(functions[name], result)
    return module if functions == module.functions else result


def _callees_first(module: Module) -> list[str]:
    try:
        order = TopologicalSorter({name: f.callees for name, f in module.functions.items()}).static_order()
        return [name for name in order if name in module.functions]
    except CycleError:
        return list(module.functions)


def _sorted(region: Region) -> Region:
    """Put definitions before uses, keeping the ops' own order as far as that allows.

    A cycle is left for the rules to report.
    """
    ops = [map_regions(op, _sorted) for op in region.ops]
    defined_by = {value.name: index for index, op in enumerate(ops) for value in op.results}
    waiting, readers = [0] * len(ops), defaultdict(list)
    for index, op in enumerate(ops):
        for source in {defined_by[name] for name in op.reads if name in defined_by}:
            waiting[index] += 1
            readers[source].append(index)
    ready, order = [index for index, count in enumerate(waiting) if not count], []
    while ready:
        order.append(ops[index := heapq.heappop(ready)])
        for reader in readers[index]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    return with_ops(region, order if len(order) == len(ops) else ops)


def _typed(function: Function, module: Module) -> Function:
    types, known = dict(function.types), aliases(function)

    def infer(op: Op) -> list[Op]:
        if any(value.type == UNTYPED for value in op.results):
            # An op that its rule refuses stays untyped, and the checker says why.
            with suppress(IllTyped, LookupError, ValueError, TypeError):
                inferred = zip(op.results, result_types(op, types, module, known), strict=True)
                op = replace(op, results=tuple(Value(v.name, t) if v.type == UNTYPED else v for v, t in inferred))
            types.update((value.name, value.type) for value in op.results)
        return [op]

    return with_body(function, map_ops(function.body, infer))
