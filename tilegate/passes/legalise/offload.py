"""The `offload` pass."""

from collections import defaultdict
from dataclasses import replace

from tilegate.ir import Function, Module, Op
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.rewrite import map_graphs, map_ops, with_attrs, with_body
from tilegate.ops import Trait, has
from tilegate.ops.attributes import host_reason
from tilegate.ops.units import Types, unit_for, why_no_unit
from tilegate.pipeline import Context, Pass
from tilegate.targets import Target


class Offload(Pass):
    """Marks as the host's each op that no unit of the target has, with the key of the target file that lacks it."""

    name = "offload"
    requires = ("normalized",)
    exact = True

    def suits(self, target: Target) -> bool:
        return all(unit.runs is not None for unit in target.vectors)

    def run(self, module: Module, context: Context) -> Module:
        return map_graphs(module, lambda function: _offloaded(function, context.target))


def _offloaded(function: Function, target: Target) -> Function:
    marked: dict[str, str] = {}
    readers: defaultdict[str, list[str | None]] = defaultdict(list)  # why each reader is on the host, if it is
    yielded = {name for op in function.ops for region in op.regions for name in region.yields} | {*function.body.yields}
    for op in reversed(function.ops):
        reason = host_reason(op)
        if reason is None and not has(op, Trait.SEQUENCED):
            reason = _lacking(op, function.types, target)
            if has(op, Trait.MOVEMENT | Trait.GENERATOR) and op.result.name not in yielded:
                reason = reason or _only_for_the_host(readers[op.result.name])
            if reason:
                marked[op.result.name] = reason
        elif op.kind == "reshape":
            reason = _only_for_the_host(readers[op.result.name])
        for name in op.operands:
            readers[name].append(reason)

    def mark(op: Op) -> list[Op]:
        return [with_attrs(op, host=marked[op.result.name]) if op.results and op.result.name in marked else op]

    return with_body(function, map_ops(function.body, mark))


def _only_for_the_host(readers: list[str | None]) -> str | None:
    """A window or a broadcast costs the host nothing, and would be written out in full by a kernel."""
    return readers[0] if readers and all(readers) else None


def _lacking(op: Op, types: Types, target: Target) -> str | None:
    if op.result.type.dtype not in DTYPES:
        return None
    lacking = (each for each in _needs(op) if unit_for(each, types, target) is None)
    return next((why_no_unit(each, types, target) for each in lacking), None)


def _needs(op: Op) -> list[Op]:
    """List the instructions that an op's kernel may have: its own, and those that gather the parts of a long axis."""
    result = op.result.name

    def on_its_result(kind: str) -> Op:
        return Op(kind, (result,), op.results)

    if not has(op, Trait.COMPUTE):
        return [on_its_result("identity")]  # a chip holds only the types that some unit has
    if op.kind == "matmul":
        return [op, *([on_its_result("add")] if op.operands[2:] else [])]
    if op.kind in ("reduce", "scan"):
        return [op, replace(op, kind="reduce"), on_its_result(op.attrs["combine"])]
    return [op]
