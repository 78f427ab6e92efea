"""Judges how a run uses the arena: alignment, overwritten tensors, and reads that lack a barrier."""

from tilegate.checks.registry import reported
from tilegate.checks.sanitizers.defects import HOST, Defects, Location, common_bytes
from tilegate.checks.sanitizers.shadow import MISALIGNED_ADDRESS, OVERWRITTEN_WHILE_LIVE, READ_OF_UNWRITTEN
from tilegate.ir import Module
from tilegate.ir.sizes import names_in
from tilegate.ops.attributes import graph_loops_in
from tilegate.ops.units import memory_of
from tilegate.simulator.stream.arena import Arena, Read, Write
from tilegate.targets import Target

RESULT_READ_BEFORE_BARRIER = reported(
    "result-read-before-barrier",
    "SYNC_MISSING_BARRIER",
    """A branch, a loop or a host op reads a kernel's result while cores may still be writing it. Put a barrier between
    the call and the reader.""",
)


def check_arena(arena: Arena, module: Module, target: Target, defects: Defects) -> None:
    """Report each tensor that is misaligned, read where it was not written, or overwritten while it is live."""
    loop_vars = {loop.var for loop in graph_loops_in(module.main)}
    for access in arena.history:
        if isinstance(access, Read):
            _check_read(access, defects)
            continue
        alignment = target.tiers[memory_of(arena.types[access.name], target)].alignment
        # The rows of a stack are dense, so only the stack itself can be aligned.
        if access.start % alignment and not names_in(arena.types[access.name].address) & loop_vars:
            message = (
                f"puts %{access.name} at byte {access.start:,} of {access.tier}, which is no multiple of {alignment}"
            )
            defects.add(MISALIGNED_ADDRESS, message, _writer(access))


def check_barriers(arena: Arena, defects: Defects) -> None:
    """Report each read outside a kernel of a result that cores may still be writing."""
    for read in arena.history:
        if isinstance(read, Read) and read.event.kind == "host":
            for part, _ in read.parts:
                if part.time > read.last_barrier:
                    message = f"reads %{read.name} with no barrier since {{other}}, which may still be writing it"
                    defects.add(RESULT_READ_BEFORE_BARRIER, message, _reader(read), _writer(part))


def _check_read(read: Read, defects: Defects) -> None:
    reader = _reader(read)
    if read.extent and not _fill_exactly([part for part, _ in read.parts], *read.extent):
        message = f"needs %{read.name} in {common_bytes(reader)}, which it was not all written to"
        defects.add(READ_OF_UNWRITTEN, message, reader)
    for part, culprit in read.parts:
        if culprit:
            until = "the program returns it" if read.event.kind == "return" else "{other} reads it"
            shared = common_bytes(_writer(culprit), _writer(part))
            message = f"overwrites {shared}, where %{read.name} is live until {until}"
            defects.add(
                OVERWRITTEN_WHILE_LIVE, message, _writer(culprit), reader._replace(bytes=(part.start, part.end))
            )


def _fill_exactly(parts: list[Write], start: int, end: int) -> bool:
    """Tell whether the parts, in their order, fill exactly this range."""
    return [start, *(part.end for part in parts)] == [*(part.start for part in parts), end]


def _writer(write: Write) -> Location:
    return Location(write.call, HOST, 0, write.tier, (write.start, write.end))


def _reader(read: Read) -> Location:
    return Location(read.event.op, HOST, 0, read.tier, read.extent)
