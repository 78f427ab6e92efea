"""Turns stretches of a finished graph back into functions.

They are imported inline, so that shape arithmetic folds across their edges, and cut out afterwards.
"""

from collections.abc import Sequence

from tilegate.ir import Function, Op, Region
from tilegate.ir.rewrite import FunctionPool, Names, call_through_alias, outline, prune, with_ops


def outline_functions(body: Region, spans: Sequence[tuple[str, int, int]]) -> tuple[Region, dict[str, Function]]:
    """Rebuild `body` without its dead ops, and with a call in place of each named span of ops."""
    pruned = prune(body)
    if not spans:
        return pruned, {}
    position = {op.result.name: index for index, op in enumerate(body.ops)}
    at = {position[op.result.name]: op for op in pruned.ops}
    last_read = {name: index for index, op in at.items() for name in op.reads}
    last_read |= dict.fromkeys(body.yields, len(position))
    types = Function("", pruned).types
    pool, names = FunctionPool(["main"]), Names(types)
    placed: dict[int, list[Op]] = {index: [op] for index, op in at.items()}
    for stem, start, end in spans:
        # Weights stay outside, so that layers which differ only in them share a function.
        inside = [index for index in range(start, end) if index in at and at[index].kind != "const"]
        ops = [placed.pop(index)[0] for index in inside]
        results = [value.name for op in ops for value in op.results if last_read.get(value.name, -1) >= end]
        if ops:
            function_body, call = outline(ops, results, types)
            callee = pool.add(stem, function_body, primitive=False)
            placed.setdefault(end - 1, []).extend(call_through_alias(call, callee, names))
    return with_ops(pruned, [op for index in sorted(placed) for op in placed[index]]), pool.functions
