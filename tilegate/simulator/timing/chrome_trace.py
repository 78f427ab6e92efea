"""A run as a Chrome trace, for Perfetto: a process for each core, and in it a thread for each pipe."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tilegate.ir import Module
from tilegate.ir.rewrite import fill_slots
from tilegate.pipeline import Context
from tilegate.simulator.stream.phases import Call, phases
from tilegate.simulator.stream.unrolling import Launch
from tilegate.simulator.timing.cycles import Slice, time_phase

Event = dict[str, Any]
PROGRAM = 0  # the process whose one lane shows the calls; core k is process k + 1


def chrome_trace(module: Module, launches: Sequence[Launch], context: Context) -> dict[str, Any]:
    """Write one run in Chrome's format.

    Times are in microseconds at the target's clock, as the format requires, and are whole nanoseconds, which is all
    that Perfetto keeps. Each event has its exact cycles too.
    """
    target = context.target
    events: list[Event] = []
    lanes: dict[tuple[int, str], int] = {}
    threads = {pipe: number for number, pipe in enumerate(target.pipes)}

    def timed(start: float, end: float, facts: Event) -> Event:
        # Both ends are rounded, and not the length: slices that meet would overlap, and Perfetto drops those.
        first, last = (round(cycle * 1000 / target.clock_mhz) for cycle in (start, end))
        when = {"ph": "X", "ts": _microseconds(first), "dur": _microseconds(last - first)}
        return facts | when | {"args": facts["args"] | {"first_cycle": round(start), "cycles": round(end - start)}}

    now = 0
    for calls in phases(module, launches, context):
        began = now
        for call, time in zip(calls, time_phase([call.unrolled for call in calls], context, record=True), strict=True):
            start, now = now, max(now, began + time.last_cycle)
            events.append(timed(start, now, _call(call)))
            for piece in time.slices:
                event = timed(began + piece.start, began + piece.end, _instruction(call, piece))
                for core in piece.cores:
                    lanes[core, piece.pipe] = thread = threads.setdefault(piece.pipe, len(threads))
                    events.append(event | {"pid": core + 1, "tid": thread})
    facts = {"target": target.name, "clock_mhz": target.clock_mhz, "cycles": now}
    return {"traceEvents": [*_names(lanes), *events], "displayTimeUnit": "ns", "otherData": facts}


def _microseconds(nanoseconds: int) -> float:
    """Give a float from which a reader gets these nanoseconds back, whether it rounds or truncates."""
    near = nanoseconds / 1000
    return near if int(near * 1000) == nanoseconds else math.nextafter(near, math.inf)


def _call(call: Call) -> Event:
    args = {"origin": list(call.op.origin)}
    return {"name": call.unrolled.kernel.name, "cat": "kernel", "pid": PROGRAM, "tid": 0, "args": args}


def _instruction(call: Call, piece: Slice) -> Event:
    instruction, kernel = piece.instruction, call.unrolled.kernel
    op, cost = instruction.op, instruction.cost
    args: Event = {"kernel": kernel.name, "op": kernel.label(op), "origin": list(fill_slots(op.origin, call.op.origin))}
    if instruction.kind == "wait":
        return {"name": f"wait for {instruction.flag.source}", "cat": "stall", "args": args}
    if cost.path:
        return {"name": cost.path, "cat": "copy", "args": args | {"bytes": cost.moved}}
    return {"name": op.kind, "cat": "compute", "args": args}


def _names(lanes: dict[tuple[int, str], int]) -> Iterator[Event]:
    def name(what: str, process: int, thread: int, text: str) -> Event:
        return {"ph": "M", "name": f"{what}_name", "pid": process, "tid": thread, "args": {"name": text}}

    yield name("process", PROGRAM, 0, "program")
    yield name("thread", PROGRAM, 0, "kernels")
    yield from (name("process", core + 1, 0, f"core {core}") for core in sorted({core for core, _ in lanes}))
    yield from (name("thread", core + 1, thread, pipe) for (core, pipe), thread in sorted(lanes.items()))
