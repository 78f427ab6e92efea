"""The lower bound on `default`: 8 cores of 4,096 float16 MACs a cycle, and 1,024 bytes a cycle of DDR."""

import numpy as np
import pytest

from tests.support.machine import Ran, compiled
from tilegate.ir import parse_text
from tilegate.simulator.timing.lower_bound import graph_bound
from tilegate.targets import builtin

SQUARE = "float16[1024, 1024]"
PRODUCT = "float32[1024, 1024] = matmul(%x, %x) [batch=0, contract=1]"
ONE_PRODUCT = 1024**3 // (8 * 4096)
MIB = 1024  # cycles


def bounds(params, *lines):
    body = "\n".join(lines)
    graph = parse_text(f"func @main({params}) {{\n{body}\nreturn %y\n}}")
    return graph_bound(graph, {"n": 3}, builtin("default"))


def bound(params, *lines):
    return bounds(params, *lines).multiplies_and_data


def test_the_second_bound_counts_vector_work_too():
    slow = [f"%a: {SQUARE} = exp(%x)", f"%b: {SQUARE} = erf(%a)", f"%y: {SQUARE} = tanh(%b)"]
    target = builtin("default")
    each = 2 * 1024 * 1024 * target.vector.slow_factor // (target.vector.bytes_per_cycle * target.cores)
    assert bounds(f"%x: {SQUARE}", *slow) == (4 * MIB, 3 * each)


def test_a_large_matmul_is_bound_by_the_cube():
    assert bound(f"%x: {SQUARE}", f"%y: {PRODUCT}") == ONE_PRODUCT


def test_data_moves_once_and_dead_ops_are_free():
    lines = f"%dead: {PRODUCT}", f"%a: {SQUARE} = neg(%x)", f"%y: {SQUARE} = add(%a, %x)"
    assert bound(f"%x: {SQUARE}, %unread: {SQUARE}", *lines) == 4 * MIB


def test_a_table_counts_for_the_rows_read():
    rows = "%y: float16[128, 1024] = gather(%x, %i) [axis=0]"
    assert bound(f"%x: {SQUARE}, %i: int64[128, 1]", rows) == 2 * MIB // 4 + 1


def test_a_strided_window_reads_only_what_it_covers():
    window = "%y: float16[1024, 256, 1] = window(%x) [sizes=(1,), strides=(4,), dilations=(1,)]"
    assert bound(f"%x: {SQUARE}", window) == MIB


def test_a_renamed_input_never_moves():
    assert bound(f"%x: {SQUARE}", "%y: float16[1048576] = reshape(%x) [shape=(1048576,)]") == 0


def test_a_loop_counts_its_trips():
    body = f"%p: {PRODUCT}", f'%h: {SQUARE} = cast(%p) [dtype="float16"]', "yield %h"
    header = f'%y: {SQUARE} = loop(%start) [var="i", trips=n] (%x: {SQUARE}) {{'
    assert bound(f"%start: {SQUARE}", header, *body, "}") == 3 * ONE_PRODUCT


def test_a_branch_counts_as_its_cheaper_side():
    sides = f"%p: {PRODUCT}", "yield %p", "} {", '%q: float32[1024, 1024] = cast(%x) [dtype="float32"]', "yield %q"
    assert bound(f"%x: {SQUARE}, %c: bool[]", "%y: float32[1024, 1024] = if(%c) {", *sides, "}") == 6 * MIB


@pytest.mark.parametrize(("depth", "expected"), [(1024, 128 * 128 * 1024 // (8 * 1024)), (16, (2 * 8 + 64) * 1)])
def test_a_program_without_its_graph_gets_the_same_bound(depth, expected):
    text = f"func @main(%a: float32[128, {depth}], %b: float32[{depth}, 128]) {{\n"
    text += "%y: float32[128, 128] = matmul(%a, %b) [batch=0, contract=1]\nreturn %y\n}"
    inputs = {"a": np.ones((128, depth), np.float32), "b": np.ones((depth, 128), np.float32)}
    run = compiled(parse_text(text), inputs)
    assert run.account.lower_bound_cycles == Ran(run.module, inputs).account.lower_bound_cycles == expected
    assert run.account.cycles > expected


def test_work_that_passes_save_does_not_count():
    product = "float32[256, 256] = matmul(%x, %x) [batch=0, contract=1]"
    text = f"""func @main(%x: float32[256, 256]) {{
      %p: {product}
      %q: {product}
      %y: float32[256, 256] = add(%p, %q)
      return %y
    }}"""
    run = compiled(parse_text(text), {"x": np.ones((256, 256), np.float32)}).account
    assert (run.macs, run.lower_bound_cycles) == (256**3, 256**3 // (8 * 1024))
