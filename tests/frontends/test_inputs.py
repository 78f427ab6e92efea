"""Input sets, read from files and generated."""

import gzip
import io
import json
import struct

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

from tests.frontends.graphs import generated, model, read, results
from tilegate.errors import Rejected
from tilegate.frontends.inputs import read_expected, read_inputs

X = np.float32([[1, -2, 3], [0, 5, -6]])
ONE = read(model("(float[n,3] x) => (float[] y) { y = Neg(x) }")).signature
TWO = read(model("(float[n,3] a, float[n,3] b) => (float[] y) { y = Add(a, b) }")).signature


def written(write, *arrays, **named):
    write(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def safetensors(data, shape):
    header = json.dumps({"__metadata__": {}, "x": {"dtype": "F32", "shape": shape, "data_offsets": [0, len(data)]}})
    return struct.pack("<Q", len(header)) + header.encode() + data


FILES = {
    "npz": written(np.savez_compressed, x=X),
    "npy": written(np.save, X),
    "big-endian and column-major": written(np.save, np.asfortranarray(X.astype(">f4"))),
    "gzip": gzip.compress(written(np.save, X)),
    "pb": numpy_helper.from_array(X, "x").SerializeToString(),
    "nameless pb": numpy_helper.from_array(X).SerializeToString(),
    "safetensors": safetensors(X.tobytes(), [2, 3]),
}


@pytest.mark.parametrize("form", FILES)
def test_a_format_is_told_by_its_content(tmp_path, form):
    (path := tmp_path / "upload").write_bytes(FILES[form])
    np.testing.assert_array_equal(read_inputs(ONE, path)["x"], X, strict=True)


@pytest.mark.parametrize("form", FILES)
def test_a_file_cut_anywhere_is_rejected(form):
    for length in range(len(FILES[form])):
        with pytest.raises(Rejected):
            read_inputs(ONE, FILES[form][:length])


def test_a_test_data_set_is_matched_by_position(tmp_path):
    for name, array in {"input_0": X, "input_1": -X, "output_0": 0 * X}.items():
        (tmp_path / f"{name}.pb").write_bytes(numpy_helper.from_array(array).SerializeToString())
    assert read_inputs(TWO, tmp_path)["b"].tolist() == (-X).tolist()
    assert not read_expected(TWO, tmp_path)["y"].any()


def test_a_gzipped_file_of_a_folder_is_not_left_out(tmp_path):
    source = read(model("(float[n,3] x) => (float[] a, float[] b, float[] c) { a = Neg(x) b = Abs(x) c = Exp(x) }"))
    (tmp_path / "a.npy").write_bytes(FILES["npy"])
    (tmp_path / "b.npy.gz").write_bytes(FILES["gzip"])
    (tmp_path / "output_2.pb.gz").write_bytes(gzip.compress(FILES["nameless pb"]))
    assert list(read_expected(source.signature, tmp_path)) == ["a", "b", "c"]


def test_a_sequence_is_in_the_order_of_its_numbers():
    signature = read(model("(seq(float[1]) s) => (int64 y) { y = SequenceLength(s) }")).signature
    items = dict(sorted({f"s.{k}": np.float32([k]) for k in range(12)}.items()))
    assert [each.item() for each in read_inputs(signature, written(np.savez, **items))["s"]] == list(range(12))


def test_an_empty_array_with_an_axis_past_64_bits_is_damaged():
    header = {"descr": "<f4", "fortran_order": False, "shape": (0, 10**30)}
    with pytest.raises(Rejected, match="damaged"):
        read_expected(ONE, written(np.lib.format.write_array_header_1_0, header))


def test_bfloat16_comes_back_from_npz_by_the_graphs_dtype():
    signature = read(model("(bfloat16[2,3] x) => (bfloat16[] y) { y = Identity(x) }")).signature
    half = X.astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(read_inputs(signature, written(np.savez, x=half))["x"], half, strict=True)


HUGE = written(np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": (2**40, 3)})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a": X}, "needs the input 'b'"),
        ({"a": X, "b": X, "c": X}, "has no input 'c'"),
        ({"a": X, "b": X.astype(np.float64)}, "'b' is float64, but the graph takes float32"),
        ({"a": X, "b": X[:, :1]}, r"'b' has shape \[2, 1\].* n=2"),
        ({"a": X, "b": [[1], [1, 2]]}, "'b' is not an array"),
        ({"a": X, "b": None}, "'b' is not an array"),
        (written(np.savez, a=X, b=X.T), r"'b' has shape \[3, 2\]"),
        (written(np.savez, a=np.array([{}])), "never unpickles"),
        (FILES["npy"], "does not say which input"),
        (HUGE, "declares 13,194,139,533,312 bytes"),
        (safetensors(bytes(8), [2**40]), "do not match its shape"),
        (b"<html>", "HTML page"),
        (7, "not int"),
    ],
)
def test_bad_inputs_are_rejected_by_name(given, message):
    with pytest.raises(Rejected, match=message):
        read_inputs(TWO, given)


@pytest.mark.parametrize(
    ("given", "message"), [({"z": X}, "no output 'z'"), ({"y": X > 0}, "'y' is bool"), ({}, "empty")]
)
def test_bad_expected_outputs_are_rejected_by_name(given, message):
    with pytest.raises(Rejected, match=message):
        read_expected(ONE, given)


TEXT = model("""(
    int64[batch,seq] ids, int64[batch,seq] attention_mask, float[50,4] table, float[seq] variance, int64[3] n
) => (float[] y, float[] z, int64[] m) {
    i = Cast<to=6>(ids)  y = Gather(table, i)  z = Sqrt(variance)  m = Neg(n)
}""")


def test_generated_inputs_suit_their_uses():
    [inputs] = generated(TEXT)
    assert inputs["ids"].shape == (2, 19)
    assert 0 <= inputs["ids"].min() < 25 < inputs["ids"].max() < 50
    assert set(inputs["attention_mask"].flat) == {0, 1}
    assert inputs["attention_mask"][:, 0].all()
    assert (inputs["variance"] > 0).all()


def test_the_seed_decides_the_values_and_dim_the_sizes():
    first, again, other = (generated(TEXT, seed=seed, dims={"seq": 5})[0]["ids"].tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert len(first[0]) == 5
    with pytest.raises(Rejected, match=r"no dynamic dimension 'sequence'.*'batch', 'seq'"):
        generated(TEXT, dims={"sequence": 5})


def test_nothing_is_added_to_given_sets_unless_harsh_ones_are_asked_for():
    given = generated(TEXT)
    assert generated(TEXT, given) == []
    assert len(generated(TEXT, given, harsh=True)) == 7


def test_harsh_sets_are_harsh_but_stay_legal():
    sets = generated(TEXT, harsh=True)
    assert any((each["table"] < 0).all() for each in sets)
    assert any(len(np.unique(each["table"])) <= 5 for each in sets)
    assert any(np.isnan(each["table"]).any() and np.isinf(each["table"]).any() for each in sets)
    assert any(abs(each["n"]).max() > 2**53 for each in sets)
    assert {(1, 1), (1, 129)} <= {each["ids"].shape for each in sets}
    assert all(0 <= each["ids"].min() <= each["ids"].max() < 50 for each in sets)


def test_sizes_that_the_graph_leaves_open_but_needs_are_found():
    graph = model("""(float[n,c,h,w] x, float[2,3,4,4] k, float[49] places) => (float[] y) {
            p = Conv<strides=[4,4]>(x, k)  r = Reshape(p, [0, 0, -1])  y = Add(r, places) }""")
    [inputs] = generated(graph)
    assert inputs["x"].shape == (2, 3, 28, 28)
    assert results(graph, **inputs)["y"].shape == (2, 2, 49)


def test_a_dimension_labelled_with_a_formula_follows_it():
    graph = model("(float[past] a, float[seq] b, float[total] c) => (float[] y) { y = Neg(c) }")
    graph.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "past + seq"
    assert generated(graph, dims={"past": 7, "seq": 2})[0]["c"].shape == (9,)


def test_an_input_too_large_to_generate_is_rejected_before_it_is_allocated():
    with pytest.raises(Rejected, match=r"'x'.* past the limit"):
        generated(model("(float[1000000,1000000] x) => (float[] y) { y = Neg(x) }"))
