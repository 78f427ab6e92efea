"""QDQ groups run in integers, and give what ONNX Runtime gives when it computes them in floats."""

import numpy as np
import pytest

import tilegate
from tests.support.chips import between_grids, grid, model, normal, quantised_block, whole
from tests.support.devices import device
from tests.support.onnx_runtime import run_unoptimised
from tests.support.programs import row
from tests.support.random_quantised import random_quantised
from tilegate.ir.dtypes import is_float

IMAGE = (1, 4, 6, 5)
WEIGHTS = "w = DequantizeLinear(wq, w_s, w_z)\n"
OTHER = {"kq": whole("int8", *IMAGE, seed=1)} | grid("k", 0.07, 11)


def product(dtype, weight_zero):
    weight_type = "uint8" if dtype == "uint8" else "int8"
    weights = {"wq": whole(weight_type, 40, 9), "bq": whole("int8", 9).astype("int32") * 50}
    weights |= grid("w", 0.001, weight_zero, weight_type) | grid("bias", 0.00003, 0, "int32")
    body = WEIGHTS + "bias = DequantizeLinear(bq, bias_s, bias_z)\nb = Gemm(a, w, bias)"
    return between_grids((7, 40), (7, 9), body, dtype, **weights)


GROUPS = {
    "int8 product": product("int8", 0),
    "product with a zero point in its weights": product("int8", 5),
    "uint8 product": product("uint8", 130),
    "int16 by int8": product("int16", 0),
    "padded convolution and sigmoid": quantised_block(),
    "product of two activations": between_grids((6, 20), (6, 6), "t = Transpose(a)\nb = MatMul(a, t)", scale=0.9),
    "sum": between_grids(IMAGE, IMAGE, "k = DequantizeLinear(kq, k_s, k_z)\nb = Add(a, k)", scale=0.09, **OTHER),
    "concat": between_grids(
        IMAGE, (1, 8, 6, 5), "k = DequantizeLinear(kq, k_s, k_z)\nb = Concat<axis=1>(a, k)", **OTHER
    ),
    "max pool": between_grids(IMAGE, IMAGE, "b = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(a)"),
    "average pool": between_grids(IMAGE, (1, 4, 3, 2), "b = AveragePool<kernel_shape=[2, 2], strides=[2, 2]>(a)"),
    "global pool": between_grids(IMAGE, (1, 4, 1, 1), "b = GlobalAveragePool(a)", scale=0.011),
    "hard swish": between_grids(IMAGE, IMAGE, "b = HardSwish(a)", "uint8"),
    "softmax": between_grids((5, 12), (5, 12), "b = Softmax(a)", scale=1 / 256),
}


def inputs_of(graph):
    [given] = graph.graph.input
    dtype = {2: "uint8", 3: "int8", 5: "int16"}[given.type.tensor_type.elem_type]
    return {"x": whole(dtype, *(axis.dim_value for axis in given.type.tensor_type.shape.dim), seed=2)}


@pytest.mark.parametrize("name", GROUPS)
def test_a_group_runs_on_a_chip_without_floats(name):
    graph, inputs = GROUPS[name], inputs_of(GROUPS[name])
    result = tilegate.check(graph, [inputs], target="edge-int8")
    assert (result.report.verdict, result.report.placement.host) == ("passed", []), result.report.summary
    program = tilegate.compile_graph(graph, target="edge-int8", until="dce")
    assert not any(is_float(each.dtype) for kernel in program.functions.values() for each in kernel.types.values())
    # Only where float32 comes within a rounding of a tie may the two differ, and then by one step.
    steps = result.outputs[0]["y"].astype(int) - run_unoptimised(graph, inputs)["y"]
    assert np.abs(steps).max() <= 1 and np.count_nonzero(steps) <= steps.size // 20


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_with_quantised_parts_keep_their_values(seed):
    graph, inputs = random_quantised(seed)
    report = tilegate.check(graph, [inputs], target=["edge-int8", "tiny"][seed % 2], pass_limit=3).report
    assert (report.verdict, row(report, "lower-quantised").status) == ("passed", "passed"), report.summary


@pytest.mark.parametrize("target", ["default", "edge-fp16"])
def test_the_cube_of_a_chip_with_floats_multiplies_integers_too(target):
    report = tilegate.check(GROUPS["int8 product"], target=target).report
    assert report.verdict == "passed" and report.runs[0].macs_by_unit == {"cube": {"int8": 7 * 40 * 9}}


def test_the_generated_c_gives_the_same_integers():
    graph = quantised_block()
    report = tilegate.check(graph, [inputs_of(graph)], target="edge-int8", devices=[device("host-asan")]).report
    assert (report.verdict, report.devices[0].max_abs_error) == ("passed", 0), report.summary


def test_float_work_goes_to_the_host_in_the_open_with_the_key_that_lacks_it():
    graph = model("(float[3, 8] x) => (float[3, 4] y)", "y = MatMul(x, w)", w=normal(8, 4))
    report = tilegate.check(graph, target="edge-int8").report
    [op] = report.placement.host
    assert report.verdict == "passed" and "host" in report.summary and report.runs[0].macs == 0
    assert "float32" in op.reason and "cube.macs_per_cycle" in op.reason
