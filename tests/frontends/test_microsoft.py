"""The ops of `com.microsoft`, held to ONNX Runtime's schemas and to its CPU kernels."""

import inspect

import numpy as np
import onnx
import pytest
from onnx import helper

import tilegate.frontends.onnx.ops  # noqa: F401  (it fills OPS)
from tests.frontends.graphs import agrees_with_witness, imported, kinds, model, random_inputs
from tilegate.errors import Rejected
from tilegate.frontends.onnx.gaps import Gaps
from tilegate.frontends.onnx.registry import MICROSOFT, OPS

SIZES = [{"n": 2, "s": 5, "p": 3, "t": 8}, {"n": 3, "s": 1, "p": 6, "t": 7}]


def graph_of(inputs, node, outputs="y", dtype="float"):
    declared = ", ".join(f"{dtype}[] {name}" for name in outputs.replace(",", " ").split())
    return model(f"({inputs}) => ({declared}) {{ {outputs} = com.microsoft.{node} }}")


def check(graph, sizes=SIZES, **given):
    """Each of `given` is an input's value for each set of sizes."""
    sets = [random_inputs(graph, **each) | {k: v[at] for k, v in given.items()} for at, each in enumerate(sizes)]
    assert "host" not in kinds(agrees_with_witness(graph, sets))


def with_weights(graph, **weights):
    """Turn some inputs into weights, as ONNX Runtime wants those that it repacks."""
    for name, values in weights.items():
        [info] = (each for each in graph.graph.input if each.name == name)
        graph.graph.input.remove(info)
        graph.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return graph


def schemas():
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    return [each for each in get_all_operator_schema() if each.domain == MICROSOFT and (MICROSOFT, each.name) in OPS]


def test_each_input_and_attribute_of_a_schema_is_taken_or_listed_as_left():
    assert len(schemas()) == sum(domain == MICROSOFT for domain, _ in OPS)
    for schema in schemas():
        entry = OPS[MICROSOFT, schema.name]
        gaps, parameters = entry.gaps or Gaps(), entry.signature.parameters
        found = [each.kind for each in parameters.values()]
        if inspect.Parameter.VAR_POSITIONAL not in found:
            taken = found.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
            left = {position: each.name for position, each in enumerate(schema.inputs) if position >= taken}
            assert gaps.inputs == left, schema.name
        if inspect.Parameter.VAR_KEYWORD not in found:
            assert schema.attributes.keys() <= {*parameters, *gaps.attributes}, schema.name
        assert gaps.attributes.keys() <= schema.attributes.keys(), schema.name
        assert all(schema.outputs[position].name == name for position, name in gaps.outputs.items()), schema.name


GROUPED = "float[n,s,64] q, float[n,s,32] k, float[n,s,32] v, int32[n] last, int32 total"
X = "float[n,s,8] x"


@pytest.mark.parametrize(
    ("inputs", "node", "outputs", "named"),
    [
        (f"{X}, float[8,24] w", "Attention<num_heads=2, do_rotary=1>(x, w)", "y", "do_rotary=1"),
        (f"{X}, float[8,24] w, int32[n,1,s,s] m", "Attention<num_heads=2>(x, w, , m)", "y", "mask of rank 4"),
        (f"{X}, int32 p", "MultiHeadAttention<num_heads=2>(x, x, x, , , , , , p)", "y", "'past_sequence_length'"),
        (f"{X}, float[n,2,p,4] k", "MultiHeadAttention<num_heads=2>(x, x, x, , , , k, k)", "y", "without the present"),
        (X, "MultiHeadAttention<num_heads=2>(x, x, x)", "y, , , z", "output 'qk'"),
        ("float[n,s,2,3,4] x", "MultiHeadAttention<num_heads=2>(x)", "y", "packed query"),
        (f"{X}, int64[n,s] i, float[9,4] c", "RotaryEmbedding<scale=2.0>(x, i, c, c)", "y", "scale=2.0"),
        (
            "uint8[s,4] a, uint8[4,3] b, float[s,1] scale, float[3] c",
            "MatMulIntegerToFloat(a, b, scale, 0.1, , , c)",
            "y",
            "a bias with",
        ),
        (
            "float[s,48] a, uint8[5,3,8] b, float[5,3] scale, uint8[5,2] z, int32[48] g",
            "MatMulNBits<K=48, N=5, block_size=16>(a, b, scale, z, g)",
            "y",
            "g_idx with packed zero_points",
        ),
        (
            GROUPED,
            "GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(q, k, v, , , last, total)",
            "y",
            "cos",
        ),
    ],
)
def test_what_is_left_is_refused_by_name(inputs, node, outputs, named):
    graph = graph_of(inputs, node, outputs)
    with pytest.raises(Rejected, match=named):
        imported(graph, random_inputs(graph, **SIZES[0]))


def stating_defaults(graph):
    """Give the graph's node each attribute that it lacks, at its default."""
    node = graph.graph.node[-1]
    [schema] = (each for each in schemas() if each.name == node.op_type)
    gaps = OPS[MICROSOFT, node.op_type].gaps or Gaps()
    defaults = {name: helper.make_attribute(name, value) for name, value in gaps.attributes.items()}
    for name, attribute in schema.attributes.items():
        if attribute._default_value:
            defaults[name] = onnx.AttributeProto.FromString(attribute._default_value)
    given = {each.name for each in node.attribute}
    node.attribute.extend(each for name, each in defaults.items() if name not in given and each.name)
    return graph


BYTES = "uint8[n,2,4,4] a, float scale, uint8 z"


@pytest.mark.parametrize(
    ("inputs", "node", "dtype"),
    [
        (f"{X}, float[8,24] w, float[24] b", "Attention<num_heads=2>(x, w, b)", "float"),
        (X, "MultiHeadAttention<num_heads=2, scale=0.0, mask_filter_value=-10000.0>(x, x, x)", "float"),
        (f"{X}, int64[n,s] i, float[9,4] c", "RotaryEmbedding(x, i, c, c)", "float"),
        ("float[s,4] a, float[4,3] b", 'FusedGemm<activation="Relu">(a, b)', "float"),
        ("float[n,2,4,4] a, float[3,2,2,2] w", 'FusedConv<activation="Relu">(a, w)', "float"),
        (
            "float[s,16] a, uint8[5,1,8] b, float[5] scale",
            "MatMulNBits<K=16, N=5, block_size=16>(a, b, scale)",
            "float",
        ),
        (BYTES, "QLinearAveragePool<kernel_shape=[3,3]>(a, scale, z, scale, z)", "uint8"),
        (BYTES, "QLinearLeakyRelu(a, scale, z, scale, z)", "uint8"),
        (f"{BYTES}, uint8[3,2,2,2] w", "QLinearConv(a, scale, z, w, scale, z, 9.0, z)", "uint8"),
    ],
)
def test_an_attribute_that_states_its_default_is_taken(inputs, node, dtype):
    check(stating_defaults(graph_of(inputs, node, dtype=dtype)), SIZES[:1])


PACKED = f"{X}, float[8,24] w, float[24] b"
PAST = "float[2,n,2,p,4] past"


@pytest.mark.parametrize(
    ("inputs", "node", "outputs"),
    [
        (f"{PACKED}, int32[n,s,s] m", "Attention<num_heads=2, mask_filter_value=-2.0, scale=0.3>(x, w, b, m)", "y"),
        (f"{PACKED}, int32[n,1] m", "Attention<num_heads=2, mask_filter_value=-2.0>(x, w, b, m)", "y"),
        (f"{PACKED}, float[1,2,s,s] e", "Attention<num_heads=2, qkv_hidden_sizes=[6,6,12]>(x, w, b, , , e)", "y"),
        (
            f"{PACKED}, int32[n,t] m, {PAST}",
            "Attention<num_heads=2, unidirectional=1, mask_filter_value=-2.0>(x, w, b, m, past)",
            "y, present",
        ),
        (f"{X}, float[n,t,8] k", "MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, k)", "y"),
        (f"{X}, float[n,p,8] k", "MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, k)", "y"),
        (f"{X}, float[n,2,t,4] k, float[24] b", "MultiHeadAttention<num_heads=2>(x, k, k, b)", "y"),
        (f"{X}, float[n,2,t,4] k", "MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, k)", "y"),
        (f"{X}, float[n,s,4] v, float[20] b", "MultiHeadAttention<num_heads=2>(x, x, v, b)", "y, keys, values"),
        (
            f"{X}, float[24] b, float[n,1,s,t] e, float[n,2,p,4] k",
            "MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x, b, , e, k, k)",
            "y, keys, values",
        ),
        (
            f"{X}, float[n,p,8] k, float[n,2,p,4] old",
            "MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, k, , , , old, old)",
            "y, keys, values",
        ),
    ],
)
def test_attention(inputs, node, outputs):
    check(graph_of(inputs, node, outputs))


@pytest.mark.parametrize(
    ("node", "masks"),
    [
        ("Attention<num_heads=2>(x, w, b, m)", [[5, 2]]),
        ("Attention<num_heads=2>(x, w, b, m)", [[5, 4, 1, 2]]),
        ("Attention<num_heads=2>(x, w, b, m)", [[5, 2, 0, 5, 7, 0, 5, 7]]),
        ("MultiHeadAttention<num_heads=2>(x, x, x, b, m)", [[5, 2]]),
        ("MultiHeadAttention<num_heads=2>(x, x, x, b, m)", [[5, 2, 0, 5, 7, 0, 5, 7]]),
    ],
)
def test_a_mask_of_ends_and_starts(node, masks):
    check(graph_of(f"{PACKED}, int32[c] m", node), [SIZES[0] | {"c": len(masks[0])}], m=masks)


def test_causal_attention_over_padding_at_the_start():
    node = "MultiHeadAttention<num_heads=2, unidirectional=1, mask_filter_value=-3.4028234e38>(x, x, x, , m)"
    check(graph_of(f"{X}, int32[n,s] m", node), SIZES[:1], m=[[[0, 0, 1, 1, 1], [1, 1, 1, 1, 1]]])


@pytest.mark.parametrize("columns", ["", "[24]"])
def test_quantised_attention(columns):
    inputs = f"uint8[n,s,8] x, uint8[8,24] w, float[24] b, float{columns} scale, uint8 z, uint8{columns} wz, {PAST}"
    node = "QAttention<num_heads=2, unidirectional=1>(x, w, b, 0.002, scale, m, z, wz, past)"
    check(graph_of(f"{inputs}, int32[n] m", node, "y, present"), m=[[8, 6], [7, 2, 5]])


@pytest.mark.parametrize(
    ("attributes", "more"),
    [
        ("local_window_size=2", ""),
        ("smooth_softmax=1", ""),
        ("causal=0", ""),
        ("do_rotary=1, rotary_interleaved=1, scale=0.1", ", cos, sin"),
        ("do_rotary=1", ", cos, sin, places"),
        ("softcap=1.5, local_window_size=2", ", , , , bias"),
        ("local_window_size=3", ", , , , , sinks"),
    ],
)
@pytest.mark.parametrize("room", [0, 9], ids=["growing", "with room"])
def test_grouped_attention_with_padding(attributes, more, room):
    graph = model(f"""(float[n,s,64] q, float[n,s,32] k, float[n,s,32] v, float[n,2,p,16] pk, float[n,2,p,16] pv,
        int32[n] last, bool[t] mask, float[20,8] cos, float[20,8] sin, int64[n,s] places, float[1,4,s,t] bias,
        float[4] sinks) => (float[] y, float[] keys, float[] values) {{
        size = Size(mask)  total = Cast<to=6>(size)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, {attributes}>(
            q, k, v, pk, pv, last, total{more})
    }}""")
    steps = [(6, 0, [5, 1]), (1, 6, [6, 2]), (2, 6, [7])]
    sizes = [{"n": len(last), "s": new, "p": room or past, "t": past + new} for new, past, last in steps]
    check(stating_defaults(graph), sizes, last=[last for *_, last in steps])


@pytest.mark.parametrize(
    ("shape", "width", "attributes"),
    [
        ("n,s,32", 8, "num_heads=2, rotary_embedding_dim=8"),
        ("n,s,32", 4, "num_heads=2, rotary_embedding_dim=8, interleaved=1"),
        ("n,2,s,16", 8, "num_heads=2, rotary_embedding_dim=8"),
        ("n,2,s,16", 8, "interleaved=1"),
        ("n,s,32", 8, "num_heads=2"),
    ],
)
@pytest.mark.parametrize("places", ["n,s", "1"])
def test_rotary_embedding(shape, width, attributes, places):
    inputs = f"float[{shape}] x, int64[{places}] i, float[9,{width}] cos, float[9,{width}] sin"
    check(graph_of(inputs, f"RotaryEmbedding<{attributes}>(x, i, cos, sin)"))


@pytest.mark.parametrize(
    ("attributes", "directions", "columns", "optional"),
    [
        ("input_forget=0", 1, "", ", , , , "),
        ('direction="bidirectional", clip=2.0', 2, ",12", "b, , h, h, peep"),
        ('direction="bidirectional"', 2, "", "b, lengths, h, h, "),
        ('direction="reverse", input_forget=1, activations=["Sigmoid", "Relu", "Tanh"]', 1, ",12", "b, , , , "),
    ],
)
def test_quantised_lstm(attributes, directions, columns, optional):
    d = directions
    inputs = f"""float[s,n,4] x, int8[{d},4,12] w, int8[{d},3,12] r, float[{d},24] b, int32[n] lengths,
        float[{d},n,3] h, float[{d},9] peep, float[{d}{columns}] scale, int8[{d}{columns}] z"""
    node = f"DynamicQuantizeLSTM<hidden_size=3, {attributes}>(x, w, r, {optional}, scale, z, scale, z)"
    shape = (d, 12) if columns else (d,)
    scale = np.random.default_rng(0).uniform(0.005, 0.01, shape).astype(np.float32)
    graph = with_weights(graph_of(inputs, node, "y, last, cell"), scale=scale, z=np.zeros(shape, np.int8))
    check(graph, lengths=[[4, 1], [1, 0, 1]])


def test_quantised_lstm_that_gives_only_its_last_state():
    graph = model("""(float[s,n,4] x, uint8[1,4,12] w, uint8[1,3,12] r, int32[n] lengths, float[1] scale, uint8[1] z)
        => (float[] h) {
        "", h = com.microsoft.DynamicQuantizeLSTM<hidden_size=3>(x, w, r, , lengths, , , , scale, z, scale, z)
    }""")
    check(with_weights(graph, scale=np.array([0.01], np.float32)), [{"s": 9, "n": 6}], lengths=[[1, 9, 2, 1, 3, 1]])


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantised_where(dtype):
    inputs = f"bool[n,1] c, {dtype}[n,s] a, {dtype}[s] b, float a_scale, float scale, {dtype} p, {dtype} q"
    check(graph_of(inputs, "QLinearWhere(c, a, a_scale, p, b, scale, q, scale, q)", dtype=dtype))


@pytest.mark.parametrize(
    ("dtype", "table", "scales", "zeros", "attributes"),
    [
        ("uint8", (5, 24), (5, 3), (5, 2), "bits=4"),
        ("uint8", (5, 24), (5, 3), None, "bits=4"),
        ("uint8", (5, 2, 12), (5, 2, 3), (5, 2, 1), "bits=2, quantize_axis=-1"),
        ("uint8", (5, 24), (5, 2), (5, 2), "bits=8"),
        ("int4", (5, 20), (5, 2), (5, 2), "bits=4"),
        ("uint4", (5, 20), (5, 2), None, "bits=4"),
        ("uint4", (20, 5), (2, 5), (2, 5), "gather_axis=1, quantize_axis=0"),
        ("int4", (20, 3), (2, 3), None, "quantize_axis=0"),
        ("float8_e4m3fn", (5, 20), (1, 2), None, "bits=4"),
    ],
)
def test_gathering_from_a_quantised_table(dtype, table, scales, zeros, attributes):
    random = np.random.default_rng(0)
    weights = {"table": table} | ({"zeros": zeros} if zeros else {})
    weights = {name: random.integers(0, 256, shape).astype(np.uint8).astype(dtype) for name, shape in weights.items()}
    inputs = ", ".join(f"float {name}" for name in (*weights, "scales"))
    node = f"GatherBlockQuantized<block_size=16, {attributes}>(table, i, scales{', zeros' if zeros else ''})"
    graph = graph_of(f"int64[n,s] i, {inputs}", node)
    with_weights(graph, **weights, scales=random.normal(size=scales).astype(np.float32))
    check(graph, i=[[[0, 4, -1, -5, 17], [3, 5, -6, 40, 1]], [[2], [-20], [1]]])


MATRICES = "float[s,4] a, float[4,3] b, float[3] c"
NORMED = f"{X}, float[8] g, float[8] b"


@pytest.mark.parametrize(
    ("inputs", "node", "outputs"),
    [
        (MATRICES, 'FusedGemm<activation="Selu", activation_alpha=1.5, activation_gamma=2.0>(a, b, c)', "y"),
        (MATRICES, 'FusedGemm<activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4>(a, b, c)', "y"),
        (
            "float[n,2,4,4] a, float[3,2,2,2] w, float[3] b, float[n,3,3,3] z",
            'FusedConv<activation="Clip", activation_params=[-1.0, 2.0]>(a, w, b, z)',
            "y",
        ),
        (f"{NORMED}, float[s,8] k", "SkipLayerNormalization<epsilon=0.1>(x, k, g, , b)", "y, mean, inverse, total"),
        (f"{NORMED}, float[1,s,8] k", "SkipSimplifiedLayerNormalization(x, k, g, b)", "y, mean, inverse, total"),
        (
            "uint8[n,s,4] a, uint8[4,3] b, float[s,1] a_scale, float[3] scale, uint8 z, uint8[3] bz",
            "MatMulIntegerToFloat(a, b, a_scale, scale, z, bz)",
            "y",
        ),
        (
            "uint8[n,s,4] a, uint8[4,3] b, float[3] a_scale, float scale, uint8 z, float[3] c",
            "MatMulIntegerToFloat(a, b, a_scale, scale, z, z, c)",
            "y",
        ),
        (
            "uint8[n,s,4] a, uint8[n,4,3] b, float a_scale, float[n,1,3] scale, uint8 z, uint8[n,1,3] bz",
            "MatMulIntegerToFloat(a, b, a_scale, scale, z, bz)",
            "y",
        ),
        (
            "uint8[4,s] a, uint8[3,4] b, float a_scale, float[3] scale, uint8 z, uint8[3] bz, int32[s,1] c",
            "QGemm<transA=1, transB=1>(a, a_scale, z, b, scale, bz, c)",
            "y",
        ),
        (
            "float[s,48] a, uint8[5,3,4] b, float[5,3] scale, float[5,3] z",
            "MatMulNBits<K=48, N=5, bits=2, block_size=16>(a, b, scale, z)",
            "y",
        ),
        (
            "float[s,48] a, uint8[5,3,8] b, float[5,3] scale, float[5,3] z, int32[48] g",
            "MatMulNBits<K=48, N=5, block_size=16>(a, b, scale, z, g)",
            "y",
        ),
        (
            "float[s,48] a, uint8[5,3,16] b, float[5,3] scale, uint8[5,3] z",
            "MatMulNBits<K=48, N=5, bits=8, block_size=16>(a, b, scale, z)",
            "y",
        ),
        ("int16[n,3,s] a, float[3] scale, int16[3] z", "DequantizeLinear<axis=1>(a, scale, z)", "y"),
    ],
)
def test_optional_inputs_and_outputs(inputs, node, outputs):
    check(graph_of(inputs, node, outputs))


def test_embedding_with_a_mask_and_positions():
    graph = model("""(int32[n,s] i, int32[n,s] m, int32[1,s] at, float[3,8] e, float[8] g)
        => (float[] y, int32[] lengths, float[] total) {
        y, lengths, total = com.microsoft.EmbedLayerNormalization(i, , e, e, , g, g, m, at)
    }""")
    check(graph, m=[[[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], [[1], [0], [1]]])


def test_quantised_embedding():
    inputs = "int32[n,s] i, uint8[3,8] e, uint8[9,8] at, uint8[8] g, int32[n,s] m, float scale, float g_scale, uint8 z"
    graph = model(f"""({inputs}) => (float[] y, int32[] lengths) {{
        y, lengths = com.microsoft.QEmbedLayerNormalization(
            i, i, e, at, e, g, g, m, scale, g_scale, scale, g_scale, scale, z, z, z, z, z)
    }}""")
    check(graph, m=[[[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], [[1], [0], [1]]])


OVERHANGING = "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1"


@pytest.mark.parametrize(
    "node",
    [
        "QLinearSoftmax<opset=13, axis=1>(a, scale, z, 0.00390625, zero)",
        "QLinearSoftmax<opset=11, axis=2>(a, scale, , 0.0071, zero)",
        f"QLinearAveragePool<{OVERHANGING}>(a, scale, z, y_scale, z)",
        f"QLinearAveragePool<{OVERHANGING}, count_include_pad=1>(a, scale, z, y_scale, z)",
        'QLinearAveragePool<kernel_shape=[2,2], auto_pad="SAME_LOWER", channels_last=1>(a, scale, z, y_scale, z)',
        "QLinearAveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(a, scale, z, y_scale, z)",
    ],
)
def test_quantised_ops_with_attributes(node):
    graph = graph_of(f"{BYTES}, float y_scale, uint8 zero", node, dtype="uint8")
    check(with_weights(graph, zero=np.array(0, np.uint8)))
