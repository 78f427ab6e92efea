"""Which elements a box names. The tensor's element at row r and column c is 10r + c, so each value tells its place."""

import pytest

from tests.support.arrays import assert_identical, bf16, i32
from tilegate.ops import Trap
from tilegate.ops.boxes import Box, gather, read, scatter, select

ROWS = [[0, 1, 2, 3], [10, 11, 12, 13], [20, 21, 22, 23]]


def box(offset, extent, axes=(0, 1), steps=(1, 1)):
    return Box(offset=offset, axes=axes, steps=steps, extent=extent)


@pytest.fixture(params=["C", "F"], ids=["row-major", "column-major"])
def tensor(request):
    """A tensor that is not row-major is read by other code."""
    return i32(ROWS, order=request.param)


INSIDE = {
    "a block": (box((1, 2), (2, 2)), [[12, 13], [22, 23]]),
    "steps of two": (box((0, 1), (2, 2), steps=(2, 2)), [[1, 3], [21, 23]]),
    "swapped axes transpose": (box((0, 1), (3, 2), axes=(1, 0)), [[1, 11], [2, 12], [3, 13]]),
    "a step of 0 broadcasts": (box((1, 1), (4, 2), steps=(0, 1)), [[11, 12], [11, 12], [11, 12], [11, 12]]),
    "a negative step flips": (box((2, 3), (2, 2), steps=(-2, -1)), [[23, 22], [3, 2]]),
    "two axes on one make a window": (box((1, 0), (3, 2), axes=(1, 1)), [[10, 11], [11, 12], [12, 13]]),
    "an axis not walked stays put": (box((0, 2), (3,), axes=(0,), steps=(1,)), [2, 12, 22]),
    "no axes name one element": (box((2, 1), (), axes=(), steps=()), 21),
    "an empty box may be anywhere": (box((9, 9), (1, 0)), [[]]),
}

OUTSIDE = {
    "before the start": (box((-1, -1), (2, 3)), [[-7, -7, -7], [-7, 0, 1]]),
    "past the last column": (box((2, 3), (1, 2)), [[23, -7]]),
    "past the last row": (box((2, 3), (2, 1)), [[23], [-7]]),
    "flipped past the start": (box((1, 1), (1, 3), steps=(1, -1)), [[11, 10, -7]]),
    "stepping over both ends": (box((1, -1), (1, 4), steps=(1, 2)), [[-7, 11, 13, -7]]),
    "wholly outside": (box((5, 0), (1, 2)), [[-7, -7]]),
}


@pytest.mark.parametrize(("inside", "want"), INSIDE.values(), ids=INSIDE)
def test_a_box_reads_the_written_elements(tensor, inside, want):
    assert_identical(read(tensor, inside), i32(want))
    assert_identical(select(tensor, inside), i32(want))


@pytest.mark.parametrize(("outside", "want"), OUTSIDE.values(), ids=OUTSIDE)
def test_elements_outside_the_tensor_are_the_fill(tensor, outside, want):
    assert_identical(read(tensor, outside, fill=-7), i32(want))


@pytest.mark.parametrize("access", [read, select])
@pytest.mark.parametrize("name", OUTSIDE)
def test_without_a_fill_a_box_that_leaves_the_tensor_traps(tensor, access, name):
    outside, _ = OUTSIDE[name]
    with pytest.raises(Trap) as raised:
        access(tensor, outside)
    assert raised.value.rule == "out-of-bounds"


def test_zero_is_a_fill_like_any_other(tensor):
    assert read(tensor, box((2, 3), (1, 2)), fill=0).tolist() == [[23, 0]]


def test_a_strided_read_keeps_a_dtype_that_numpy_lacks():
    flipped = box((1, 1), (1, 2), steps=(1, -1))
    assert_identical(read(bf16(ROWS, order="F"), flipped), bf16([[11, 10]]))


def test_corners_are_the_least_and_greatest_index_on_each_axis():
    assert box((5, 1), (3, 4), steps=(-2, 3)).corners() == ([1, 1], [5, 10])
    assert box((5, 1), (3, 4), axes=(1, 1), steps=(2, -1)).corners() == ([5, -2], [5, 5])
    assert box((5, 1), (3, 4), steps=(0, 0)).corners() == ([5, 1], [5, 1])


def test_writing_to_a_selection_changes_only_its_elements(tensor):
    select(tensor, box((0, 3), (2, 2), steps=(2, -2)))[...] = [[-1, -2], [-3, -4]]
    assert tensor.tolist() == [[0, -2, 2, -1], [10, 11, 12, 13], [20, -4, 22, -3]]


def test_gather_takes_one_axis_from_the_indices_and_the_rest_from_the_box(tensor):
    columns_backwards = box((0, 2), (3, 2), steps=(0, -1))
    assert gather(tensor, columns_backwards, 0, i32([[2], [0], [-2]])).tolist() == [[22, 21], [2, 1], [12, 11]]
    last_rows = box((1, 0), (2, 2), steps=(1, 0))
    assert gather(tensor, last_rows, 1, i32([[3, 0], [-1, 1]])).tolist() == [[13, 10], [23, 21]]


@pytest.mark.parametrize(
    ("combine", "last_row"),
    [
        ("set", [20, 3, 40, 23]),
        ("add", [20, 26, 67, 23]),
        ("mul", [20, 126, 4400, 23]),
        ("min", [20, 2, 5, 23]),
        ("max", [20, 21, 40, 23]),
    ],
)
def test_scatter_combines_repeated_indices_in_order(tensor, combine, last_row):
    middle_columns = box((0, 1), (2, 2), steps=(0, 1))
    scatter(tensor, middle_columns, 0, i32([[2], [-1]]), i32([[2, 5], [3, 40]]), combine)
    assert tensor.tolist() == [[0, 1, 2, 3], [10, 11, 12, 13], last_row]


@pytest.mark.parametrize(
    ("column", "index", "rule"),
    [(0, 3, "index-out-of-range"), (0, -4, "index-out-of-range"), (3, 0, "out-of-bounds")],
)
def test_an_indexed_copy_that_leaves_the_tensor_traps(tensor, column, index, rule):
    two_columns = box((0, column), (1, 2), steps=(0, 1))
    with pytest.raises(Trap) as gathering:
        gather(tensor, two_columns, 0, i32([[index]]))
    with pytest.raises(Trap) as scattering:
        scatter(tensor, two_columns, 0, i32([[index]]), i32([[7, 7]]), "set")
    assert (gathering.value.rule, scattering.value.rule) == (rule, rule)
    assert tensor.tolist() == ROWS
