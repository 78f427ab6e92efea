"""Ops against ONNX Runtime, each as one module for several sizes and with nothing on the host."""

import itertools

import numpy as np
import pytest

from tests.frontends.graphs import agrees_with_witness, assert_close, imported, kinds, model, random_inputs, results
from tilegate.frontends.onnx.ops.packed import GGUF
from tilegate.simulator import Interpreter

SIZES = [{"n": 2, "h": 9, "w": 12}, {"n": 1, "h": 14, "w": 7}, {"n": 3, "h": 8, "w": 8}]
IMAGE = "float[n,4,h,w] x"


def check(inputs, body, outputs="float[] y", opset=21):
    graph = model(f"({inputs}) => ({outputs}) {{ {body} }}", opset)
    module = agrees_with_witness(graph, [random_inputs(graph, **sizes) for sizes in SIZES])
    assert "host" not in kinds(module)
    return module


@pytest.mark.parametrize(
    "attributes",
    [
        "group=2, pads=[1,0,2,1], strides=[2,1], dilations=[1,2]",
        'group=2, auto_pad="SAME_UPPER", strides=[2,3]',
        'group=2, auto_pad="SAME_LOWER", strides=[2,2]',
        'group=2, auto_pad="VALID"',
    ],
)
def test_conv(attributes):
    check(f"{IMAGE}, float[6,2,3,2] k, float[6] b", f"y = Conv<{attributes}>(x, k, b)")


@pytest.mark.parametrize(
    "attributes",
    [
        "strides=[2,3], pads=[1,0,0,1], output_padding=[1,2], group=2",
        "dilations=[2,1], pads=[5,0,0,2]",
        'strides=[2,2], auto_pad="SAME_UPPER"',
        'strides=[2,2], auto_pad="SAME_LOWER"',
    ],
)
def test_conv_transpose(attributes):
    check(f"{IMAGE}, float[4,3,3,2] k", f"y = ConvTranspose<{attributes}>(x, k)")


POOLS = [
    "kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], ceil_mode=1",
    "kernel_shape=[2,3], strides=[3,2], ceil_mode=1",
    'kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_LOWER"',
]


@pytest.mark.parametrize("attributes", POOLS)
@pytest.mark.parametrize("op", ["AveragePool<", "AveragePool<count_include_pad=1, ", "LpPool<p=3, "])
def test_pools(op, attributes):
    check(IMAGE, f"y = {op}{attributes}>(x)", opset=22)


@pytest.mark.parametrize("attributes", POOLS)
@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_with_indices(attributes, order):
    check(IMAGE, f"y, i = MaxPool<{attributes}, storage_order={order}>(x)", "float[] y, int64[] i", opset=22)


@pytest.mark.parametrize("transform", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("target", ["[1.0, 1.0, 1.5, 0.75]", ", size"])
def test_resize(transform, mode, target):
    check(
        IMAGE,
        f"""shape = Shape(x)  size = Add(shape, [0, 0, 5, -2])
        y = Resize<mode="{mode}", coordinate_transformation_mode="{transform}">(x, , {target})""",
    )


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)"),
        (9, 'y = Upsample<mode="linear">(x, [1.0, 1.0, 2.0, 1.5])'),
        (10, "y = Resize(x, [1.0, 1.0, 0.75, 2.5])"),
        (7, "y = Clip<min=-0.5>(x)"),
        (7, "y = Pad<pads=[0,0,1,-1,0,1,2,0], value=3.0>(x)"),
        (7, "y = Slice<starts=[1,-3], ends=[1000,-1], axes=[2,3]>(x)"),
        (7, "y, rest = Split<axis=1, split=[1,3]>(x)"),
        (9, "y, i = TopK<k=2, axis=2>(x)"),
        (11, "y = Softmax<axis=2>(x)"),
        (11, "y = LogSoftmax(x)"),
        (11, "y = Hardmax<axis=2>(x)"),
        (11, "u = Unsqueeze<axes=[-1,0]>(x)  y = Squeeze<axes=[0]>(u)"),
        (13, "y = ReduceL2<axes=[1,-1], keepdims=0>(x)"),
    ],
)
def test_an_op_means_what_its_own_opset_says(opset, body):
    check(IMAGE, body, opset=opset)


@pytest.mark.parametrize(
    "body",
    [
        *(f'y = Pad<mode="{mode}">(x, [0,0,2,-1,0,0,3,4])' for mode in ("constant", "reflect", "edge", "wrap")),
        "y = Slice(x, [-2, 100], [-100, 2], [2, 3], [-2, -3])",
        "y = Slice(x, [1], [10], [2], [3])",
        "y = Tile(x, [2, 1, 1, 3])",
        "y, b = Split<axis=3, num_outputs=2>(x)",
        "y = Reshape(x, [0, -1, 2])",
        "y = Gather<axis=2>(x, -1)",
        "y = CumSum<exclusive=1, reverse=1>(x, 2)",
        "y = Trilu<upper=0>(x, -1)",
        "y, i = TopK<largest=0, axis=2>(x, [3])",
        "y = LRN<size=3, alpha=0.5>(x)",
        "y = LpNormalization<axis=2, p=1>(x)",
        "y = ReduceLogSumExp(x, [2])",
        "y = GlobalLpPool<p=3>(x)",
        'y = Einsum<equation="nchw,ndhw->ndc">(x, x)',
        'y = Einsum<equation="...hw,...vw">(x, x)',
        'y = Einsum<equation="nchw,nchw,nchv->vn">(x, x, x)',
        't = Einsum<equation="nchw,ndhw->ncd">(x, x)  y = Det(t)',
        't = Einsum<equation="nchw,ncvw->nchv">(x, x)  y = Einsum<equation="nchh->hc">(t)',
        "u = Unsqueeze(x, [4])  y = DFT<onesided=1>(u, , 2)",
        """s = SplitToSequence<axis=1, keepdims=0>(x)  e = SequenceErase(s, 1)
        y = ConcatFromSequence<axis=1, new_axis=1>(e)""",
        "y = com.microsoft.QuickGelu(x)",
        "y = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, x)",
        "y = com.microsoft.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)",
    ],
)
def test_symbolic_sizes_stay_symbolic(body):
    check(IMAGE, body, opset=21)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(mode, padding):
    body = f'y = GridSample<mode="{mode}", padding_mode="{padding}">(x, grid)'
    check(f"{IMAGE}, float[n,3,2,2] grid", body)


@pytest.mark.parametrize(
    "body",
    [
        "y = RoiAlign<output_height=2, output_width=3, sampling_ratio=2>(x, boxes, images)",
        'y = RoiAlign<spatial_scale=0.5, coordinate_transformation_mode="output_half_pixel">(x, boxes, images)',
        'y = RoiAlign<output_height=2, output_width=2, mode="max">(x, boxes, images)',
        """i = Cast<to=1>(images)  c = Unsqueeze(i, [1])  r = Concat<axis=1>(c, boxes)
        y = MaxRoiPool<pooled_shape=[2,3]>(x, r)""",
    ],
)
def test_regions_of_interest(body):
    graph = model(f"(float[2,3,9,8] x, float[3,4] boxes, int64[3] images) => (float[] y) {{ {body} }}")
    boxes = np.float32([[0, 0, 7, 8], [1.5, 2.5, 4, 3], [-3, 4, 11, 12]])
    agrees_with_witness(graph, [random_inputs(graph) | {"boxes": boxes, "images": np.array([1, 0, 1])}])


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates"),
    [("RNN<clip=0.7,", 1), ("GRU<", 3), ("GRU<linear_before_reset=1,", 3), ("LSTM<", 4), ("LSTM<input_forget=1,", 4)],
)
@pytest.mark.parametrize("lengths", ["", "lengths"])
def test_recurrent_layers_are_loops(direction, op, gates, lengths):
    ways, rows = 1 + (direction == "bidirectional"), 5 * gates
    module = check(
        f"""float[h,n,3] x, float[{ways},{rows},3] k, float[{ways},{rows},5] r, float[{ways},{2 * rows}] b,
        int32[n] few, float[{ways},n,5] start""",
        f"""one = Cast<to=6>(1)  lengths = Add(few, one)
        y, last = {op} hidden_size=5, direction="{direction}">(x, k, r, b, "{lengths}", start)""",
        "float[] y, float[] last",
    )
    assert kinds(module).count("loop") == ways


def test_gathers_and_scatters():
    check(
        "float[3,h,w] x, int64[2,4,2] i, float[2,4,2] u",
        """back = Sub(i, 2)  a = GatherND(x, back)  b = GatherElements<axis=1>(x, back)  c = Gather<axis=1>(x, back)
        d = ScatterElements<axis=2, reduction="add">(x, back, u)  e = ScatterND<reduction="max">(x, i, a)""",
        "float[] a, float[] b, float[] c, float[] d, float[] e",
    )


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("uint8[n,h,5] a, uint8[5,3] b, uint8 p, uint8[3] q", "y = MatMulInteger(a, b, p, q)"),
        (
            "uint8[n,4,h,w] a, uint8[6,2,3,3] b, uint8 p, uint8 q",
            "y = ConvInteger<group=2, pads=[1,2,0,1]>(a, b, p, q)",
        ),
    ],
)
def test_integer_products_reach_the_cube_as_bytes(inputs, body):
    main = check(inputs, body, "int32[] y").main
    assert {main.types[name].dtype for op in main.ops if op.kind == "matmul" for name in op.operands} == {"uint8"}


@pytest.mark.parametrize(
    "body",
    [
        "QLinearAdd(a, a_scale, p, a, b_scale, q, y_scale, p)",
        "QLinearMul(a, a_scale, p, a, b_scale, q, y_scale, p)",
        "QLinearLeakyRelu<alpha=0.3>(a, a_scale, p, y_scale, q)",
        "QLinearSigmoid(a, a_scale, p, y_scale, q)",
        "QLinearGlobalAveragePool<channels_last=1>(a, a_scale, p, y_scale, q)",
        "QLinearAveragePool<kernel_shape=[2,2]>(a, a_scale, p, y_scale, q)",
        "QLinearConcat<axis=1>(y_scale, p, a, a_scale, q, a, b_scale, p)",
    ],
)
def test_onnxruntimes_quantised_ops(body):
    inputs = "uint8[n,4,h,w] a, float a_scale, float b_scale, float y_scale, uint8 p, uint8 q"
    check(inputs, f"y = com.microsoft.{body}", "uint8[] y")


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[8] b", "y = com.microsoft.BiasGelu(x, b)"),
        ("float[8] b", "y = com.microsoft.FastGelu(x, b)"),
        ("float[8] g", "y = SimplifiedLayerNormalization<epsilon=0.01>(x, g)"),
        ("float[n,h,8] s, float[8] g, float[8] b", "y = com.microsoft.SkipLayerNormalization(x, s, g, b, g)"),
        (
            "float[n,h,8] s, float[8] g",
            "t, , , u = com.microsoft.SkipSimplifiedLayerNormalization(x, s, g)  y = Add(t, u)",
        ),
        ("float[8,24] k, float[24] b, int32[n,h] m", "y = com.microsoft.Attention<num_heads=2>(x, k, b, m)"),
        ("float[8,24] k, float[24] b", "y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, k, b)"),
        (
            "float[n,w,8] k, float[24] b, int32[n,w] m",
            "y = com.microsoft.MultiHeadAttention<num_heads=4>(x, k, k, b, m)",
        ),
        (
            "uint8[8,3] k, float[3] scale, uint8[3] z, float[3] b",
            "y = com.microsoft.DynamicQuantizeMatMul(x, k, scale, z, b)",
        ),
        (
            "uint8[h,5] a, uint8[3,5] k, float scale, uint8 z, int32[3] b",
            "y = com.microsoft.QGemm<transB=1, alpha=2.0>(a, scale, z, k, scale, z, b)",
        ),
        (
            "int32[n,h] i, float[3,8] e, float[20,8] p, float[8] g",
            "y, m = com.microsoft.EmbedLayerNormalization(i, i, e, p, e, g, g)",
        ),
        (
            "float[h,40] a, uint8[5,3,8] k, float[15] scale",
            "y = com.microsoft.MatMulNBits<K=40, N=5, bits=4, block_size=16>(a, k, scale)",
        ),
        (
            "float[h,40] a, uint8[5,3,8] k, float[15] scale, uint8[10] z, float[5] b",
            "y = com.microsoft.MatMulNBits<K=40, N=5, bits=4, block_size=16>(a, k, scale, z, , b)",
        ),
    ],
)
def test_onnxruntimes_fused_ops(inputs, body):
    check(f"float[n,h,8] x, {inputs}", body)


@pytest.mark.parametrize("attributes", ["interleaved=0", "interleaved=1", "num_heads=1, rotary_embedding_dim=4"])
def test_onnxruntimes_rotary_embedding(attributes):
    inputs = "float[n,h,8] x, int64[n,h] i, float[20,2] cos, float[20,2] sin"
    check(inputs, f"y = com.microsoft.RotaryEmbedding<{attributes}>(x, i, cos, sin)")


@pytest.mark.parametrize("attributes", ["do_rotary=1", "softcap=1.5", "local_window_size=3"])
def test_group_query_attention_serves_the_prompt_and_each_later_token(attributes):
    graph = model(f"""(float[n,new,128] qkv, float[n,2,past,16] k, float[n,2,past,16] v, int32[n] last,
        bool[total] mask, float[20,8] cos, float[20,8] sin) => (float[] y, float[] keys, float[] values) {{
        size = Size(mask)  length = Cast<to=6>(size)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, {attributes}>(
            qkv, "", "", k, v, last, length, cos, sin)
    }}""")
    steps = [(5, 0, [4, 4]), (1, 5, [5, 3]), (3, 6, [8])]
    sets = [
        random_inputs(graph, n=len(last), new=new, past=past, total=past + new) | {"last": last}
        for new, past, last in steps
    ]
    agrees_with_witness(graph, sets)


@pytest.mark.parametrize("format_", GGUF)
def test_packed_formats(format_):
    elements, size, _ = GGUF[format_]
    body = f'y = DequantizePacked<format="{format_}", shape=[3,{elements}]>(x)'
    graph = model(f"(uint8[{3 * size}] x) => (float[] y) {{ {body} }}", 29)
    agrees_with_witness(graph, [random_inputs(graph)], "onnx.reference")


EXTREMES = [0.0, 1e-30, 1e-6, 0.3, 1.0, 1.0001, 20.0, 89.0, 1e30, np.inf]
EXACT = {
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "Log1p": np.log1p,
    "Expm1": np.expm1,
    **{name: getattr(np, name.lower()) for name in ("Sinh", "Cosh", "Sign", "Ceil")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "sinh", "cosh", "tanh")},
}


@pytest.mark.parametrize("name", EXACT)
def test_composed_functions_keep_their_relative_precision_at_the_extremes(name):
    x = np.float32([*EXTREMES, *(-each for each in EXTREMES), np.nan])
    with np.errstate(all="ignore"):
        want = EXACT[name](x.astype(np.float64)).astype(np.float32)
    got = results(model(f"(float[n] x) => (float[] y) {{ y = {name}(x) }}", 29), x=x)["y"]
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize("name", [*EXACT, "Elu", "Selu", "Celu", "Mish", "Swish"])
def test_composed_functions_stay_finite_on_the_way_to_a_finite_result(name):
    graph = model(f"(float[1] x) => (float[] y) {{ y = {name}(x) }}", 29)
    module = imported(graph, {"x": [0]}).module
    for x in (sign * size for size in EXTREMES[:-1] for sign in (1, -1)):
        values = {"x": np.float32([x])}
        with np.errstate(all="ignore"):
            for op in module.main.body.ops:
                [values[op.result.name]] = Interpreter(module).run_op(module.main, op, values, {})
        if np.isfinite(values[module.main.body.yields[0]]).all():
            assert [key for key, value in values.items() if not np.isfinite(value).all() and value.ndim] == [], x


def test_top_k_ranks_ties_by_position_and_nan_highest():
    x = np.float32([1, -np.inf, np.nan, 1, -0.0, 0, -np.inf, np.inf])
    got = results(model("(float[8] x) => (int64[] i) { v, i = TopK(x, [8]) }"), x=x)
    assert got["i"].tolist() == [2, 7, 0, 3, 4, 5, 1, 6]


def test_integers_past_the_reach_of_floats_stay_exact():
    x = np.array([2**53 + 1, 2**53, -(2**62) - 1])
    graph = model(
        "(int64[3] x) => (int64[] i, int64[] m, int64[] v) { i = ArgMax(x)  m = Mod(x, -7)  v, j = TopK(x, [2]) }"
    )
    assert_close(results(graph, x=x), {"i": np.array([0]), "m": x % -7, "v": x[:2]})


def test_half_precision_composites_do_not_overflow_inside():
    x = np.float16([[300, -300, 200, 100]])
    graph = model("(float16[1,4] x, float16[4] g) => (float16[] y) { y = LayerNormalization(x, g) }")
    wide = x.astype(np.float64)
    assert_close(results(graph, x=x, g=np.ones(4, np.float16)), {"y": np.float16((wide - wide.mean()) / wide.std())})


def test_log_reads_a_sum_before_it_is_rounded_but_not_past_a_cast():
    fused = model("(float16[2] x) => (float16[] y) { s = ReduceSum(x)  y = Log(s) }")
    cast = model("(float[2] x) => (float16[] y) { s = ReduceSum(x)  h = Cast<to=10>(s)  y = Log(h) }")
    assert results(fused, x=np.float16([1, 2**-13]))["y"] == np.float16(2**-13)
    assert results(cast, x=np.float32([1, 2**-13]))["y"] == 0


def test_slices_clamp_as_python_does():
    x, ends = np.arange(5, dtype=np.float32), (-(2**63), -6, -2, 0, 3, 5, 2**63 - 1)
    graph = model("(float[n] x, int64[1] a, int64[1] b, int64[1] s) => (float[] y) { y = Slice(x, a, b, [0], s) }")
    for start, end, step in itertools.product((-5, -1, 2, 9), ends, (2, -1)):
        assert results(graph, x=x, a=[start], b=[end], s=[step])["y"].tolist() == x[start:end:step].tolist()
