"""Cuts a core's tiers wherever one of its spans starts or ends, so that state is kept by interval and not by byte."""

from tilegate.simulator.stream.decoding import Span
from tilegate.simulator.stream.unrolling import Stream


def interval_partition(stream: Stream) -> tuple[dict[Span, range], int]:
    """Number the intervals, and give those that each span covers and how many there are in all."""
    spans = {span for instruction in stream.counts for span in (*instruction.reads, instruction.write) if span}
    cuts = sorted({(span.tier, edge) for span in spans for edge in (span.start, span.end)})
    number = {cut: index for index, cut in enumerate(cuts)}
    return {span: range(number[span.tier, span.start], number[span.tier, span.end]) for span in spans}, len(cuts)
