"""The sizes at which an untiled graph has an answer: a slice must lie in its tensor, and a table must have a row."""

from collections.abc import Iterator

from tilegate.ir import Function, Module, Op, Shape, Size
from tilegate.ir.dims import ranges_of
from tilegate.ir.sizes import at_most, bounds, maximum, names_in, product
from tilegate.ops.attributes import Indexed, Slice


def needs_of(function: Function) -> list[Size]:
    """List the sizes that must be at least 0 for each of a function's ops to have an answer."""
    needs = (need for op in function.ops for need in _needs(function, op))
    return [need for need in dict.fromkeys(needs) if bounds(need)[0] < 0]


def needs_of_every_run(module: Module) -> list[Size]:
    """List the needs of the ops outside any branch or loop, but for those that the dimensions' ranges meet."""
    main, ranges = module.main, {name: each.interval for name, each in ranges_of(module).items()}
    callees = (module.functions[op.callee] for op in main.body.ops if op.kind == "call" and op.callee)
    needs = [need for op in main.body.ops for need in _needs(main, op)]
    needs += [need for callee in dict.fromkeys(callees) if callee.primitive for need in needs_of(callee)]
    return [need for need in dict.fromkeys(needs) if names_in(need) <= ranges.keys() and bounds(need, ranges)[0] < 0]


def _needs(function: Function, op: Op) -> Iterator[Size]:
    yield from (size for value in op.results for size in value.type.shape)
    if op.kind not in ("slice", "gather", "scatter"):
        return
    source = function.types[op.operands[0]].shape
    taken = op.result.type.shape if op.kind == "slice" else function.types[op.operands[1]].shape
    if op.kind != "slice":
        yield from _unless_empty(source[Indexed(op).axis] - 1, taken)
        return
    for start, step, count, size in zip(Slice(op).start, Slice(op).step, taken, source, strict=True):
        for index in (start, start + step * (count - 1)):
            yield from _unless_empty(index, taken)
            yield from _unless_empty(size - 1 - index, taken)


def _unless_empty(need: Size, shape: Shape) -> Iterator[Size]:
    """Waive a need where a shape has no elements. Yield nothing if that is plainly so wherever it is not met."""
    counts = [count for count in shape if bounds(count)[0] <= 0]
    if not any(at_most(count, need + 1) for count in (*counts, product(counts))):
        yield maximum(need, *(-count for count in counts))
