"""The `fuse` pass."""

from collections.abc import Iterator
from dataclasses import replace

from tilegate.ir import Function, Module, Op, Region
from tilegate.ir.rewrite import (
    FunctionPool,
    Names,
    call_through_alias,
    map_regions,
    outline,
    prune,
    with_body,
    with_ops,
)
from tilegate.ops import Trait, has
from tilegate.passes.graph.grouping import Group, group
from tilegate.pipeline import Context, Pass


class Fuse(Pass):
    """Gathers ops into kernels, with one function for each distinct kernel. At -O0 each op is a kernel."""

    name = "fuse"
    requires = ("normalized",)
    provides = "fused"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        pool = FunctionPool(module.functions)
        functions = {
            name: function if _is_one_kernel(function) else _fuse(function, pool, merge=context.opt_level > 0)
            for name, function in module.functions.items()
        }
        return replace(module, functions=functions | pool.functions)


def _is_one_kernel(function: Function) -> bool:
    """Tell whether a function stays whole: its author marked it primitive, and it can be tiled whole."""
    if not function.primitive or len(function.body.yields) != 1:
        return False
    staying = list(group(function.body, function.types, merge=True).values())
    return len(staying) == 1 and staying[0] is not None


def _fuse(function: Function, pool: FunctionPool, merge: bool) -> Function:
    names = Names(function.types)

    def fused(region: Region) -> Region:
        ops = []
        for op, kernel in reversed(group(region, function.types, merge).items()):
            if kernel is None:
                ops.append(map_regions(op, fused))
            else:
                body, call = outline(list(_members(kernel)), [op.result.name], function.types)
                callee = pool.add((kernel.anchor or kernel.core or op).kind, body, primitive=True)
                ops += call_through_alias(call, callee, names)
        return with_ops(region, ops)

    return replace(with_body(function, fused(prune(function.body))), primitive=False)


def _members(kernel: Group) -> Iterator[Op]:
    """List a kernel's ops in order.

    One constant may serve every layer, so here it takes the origin of the op that reads it.
    """
    reader = {name: op for op in kernel.ops for name in op.operands}
    for op in reversed(kernel.ops):
        yield replace(op, origin=reader.get(op.result.name, op).origin) if has(op, Trait.GENERATOR) else op
