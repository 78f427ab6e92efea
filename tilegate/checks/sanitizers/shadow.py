"""Shadows one core's tiers with the instruction that last wrote each byte.

A read must find the very write that made its operand. What another tile, an earlier trip or an earlier kernel left at
that address does not count, though the values may happen to be right.
"""

from tilegate.checks.registry import reported
from tilegate.checks.sanitizers.defects import Defects, common_bytes, location_at
from tilegate.checks.sanitizers.intervals import interval_partition
from tilegate.simulator.stream.decoding import Span
from tilegate.simulator.stream.unrolling import Stream
from tilegate.targets import Target

NEVER = -1

READ_OF_UNWRITTEN = reported(
    "read-of-unwritten",
    "TENSOR_UNWRITTEN",
    """An instruction reads bytes that its operand was never written to. What another tile, an earlier trip or an
    earlier kernel left there does not count. Restore the missing copy, or give a value that a loop or a branch passes
    on the same address on both sides.""",
)
OVERWRITTEN_WHILE_LIVE = reported(
    "overwritten-while-live",
    "TENSOR_OVERLAP",
    """A tile, or a tensor in DDR, is overwritten before its last reader has read it. Give the two values addresses that
    do not overlap. A call's results may not lie on its operands.""",
)
MISALIGNED_ADDRESS = reported(
    "misaligned-address",
    "TENSOR_MISALIGNED",
    """At this run's sizes, a tile or a tensor does not start on its tier's alignment. Round each term of its address
    up to that alignment.""",
)


def check_contents(stream: Stream, defects: Defects) -> None:
    """Report each read that does not find the write that made its operand."""
    intervals, count = interval_partition(stream)
    writer = [NEVER] * count
    made: dict[str, int] = {}  # the position of the instruction whose result each name now stands for
    for position, instruction in enumerate(stream.instructions):
        if instruction.kind == "carry":
            made.update([(name, made.get(source, NEVER)) for name, source in instruction.carries])
        for span in instruction.reads:
            maker, covered = made.get(span.tile, NEVER), intervals[span]
            writers = writer[covered.start : covered.stop]
            if maker == NEVER or writers.count(maker) != len(writers):
                _explain(stream, position, span, maker, writers, defects)
        if instruction.write:
            made[instruction.write.tile] = position
            if instruction.kind == "work":
                for interval in intervals[instruction.write]:
                    writer[interval] = position


def _explain(stream: Stream, position: int, span: Span, maker: int, writers: list[int], defects: Defects) -> None:
    source, reader = stream.instructions[maker] if maker != NEVER else None, location_at(stream, position, span)
    if source and source.kind == "buffer" and min(writers) > maker:
        return  # a buffer holds whatever has been written into it since it began
    if source and source.kind == "work" and source.write and _within(span, source.write):
        culprit = max(writers)
        location = location_at(stream, culprit, stream.instructions[culprit].write)
        message = f"overwrites {common_bytes(location, reader)}, where %{span.tile} is live until {{other}} reads it"
        defects.add(OVERWRITTEN_WHILE_LIVE, message, location, reader)
    else:
        message = f"reads %{span.tile} from {common_bytes(reader)}, which it was not all written to"
        defects.add(READ_OF_UNWRITTEN, message, reader)


def _within(inner: Span, outer: Span) -> bool:
    return inner.tier == outer.tier and outer.start <= inner.start and inner.end <= outer.end


def check_alignment(stream: Stream, target: Target, defects: Defects) -> None:
    """Report each tile that is written off its tier's alignment."""
    for instruction in stream.counts:
        span = instruction.write
        if span and instruction.kind == "work" and span.start % (alignment := target.tiers[span.tier].alignment):
            message = f"puts %{span.tile} at byte {span.start:,} of {span.tier}, which is no multiple of {alignment}"
            defects.add(MISALIGNED_ADDRESS, message, location_at(stream, stream.instructions.index(instruction), span))
