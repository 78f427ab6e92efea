"""Each of the sanitizers' rules, tripped by a short program and narrowly missed by another."""

import numpy as np
import pytest

from tests.support.machine import Ran, call, kernel, load, loop, negate, program, store
from tilegate.ir.rewrite import map_kernels, map_ops, with_body

LOAD, NEGATE, STORE = load("a", 0) + "  # from 0", negate("b", 256, "a"), store("b")
SOUND = (LOAD, "sync MTE2 V 0", NEGATE, "sync V MTE3 0", STORE)
X = np.ones(64, np.float32)


def ran(*lines, total=64, cores=1, stage="synchronized"):
    return Ran(program(kernel(*lines, total=total, cores=cores), total=total, stage=stage))


def copier(name="k", offset="64*i", trips=2, cores=2):
    """Core c reads the tile at `offset`, and writes tile c."""
    body = load("a", 0, offset), "fence()", store("a", "64*i", 128), "fence()"
    return kernel(loop(trips, *body, spread=True), name=name, total=128, cores=cores)


def test_a_sound_kernel_has_no_findings():
    assert ran(*SOUND).findings == []


# Pipes.


def test_a_race_names_both_instructions_their_bytes_and_the_users_node():
    (finding,) = ran(LOAD, NEGATE, "sync V MTE3 0", STORE).findings
    assert (finding.rule, finding.op) == ("pipe-race", "neg#1") and "read-after-write" in finding.message
    assert [(a.op, a.pipe, a.core, a.tier, a.bytes, a.origin) for a in finding.accesses] == [
        ("neg#1", "V", 0, "UB", (0, 256), []),
        ("copy_in#0", "MTE2", 0, "UB", (0, 256), ["node_a"]),
    ]


def test_hazards_wait_until_the_module_is_synchronized():
    assert ran(LOAD, NEGATE, STORE, stage="allocated").rules == []
    assert len(ran(LOAD, NEGATE, STORE).findings) == 2


def test_a_fence_orders_all_pipes():
    assert ran(LOAD, "fence()", NEGATE, "fence()", STORE).rules == []


def test_a_flag_set_too_early_does_not_order():
    assert "pipe-race" in ran("set MTE2 V 0", LOAD, "wait MTE2 V 0", *SOUND[2:]).rules


def test_a_wait_may_stand_before_its_set():
    assert ran("wait MTE2 V 0", LOAD, "set MTE2 V 0", *SOUND[2:]).rules == []


@pytest.mark.parametrize(("address", "rules"), [(224, ["pipe-race"]), (256, [])])
def test_two_writes_race_only_if_they_share_a_byte(address, rules):
    found = ran(load("a", 512), "fence()", store("a"), negate("b", 0, "a"), load("c", address, size=8))
    assert found.rules == rules and all("write-after-write" in finding.message for finding in found.findings)


def pipelined(trips, slots, primed):
    slot = f"(t % {primed})"
    body = [f"wait MTE3 MTE2 {slot}", load("a", f"256*(t % {slots})", "64*i"), f"sync MTE2 MTE3 {slot}"]
    body += [store("a", "64*i", 64 * trips), f"set MTE3 MTE2 {slot}"]
    prime, drain = ([f"{kind} MTE3 MTE2 {k}" for k in range(primed)] for kind in ("set", "wait"))
    return ran(*prime, loop(trips, *body), *drain, total=64 * trips)


def test_a_load_that_runs_ahead_of_an_earlier_trips_store_is_one_finding():
    (finding,) = pipelined(trips=9, slots=1, primed=2).findings
    assert finding.rule == "pipe-race" and "write-after-read" in finding.message


@pytest.mark.parametrize("trips", [1, 2, 3, 8])
def test_double_buffering_is_sound_and_its_flags_are_not_called_spare(trips):
    assert pipelined(trips, slots=2, primed=2).findings == []


@pytest.mark.parametrize(("between", "rules"), [("", ["pipe-race"]), ("sync MTE3 FIX 0", [])])
def test_two_pipes_that_store_to_one_box_race(between, rules):
    assert ran(LOAD, "fence()", store("a"), between, store("a", pipe="FIX")).rules == rules


# Flags.


def test_a_wait_with_no_set_is_the_only_deadlock_reported():
    (finding,) = ran(LOAD, "wait MTE2 V 0", *SOUND[2:]).findings
    assert (finding.rule, finding.op) == ("deadlock", "wait#1")


def test_two_pipes_that_wait_for_each_other_deadlock():
    (finding,) = ran("wait V M 0", "wait M V 0", "set V M 0", "set M V 0", *SOUND).findings
    assert (finding.rule, [access.op for access in finding.accesses]) == ("deadlock", ["wait#0", "set#2"])


def test_a_wait_cannot_get_its_set_from_beyond_a_fence():
    assert ran("wait V M 0", "fence()", "set V M 0", *SOUND).rules == ["deadlock"]


@pytest.mark.parametrize(("trips", "rules"), [(0, ["deadlock"]), (1, [])])
def test_a_set_in_a_loop_that_is_skipped(trips, rules):
    assert ran(LOAD, loop(trips, "set MTE2 V 0"), "wait MTE2 V 0", *SOUND[2:]).rules == rules


@pytest.mark.parametrize(("back", "rules"), [("", ["flag-set-twice"]), ("sync V MTE2 0", [])])
def test_an_id_may_be_set_again_only_after_its_wait(back, rules):
    again = load("c", 512), "sync MTE2 V 0", negate("d", 768, "c")
    assert ran(*SOUND, back, *again).rules == rules


def test_one_op_standing_twice_runs_twice():
    module = program(kernel(*SOUND))
    doubled = map_kernels(module, lambda k: with_body(k, map_ops(k.body, lambda op: [op] * (1 + (op.kind == "set")))))
    assert Ran(doubled).rules == ["flag-never-consumed", "flag-set-twice"]


def test_a_flag_left_set():
    assert ran(*SOUND, "set V M 0").rules == ["flag-never-consumed"]


@pytest.mark.parametrize(("id_", "rules"), [(7, []), (8, ["flag-id-past-limit"]), (-1, ["flag-id-past-limit"])])
def test_flag_ids_end_where_the_targets_do(id_, rules):
    assert ran(LOAD, f"sync MTE2 V {id_}", *SOUND[2:]).rules == rules


def test_a_flag_that_others_imply_is_a_note():
    (finding,) = ran(*SOUND[:4], "sync MTE2 MTE3 0", STORE).findings
    assert (finding.rule, finding.severity, finding.op) == ("flag-orders-nothing", "note", "wait#7")


def test_a_flag_id_with_no_value_is_reported_not_raised():
    assert ran(LOAD, "sync MTE2 V nowhere", *SOUND[2:]).rules == ["kernel-cannot-be-unrolled"]


# Memory on chip.

BUFFER = '%a: float32[64] in UB at(0) = buffer() [dtype="float32", shape=(64,)]'


def test_what_an_earlier_tile_left_is_not_written():
    assert ran(load("old", 0), BUFFER, NEGATE, STORE, stage="allocated").rules == ["read-of-unwritten"]


@pytest.mark.parametrize(("size", "rules"), [(63, ["read-of-unwritten"]), (64, [])])
def test_a_buffer_must_be_filled_whole(size, rules):
    assert ran(BUFFER, load("part", 0, size=size), NEGATE, STORE, stage="allocated").rules == rules


@pytest.mark.parametrize(("address", "rules"), [(224, ["overwritten-while-live"]), (512, [])])
def test_a_tile_overwritten_before_its_reader(address, rules):
    found = ran(LOAD, load("c", address, size=8), NEGATE, STORE, stage="allocated")
    assert found.rules == rules
    assert [[a.op for a in f.accesses] for f in found.findings] == [["copy_in#1", "neg#2"]] * len(rules)


def test_a_tile_from_before_a_loop_is_live_through_all_its_trips():
    def trips(count):
        return ran(LOAD, loop(count, NEGATE, load("c", 0), STORE), stage="allocated").rules

    assert (trips(1), trips(2)) == ([], ["overwritten-while-live"])


@pytest.mark.parametrize(("address", "rules"), [(0, []), (256, ["read-of-unwritten"])])
def test_a_loop_moves_nothing(address, rules):
    tile = "float32[64] in UB at(0)"
    carrying = (
        f'%r: {tile} = for(%a) [vars=("i",), trips=(3,)] (%p: {tile}) {{',
        negate("n", address, "p"),
        "yield %n",
        "}",
    )
    assert ran(LOAD, *carrying, store("r"), stage="allocated").rules == rules


@pytest.mark.parametrize(("offset", "rules"), [(0, []), (8, ["overwritten-while-live"])])
def test_a_view_reads_only_its_part(offset, rules):
    view = f"%v: float32[32] in UB = view(%a) [offset=({offset},), axes=(0,), steps=(1,), shape=(32,)]"
    lines = LOAD, load("c", 128, size=32), view, negate("b", 256, "v", 32), store("b", total=32)
    assert ran(*lines, total=32, stage="allocated").rules == rules


@pytest.mark.parametrize(("trips", "rules"), [(1, []), (2, ["misaligned-address"])])
def test_alignment_is_judged_on_every_trip(trips, rules):
    assert ran(loop(trips, load("a", "264*t"), store("a")), stage="allocated").rules == rules


# Outputs, and cores within a kernel.


def test_a_lost_tile_is_counted_and_located():
    (finding,) = ran(loop(2, LOAD, store("a", "128*i", 192)), total=192, stage="allocated").findings
    assert finding.rule == "output-not-fully-written"
    assert "64 of the 192 elements" in finding.message and "%y[64:128]" in finding.message


def test_a_loop_with_no_trips_leaves_the_whole_output():
    assert ran(loop(0, LOAD, store("a")), stage="allocated").rules == ["output-not-fully-written"]


@pytest.mark.parametrize(("offset", "rules"), [(0, []), (1, ["read-of-unwritten"])])
def test_a_kernel_reads_back_only_what_it_has_stored(offset, rules):
    lines = LOAD, store("a", 0, 128), load("c", 256, offset, source="y"), store("c", 64, 128)
    assert ran(*lines, total=128, stage="allocated").rules == rules


def test_cores_may_interleave_their_elements():
    assert ran(loop(2, LOAD, "fence()", store("a", "i", 128, step=2), spread=True), total=128, cores=2).rules == []


def test_cores_may_not_share_one_element():
    (finding,) = ran(loop(2, LOAD, "fence()", store("a", "63*i", 127), spread=True), total=127, cores=2).findings
    assert finding.rule == "core-race"
    assert [(access.core, access.bytes) for access in finding.accesses] == [(1, (252, 508)), (0, (0, 256))]


def test_every_core_runs_what_is_not_spread():
    assert ran(*SOUND, cores=2).rules == ["core-race"]


# Between calls.


def chained(second, *between, at=512):
    lines = call("a", 0, "x", total=128), *between, call("b", at, "a", "second", 128)
    return Ran(program(copier() + second, *lines, total=128, result="b"))


def test_a_core_may_read_its_own_tile_with_no_barrier():
    assert chained(copier("second")).rules == []


def test_reading_another_cores_tile_needs_a_barrier():
    swapping = copier("second", "64 - 64*i")
    (finding,) = chained(swapping).findings
    assert finding.rule == "core-race" and "read-after-write" in finding.message
    assert [(a.function, a.core) for a in finding.accesses] == [("second", 0), ("k", 1)]
    assert chained(swapping, "barrier()").rules == []


@pytest.mark.parametrize(("between", "rules"), [("", ["core-race"]), ("barrier()", [])])
def test_reusing_bytes_that_another_core_still_reads(between, rules):
    a, b, c = call("a", 0, "x", total=128), call("b", 512, "a", "swap", 128), call("c", 0, "x", total=128)
    found = Ran(program(copier() + copier("swap", "64 - 64*i"), a, "barrier()", b, between, c, total=128, result="b"))
    assert found.rules == rules and all("write-after-read" in finding.message for finding in found.findings)


@pytest.mark.parametrize(("at", "rules"), [(0, ["overwritten-while-live"]), (512, []), (544, ["misaligned-address"])])
def test_where_a_calls_result_may_lie(at, rules):
    assert chained(copier("second"), "barrier()", at=at).rules == rules


@pytest.mark.parametrize(("result", "rules"), [("a", ["overwritten-while-live"]), ("b", [])])
def test_an_output_is_live_to_the_end(result, rules):
    assert Ran(program(kernel(*SOUND), call("a", 0, "x"), call("b", 0, "x"), result=result)).rules == rules


@pytest.mark.parametrize(("between", "rules"), [("", ["result-read-before-barrier"]), ("barrier()", [])])
def test_the_host_reads_only_after_a_barrier(between, rules):
    host = '%h: float32[64] = host(%a) [reason=""]'
    assert Ran(program(kernel(*SOUND), call("a", 0, "x"), between, host, result="h")).rules == rules


@pytest.mark.parametrize(("condition", "rules"), [(True, []), (False, ["read-of-unwritten"])])
def test_only_the_branch_that_ran_is_judged(condition, rules):
    lines = (
        "%r: float32[64] in DDR at(0) = if(%c) {",
        call("a", 0, "x"),
        "yield %a",
        "} {",
        call("b", 512, "x"),
        "yield %b",
        "}",
    )
    module = program(kernel(*SOUND), *lines, result="r", params=", %c: bool[]")
    assert Ran(module, {"x": X, "c": np.array(condition)}).rules == rules


@pytest.mark.parametrize(("trips", "rules"), [(1, []), (2, ["overwritten-while-live"])])
def test_a_tensor_from_before_a_loop_is_live_through_all_its_trips(trips, rules):
    body = call("b", 512, "a"), call("c", 0, "b")
    lines = call("a", 0, "x"), f'loop() [var="n", trips={trips}] {{', *body, "}", call("d", 1024, "x")
    assert Ran(program(kernel(*SOUND), *lines, result="d"), {"x": X}).rules == rules
