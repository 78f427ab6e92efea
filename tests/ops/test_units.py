"""Which tiers and pipe each op uses on the built-in targets. The tables are typed in from the targets' description.

The passes and the rules both ask `ops/units.py`, so they would agree on a mistake in it. These tests would not.
"""

from itertools import product
from typing import get_args

import pytest

from tilegate.ir import Op, Type, Value
from tilegate.ops import Trait, kinds
from tilegate.ops.units import contiguous_runs, macs, operand_tiers, pipe_of, result_tier, unit_for, vector_cycles
from tilegate.targets import builtin, builtin_names
from tilegate.targets.units import VectorOp

TARGETS = ["tiny", "default", "ascend-910b", "ascend-950"]
EDGE = ["edge-int8", "edge-fp16"]
TIERS = ["DDR", "UB", "L1", "L0A", "L0B", "L0C"]

# Where the cube reads its left and right operands, and where it accumulates.
CUBE = {
    "tiny": ("L1", "L1", "UB"),
    "default": ("L0A", "L0B", "L0C"),
    "ascend-910b": ("L0A", "L0B", "L0C"),
    "ascend-950": ("L0A", "L0B", "L0C"),
}

PATHS = [
    ("DDR", "UB", "MTE2", ["tiny", "default", "ascend-910b", "ascend-950"]),
    ("DDR", "L1", "MTE2", ["tiny", "default", "ascend-910b", "ascend-950"]),
    ("UB", "DDR", "MTE3", ["tiny", "default", "ascend-910b", "ascend-950"]),
    ("UB", "L1", "MTE3", ["tiny", "default", "ascend-950"]),
    ("L1", "L0A", "MTE1", ["default", "ascend-910b", "ascend-950"]),
    ("L1", "L0B", "MTE1", ["default", "ascend-910b", "ascend-950"]),
    ("L1", "DDR", "MTE3", ["ascend-910b"]),
    ("L1", "UB", "MTE1", ["ascend-950"]),
    ("L0C", "DDR", "FIX", ["default", "ascend-910b", "ascend-950"]),
    ("L0C", "L1", "FIX", ["default", "ascend-910b", "ascend-950"]),
    ("L0C", "UB", "FIX", ["default", "ascend-950"]),
]

on_every_target = pytest.mark.parametrize("target", TARGETS)


def asking(target, kind, *dtypes, source=None, destination=None):
    """The arguments of a question about one op, whose operands have these dtypes."""
    types = {f"operand{k}": Type(dtype, (16, 16), tier=source) for k, dtype in enumerate(dtypes)}
    result = Value("result", Type("float32", (16, 16), tier=destination))
    return Op(kind, tuple(types), (result,)), types, builtin(target)


def placement(question):
    return operand_tiers(*question), result_tier(*question), pipe_of(*question)


def test_the_tables_cover_every_built_in_target():
    assert sorted(builtin_names()) == sorted([*TARGETS, *EDGE])


@pytest.mark.parametrize(
    ("target", "kind", "dtypes", "pipe"),
    [
        ("edge-int8", "matmul", ("int8", "int8", "int32"), "M"),
        ("edge-int8", "matmul", ("int16", "int8", "int64"), "M"),
        ("edge-int8", "matmul", ("int16", "int16", "int64"), "V"),
        ("edge-int8", "matmul", ("float16", "float16", "float32"), None),
        ("edge-int8", "add", ("int32", "int32", "int32"), "V"),
        ("edge-int8", "cast", ("int8", "float32"), None),
        ("edge-fp16", "matmul", ("float16", "float16", "float32"), "M"),
        ("edge-fp16", "matmul", ("float32", "float32", "float32"), None),
        ("edge-fp16", "exp", ("float16", "float16"), "V"),
        ("edge-fp16", "exp", ("float32", "float32"), None),
        ("edge-fp16", "cast", ("float32", "float16"), "V"),
    ],
)
def test_an_edge_chip_has_only_some_ops_on_some_types(target, kind, dtypes, pipe):
    types = {f"operand{k}": Type(dtype, (16, 16)) for k, dtype in enumerate(dtypes[:-1])}
    unit = unit_for(Op(kind, tuple(types), (Value("result", Type(dtypes[-1], (16, 16))),)), types, builtin(target))
    assert (unit and unit.pipe) == pipe


def test_a_target_file_can_name_every_computation():
    assert set(get_args(VectorOp)) == kinds(Trait.COMPUTE)


@pytest.mark.parametrize(
    ("axes", "steps", "tile", "runs"),
    [
        ((0, 1), (1, 1), (4, 10), 1),
        ((0, 1), (1, 1), (4, 5), 4),
        ((0, 1), (2, 1), (3, 10), 3),
        ((0, 1), (1, 2), (1, 5), 5),
        ((1, 0), (1, 1), (10, 4), 40),
    ],
)
def test_a_copy_is_counted_in_runs_of_adjacent_elements(axes, steps, tile, runs):
    assert contiguous_runs((6, 10), axes, steps, tile) == runs


@on_every_target
@pytest.mark.parametrize(
    ("left_dtype", "right_dtype", "sum_dtype"),
    [
        ("float32", "float32", "float32"),
        ("float16", "float16", "float32"),
        ("bfloat16", "bfloat16", "float32"),
        ("int8", "int8", "int32"),
        ("uint8", "int8", "int32"),
    ],
)
def test_the_cube_reads_left_then_right_and_adds_to_its_accumulator(target, left_dtype, right_dtype, sum_dtype):
    left, right, accumulator = CUBE[target]
    multiplying = asking(target, "matmul", left_dtype, right_dtype)
    accumulating = asking(target, "matmul", left_dtype, right_dtype, sum_dtype)
    assert placement(multiplying) == ((left, right), accumulator, "M")
    assert placement(accumulating) == ((left, right, accumulator), accumulator, "M")


@on_every_target
@pytest.mark.parametrize("dtype", ["float64", "int16", "int32", "int64"])
def test_a_matmul_in_another_type_runs_on_the_vector_unit(target, dtype):
    assert placement(asking(target, "matmul", dtype, dtype, dtype)) == (("UB", "UB", "UB"), "UB", "V")


@on_every_target
@pytest.mark.parametrize(
    ("kind", "reads"),
    [
        ("iota", ()),
        ("exp", ("UB",)),
        ("cast", ("UB",)),
        ("reduce", ("UB",)),
        ("scan", ("UB",)),
        ("add", ("UB", "UB")),
        ("select", ("UB", "UB", "UB")),
    ],
)
def test_the_vector_unit_reads_and_writes_only_ub(target, kind, reads):
    dtypes = ["float32"] * len(reads)
    assert placement(asking(target, kind, *dtypes)) == (reads, "UB", "V")


@on_every_target
def test_a_fill_of_ub_runs_on_the_vector_unit(target):
    assert placement(asking(target, "fill", destination="UB")) == ((), "UB", "V")


@pytest.mark.parametrize("target", ["default", "ascend-910b", "ascend-950"])
def test_the_cube_clears_its_own_accumulator(target):
    assert placement(asking(target, "fill", destination="L0C")) == ((), "L0C", "M")


@on_every_target
def test_indexed_copies_go_between_ddr_and_ub_with_their_indices_in_ub(target):
    gathering = asking(target, "gather_in", "float32", "int32", source="DDR", destination="UB")
    scattering = asking(target, "scatter_out", "float32", "int32", source="UB", destination="DDR")
    assert placement(gathering) == (("DDR", "UB"), "UB", "MTE2")
    assert placement(scattering) == (("UB", "UB"), "DDR", "MTE3")


@on_every_target
def test_a_duplicate_stays_in_ub_and_has_no_pipe_yet(target):
    assert placement(asking(target, "duplicate", "float32")) == (("UB",), "UB", None)


@pytest.mark.parametrize("kind", ["view", "assemble", "convert", "reshape"])
def test_an_op_that_is_no_instruction_reads_any_tier_and_has_no_pipe(kind):
    question = asking("default", kind, "float32", source="DDR", destination="UB")
    assert (operand_tiers(*question), pipe_of(*question)) == (None, None)


@on_every_target
@pytest.mark.parametrize("kind", ["copy", "copy_in", "copy_out"])
def test_a_copy_has_the_pipe_of_its_path_and_none_where_there_is_no_path(target, kind):
    want = dict.fromkeys(product(TIERS, TIERS))
    want |= {(source, destination): pipe for source, destination, pipe, targets in PATHS if target in targets}
    got = {
        (source, destination): pipe_of(*asking(target, kind, "float32", source=source, destination=destination))
        for source, destination in want
    }
    assert got == want


@pytest.mark.parametrize(
    ("target", "kibibytes"),
    [
        ("tiny", {"DDR": 4 << 20, "UB": 8, "L1": 16}),
        ("default", {"DDR": 32 << 20, "UB": 192, "L1": 512, "L0A": 64, "L0B": 64, "L0C": 128}),
        ("ascend-910b", {"DDR": 64 << 20, "UB": 192, "L1": 512, "L0A": 64, "L0B": 64, "L0C": 128}),
        ("ascend-950", {"DDR": 128 << 20, "UB": 248, "L1": 512, "L0A": 64, "L0B": 64, "L0C": 256}),
    ],
)
def test_each_tier_has_its_capacity_and_alignment(target, kibibytes):
    got = {name: (tier.capacity, tier.alignment) for name, tier in builtin(target).tiers.items()}
    assert got == {name: (size * 1024, 512 if name == "DDR" else 32) for name, size in kibibytes.items()}


def test_a_matmuls_work_rounds_up_rows_depth_and_columns_but_not_batches():
    attrs, left, right = {"batch": 1, "contract": 1}, (3, 17, 5), (3, 5, 16)
    assert macs(attrs, left, right) == 4080
    assert macs(attrs, left, right, block=16) == 24_576


@pytest.mark.parametrize(
    ("target", "kind", "dtypes", "elements", "cycles"),
    [
        ("tiny", "add", ["float32"], 1024, 128),
        ("default", "add", ["float32"], 1024, 16),
        ("ascend-910b", "add", ["float32"], 1024, 8),
        ("ascend-950", "add", ["float32"], 1024, 8),
        pytest.param("default", "add", ["float32"], 65, 2, id="a part of a cycle counts whole"),
        pytest.param("default", "div", ["float32"], 1024, 64, id="division is four times slower"),
        pytest.param("default", "exp", ["float16"], 1024, 32, id="so is a transcendental function"),
        pytest.param("default", "cast", ["int8", "float64"], 1024, 32, id="the widest type sets the rate"),
    ],
)
def test_the_vector_unit_takes_the_written_cycles(target, kind, dtypes, elements, cycles):
    assert vector_cycles(Op(kind), dtypes, elements, builtin(target)) == cycles
