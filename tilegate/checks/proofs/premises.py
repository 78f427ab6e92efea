"""The sizes at which an untiled graph has an answer at all. No later pass is at fault for what happens at others."""

from collections.abc import Iterator

from tilegate.checks.proofs.claims import Clause, Formula, at_most, below
from tilegate.ir import Function, Module, Op
from tilegate.ir.sizes import bounds, names_in
from tilegate.ops.attributes import Indexed, Slice


def premises_of(module: Module) -> Formula:
    dims = {dim.name for dim in module.dims}
    clauses = (each for function in module.functions.values() for op in function.ops for each in _of_op(function, op))
    return tuple(each for each in dict.fromkeys(clauses) if names_in(each) <= dims and not _always_holds(each))


def _of_op(function: Function, op: Op) -> Iterator[Clause]:
    yield from ((size,) for value in op.results for size in value.type.shape)
    if op.kind not in ("slice", "gather", "scatter"):
        return
    source = function.types[op.operands[0]].shape
    taken = op.result.type.shape if op.kind == "slice" else function.types[op.operands[1]].shape
    takes_nothing = tuple(at_most(count, 0) for count in taken)
    if op.kind != "slice":
        yield below(0, source[Indexed(op).axis]), *takes_nothing
        return
    for start, step, count, size in zip(Slice(op).start, Slice(op).step, taken, source, strict=True):
        for index in (start, start + step * (count - 1)):
            yield at_most(0, index), *takes_nothing
            yield below(index, size), *takes_nothing


def _always_holds(clause: Clause) -> bool:
    return any(bounds(size)[0] >= 0 for size in clause)
