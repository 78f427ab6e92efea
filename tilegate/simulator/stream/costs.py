"""What one instruction costs, from the target's rates."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilegate.ir import Op, Type
from tilegate.ops import Trait, has
from tilegate.ops.layout import dense_bytes
from tilegate.ops.units import macs, on_cube, vector_cycles
from tilegate.targets import DDR, Target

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


def cost_of(op: Op, types: Mapping[str, Type], operands: Sequence[Extent], result: Extent, target: Target) -> Cost:
    """Compute an instruction's cost, given the valid shapes of its operands and its result."""
    if has(op, Trait.COPY):
        return _copy(op, types, operands[0] if has(op, Trait.STORES) else result, target)
    count = macs(op.attrs, operands[0], operands[1]) if op.kind == "matmul" else 0
    if on_cube(op, types, target):
        return Cost(target.latency.other, _cube_cycles(op, types, operands, result, target), macs=count)
    dtypes = [types[name].dtype for name in (*op.operands, op.result.name)]
    elements = count or max(map(math.prod, (*operands, result)))
    return Cost(target.latency.other, vector_cycles(op, dtypes, elements, target), macs=count)


def _copy(op: Op, types: Mapping[str, Type], tile: Extent, target: Target) -> Cost:
    ends = types[op.operands[0]].tier, op.result.type.tier
    path, size = target.path(*ends), dense_bytes(op.result.type.dtype, tile)
    rate = path.bytes_per_cycle if path else target.vector.bytes_per_cycle  # a missing path is a rule's to report
    latency, ddr_rate = (target.latency.ddr, rate) if DDR in ends else (target.latency.other, 0)
    return Cost(latency, -(-size // rate), ddr_rate, path=f"{ends[0]}->{ends[1]}", moved=size)


def _cube_cycles(op: Op, types: Mapping[str, Type], operands: Sequence[Extent], result: Extent, target: Target) -> int:
    block, rates = target.cube.block, target.cube.macs_per_cycle
    if op.kind == "matmul":
        return -(-macs(op.attrs, operands[0], operands[1], block) // rates[types[op.operands[0]].dtype])
    # A fill is a matmul one block deep. It has no operands, so it runs at the cube's best rate.
    rows, columns = math.prod(result[:-1]), math.prod(result[-1:])
    return -(-macs({"batch": 0, "contract": 1}, (rows, 1), (1, columns), block) // max(rates.values(), default=1))
