"""What each primitive computes. Every expected value is a literal, worked out from the op's definition."""

import numpy as np
import onnx.parser
import pytest

from tests.support import machine
from tests.support.arrays import (
    INF,
    NAN,
    assert_identical,
    bf16,
    bools,
    f8,
    f16,
    f32,
    f64,
    i4,
    i8,
    i32,
    i64,
    u8,
    u32,
    u64,
)
from tilegate.ir import Constant, Op, Type, parse_text
from tilegate.ops import PRIMITIVES, Trap
from tilegate.runtimes.host import run_on_host
from tilegate.simulator import Interpreter, bind

# Ops that are a function of their operands.


def case(kind, behaviour, *operands, gives, **attrs):
    return pytest.param(kind, operands, attrs, gives, id=f"{kind}: {behaviour}")


def evaluated(kind, operands, attrs):
    with np.errstate(all="ignore"):
        return np.asarray(PRIMITIVES[kind].evaluate(attrs, *operands))


ROWS = i32([[1, 2, 3], [4, 5, 6]])
LINE = i32([10, 11, 12, 13, 14])
NO_COLUMNS = f32([[]])

UNARY = [
    case("neg", "flips the sign of zero", f32([1.5, -2, 0, INF]), gives=f32([-1.5, 2, -0.0, -INF])),
    case("neg", "wraps", i8([-128, 5]), gives=i8([-128, -5])),
    case("abs", "floats", f32([-1.5, 2, -0.0, -INF, NAN]), gives=f32([1.5, 2, 0, INF, NAN])),
    case("abs", "wraps", i8([-128, -5]), gives=i8([-128, 5])),
    case("floor", "goes down", f32([1.75, -1.25, 2, -0.5]), gives=f32([1, -2, 2, -1])),
    case("round", "ties to even", f32([0.5, 1.5, 2.5, -0.5, -2.5, 2.75]), gives=f32([0, 2, 2, -0.0, -2, 3])),
    case("not", "bools", bools([True, False]), gives=bools([False, True])),
    case("not", "every bit", i8([0, 5, -128]), gives=i8([-1, -6, 127])),
    case("identity", "keeps everything", f32([-0.0, NAN, 3]), gives=f32([-0.0, NAN, 3])),
    case("sqrt", "a negative is NaN", f32([6.25, 0, -1, INF]), gives=f32([2.5, 0, NAN, INF])),
    case("exp", "limits", f32([0, -INF, 100]), gives=f32([1, 0, INF])),
    case("log", "limits", f32([1, 0, -1]), gives=f32([0, -INF, NAN])),
    case("erf", "limits in half precision", f16([0, INF, -INF]), gives=f16([0, 1, -1])),
    case("tanh", "limits", f32([0, INF, -INF]), gives=f32([0, 1, -1])),
]

BINARY = [
    case("add", "broadcasts", i32([[10], [20]]), i32([1, 2]), gives=i32([[11, 12], [21, 22]])),
    case("add", "wraps", i8([127, -128]), i8([1, -1]), gives=i8([-128, 127])),
    case("add", "rounds in its own type", f16([2048, 65504]), f16([1, 32]), gives=f16([2048, INF])),
    case("sub", "second from first", f32([5, INF]), f32([1.5, INF]), gives=f32([3.5, NAN])),
    case("sub", "wraps", u8([0]), u8([1]), gives=u8([255])),
    case("mul", "floats", f32([1.5, 0, -1]), f32([4, INF, 0]), gives=f32([6, NAN, -0.0])),
    case("mul", "wraps", i8([16, 100]), i8([16, 2]), gives=i8([0, -56])),
    case("div", "floats", f32([7, 1, -1, 0]), f32([2, 0, 0, 0]), gives=f32([3.5, INF, -INF, NAN])),
    case("div", "integers truncate", i32([7, -7, 7, -7]), i32([2, 2, -2, -2]), gives=i32([3, -3, -3, 3])),
    case("div", "integers by zero give zero", i32([7, -7, 0]), i32(0), gives=i32([0, 0, 0])),
    case("div", "the least integer by -1 wraps", i8([-128]), i8([-1]), gives=i8([-128])),
    case("div", "exact past a float's mantissa", i64([9007199254740993]), i64(1), gives=i64([9007199254740993])),
    case("rem", "the dividend's sign", i32([7, -7, 7, -7]), i32([3, 3, -3, -3]), gives=i32([1, -1, 1, -1])),
    case("rem", "integers by zero give zero", i32([7]), i32([0]), gives=i32([0])),
    case("rem", "floats", f32([5.5, -5.5, 1]), f32([2, 2, 0]), gives=f32([1.5, -1.5, NAN])),
    case("pow", "floats", f32([2, 4, 0, -8]), f32([-2, 0.5, 0, 0.5]), gives=f32([0.25, 2, 1, NAN])),
    case("pow", "integers", i32([2, -3, 0]), i32([10, 3, 0]), gives=i32([1024, -27, 1])),
    case("pow", "negative powers truncate", i32([2, 1, -1, -1]), i32([-1, -5, -3, -2]), gives=i32([0, 1, -1, 1])),
    case("min", "NaN wins", f32([1, 5, NAN, 2]), f32([3, -4, 0, NAN]), gives=f32([1, -4, NAN, NAN])),
    case("max", "NaN wins", f32([1, 5, NAN, 2]), f32([3, -4, 0, NAN]), gives=f32([3, 5, NAN, NAN])),
    case("and", "bits", u8([0b1100]), u8([0b1010]), gives=u8([0b1000])),
    case("or", "bits", u8([0b1100]), u8([0b1010]), gives=u8([0b1110])),
    case("xor", "bits", u8([0b1100]), u8([0b1010]), gives=u8([0b0110])),
    case("xor", "bools", bools([True, True]), bools([True, False]), gives=bools([False, True])),
    case("shl", "drops high bits", u8([1, 129, 1]), u8([3, 1, 8]), gives=u8([8, 2, 0])),
    case("shr", "keeps the sign", i8([16, -7, -1]), i8([2, 1, 8]), gives=i8([4, -4, -1])),
    case("shr", "unsigned brings in zeros", u8([128]), u8([7]), gives=u8([1])),
    case("eq", "zeros agree and NaNs do not", f32([0, NAN, 1]), f32([-0.0, NAN, 2]), gives=bools([True, False, False])),
    case("lt", "strict", f32([1, 2, 3, NAN]), f32(2), gives=bools([True, False, False, False])),
    case("le", "admits a tie", f32([1, 2, 3, NAN]), f32(2), gives=bools([True, True, False, False])),
    case("select", "first if true", bools([True, False]), f32([1, NAN]), f32(9), gives=f32([1, 9])),
]

FIXED_POINT = [
    *(
        case(
            "requantize",
            f"ties go {how}",
            i32([-6, -3, -2, 2, 6, 10]),
            i32(1),
            i32(2),
            dtype="int8",
            rounding=how,
            gives=y,
        )
        for how, y in {
            "even": i8([-2, -1, 0, 0, 2, 2]),
            "up": i8([-1, -1, 0, 1, 2, 3]),
            "away": i8([-2, -1, -1, 1, 2, 3]),
        }.items()
    ),
    case(
        "requantize",
        "twice rounds 1.25 to 1.5 and then to 2, and -1.75 to -1.5 and then to -2",
        *(i32([5, -7, -5]), i32(2**30), i32(32)),
        dtype="int32",
        rounding="twice",
        gives=i32([2, -2, -1]),
    ),
    case(
        "requantize",
        "adds its zero point before it saturates",
        *(i32([-100, 0, 7, 2**31 - 1]), i32(3), i32([[0], [1]])),
        dtype="uint8",
        rounding="even",
        zero=10,
        low=4,
        gives=u8([[4, 10, 31, 255], [4, 10, 20, 255]]),
    ),
    case(
        "lookup",
        "stops at its ends",
        i8([-9, -1, 0, 1, 9]),
        dtype="int32",
        start=-1,
        table=(7, 8, 900),
        gives=i32([7, 7, 8, 900, 900]),
    ),
]

CASTS = [
    case("cast", "floats truncate", f32([1.75, -1.75, 0.5]), dtype="int32", gives=i32([1, -1, 0])),
    case("cast", "integers wrap", i32([127, 128, 256, -129]), dtype="int8", gives=i8([127, -128, 0, 127])),
    case("cast", "floats out of range wrap", f32([300, -1]), dtype="uint8", gives=u8([44, 255])),
    case("cast", "floats wrap into 32 bits", f64([4294967301]), dtype="int32", gives=i32([5])),
    case("cast", "the top of uint64", f64([1e19]), dtype="uint64", gives=u64([10_000_000_000_000_000_000])),
    case("cast", "ties to even", f32([2049, 2051]), dtype="float16", gives=f16([2048, 2052])),
    case("cast", "bfloat16 rounds", f32([257, 259]), dtype="bfloat16", gives=bf16([256, 260])),
    case("cast", "overflow is infinite", f32([70000, -70000]), dtype="float16", gives=f16([INF, -INF])),
    case("cast", "float8 overflows to NaN", f32([448, 1000]), dtype="float8_e4m3fn", gives=f8([448, NAN])),
    case("cast", "from float8", f8([1.5, -2.5]), dtype="int32", gives=i32([1, -2])),
    case("cast", "four bits wrap", i32([7, 8, -9]), dtype="int4", gives=i4([7, -8, 7])),
    case("cast", "four bits keep their sign", i4([-8, 7]), dtype="float32", gives=f32([-8, 7])),
    case("cast", "all but zero is true", f32([-0.0, 0.25, NAN]), dtype="bool", gives=bools([False, True, True])),
    case("bitcast", "a float's bits", f32([1, -0.0]), dtype="uint32", gives=u32([0x3F800000, 0x80000000])),
    case("bitcast", "two's complement", i8([-1, -128]), dtype="uint8", gives=u8([255, 128])),
]

REDUCTIONS = [
    case("reduce", "sums rows", ROWS, axes=(1,), combine="add", gives=i32([[6], [15]])),
    case("reduce", "multiplies columns", ROWS, axes=(0,), combine="mul", gives=i32([[4, 10, 18]])),
    case("reduce", "several axes", ROWS, axes=(0, 1), combine="min", gives=i32([[1]])),
    case("reduce", "the greatest of negatives", i8([-5, -3]), axes=(0,), combine="max", gives=i8([-3])),
    case("reduce", "NaN wins", f32([1, NAN, 3]), axes=(0,), combine="max", gives=f32([NAN])),
    case("reduce", "wraps in its own type", i8([100, 100]), axes=(0,), combine="add", gives=i8([-56])),
    case("reduce", "an empty sum", NO_COLUMNS, axes=(1,), combine="add", gives=f32([[0]])),
    case("reduce", "an empty product", NO_COLUMNS, axes=(1,), combine="mul", gives=f32([[1]])),
    case("reduce", "an empty max", NO_COLUMNS, axes=(1,), combine="max", gives=f32([[-INF]])),
    case("reduce", "an empty min", i8([]), axes=(0,), combine="min", gives=i8([127])),
    case("scan", "is inclusive", ROWS, axis=1, combine="add", gives=i32([[1, 3, 6], [4, 9, 15]])),
    case("scan", "down columns", ROWS, axis=0, combine="mul", gives=i32([[1, 2, 3], [4, 10, 18]])),
    case("scan", "NaN stays", f32([2, 1, NAN, 5]), axis=0, combine="max", gives=f32([2, 2, NAN, NAN])),
]

PLAIN = {"batch": 0, "contract": 1}
MATMULS = [
    case("matmul", "rows by columns", ROWS, i32([[1, 0], [0, 1], [2, -1]]), **PLAIN, gives=i32([[7, -1], [16, -1]])),
    case("matmul", "adds a third operand", f32([[1, 2]]), f32([[3], [4]]), f32([[0.5]]), **PLAIN, gives=f32([[11.5]])),
    case("matmul", "float16 sums in float32", f16([2048, 1]), f16([1, 1]), **PLAIN, gives=f32(2049)),
    case("matmul", "uint8 by int8 sums in int32", u8([255, 255]), i8([-128, -128]), **PLAIN, gives=i32(-65280)),
    case("matmul", "long sums of bytes are exact", u8([255] * 259), u8([255] * 259), **PLAIN, gives=i32(16_841_475)),
    case(
        "matmul",
        "gathers int16 by int8 in int64",
        *(np.full(600, -32768, np.int16), np.full(600, -128, np.int8)),
        **PLAIN,
        gives=i64(2_516_582_400),
    ),
    case("matmul", "no depth gives zeros", NO_COLUMNS, f32([]), **PLAIN, gives=f32([0])),
    case("matmul", "batches", ROWS, i32([[1, 1, 1], [1, 0, -1]]), batch=1, contract=1, gives=i32([6, -2])),
    case("matmul", "a batch of 1 stretches", ROWS, i32([[1, 0, 2]]), batch=1, contract=1, gives=i32([7, 16])),
    case("matmul", "contracts two axes", ROWS, i32([[1, 0, 0], [0, 10, 0]]), batch=0, contract=2, gives=i32(51)),
    case("matmul", "contracts none", i32([1, 2]), i32([3, 4]), batch=0, contract=0, gives=i32([[3, 4], [6, 8]])),
]

MOVEMENT = [
    case("reshape", "is row-major", ROWS, shape=(3, 2), gives=i32([[1, 2], [3, 4], [5, 6]])),
    case("transpose", "a matrix", ROWS, perm=(1, 0), gives=i32([[1, 4], [2, 5], [3, 6]])),
    case(
        "transpose", "perm names the old axes", i32([[[1, 2], [3, 4]]]), perm=(2, 0, 1), gives=i32([[[1, 3]], [[2, 4]]])
    ),
    case("broadcast", "stretches and adds axes", i32([[1], [2]]), shape=(1, 2, 2), gives=i32([[[1, 1], [2, 2]]])),
    case("slice", "steps", LINE, start=(1,), step=(2,), shape=(2,), gives=i32([11, 13])),
    case("slice", "back to the first", LINE, start=(4,), step=(-2,), shape=(3,), gives=i32([14, 12, 10])),
    case("slice", "back to the second", LINE, start=(2,), step=(-1,), shape=(2,), gives=i32([12, 11])),
    case("slice", "nothing, from anywhere", LINE, start=(9,), step=(1,), shape=(0,), gives=i32([])),
    case("pad", "each end", i32([[1, 2]]), low=(1, 0), high=(0, 1), value=9, gives=i32([[9, 9, 9], [1, 2, 9]])),
    case("window", "strides", LINE, sizes=(2,), strides=(2,), dilations=(1,), gives=i32([[10, 11], [12, 13]])),
    case("window", "dilates", LINE, sizes=(2,), strides=(1,), dilations=(3,), gives=i32([[10, 13], [11, 14]])),
    case(
        "window",
        "positions come before sizes",
        ROWS,
        sizes=(2, 2),
        strides=(1, 1),
        dilations=(1, 1),
        gives=i32([[[[1, 2], [4, 5]], [[2, 3], [5, 6]]]]),
    ),
    case("concat", "in order", ROWS, i32([[7], [8]]), axis=1, gives=i32([[1, 2, 3, 7], [4, 5, 6, 8]])),
]

TARGET, TWICE, UPDATES = i32([10, 20, 30]), i64([0, -1, 0]), i32([2, 50, 3])
INDEXING = [
    case("gather", "along its axis", ROWS, i64([[2, 0], [1, 1]]), axis=1, gives=i32([[3, 1], [5, 5]])),
    case("gather", "negatives count from the end", LINE, i8([-1, -5]), axis=0, gives=i32([14, 10])),
    case("gather", "other axes broadcast", ROWS, i64([[1]]), axis=0, gives=i32([[4, 5, 6]])),
    case("scatter", "the last wins", TARGET, TWICE, UPDATES, axis=0, combine="set", gives=i32([3, 20, 50])),
    case("scatter", "repeats add", TARGET, TWICE, UPDATES, axis=0, combine="add", gives=i32([15, 20, 80])),
    case("scatter", "repeats multiply", TARGET, TWICE, UPDATES, axis=0, combine="mul", gives=i32([60, 20, 1500])),
    case("scatter", "keeps the least", TARGET, TWICE, UPDATES, axis=0, combine="min", gives=i32([2, 20, 30])),
    case("scatter", "keeps the greatest", TARGET, TWICE, UPDATES, axis=0, combine="max", gives=i32([10, 20, 50])),
    case(
        "scatter",
        "along its axis",
        ROWS,
        i64([[2], [0]]),
        i32([[8], [9]]),
        axis=1,
        combine="set",
        gives=i32([[1, 2, 8], [9, 5, 6]]),
    ),
]

SOURCES = [
    case("const", "is its value", value=Constant(i8([[1, -2]])), gives=i8([[1, -2]])),
    case("fill", "repeats", dtype="float16", shape=(1, 2), value=-INF, gives=f16([[-INF, -INF]])),
    case("iota", "counts along its axis", dtype="int32", shape=(2, 2), axis=0, gives=i32([[0, 0], [1, 1]])),
    case("iota", "from a start", dtype="int64", shape=(3,), axis=0, start=8, gives=i64([8, 9, 10])),
    case("convert", "keeps values", f32([1, -0.0]), gives=f32([1, -0.0])),
    case("duplicate", "keeps values", f32([1, -0.0]), gives=f32([1, -0.0])),
]

EXACT = [*UNARY, *BINARY, *FIXED_POINT, *CASTS, *REDUCTIONS, *MATMULS, *MOVEMENT, *INDEXING, *SOURCES]

# From tables of these functions, to seven places.
ROUNDED = [
    case("exp", "of 1 and -1", f32([1, -1]), gives=f32([2.7182818, 0.3678794])),
    case("log", "is natural", f32([2, 10]), gives=f32([0.6931472, 2.3025851])),
    case("erf", "is odd", f32([1, -0.5]), gives=f32([0.8427008, -0.5204999])),
    case("tanh", "is odd", f32([1, -0.5]), gives=f32([0.7615942, -0.4621172])),
    case("sin", "takes radians", f32([0, 1, -2]), gives=f32([0, 0.8414710, -0.9092974])),
    case("cos", "takes radians", f32([0, 1, -2]), gives=f32([1, 0.5403023, -0.4161468])),
    case("atan", "gives radians", f32([1, -INF]), gives=f32([0.7853982, -1.5707963])),
]


@pytest.mark.parametrize(("kind", "operands", "attrs", "want"), EXACT)
def test_an_op_gives_exactly_the_written_value(kind, operands, attrs, want):
    assert_identical(evaluated(kind, operands, attrs), want)


@pytest.mark.parametrize(("kind", "operands", "attrs", "want"), ROUNDED)
def test_a_transcendental_function_gives_the_written_value_to_six_places(kind, operands, attrs, want):
    got = evaluated(kind, operands, attrs)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize(("kind", "operands", "attrs", "want"), EXACT + ROUNDED)
def test_the_type_rule_gives_the_type_of_the_written_value(kind, operands, attrs, want):
    types = [Type(operand.dtype.name, operand.shape) for operand in operands]
    assert PRIMITIVES[kind].infer(Op(kind, attrs=attrs), *types) == Type(want.dtype.name, want.shape)


def test_a_generator_on_a_tile_stops_at_its_extent():
    tail = {"dtype": "int32", "shape": (2, 4), "extent": (9, 3)}
    assert_identical(evaluated("fill", (), {**tail, "value": 7}), i32([[7, 7, 7], [7, 7, 7]]))
    assert_identical(evaluated("iota", (), {**tail, "axis": 1}), i32([[0, 1, 2], [0, 1, 2]]))


def test_scatter_leaves_its_operand_alone():
    operand = i32([1, 2])
    evaluated("scatter", (operand, i64([0]), i32([9])), {"axis": 0, "combine": "set"})
    assert operand.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("kind", "operands", "attrs", "rule"),
    [
        case("gather", "past the end", LINE, i64([5]), axis=0, gives="index-out-of-range"),
        case("gather", "before the start", LINE, i64([-6]), axis=0, gives="index-out-of-range"),
        case("scatter", "past the end", LINE, i64([5]), i32([0]), axis=0, combine="set", gives="index-out-of-range"),
        case("slice", "past the end", LINE, start=(3,), step=(1,), shape=(3,), gives="out-of-bounds"),
        case("slice", "before the start", LINE, start=(1,), step=(-1,), shape=(3,), gives="out-of-bounds"),
    ],
)
def test_reaching_outside_a_tensor_traps(kind, operands, attrs, rule):
    with pytest.raises(Trap) as raised:
        evaluated(kind, operands, attrs)
    assert raised.value.rule == rule


# Ops that the simulator gives meaning. Each program takes %x, which is [1, 2, 3, 4, 5], and returns %y.


def graph(body):
    return f"""
    func @main(%x: int32[5]) {{
      {body}
      return %y
    }}
    func @square(%a: int32[5]) {{
      %b: int32[5] = mul(%a, %a)
      return %b
    }}"""


def kernel(stage, size, body):
    return f"""
    module [properties=("{stage}",)]
    func @main(%x: int32[5]) {{
      %y: int32[{size}] = call(%x) [callee="k"]
      return %y
    }}
    kernel @k(%x: int32[5] in DDR) {{
      {body}
      return %y
    }}"""


def program(kinds, behaviour, text, gives):
    return pytest.param(kinds.split(), text, gives, id=f"{kinds}: {behaviour}")


def branching_on(condition):
    return graph(f"""
      %flag: bool[] = fill() [dtype="bool", shape=(), value={condition}]
      %y: int32[5] = if(%flag) {{
        %negated: int32[5] = neg(%x)
        yield %negated
      }} {{
        yield %x
      }}""")


def doubling(trips):
    return graph(f"""
      %y: int32[5] = loop(%x) [var="i", trips={trips}] (%carried: int32[5]) {{
        %doubled: int32[5] = add(%carried, %carried)
        yield %doubled
      }}""")


ALIASES = graph("""
      %f: function[] = let() [callee="square"]
      %same: int32[5] = let(%x)
      %squares: int32[5] = call(%f, %same)
      %y: int32[5] = call(%squares) [callee="square"]""")

STACKING = graph("""
      %y: int32[3] = loop() [var="i", trips=3] {
        %row: int32[] = fill() [dtype="int32", shape=(), value=10*i + 1]
        yield %row
      }""")

DOUBLING_TO_TWENTY = graph("""
      %start: bool[1] = fill() [dtype="bool", shape=(1,), value=True]
      %limit: int32[] = fill() [dtype="int32", shape=(), value=20]
      %stop: bool[1], %y: int32[5] = loop(%start, %x) [var="i", conditional=True] (%go: bool[1], %p: int32[5]) {
        %doubled: int32[5] = add(%p, %p)
        %top: int32[1] = reduce(%doubled) [axes=(0,), combine="max"]
        %again: bool[1] = lt(%top, %limit)
        yield %again, %doubled
      }""")

REVERSING_BY_TILES = """
      for() [vars=("i",), trips=(3,), parallel=True] {
        %tile: int32[2] = view(%x) [offset=(2*i,), axes=(0,), steps=(1,), shape=(2,), extent=(5 - 2*i,)]
        %y: int32[5] = assemble(%tile) [offset=(4 - 2*i,), axes=(0,), steps=(-1,)]
      }"""

# Each trip appends a digit, so the result spells the order of the trips.
SPELLING_THE_TRIPS = """
      %zero: int32[1] = fill() [dtype="int32", shape=(1,), value=0]
      %ten: int32[1] = fill() [dtype="int32", shape=(1,), value=10]
      %digits: int32[1] = for(%zero) [vars=("i", "j"), trips=(2, 2)] (%so_far: int32[1]) {
        %digit: int32[1] = view(%x) [offset=(2*i + j,), axes=(0,), steps=(1,), shape=(1,)]
        %shifted: int32[1] = mul(%so_far, %ten)
        %next: int32[1] = add(%shifted, %digit)
        yield %next
      }
      %y: int32[1] = assemble(%digits) [offset=(0,), axes=(0,), steps=(1,)]"""

PADDED_COPIES = """
      %padded: int32[7] in UB = copy_in(%x) [offset=(-1,), axes=(0,), steps=(1,), shape=(7,), fill=9]
      %whole: int32[7] in L1 = copy(%padded)
      %every_other: int32[4] in UB = copy(%whole) [offset=(0,), axes=(0,), steps=(2,), shape=(4,)]
      %y: int32[4] in DDR = copy_out(%every_other) [offset=(0,), axes=(0,), steps=(1,)]"""

INDEXED_COPIES = """
      %from: int32[3] in UB = iota() [dtype="int32", shape=(3,), axis=0, start=-2]
      %picked: int32[3] in UB = gather_in(%x, %from) [offset=(0,), axes=(0,), steps=(0,), shape=(3,), axis=0]
      %to: int32[3] in UB = iota() [dtype="int32", shape=(3,), axis=0, start=-1]
      %y: int32[3] in DDR = scatter_out(%picked, %to) [offset=(0,), axes=(0,), steps=(0,), axis=0, combine="set"]"""

UNWRITTEN_START = """
      %blank: int32[1] = buffer() [dtype="int32", shape=(1,)]
      %last: int32[1] = for(%blank) [vars=("i",), trips=(5,)] (%unread: int32[1]) {
        %element: int32[1] = view(%x) [offset=(i,), axes=(0,), steps=(1,), shape=(1,)]
        %negated: int32[1] = neg(%element)
        yield %negated
      }
      %y: int32[1] = assemble(%last) [offset=(0,), axes=(0,), steps=(1,)]"""

ONNX_TOP_TWO = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    top (int32[5] x) => (int32[2] y) <int64[1] k = {2}> {
      y, places = TopK (x, k)
    }""").SerializeToString()
HOSTED = graph(f"""
      %y: int32[2] = host(%x) [model=uint8(({len(ONNX_TOP_TWO)},), {tuple(ONNX_TOP_TWO)}), reason="a test"]""")

PROGRAMS = [
    program("let call", "through aliases and directly", ALIASES, [1, 16, 81, 256, 625]),
    program("if", "true takes the first region", branching_on(True), [-1, -2, -3, -4, -5]),
    program("if", "false takes the second", branching_on(False), [1, 2, 3, 4, 5]),
    program("loop", "carries", doubling(3), [8, 16, 24, 32, 40]),
    program("loop", "no trips give its operands", doubling(0), [1, 2, 3, 4, 5]),
    program("loop", "counts from 0 and stacks", STACKING, [1, 11, 21]),
    program("loop", "stops on its condition", DOUBLING_TO_TWENTY, [4, 8, 12, 16, 20]),
    program("host", "runs its model", HOSTED, [5, 4]),
    program("for view assemble", "tiles with a tail", kernel("tiled", 5, REVERSING_BY_TILES), [5, 4, 3, 2, 1]),
    program("for", "carries, the last variable fastest", kernel("tiled", 1, SPELLING_THE_TRIPS), [1234]),
    program("buffer", "can start a loop", kernel("tiled", 1, UNWRITTEN_START), [-5]),
    program("copy_in copy copy_out", "fill and steps", kernel("moved", 4, PADDED_COPIES), [9, 2, 4, 9]),
    program("gather_in scatter_out", "negative indices", kernel("moved", 3, INDEXED_COPIES), [5, 1, 4]),
]


@pytest.mark.parametrize(("kinds", "text", "want"), PROGRAMS)
def test_a_program_gives_the_written_value(kinds, text, want):
    module, inputs = parse_text(text), {"x": i32([1, 2, 3, 4, 5])}
    assert set(kinds) <= {op.kind for function in module.functions.values() for op in function.ops}
    [got] = Interpreter(module, host=run_on_host).run(inputs, bind(module, inputs))
    assert_identical(got, i32(want))


# Ops that make no value, and only order others.


def load_then_store(*between):
    return machine.program(machine.kernel(machine.load("t", 0), *between, machine.store("t")))


def two_calls_on_two_cores(*between):
    half = [machine.load("t", 0, "32 - 32*i", 32), "fence()", machine.store("t", "32*i"), "fence()"]
    swapping_halves = machine.kernel(machine.loop(2, *half, spread=True), cores=2)
    calls = machine.call("a", 0, "x"), *between, machine.call("b", 512, "a")
    return machine.program(swapping_halves, *calls, result="b")


ORDERINGS = [
    pytest.param(["set", "wait"], load_then_store, "sync MTE2 MTE3 0", "pipe-race", id="set wait"),
    pytest.param(["fence"], load_then_store, "fence()", "pipe-race", id="fence"),
    pytest.param(["barrier"], two_calls_on_two_cores, "barrier()", "core-race", id="barrier"),
]


@pytest.mark.parametrize(("kinds", "build", "line", "rule"), ORDERINGS)
def test_a_sync_op_orders_what_would_race_without_it(kinds, build, line, rule):
    ordered = build(line)
    assert set(kinds) <= {op.kind for function in ordered.functions.values() for op in function.ops}
    assert machine.Ran(ordered).rules == []
    assert rule in machine.Ran(build()).rules


def test_every_primitive_has_a_case():
    evaluated_alone = {each.values[0] for each in EXACT + ROUNDED}
    run_in_programs = {kind for each in PROGRAMS + ORDERINGS for kind in each.values[0]}
    assert evaluated_alone | run_in_programs == set(PRIMITIVES)
