"""The tensors that instructions share in DDR: what a kernel leaves unwritten, and where two accesses meet."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tilegate.checks.registry import reported
from tilegate.checks.sanitizers.defects import RACES, Defects, Location, verb
from tilegate.checks.sanitizers.footprints import AccessedTensor, Grid, selection
from tilegate.checks.sanitizers.shadow import READ_OF_UNWRITTEN
from tilegate.ir import Op
from tilegate.ir.dtypes import Array
from tilegate.ops import Trait, has
from tilegate.ops.attributes import named_pipe
from tilegate.targets import DDR

NOBODY = -1

NOT_FULLY_WRITTEN = reported(
    "output-not-fully-written",
    "TENSOR_UNWRITTEN",
    """A kernel's stores leave part of an output unwritten. Check its loops' trips, and the offsets and valid shapes of
    its stores. A scatter does not count, since its indices may miss any element.""",
)
CORE_RACE = reported(
    "core-race",
    "SYNC_CORE_RACE",
    """Two cores touch the same elements of DDR between two barriers, and at least one writes. Within a kernel, give
    each core a box of its own. Between two calls, add a barrier.""",
)


def survey_output(tensor: AccessedTensor, store: Op, defects: Defects) -> list[tuple[int, int]]:
    """Check that an output is written whole, and before it is read. Return the pairs of accesses that conflict.

    `store` takes the blame if nothing touches the output at all.
    """
    grid = Grid(tensor)

    def blank() -> Array:
        return np.full(grid.shape, NOBODY, np.int32)

    writer, written = blank(), np.zeros(grid.shape, bool)
    readers: defaultdict[tuple[int, int], Array] = defaultdict(blank)  # by core and pipe
    conflicts: list[tuple[int, int]] = []
    for index, (access, footprint) in enumerate(tensor.accesses):
        cells, instruction = grid.select(footprint), tensor.unrolled.instruction(access)
        for last in (writer, *readers.values()) if access.writes else (writer,):
            conflicts += [(earlier, index) for earlier in accesses_in(last[cells])]
        if access.writes:
            writer[cells] = index
            if not has(instruction.op, Trait.INDEXED):  # whose indices could miss any element
                written[cells] = True
        else:
            readers[access.core, instruction.pipe][cells] = index
            if not written[cells].all():
                message = f"reads {tensor.describe(footprint)} before all of that is written"
                defects.add(READ_OF_UNWRITTEN, message, tensor.location(index))
    if not written.all():
        _report_gap(tensor, store, grid, written, defects)
    return conflicts


def accesses_in(cells: Array) -> list[int]:
    return [] if cells.max() == NOBODY else [index for index in np.unique(cells).tolist() if index != NOBODY]


def _report_gap(tensor: AccessedTensor, store: Op, grid: Grid, written: Array, defects: Defects) -> None:
    missing = np.asarray(~written, np.int64)
    for cuts in reversed(grid.cuts):
        missing = missing @ np.diff(cuts)
    gap = grid.footprint([int(index) for index in np.unravel_index(written.argmin(), grid.shape)])
    message = (
        f"leaves {int(missing):,} of the {math.prod(tensor.shape):,} elements of its output unwritten, "
        f"starting with {tensor.describe(gap)}"
    )
    idle = Location(store, named_pipe(store) or "", 0, store.result.type.tier or DDR)
    defects.add(NOT_FULLY_WRITTEN, message, tensor.location(len(tensor.accesses) - 1) if tensor.accesses else idle)


def report_core_race(first: Location, wrote: bool, second: Location, writes: bool, what: str, defects: Defects) -> None:
    """Report two cores' accesses to `what`, with no barrier between them."""
    message = (
        f"{verb(writes)} {what} on core {second.core}, which {{other}} {verb(wrote)} on core {first.core} with no "
        f"barrier between them: a {RACES[wrote, writes]} race"
    )
    defects.add(CORE_RACE, message, second, first)


def conflicts_across_calls(written: AccessedTensor, other: AccessedTensor, distance: int) -> Iterator[tuple[int, int]]:
    """Pair each write to one tensor with other cores' accesses to its bytes through another call's tensor.

    That starts `distance` bytes later and may have any shape and type, so the two are compared element by element.
    """
    grain = math.gcd(written.bits, other.bits, 8 * distance)
    source, target = (np.full((*each.shape, each.bits // grain), NOBODY, np.int32) for each in (written, other))
    for index, (access, footprint) in enumerate(written.accesses):
        if access.writes:
            source[selection(footprint)] = index
    shift = 8 * distance // grain
    start, stop = max(0, shift), min(source.size, shift + target.size)
    target.reshape(-1)[start - shift : stop - shift] = source.reshape(-1)[start:stop]
    for index, (access, footprint) in enumerate(other.accesses):
        for write in accesses_in(target[selection(footprint)]):
            if written.accesses[write][0].core != access.core:
                yield write, index
