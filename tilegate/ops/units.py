"""Where an op runs on a target, and what it costs there."""

import math
from collections.abc import Mapping, Sequence

from tilegate.ir import Attrs, Op, Type
from tilegate.ir.dtypes import DTYPES
from tilegate.ops import Trait, has
from tilegate.ops.reductions import matmul_groups
from tilegate.targets import Cube, Target, Vector

Types = Mapping[str, Type]


def dtypes_of(op: Op, types: Types) -> list[str]:
    """List the types of an op's operands and of its result."""
    return [*(types[name].dtype for name in op.operands), op.result.type.dtype]


def unit_for(op: Op, types: Types, target: Target) -> Cube | Vector | None:
    """Find the unit that runs a computation: the first that has it, cubes before vector units.

    A tile that has its tier is filled or duplicated by a unit that works there, so a cube clears its own accumulators.
    """
    dtypes, tier = dtypes_of(op, types), op.result.type.tier
    if op.kind == "matmul" and (cube := target.cube_for(*dtypes[:2])):
        return cube
    able = [unit for unit in target.vectors if not unit.lacks(op.kind, dtypes)]
    if op.kind in ("fill", "identity", "duplicate"):
        clearing = [cube for cube in target.cubes if cube.accumulator == tier and op.kind == "fill"]
        preferred: list[Cube | Vector] = [*(unit for unit in able if unit.tier == tier), *clearing, *able]
        return next(iter(preferred), None)
    return next(iter(able), None)


def unit_or_default(op: Op, types: Types, target: Target) -> Cube | Vector:
    """Find an op's unit, and for one that has none, which is a rule's to report, the first vector unit."""
    return unit_for(op, types, target) or target.vector


def on_cube(op: Op, types: Types, target: Target) -> bool:
    return op.kind in ("matmul", "fill") and isinstance(unit_for(op, types, target), Cube)


def why_no_unit(op: Op, types: Types, target: Target) -> str:
    """Say what a target lacks for a computation, with the keys of its file that would have it."""
    dtypes = dtypes_of(op, types)
    keys = [f"{target.key_of(target.name_of(unit))}.runs" for unit in target.vectors]
    if op.kind == "matmul":
        keys[:0] = (f"{target.key_of(target.name_of(cube))}.macs_per_cycle" for cube in target.cubes)
        lacking = " by ".join(dict.fromkeys(dtypes[:2]))
    else:
        lacking = " and ".join(dict.fromkeys(target.vector.lacks(op.kind, dtypes)))
    return f'target "{target.name}" has no `{op.kind}` of {lacking} in {" or ".join(keys)}'


def operand_tiers(op: Op, types: Types, target: Target) -> tuple[str, ...] | None:
    """List the tiers that an op must read its operands from, or None if any will do."""
    if has(op, Trait.COMPUTE):
        unit = unit_or_default(op, types, target)
        tiers = (unit.left, unit.right, unit.accumulator) if isinstance(unit, Cube) else (unit.tier,) * 3
        return tiers[: len(op.operands)]
    vector = target.vector.tier
    if op.kind == "gather_in":
        return memory_of(types[op.operands[0]], target), vector
    return {"scatter_out": (vector, vector), "duplicate": (vector,)}.get(op.kind)


def result_tier(op: Op, types: Types, target: Target) -> str:
    """Get the tier that an op writes, for an op that `operand_tiers` has an answer for."""
    if has(op, Trait.STORES):
        return memory_of(op.result.type, target)
    unit = unit_or_default(op, types, target) if has(op, Trait.COMPUTE) else target.vector
    return unit.accumulator if isinstance(unit, Cube) else unit.tier


def memory_of(tensor: Type, target: Target) -> str:
    """Get the shared tier that a tensor is in. It is off the chip unless its type says otherwise."""
    return str(tensor.tier) if target.is_shared(tensor.tier) else target.off_chip


def pipe_of(op: Op, types: Types, target: Target) -> str | None:
    """Get the pipe that an op runs on.

    It is None for an op that is no instruction, and for a copy on a path that the target lacks.
    """
    if has(op, Trait.COMPUTE):
        return unit_or_default(op, types, target).pipe
    path = target.path(types[op.operands[0]].tier, op.result.type.tier) if has(op, Trait.COPY) else None
    return path.pipe if path else None


def macs(attrs: Attrs, a: Sequence[int], b: Sequence[int], block: int = 1) -> int:
    """Count a matmul's multiply-accumulates, with rows, depth and columns each rounded up to `block`."""
    batches, *groups = map(math.prod, matmul_groups(attrs, tuple(a), tuple(b)))
    count: int = batches * math.prod(size + -size % block for size in groups)
    return count


def vector_cycles(op: Op, dtypes: Sequence[str], elements: int, target: Target) -> int:
    """Count an op's cycles on its vector unit.

    The widest of an op's types sets its rate. For a matmul, `elements` is its multiply-accumulates.
    """
    unit = target.vector_for(op.kind, *dtypes) or target.vector
    size = elements * max(DTYPES[dtype].bits for dtype in dtypes) // 8
    factor = unit.slow_factor if has(op, Trait.SLOW) else 1
    return -(-size * factor // unit.rate(op.kind, dtypes))


def contiguous_runs(tensor: Sequence[int], axes: Sequence[int], steps: Sequence[int], tile: Sequence[int]) -> int:
    """Count the runs of adjacent elements that a box takes from a dense tensor, in the order of its tile."""
    run = 1
    for axis, step, count in reversed(list(zip(axes, steps, tile, strict=True))):
        if count > 1 and step * math.prod(tensor[axis + 1 :]) != run:
            break
        run *= max(1, count)
    return math.prod(tile) // run
