"""Each primitive's type rule: the types that it gives, with symbolic sizes, and what it refuses."""

import re

import pytest

from tilegate.ir import parse_text
from tilegate.ops import PRIMITIVES, IllTyped
from tilegate.ops.typing import result_types

# Each case is one op, which may read these parameters and call @rows.
SETTING = """
func @main(
    %x: float32[n, 4], %column: float32[n, 1], %row: float32[4], %other: float32[m, 4], %w: float32[4, 6],
    %half: float16[n, 4], %ints: int32[n, 4], %nibbles: int4[n, 4], %mask: bool[n, 4], %flag: bool[],
    %indices: int64[n, 2], %updates: float32[n, 2], %tile: float32[8, 4], %picks: int32[8, 1], %f: function[]) {{
  {op}
}}
func @rows(%a: float32[n, 4]) {{
  %b: float32[n, 1] = reduce(%a) [axes=(1,), combine="add"]
  return %b
}}
"""
BOX = "offset=(0, 0), axes=(0, 1), steps=(1, 1)"
FLAG = 'source="V", destination="MTE3", id=0'
OUTPUT = "%y: float32[n, 4] ="
MODEL = 'model=uint8((1,), (0,)), reason="a test"'

ON_FLOATS = ["floor", "round", "sqrt", "exp", "log", "erf", "tanh", "sin", "cos", "atan"]
ARITHMETIC = ["add", "sub", "mul", "div", "rem", "pow", "min", "max"]
ON_BITS = ["and", "or", "xor", "shl", "shr"]
COMPARISONS = ["eq", "lt", "le"]

WELL_TYPED = [
    *((f"{kind}(%half)", "float16[n, 4]") for kind in ["neg", "abs", *ON_FLOATS]),
    *((f"{kind}(%column, %row)", "float32[n, 4]") for kind in ARITHMETIC),
    *((f"{kind}(%ints, %ints)", "int32[n, 4]") for kind in ON_BITS),
    *((f"{kind}(%column, %row)", "bool[n, 4]") for kind in COMPARISONS),
    ("not(%mask)", "bool[n, 4]"),
    ("identity(%nibbles)", "int4[n, 4]"),
    ("select(%mask, %column, %column)", "float32[n, 4]"),
    ('cast(%nibbles) [dtype="float16"]', "float16[n, 4]"),
    ('bitcast(%x) [dtype="uint32"]', "uint32[n, 4]"),
    ('requantize(%ints, %ints, %ints) [dtype="int8", rounding="even", zero=-3]', "int8[n, 4]"),
    ('lookup(%ints) [dtype="uint8", start=-1, table=(0, 255)]', "uint8[n, 4]"),
    ('reduce(%half) [axes=(0,), combine="max"]', "float16[1, 4]"),
    ('scan(%x) [axis=0, combine="add"]', "float32[n, 4]"),
    ("matmul(%x, %w) [batch=0, contract=1]", "float32[n, 6]"),
    ("matmul(%half, %half) [batch=1, contract=0]", "float32[n, 4, 4]"),
    ("reshape(%x) [shape=(2*n, 2)]", "float32[2*n, 2]"),
    ("transpose(%x) [perm=(1, 0)]", "float32[4, n]"),
    ("broadcast(%column) [shape=(2, n, m)]", "float32[2, n, m]"),
    ("slice(%x) [start=(1, 3), step=(1, -1), shape=(n - 1, 4)]", "float32[n - 1, 4]"),
    ("pad(%x) [low=(1, 0), high=(2, m), value=0.0]", "float32[n + 3, m + 4]"),
    ("window(%x) [sizes=(3, 2), strides=(2, 1), dilations=(1, 2)]", "float32[((n + 1) // 2) - 1, 2, 3, 2]"),
    ("concat(%x, %other, %tile) [axis=0]", "float32[m + n + 8, 4]"),
    ("gather(%x, %indices) [axis=1]", "float32[n, 2]"),
    ('scatter(%x, %indices, %updates) [axis=1, combine="add"]', "float32[n, 4]"),
    ("const() [value=int8((2, 1), (1, 2))]", "int8[2, 1]"),
    ('fill() [dtype="int64", shape=(m,), value=n]', "int64[m]"),
    ('iota() [dtype="int32", shape=(n, 2), axis=1]', "int32[n, 2]"),
    ("let(%x)", "float32[n, 4]"),
    ('let() [callee="rows"]', "function[]"),
    ('call(%x) [callee="rows"]', "float32[n, 1]"),
    ("%y: int8[3] = call(%f, %x)", "int8[3]"),
    ("if(%flag) { yield %x } { yield %x }", "float32[n, 4]"),
    ('loop(%row) [var="i", trips=m] (%p: float32[4]) { yield %p, %ints }', "float32[4], int32[m, n, 4]"),
    ('for(%row) [vars=("i",), trips=(m,)] (%p: float32[4]) { yield %p }', "float32[4]"),
    (f"%y: int64[m] = host(%x) [{MODEL}]", "int64[m]"),
    (f"view(%x) [{BOX}, shape=(8, 4), extent=(n, 4)]", "float32[8, 4]"),
    (f"copy_in(%half) [{BOX}, shape=(8, 2), fill=0.0]", "float16[8, 2]"),
    (f"gather_in(%x, %picks) [{BOX}, shape=(8, 4), axis=0]", "float32[8, 4]"),
    (f"{OUTPUT} assemble(%tile) [{BOX}]", "float32[n, 4]"),
    (f"{OUTPUT} copy_out(%tile) [{BOX}]", "float32[n, 4]"),
    (f'{OUTPUT} scatter_out(%tile, %picks) [{BOX}, axis=0, combine="set"]', "float32[n, 4]"),
    *((f"{kind}(%tile)", "float32[8, 4]") for kind in ["convert", "duplicate", "copy"]),
    (f"copy(%tile) [{BOX}, shape=(2, 2)]", "float32[2, 2]"),
    ('buffer() [dtype="int8", shape=(8, 32)]', "int8[8, 32]"),
    (f"set() [{FLAG}]", ""),
    (f"wait() [{FLAG}]", ""),
    ("fence()", ""),
    ("barrier()", ""),
]

ILL_TYPED = [
    ('requantize(%x, %ints, %ints) [dtype="int8", rounding="even"]', "not defined from float32"),
    ('requantize(%ints, %indices, %ints) [dtype="int8", rounding="even"]', "must be int32"),
    ('requantize(%ints, %ints, %ints) [dtype="int8", rounding="even", zero=128]', "128 is no int8"),
    ('lookup(%ints) [dtype="int8", start=0, table=()]', "has 0 entries"),
    ('lookup(%ints) [dtype="int8", start=0, table=(0, 128)]', "128 is no int8"),
    *((f"{kind}(%ints)", "not defined on int32") for kind in ON_FLOATS),
    *((f"{kind}(%nibbles, %nibbles)", "not defined on int4") for kind in ARITHMETIC + COMPARISONS),
    *((f"{kind}(%x, %x)", "not defined on float32") for kind in ON_BITS),
    ("neg(%mask)", "not defined on bool"),
    ("abs(%f)", "cannot work on a value of type function"),
    ("not(%x)", "not defined on float32"),
    ("shl(%mask, %mask)", "not defined on bool"),
    ("add(%x, %half)", "its operands are float32 and float16"),
    ("add(%x, %other)", "[n, 4] and [m, 4] do not broadcast"),
    ("select(%ints, %x, %x)", "its condition is int32"),
    ("select(%mask, %x, %half)", "chooses between float32 and float16"),
    ('bitcast(%x) [dtype="float16"]', "differ in width"),
    ('reduce(%half) [axes=(0,), combine="add"]', "cast to float32 first"),
    ('reduce(%x) [axes=(1, 1), combine="add"]', "not distinct axes"),
    ('reduce(%nibbles) [axes=(0,), combine="max"]', "int4 has no max"),
    ('scan(%half) [axis=0, combine="mul"]', "cast to float32 first"),
    ('scan(%x) [axis=-1, combine="add"]', "not distinct axes"),
    ("matmul(%w, %w) [batch=0, contract=1]", "contracts [6] with [4]"),
    ("matmul(%half, %w) [batch=0, contract=1]", "multiplies float16 by float32"),
    ("matmul(%x, %w, %column) [batch=0, contract=1]", "adds float32[n, 1] to float32[n, 6]"),
    ("matmul(%x, %row) [batch=1, contract=1]", "too few axes"),
    ("reshape(%w) [shape=(5, 5)]", "cannot be reshaped"),
    ("transpose(%x) [perm=(0, 2)]", "not distinct axes"),
    ("transpose(%x) [perm=(0,)]", "1 entries for 2 axes"),
    ("broadcast(%row) [shape=(2, 8)]", "cannot be broadcast"),
    ("slice(%row) [start=(2,), step=(1,), shape=(3,)]", "3 elements from 2 leave an axis of 4"),
    ("slice(%row) [start=(1,), step=(-1,), shape=(3,)]", "3 elements from 1 leave an axis of 4"),
    ("slice(%row) [start=(0,), step=(0,), shape=(1,)]", "a step is 0"),
    ("pad(%row) [low=(-1,), high=(0,), value=0.0]", "negative amount"),
    ("pad(%ints) [low=(0, 0), high=(0, 1), value=0.5]", "0.5 is no int32"),
    ("window(%row) [sizes=(3,), strides=(1,), dilations=(2,)]", "does not fit"),
    ("window(%row) [sizes=(2,), strides=(0,), dilations=(1,)]", "impossible"),
    ("concat(%x, %other) [axis=1]", "joins float32[n, 4] to float32[m, 4]"),
    ("concat(%x, %half) [axis=0]", "joins float32[n, 4] to float16[n, 4]"),
    ("gather(%x, %updates) [axis=1]", "cannot index"),
    ("gather(%row, %indices) [axis=0]", "cannot index"),
    ('scatter(%x, %indices, %column) [axis=1, combine="set"]', "does not fit"),
    ('scatter(%mask, %ints, %mask) [axis=1, combine="add"]', "no add in bool"),
    ('fill() [dtype="int8", shape=(), value=128]', "128 is no int8"),
    ('iota() [dtype="float32", shape=(4,), axis=0]', "counts in int32 or int64"),
    ('let(%x) [callee="rows"]', "either one operand or a `callee`"),
    ('call(%half) [callee="rows"]', "takes [float32[n, 4]], and is given [float16[n, 4]]"),
    ("call(%x)", "not a function"),
    ("if(%mask) { yield %x } { yield %x }", "not one bool"),
    ("if(%flag) { yield %x } { yield %row }", "its branches give"),
    ('loop(%row) [var="i", trips=2] (%p: float32[4]) { yield %x }', "it starts with"),
    ('loop(%row) [var="i"] (%p: float32[4]) { yield %p }', "neither `trips` nor a condition"),
    ('loop(%row) [var="i", conditional=True] (%p: float32[4]) { yield %p }', "not one bool"),
    ('for(%row) [vars=("i",), trips=(2,), parallel=True] (%p: float32[4]) { yield %p }', "cannot carry"),
    ('for() [vars=("i",), trips=(2,)] { yield %row }', "yields more than it carries"),
    ('for() [vars=("i", "j"), trips=(2,)] { }', "differ in length"),
    (f"%y = host(%x) [{MODEL}]", "must be written out"),
    (f"view(%row) [{BOX}, shape=(8, 4)]", "one entry for each axis"),
    ("view(%row) [offset=(0,), axes=(1,), steps=(1,), shape=(4,)]", "walks axis 1"),
    (f"copy_in(%x) [{BOX}, shape=(8,)]", "`axes` does not have 1 entries"),
    (f"copy_in(%ints) [{BOX}, shape=(8, 4), fill=0.5]", "0.5 is no int32"),
    (f"gather_in(%x, %tile) [{BOX}, shape=(8, 4), axis=0]", "cannot index a tile"),
    (f"%y = assemble(%tile) [{BOX}]", "must be given the output's type"),
    (f"{OUTPUT} copy_out(%row) [{BOX}]", "`axes` does not have 1 entries"),
    (f'{OUTPUT} scatter_out(%tile, %picks) [{BOX}, axis=2, combine="set"]', "not distinct axes"),
    ("copy(%tile) [shape=(2, 2)]", "or none"),
]


def module_of(op_text):
    return parse_text(SETTING.format(op=op_text))


def types_given_by(op_text):
    module = module_of(op_text)
    return ", ".join(map(str, result_types(module.main.ops[0], module.main.types, module, {})))


@pytest.mark.parametrize(("op_text", "want"), WELL_TYPED)
def test_an_op_has_the_written_types(op_text, want):
    assert types_given_by(op_text) == want


@pytest.mark.parametrize(("op_text", "reason"), ILL_TYPED)
def test_an_ill_typed_op_is_refused_with_its_reason(op_text, reason):
    with pytest.raises(IllTyped, match=re.escape(reason)):
        types_given_by(op_text)


def test_every_primitive_has_a_well_typed_case():
    assert {module_of(op_text).main.ops[0].kind for op_text, _ in WELL_TYPED} == set(PRIMITIVES)
