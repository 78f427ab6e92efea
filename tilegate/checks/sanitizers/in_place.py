"""Judges a call that writes its result over an operand: each element must be read before it is overwritten."""

from collections import defaultdict

import numpy as np

from tilegate.checks.sanitizers.conflicts import NOBODY, accesses_in, report_core_race
from tilegate.checks.sanitizers.defects import Defects
from tilegate.checks.sanitizers.footprints import AccessedTensor, Grid
from tilegate.checks.sanitizers.races import report_race
from tilegate.checks.sanitizers.shadow import OVERWRITTEN_WHILE_LIVE
from tilegate.ir import Function
from tilegate.ir.dtypes import Array
from tilegate.pipeline import Context
from tilegate.pipeline.analyses import analysis
from tilegate.simulator.stream.happens_before import happens_before
from tilegate.simulator.stream.unrolling import UnrolledKernel


@analysis("in-place")
def in_place_defects(
    kernel: Function, unrolled: UnrolledKernel, operand: int, is_synchronized: bool, context: Context
) -> Defects:
    """Find each read of the operand that may come after a write to the same elements of the result."""
    tensor, defects = AccessedTensor(unrolled, kernel.body.yields[0]), Defects()
    first_read = len(tensor.accesses)
    tensor.accesses += AccessedTensor(unrolled, kernel.body.params[operand].name).accesses
    grid = Grid(tensor)
    first_writer: defaultdict[int, Array] = defaultdict(lambda: np.full(grid.shape, NOBODY, np.int32))  # by core
    for index, (access, footprint) in reversed(list(enumerate(tensor.accesses[:first_read]))):
        if access.writes:
            first_writer[access.core][grid.select(footprint)] = index
    for index, (read, footprint) in enumerate(tensor.accesses[first_read:], first_read):
        for other in (each for cells in first_writer.values() for each in accesses_in(cells[grid.select(footprint)])):
            write, what = tensor.accesses[other][0], tensor.describe(footprint)
            reader, writer = tensor.location(index), tensor.location(other)
            if write.core != read.core:
                report_core_race(reader, False, writer, True, what, defects)
            elif write.position < read.position:
                message = f"overwrites {what} in place, before {{other}} has read that"
                defects.add(OVERWRITTEN_WHILE_LIVE, message, writer, reader)
            elif is_synchronized:
                order = context.analyse(happens_before, kernel, unrolled.streams[read.core])
                if not order.stuck and not order.before(read.position, write.position):
                    report_race(reader, False, writer, True, what, defects)
    return defects
