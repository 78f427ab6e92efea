"""The cycle model, the accounts and the timeline, against figures worked by hand from the `default` target."""

import json
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

import tilegate
from tests.support.machine import Ran, call, kernel, load, loop, negate, program, store
from tests.support.processes import ROOT
from tilegate.simulator.timing.chrome_trace import chrome_trace
from tilegate.targets import builtin

N = 3200  # float32: 12,800 bytes, so 100 cycles to or from DDR, and 50 on the vector unit
COPY, NEGATE = 200 + 100, 10 + 50
CHAIN = load("a", 0, size=N), "sync MTE2 V 0", negate("b", 4 * N, "a", N), "sync V MTE3 0", store("b", total=N)


def ran(*lines, total=N, cores=1, target="default"):
    return Ran(program(kernel(*lines, total=total, cores=cores), total=total), target=target)


def spread(trips, size=N):
    return loop(
        trips, load("a", 0, f"{size}*i", size), "fence()", store("a", f"{size}*i", trips * size), "fence()", spread=True
    )


def test_a_chain_takes_the_sum_of_its_parts():
    run = ran(*CHAIN).account
    assert run.cycles == COPY + NEGATE + COPY
    assert run.busy_cycles == {"MTE2": COPY, "V": NEGATE, "MTE3": COPY}
    assert run.stall_cycles == {"MTE2": 0, "V": COPY, "MTE3": COPY + NEGATE}
    assert (run.instructions, run.flags, run.barriers) == (7, 2, 0)
    assert run.moved_bytes == {"DDR->UB": 4 * N, "UB->DDR": 4 * N}
    assert run.peak_bytes == {"DDR": 8 * N, "UB": 8 * N, "L1": 0, "L0A": 0, "L0B": 0, "L0C": 0}
    assert [(k.name, k.calls, k.bound, k.origin) for k in run.kernels] == [("k", 1, "latency", ["node_a"])]


def test_a_slow_op_runs_at_a_quarter_of_the_rate():
    assert ran(*(line.replace("neg(", "exp(") for line in CHAIN)).account.busy_cycles["V"] == 10 + 4 * 50


@pytest.mark.parametrize(("slots", "cycles"), [(1, 8 * COPY), (2, 5 * COPY)])
def test_a_second_slot_overlaps_loads_with_stores(slots, cycles):
    slot = f"(t % {slots})"
    body = [f"wait MTE3 MTE2 {slot}", load("a", f"{4 * N}*{slot}", f"{N}*i", N), f"sync MTE2 MTE3 {slot}"]
    body += [store("a", f"{N}*i", 4 * N), f"set MTE3 MTE2 {slot}"]
    prime, drain = ([f"{kind} MTE3 MTE2 {k}" for k in range(slots)] for kind in ("set", "wait"))
    assert ran(*prime, loop(4, *body), *drain, total=4 * N).account.cycles == cycles


@pytest.mark.parametrize(
    ("bandwidth", "transfer", "bound"), [(4096, 300, "MTE2"), (1024, 300, "DDR"), (256, 1200, "DDR")]
)
def test_cores_share_ddr(bandwidth, transfer, bound):
    target = builtin("default").model_copy(update={"ddr_bytes_per_cycle": bandwidth})
    run = ran(spread(8, 3 * N), total=24 * N, cores=8, target=target).account
    assert run.cycles == 2 * (200 + transfer)
    assert run.kernels[0].bound == bound


def test_a_transfer_speeds_up_when_another_ends():
    # Both start at 200, at half speed. The short one ends at 400, when the long one has 200 of its 300 cycles left.
    target = builtin("default").model_copy(update={"ddr_bytes_per_cycle": 128})
    tile = f'%b: float32[{N}] in UB at({12 * N}) = buffer() [dtype="float32", shape=({N},)]'
    run = ran(tile, load("a", 0, size=3 * N), store("b", total=3 * N), total=3 * N, target=target).account
    assert (run.busy_cycles, run.cycles) == ({"MTE2": 600, "MTE3": 400}, 600)


def test_the_cube_rounds_each_axis_up_to_its_block():
    lines = [
        '%l: float16[17, 40] in L0A at(0) = buffer() [dtype="float16", shape=(17, 40)]',
        '%r: float16[40, 64] in L0B at(0) = buffer() [dtype="float16", shape=(40, 64)]',
        '%z: float32[17, 64] in L0C at(0) = fill() [dtype="float32", shape=(17, 64), value=0.0, pipe="M"]',
        '%p: float32[17, 64] in L0C at(0) = matmul(%l, %r, %z) [batch=0, contract=1, pipe="M"]',
    ]
    run = ran(*lines, *CHAIN).account
    assert run.macs == 17 * 40 * 64
    assert run.busy_cycles["M"] == (10 + 32 * 16 * 64 // 8192) + (10 + 32 * 48 * 64 // 4096)


@pytest.mark.parametrize(("between", "cycles"), [("", 6 * COPY), ("barrier()", 8 * COPY)])
def test_a_core_waits_for_others_only_at_a_barrier(between, cycles):
    def uneven(name, trips):
        body = loop(trips, load("a", 0, size=N), "fence()", store("a", total=N), "fence()").replace('"i"', '"j"')
        return kernel(loop(2, body.replace('"t"', '"u"'), spread=True), name=name, total=N, cores=2)

    kernels = uneven("k", "1 + i") + uneven("other", "2 - i")
    lines = call("a", 0, "x", total=N), between, call("b", 4 * N, "x", "other", N)
    run = Ran(program(kernels, *lines, total=N)).account
    assert run.cycles == sum(each.cycles for each in run.kernels) == cycles


def test_a_deadlock_is_timed_as_far_as_it_gets():
    assert ran(CHAIN[0], "wait MTE2 V 0", *CHAIN[2:]).account.cycles == COPY


def test_live_bytes_leave_out_what_is_dead():
    calls = [call(new, 512 * k, old) for k, (old, new) in enumerate(["xa", "ab", "bc", "cd"])]
    copy = kernel(load("a", 0), "fence()", store("a"))
    run = Ran(program(copy, *calls, result="d"), {"x": np.ones(64, np.float32)}).account
    assert (run.arena_bytes, run.live_bytes) == (3 * 512 + 256, 2 * 256)


def test_the_timeline_has_a_lane_for_each_core_and_pipe():
    run = ran(*CHAIN, cores=2)
    events = json.loads(json.dumps(chrome_trace(run.module, run.launches, run.context)))["traceEvents"]
    processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    lanes = {
        (e["pid"], e["tid"]): (processes[e["pid"]], e["args"]["name"]) for e in events if e["name"] == "thread_name"
    }
    slices = [
        (*lanes[e["pid"], e["tid"]], e["name"], e["args"]["first_cycle"], e["args"]["cycles"])
        for e in events
        if e["ph"] == "X"
    ]
    each = [
        ("MTE2", "DDR->UB", 0, COPY),
        ("V", "wait for MTE2", 0, COPY),
        ("V", "neg", COPY, NEGATE),
        ("MTE3", "wait for V", 0, COPY + NEGATE),
        ("MTE3", "UB->DDR", COPY + NEGATE, COPY),
    ]
    assert all(abs(e["ts"] * 1500 - e["args"]["first_cycle"]) < 1 for e in events if e["ph"] == "X")
    whole = ("program", "kernels", "k", 0, run.account.cycles)
    assert sorted(slices) == sorted([whole, *((f"core {core}", *rest) for core in (0, 1) for rest in each)])


@pytest.mark.parametrize("to_integer", [round, int])
def test_no_slices_of_a_lane_overlap_in_whole_nanoseconds(convnets_timeline, to_integer):
    lanes = defaultdict(list)
    for event in convnets_timeline:
        start = to_integer(event["ts"] * 1000)
        lanes[event["pid"], event["tid"]].append((start, start + to_integer(event["dur"] * 1000)))
    gaps = [start - end for lane in lanes.values() for (_, end), (start, _) in pairwise(sorted(lane))]
    assert min(gaps) == 0


@pytest.fixture(scope="module")
def convnets_timeline():
    events = tilegate.check(ROOT / "examples/convnet.onnx", probes=0).timeline()["traceEvents"]
    return [event for event in json.loads(json.dumps(events)) if event["ph"] == "X"]
