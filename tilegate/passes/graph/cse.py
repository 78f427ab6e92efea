"""The `cse` pass."""

from tilegate.ir import Module, Op, Region
from tilegate.ir.rewrite import map_graphs, map_regions, replace_uses, with_body, with_ops
from tilegate.pipeline import Context, Pass


class Cse(Pass):
    """Keeps one of each set of ops that have the same kind, attributes and operands."""

    name = "cse"
    requires = ("normalized",)
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        return map_graphs(module, lambda function: with_body(function, _merge(function.body)))


def _merge(region: Region) -> Region:
    first: dict[object, Op] = {}
    replaced: dict[str, str] = {}
    ops = []
    for op in region.ops:
        op = map_regions(replace_uses(op, replaced), _merge)
        # The host may draw random numbers, so two equal host ops need not agree.
        twin = op if op.regions or op.kind == "host" else first.setdefault((op.signature, op.callee, op.operands), op)
        if twin is op:
            ops.append(op)
        else:
            replaced.update((mine.name, kept.name) for mine, kept in zip(op.results, twin.results, strict=True))
    return with_ops(region, ops, [replaced.get(name, name) for name in region.yields])
