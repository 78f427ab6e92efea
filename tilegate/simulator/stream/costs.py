"""What one instruction costs, from the target's rates."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilegate.ir import Op, Type
from tilegate.ops import Trait, has
from tilegate.ops.layout import dense_bytes
from tilegate.ops.units import dtypes_of, macs, unit_or_default, vector_cycles
from tilegate.targets import Cube, Target

Extent = tuple[int, ...]


class Cost(NamedTuple):
    """What one instruction costs.

    An instruction holds its pipe for `latency`, and then for `cycles`: longer, if it has to share DDR.
    """

    latency: int = 0
    cycles: int = 0
    ddr_rate: int = 0  # the bytes a cycle that it asks of DDR meanwhile
    macs: int = 0
    path: str | None = None  # of a copy: "DDR->UB"
    moved: int = 0
    unit: str | None = None  # of a computation
    elements: int = 0  # in its largest operand, or its result


def cost_of(
    op: Op, types: Mapping[str, Type], operands: Sequence[Extent], result: Extent, target: Target, runs: int = 1
) -> Cost:
    """Compute an instruction's cost, given the valid shapes of its operands and its result.

    `runs` is how many runs of contiguous bytes a copy moves.
    """
    if has(op, Trait.COPY):
        return _copy(op, types, operands[0] if has(op, Trait.STORES) else result, runs, target)
    count = macs(op.attrs, operands[0], operands[1]) if op.kind == "matmul" else 0
    unit, dtypes = unit_or_default(op, types, target), dtypes_of(op, types)
    elements = max(map(math.prod, (*operands, result)))
    if isinstance(unit, Cube):
        cycles = _cube_cycles(op, dtypes, operands, result, unit)
    else:
        cycles = vector_cycles(op, dtypes, count or elements, target)
    return Cost(target.latency.other, cycles, macs=count, unit=target.name_of(unit), elements=elements)


def _copy(op: Op, types: Mapping[str, Type], tile: Extent, runs: int, target: Target) -> Cost:
    ends = types[op.operands[0]].tier, op.result.type.tier
    path, size = target.path(*ends), dense_bytes(op.result.type.dtype, tile)
    rate = path.bytes_per_cycle if path else target.vector.bytes_per_cycle  # a missing path is a rule's to report
    latency, ddr_rate = (target.latency.ddr, rate) if target.off_chip in ends else (target.latency.other, 0)
    latency += runs * path.cycles_per_run if path else 0
    return Cost(latency, -(-size // rate), ddr_rate, path=f"{ends[0]}->{ends[1]}", moved=size)


def _cube_cycles(op: Op, dtypes: Sequence[str], operands: Sequence[Extent], result: Extent, cube: Cube) -> int:
    if op.kind == "matmul":
        return -(-macs(op.attrs, operands[0], operands[1], cube.block) // (cube.rate(*dtypes[:2]) or 1))
    # A fill is a matmul one block deep. It has no operands, so it runs at the cube's best rate.
    rows, columns = math.prod(result[:-1]), math.prod(result[-1:])
    count = macs({"batch": 0, "contract": 1}, (rows, 1), (1, columns), cube.block)
    return -(-count // max(cube.macs_per_cycle.values(), default=1))
