"""Reading TFLite files, and naming what is wrong with those that cannot be checked."""

import gzip
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import tilegate
from tests.support.tflite_models import Net, classifier, grid, imported, run
from tilegate.errors import Rejected
from tilegate.frontends import read_graph
from tilegate.frontends.tflite import sparsity
from tilegate.frontends.tflite.reading import parse
from tilegate.frontends.tflite.writing import serialised
from tilegate.runtimes.host import run_on_host


def refusal(graph):
    report = tilegate.check(graph).report
    assert report.verdict == "rejected", report.summary
    return report.summary


def test_what_is_read_can_be_written_and_read_again():
    content = serialised(parse(classifier().content(), "model"))
    assert serialised(parse(content, "model")) == content


def test_the_format_is_told_by_content(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(gzip.compress(classifier().content()))
    signature = read_graph(path, run_on_host).signature
    assert [port.name for port in (*signature.inputs, *signature.outputs)] == ["image", "scores"]


def test_a_truncated_file_is_named_for_that():
    content = classifier().content()
    for length in range(8, len(content) - 4, 37):
        assert "is a TFLite model, but is truncated" in refusal(content[:length])


def test_a_damaged_file_is_imported_or_rejected():
    net, random, refused = classifier(), np.random.default_rng(0), 0
    whole = np.frombuffer(net.content(), np.uint8)
    for _ in range(60):
        damaged = whole.copy()
        damaged[random.integers(8, whole.size, 2)] = random.integers(0, 256, 2)
        try:
            read_graph(damaged.tobytes(), run_on_host).to_module([net.inputs])
        except Rejected:
            refused += 1
    assert 0 < refused < 60


@pytest.mark.parametrize(
    ("kind", "custom_name", "words"),
    [
        ("CUSTOM", "ethos-u", "has been compiled by Vela"),
        ("CUSTOM", "edgetpu-custom-op", "has been compiled by the Edge TPU compiler"),
        ("CUSTOM", "TFLite_Detection_PostProcess", "CUSTOM#2 is the custom op 'TFLite_Detection_PostProcess'"),
        ("CUSTOM", "FlexErf", "TensorFlow's op Erf"),
        ("UNIQUE", "", "lacks these TFLite ops: UNIQUE. The first node with one is UNIQUE#2"),
        ("POW", "", "lacks the op for quantised int8"),
        ("RELU", "", "RELU#2 (of int8[], int8[], which makes"),
    ],
)
def test_an_op_that_cannot_be_imported_is_named(kind, custom_name, words):
    net = classifier()
    net.operators[2] = replace(net.operators[2], kind=kind, custom_name=custom_name)
    assert words in refusal(net.content())


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("image", {"dtype": "string"}, "The input 'image' is string"),
        ("t1", {"shape": (4, 3, 3, 30)}, "'t1' has 1,080 elements, and data for 108"),
        ("t1", {"quantisation": grid([1, 2])}, "'t1' has 2 scales for axis 0"),
        ("t1", {"data": None}, "'t1' is read before anything has written it"),
        ("stem", {"quantisation": grid(0)}, "CONV_2D#0"),
    ],
)
def test_a_tensor_that_cannot_be_used_is_named(name, changes, words):
    net = classifier()
    net.change([info.name for info in net.tensors].index(name), **changes)
    assert words in refusal(net.content())


def test_a_subgraph_that_runs_itself_is_refused():
    net = Net()
    operands = [net.constant(np.array(True)), net.input("float32", [2])]
    net.op("IF", operands, net.like(operands[1]), "If", then_subgraph_index=0, else_subgraph_index=0)
    assert "run themselves" in refusal(net.content())


def test_names_that_are_empty_or_repeated_are_told_apart():
    net = Net()
    inner = net.tensor("float32", name="x")
    net.op("NEG", [net.op("NEG", [net.input("float32", [2], name="x")], inner)], net.tensor("float32", name=""))
    assert [info.name for info in parse(net.content(), "model").main.tensors] == ["x_0", "x", "tensor_2"]


def test_weights_of_four_bits_are_unpacked():
    net = Net()
    packed = net.tensor("int4", [3], grid(0.5), data=np.uint8([0xF7, 0x08]))
    net.op("ADD", [net.op("DEQUANTIZE", [packed], net.tensor("float32")), net.given(np.zeros(3, "float32"))])
    np.testing.assert_array_equal(run(imported(net), net)[0], [3.5, -0.5, -4])


def test_a_sparse_weight_in_blocks_is_made_dense(monkeypatch):
    def dense(size):
        return SimpleNamespace(Format=lambda: 0, DenseSize=lambda: size)

    compressed = SimpleNamespace(
        Format=lambda: 1,
        ArraySegmentsType=lambda: None,
        ArraySegments=lambda: [0, 1, 1, 3],
        ArrayIndicesType=lambda: None,
        ArrayIndices=lambda: [1, 0, 1],
    )
    table = SimpleNamespace(
        TraversalOrderAsNumpy=lambda: np.arange(3),
        DimMetadata=[dense(3), compressed, dense(2)].__getitem__,
        BlockMapLength=lambda: 1,
        BlockMap=lambda block: 1,
    )
    monkeypatch.setattr(sparsity, "_numbers", lambda kind, numbers: np.array(numbers))
    assert sparsity.densified(np.arange(1, 7), (3, 4), table).tolist() == [[0, 0, 1, 2], [0, 0, 0, 0], [3, 4, 5, 6]]
