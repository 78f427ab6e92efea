"""How many bytes tensors and tiles take, against counts written as literals."""

import pytest

from tilegate.ir import Type, symbol
from tilegate.ops.layout import dense_bytes, tensor_bytes, tile_bytes, tile_layout


@pytest.mark.parametrize(
    ("dtype", "shape", "want"),
    [
        ("float32", (3, 5), 60),
        ("float64", (), 8),
        ("bfloat16", (7,), 14),
        ("float8_e5m2", (7,), 7),
        ("bool", (9,), 9),
        ("int4", (3, 3), 5),
        ("uint2", (5,), 2),
        ("float4_e2m1fn", (4,), 2),
        ("float6_e2m3fn", (5,), 4),
        ("int64", (4, 0), 0),
    ],
)
def test_a_tensor_is_dense_and_ends_on_a_whole_byte(dtype, shape, want):
    assert tensor_bytes(Type(dtype, shape)) == want
    assert dense_bytes(dtype, shape) == want


@pytest.mark.parametrize(("dtype", "want"), [("float32", "12*n"), ("int4", "((3*n + 1) // 2)")])
def test_a_dynamic_tensor_takes_a_symbolic_number_of_bytes(dtype, want):
    assert str(tensor_bytes(Type(dtype, (symbol("n"), 3)))) == want


@pytest.mark.parametrize("dtype", ["string", "object", "function"])
def test_a_value_that_only_the_host_holds_takes_nothing(dtype):
    assert tensor_bytes(Type(dtype, (4,))) == 0


@pytest.mark.parametrize(
    ("dtype", "shape", "alignment", "strides_in_bits", "size"),
    [
        pytest.param("float32", (3, 8), 32, (256, 32), 96, id="rows that fit exactly"),
        pytest.param("float32", (3, 5), 32, (256, 32), 96, id="short rows are padded"),
        pytest.param("float32", (3, 9), 32, (512, 32), 192, id="one element over takes a block more"),
        pytest.param("float16", (2, 3, 5), 32, (768, 256, 16), 192, id="every row of every plane"),
        pytest.param("float32", (9, 1), 32, (32, 32), 64, id="a column is one row"),
        pytest.param("float32", (2, 3, 1), 32, (256, 32, 32), 64, id="the row is the last axis over 1"),
        pytest.param("float32", (2, 1, 3), 32, (256, 256, 32), 64, id="a unit axis adds nothing"),
        pytest.param("int8", (), 32, (), 32, id="a scalar takes a block"),
        pytest.param("int4", (2, 64), 32, (256, 4), 64, id="nibbles are packed"),
        pytest.param("int4", (2, 65), 32, (512, 4), 128, id="one nibble over"),
        pytest.param("float6_e3m2fn", (2, 43), 32, (512, 6), 128, id="two bits over"),
        pytest.param("int4", (3, 3), 1, (16, 4), 6, id="unaligned rows still start on a byte"),
        pytest.param("float32", (3, 5), 1, (160, 32), 60, id="unaligned is dense"),
        pytest.param("float32", (3, 5), 64, (512, 32), 192, id="another alignment"),
        pytest.param("float32", (0, 5), 32, (256, 32), 0, id="no rows"),
    ],
)
def test_each_row_of_a_tile_starts_aligned(dtype, shape, alignment, strides_in_bits, size):
    assert tile_layout(dtype, shape, alignment) == (strides_in_bits, size)
    assert tile_bytes(Type(dtype, shape), alignment) == size


def test_a_tiles_bytes_are_one_whole_slot_however_little_is_valid():
    assert tile_bytes(Type("float32", (4, 8), tier="UB", valid=(1, 2), slots=2), 32) == 128
