"""Ops that move elements or read shapes, against LiteRT."""

import numpy as np
import pytest

from tests.support.tflite_models import QUANTISED, Net, assert_exact, assert_matches_litert, imported

every_type = pytest.mark.parametrize("dtype", ["float32", *QUANTISED])
# Each op's constant operands, and its options, for an input of [4, 4, 6, 8].
MOVES = [
    ("RESHAPE", [[-1, 3, 2]], {}),
    ("RESHAPE", [], {"table": "Reshape", "new_shape": [96, -1]}),
    ("EXPAND_DIMS", [-2], {}),
    ("TRANSPOSE", [[2, 0, -1, 1]], {}),
    ("REVERSE_V2", [[1]], {}),
    ("TILE", [[1, 2, 1, 3]], {}),
    ("BROADCAST_TO", [[2, 4, 4, 6, 8]], {"version": 3}),
    ("PAD", [[[0, 0], [1, 2], [0, 3], [1, 0]]], {}),
    ("MIRROR_PAD", [[[0, 0], [1, 2], [0, 3], [1, 0]]], {"table": "MirrorPad", "mode": 0}),
    ("MIRROR_PAD", [[[0, 0], [1, 2], [0, 3], [1, 0]]], {"table": "MirrorPad", "mode": 1}),
    ("SLICE", [[1, 0, 2, 3], [2, -1, 1, -1]], {}),
    ("SPACE_TO_BATCH_ND", [[3, 2], [[1, 1], [0, 2]]], {}),
    ("BATCH_TO_SPACE_ND", [[2, 2], [[1, 0], [2, 1]]], {}),
    ("GATHER", [[[3, 0], [1, 1]]], {"table": "Gather", "axis": -2}),
    ("GATHER", [2], {"table": "Gather", "axis": 1}),
    ("GATHER", [[[3, 0], [1, 1], [5, 2], [0, 4]]], {"table": "Gather", "axis": 2, "batch_dims": 1}),
    ("GATHER_ND", [[[3, 0], [1, 2]]], {}),
    ("REVERSE_SEQUENCE", [[1, 6, 3, 2]], {"table": "ReverseSequence", "seq_dim": 2, "batch_dim": 0}),
    ("SPACE_TO_DEPTH", [], {"table": "SpaceToDepth", "block_size": 2}),
    ("DEPTH_TO_SPACE", [], {"table": "DepthToSpace", "block_size": 2}),
]
NOT_IN_LITERT = {("REVERSE_SEQUENCE", "int8"), ("SPACE_TO_DEPTH", "int16"), ("DEPTH_TO_SPACE", "int16")}


@every_type
def test_moves(dtype):
    net = Net()
    x = net.input(dtype, [4, 4, 6, 8])
    for kind, operands, options in MOVES:
        if (kind, dtype) not in NOT_IN_LITERT:
            net.op(kind, [x, *map(net.constant, operands)], **options)
    assert_exact(net)


@every_type
def test_joining_and_splitting(dtype):
    net = Net()
    a = net.input(dtype, [3, 1, 6])
    own = net.tensors[a].quantisation
    b = net.input(dtype, [3, 1, 6], None if dtype == "uint8" else own)
    net.op("CONCATENATION", [a, b, a], None, "Concatenation", axis=-1)
    net.op("PACK", [a, a], None, "Pack", values_count=2, axis=2)
    net.op("UNPACK", [a], [net.like(a) for _ in range(3)], "Unpack", num=3, axis=0)
    net.op("SPLIT", [net.constant(-1), a], [net.like(a) for _ in range(2)], "Split", num_splits=2)
    operands = [a, net.constant([1, -1, 2]), net.constant(2)]
    net.op("SPLIT_V", operands, [net.like(a) for _ in range(3)], "SplitV", num_splits=3)
    net.op("SQUEEZE", [a], None, "Squeeze")
    net.op("SQUEEZE", [a], None, "Squeeze", squeeze_dims=[-2])
    net.op("PADV2", [a, net.constant([[1, 0], [0, 2], [1, 1]]), net.input(dtype, [], own)])
    assert_exact(net)


@pytest.mark.parametrize(
    ("begin", "end", "strides", "masks"),
    [
        ([1, -4, 0], [3, 99, -1], [1, 2, 3], {}),
        ([-1, 3, 0], [0, -99, 0], [-1, -2, -1], {"begin_mask": 4, "end_mask": 5}),
        ([-1, 2], [0, 3], [1, 1], {"shrink_axis_mask": 3}),
        ([0, 0, 2], [0, 0, 5], [1, 1, 1], {"ellipsis_mask": 1, "new_axis_mask": 2}),
        ([0, 1, 0], [0, 2, 0], [1, 1, 1], {"new_axis_mask": 1, "shrink_axis_mask": 2, "ellipsis_mask": 4}),
        ([1, 1, 2], [2, 3, 2], [1, 1, 1], {"offset": True}),
    ],
)
def test_strided_slice(begin, end, strides, masks):
    net = Net()
    operands = [net.input("int8", [4, 5, 6]), *map(net.constant, (begin, end, strides))]
    net.op("STRIDED_SLICE", operands, None, "StridedSlice", **masks)
    assert_exact(net)


def test_places_that_are_inputs_specialise_nothing():
    net = Net()
    x, corner = net.input("float32", [4, 5, 6]), net.given(np.int32([1, 3, 0]))
    net.op("SLICE", [x, corner, net.constant([2, 1, 6])])
    net.op("DYNAMIC_UPDATE_SLICE", [x, net.input("float32", [1, 3, 6]), corner])
    assert not assert_matches_litert(net).pinned


@pytest.mark.parametrize(("table", "axis"), [("float32", None), ("int8", None), ("int8", 0)])
def test_embedding_lookup(table, axis):
    net = Net()
    operands = [net.given(np.int32([4, 0, 4, 2])), net.weights(table, [5, 6], axis)]
    net.op("EMBEDDING_LOOKUP", operands, net.tensor("float32"))
    if axis is None:
        net.op("EMBEDDING_LOOKUP", operands, net.like(operands[1]))
    assert_matches_litert(net)


def test_tensors_from_nothing():
    net = Net()
    indices, value = net.given(np.int32([[2], [0], [2]])), net.input("float32", [])
    operands = [indices, net.constant(4), value, net.constant(np.float32(-1))]
    net.op("ONE_HOT", operands, net.like(value), "OneHot", axis=1)
    net.op("FILL", [net.constant([2, 3]), value], net.like(value))
    net.op("RANGE", [*map(net.constant, (9, -2, -3))])
    net.op("SCATTER_ND", [indices, net.input("float32", [3, 2]), net.constant([4, 2])], net.like(value))
    net.op("BROADCAST_ARGS", [net.constant([3, 1]), net.constant([2, 1, 5])])
    net.op("RANK", [indices])
    assert_matches_litert(net)


def test_one_module_serves_every_size_of_a_shape_signature():
    def model(batch, length):
        net = Net()
        x = net.input("float32", [batch, length, 6], signature=(-1, -1, 6))
        shape = net.op("SHAPE", [x], net.tensor("int32"), "Shape", out_type=2)
        first = [shape, *map(net.constant, ([0], [1], [1]))]
        rows = net.op("STRIDED_SLICE", first, None, "StridedSlice", shrink_axis_mask=1)
        wanted = net.op("PACK", [rows, net.constant(-1), net.constant(3)], None, "Pack", values_count=3)
        net.op("MEAN", [net.op("RESHAPE", [x, wanted]), net.constant([1])], None, "Reducer")
        return net

    module = imported(model(2, 5))
    assert [dim.label for dim in module.dims] == ["t0[0]", "t0[1]"]
    for sizes in [(1, 1), (3, 17)]:
        assert_matches_litert(model(*sizes), module)
