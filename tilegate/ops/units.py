"""Where an op runs on a target, and what it costs there."""

import math
from collections.abc import Mapping, Sequence

from tilegate.ir import Attrs, Op, Type
from tilegate.ir.dtypes import DTYPES
from tilegate.ops import Trait, has
from tilegate.ops.reductions import matmul_groups
from tilegate.targets import DDR, Target


def on_cube(op: Op, types: Mapping[str, Type], target: Target) -> bool:
    """Tell whether an op runs on the cube.

    The cube multiplies the types that it has a rate for, and clears its own accumulators.
    """
    if op.kind == "matmul":
        return all(target.cube_takes(types[name].dtype) for name in op.operands[:2])
    return op.kind == "fill" and op.result.type.tier == target.cube.accumulator != target.vector.tier


def operand_tiers(op: Op, types: Mapping[str, Type], target: Target) -> tuple[str, ...] | None:
    """List the tiers that an op must read its operands from, or None if any will do."""
    cube, vector = target.cube, target.vector.tier
    if has(op, Trait.COMPUTE):
        tiers = (cube.left, cube.right, cube.accumulator) if on_cube(op, types, target) else (vector,) * 3
        return tiers[: len(op.operands)]
    return {"gather_in": (DDR, vector), "scatter_out": (vector, vector), "duplicate": (vector,)}.get(op.kind)


def result_tier(op: Op, types: Mapping[str, Type], target: Target) -> str:
    """Get the tier that an op writes, for an op that `operand_tiers` has an answer for."""
    if has(op, Trait.STORES):
        return DDR
    return target.cube.accumulator if on_cube(op, types, target) else target.vector.tier


def pipe_of(op: Op, types: Mapping[str, Type], target: Target) -> str | None:
    """Get the pipe that an op runs on.

    It is None for an op that is no instruction, and for a copy on a path that the target lacks.
    """
    if has(op, Trait.COMPUTE):
        return target.cube.pipe if on_cube(op, types, target) else target.vector.pipe
    path = target.path(types[op.operands[0]].tier, op.result.type.tier) if has(op, Trait.COPY) else None
    return path.pipe if path else None


def macs(attrs: Attrs, a: Sequence[int], b: Sequence[int], block: int = 1) -> int:
    """Count a matmul's multiply-accumulates, with rows, depth and columns each rounded up to `block`."""
    batches, *groups = map(math.prod, matmul_groups(attrs, tuple(a), tuple(b)))
    count: int = batches * math.prod(size + -size % block for size in groups)
    return count


def vector_cycles(op: Op, dtypes: Sequence[str], elements: int, target: Target) -> int:
    """Count an op's cycles on the vector unit.

    The widest of an op's types sets its rate. For a matmul, `elements` is its multiply-accumulates.
    """
    size = elements * max(DTYPES[dtype].bits for dtype in dtypes) // 8
    factor = target.vector.slow_factor if has(op, Trait.SLOW) else 1
    return -(-size * factor // target.vector.bytes_per_cycle)
