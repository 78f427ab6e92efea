"""Graph files in every form, and files that are not graphs."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from google.protobuf import json_format, text_format

from tests.frontends.graphs import agrees_with_witness, generated, imported, model, read, results
from tilegate.errors import Rejected
from tilegate.frontends import formats
from tilegate.frontends.onnx.files import external_files
from tilegate.frontends.onnx.wire import split_weights
from tilegate.ir import Module, save

X, W = np.float32([1, -2, 3]), np.float32([10, 20, 30])
GRAPH = model("(float[n] x) => (float[n] y) <float[3] w = {10, 20, 30}> { y = Add(x, w) }")
BINARY = GRAPH.SerializeToString()
FORMS = {
    "binary": BINARY,
    "gzip": gzip.compress(BINARY),
    "text": onnx.printer.to_text(GRAPH).encode(),
    "textproto": text_format.MessageToString(GRAPH).encode(),
    "json": json_format.MessageToJson(GRAPH).encode(),
    "from Windows": onnx.printer.to_text(GRAPH).replace("\n", "\r\n").encode("utf-8-sig"),
    "from PowerShell": json_format.MessageToJson(GRAPH).encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("witness", ["onnxruntime", "onnx.reference"])
def test_a_format_is_told_by_its_content(tmp_path, form, witness):
    (path := tmp_path / "model.ort").write_bytes(FORMS[form])
    agrees_with_witness(path, [{"x": X}], witness)
    assert results(FORMS[form], x=X)["y"].tolist() == (X + W).tolist()


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, "content")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (BINARY[:-9], "truncated"),
        (BINARY[:2], "truncated"),
        (gzip.compress(BINARY)[:-9], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML page"),
        (zipped("model/data.pkl"), "PyTorch"),
        (zipped("x.npy"), "numpy arrays"),
        (pickle.dumps({"weight": 1}), "pickle"),
        (b"\x1c\0\0\0TFL3\0\0", "TFLite model, but is truncated"),
        (b"Entry not found", "is text, but not a graph"),
        (b"<ir_version: 8> g (float x) => (", "cannot be parsed"),
        (b'{"error": "denied"}', "JSON"),
        (bytes(range(255, 0, -1)), "not a graph"),
    ],
)
def test_what_is_not_a_graph_is_named_for_what_it_is(tmp_path, content, message):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(Rejected, match=rf"^model\.onnx .*{message}"):
        read(path)


def test_a_missing_file_is_named_without_its_folder(tmp_path):
    with pytest.raises(Rejected, match=r"^gone\.onnx cannot be read: No such file or directory\.$"):
        read(tmp_path / "gone.onnx")


def test_gzip_is_unpacked_only_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(formats, "MAX_GRAPH_BYTES", 1000)
    with pytest.raises(Rejected, match="unpacked, is past the limit of 1,000"):
        read(gzip.compress(bytes(2000)))


def test_no_damage_to_a_file_escapes_as_anything_but_a_rejection():
    graph = model("""(float[n,2,4,4] x) => (float[] y) <float[2,2,1,1] w = {1, 2, 3, 4}> {
        c = Conv<strides=[2,2]>(x, w)  r = Reshape(c, [0, -1])  y = Softmax<axis=1>(r) }""")
    content, x, rejected = graph.SerializeToString(), np.ones((1, 2, 4, 4), np.float32), 0
    for place in range(len(content)):
        for byte in (0, 0x7F, content[place] ^ 0x81):
            try:
                imported(content[:place] + bytes([byte]) + content[place + 1 :], {"x": x})
            except Rejected:
                rejected += 1
    assert rejected > len(content)


def external(location, **entries):
    tensor = onnx.TensorProto(name="w", data_type=1, dims=[3], data_location=onnx.TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def saved(folder, tensor):
    graph = model("(float[3] x) => (float[3] y) { y = Add(x, w) }")
    graph.graph.initializer.append(tensor)
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(graph.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("witness", ["onnxruntime", "onnx.reference"])
def test_external_data_is_mapped_and_not_copied(tmp_path, witness):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(bytes(8) + W.tobytes())
    path = saved(tmp_path, external("data/w.bin", offset=8, length=12))
    [weight] = [
        op.attrs["value"] for op in agrees_with_witness(path, [{"x": X}], witness).main.ops if op.kind == "const"
    ]
    assert not weight.array.flags.owndata
    assert external_files(path) == ["data/w.bin"]


@pytest.mark.parametrize("location", ["../outside.bin", "{outside}", "link.bin"])
def test_external_data_is_never_read_from_outside_the_folder(tmp_path, location):
    (outside := tmp_path / "outside.bin").write_bytes(W.tobytes())
    path = saved(tmp_path / "model", external(location.format(outside=outside)))
    (path.parent / "link.bin").symlink_to(outside)
    with pytest.raises(Rejected, match="outside its folder"):
        read(path)


def test_a_location_inside_a_function_is_checked_too(tmp_path):
    function = '<domain: "local", opset_import: ["": 21]> F () => (b) { b = Constant<value = float {0}>() }'
    graph = model("() => (float[] y) { y = local.F() }", functions=function)
    graph.functions[0].node[0].attribute[0].t.CopyFrom(external("../outside.bin"))
    (path := tmp_path / "model.onnx").write_bytes(graph.SerializeToString())
    with pytest.raises(Rejected, match="outside its folder"):
        read(path)


def test_a_model_given_as_bytes_has_no_folder_to_read_from(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    with pytest.raises(Rejected, match="must be given as a path"):
        read(saved(tmp_path, external("w.bin")).read_bytes())


@pytest.mark.parametrize(
    ("content", "entries", "message"),
    [
        (None, {}, r"'w\.bin', which is missing"),
        (bytes(11), {}, r"w\.bin is truncated"),
        (bytes(12), {"offset": -4}, "offset '-4'"),
        (bytes(99), {"length": 99}, "needs 12 bytes"),
        (b"version https://git-lfs.github.com/spec/v1", {}, "LFS"),
    ],
)
def test_bad_external_data_is_named(tmp_path, content, entries, message):
    if content is not None:
        (tmp_path / "w.bin").write_bytes(content)
    with pytest.raises(Rejected, match=message):
        read(saved(tmp_path, external("w.bin", **entries)))


def test_weights_past_two_gigabytes_are_imported_without_being_read(tmp_path):
    rows = 2**29 + 5
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(4 * (rows - 3))  # a sparse file
        file.write(W.tobytes())
    graph, tensor = model("(int64[1] i) => (float[1] y) { y = Gather(w, i) }"), external("w.bin")
    tensor.dims[0] = rows
    graph.graph.initializer.append(tensor)
    (tmp_path / "model.onnx").write_bytes(graph.SerializeToString())
    assert results(tmp_path / "model.onnx", i=[-1])["y"].tolist() == [30]


def test_the_own_form_reads_back_and_takes_inputs(tmp_path):
    save(imported(GRAPH, {"x": X}).module, path := tmp_path / "graph.json")
    assert generated(path)[0]["x"].shape == (3,)
    assert results(path, x=X)["y"].tolist() == (X + W).tolist()


def test_a_broken_module_is_handed_on_untouched():
    broken = Module({})
    assert read(broken).to_module([{}]).module is broken


def large_model():
    rng = np.random.default_rng(0)
    weights = {"w": rng.normal(size=(600, 500)).astype(np.float32), "b": np.ones(500, np.float32)}
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        g (float[1, 600] x) => (float[1, 500] y) { y = Gemm(x, w, b) }""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model, weights


def test_large_weights_are_taken_out_before_parsing_and_nothing_else_is(tmp_path):
    model, weights = large_model()
    onnx.save(model, tmp_path / "large.onnx")
    lean, taken = split_weights(tmp_path / "large.onnx")
    assert {index: data.tobytes() for index, data in taken.items()} == {0: weights["w"].tobytes()}
    inputs = {"x": np.ones((1, 600), np.float32)}
    assert imported(tmp_path / "large.onnx", inputs).module.digest == imported(model, inputs).module.digest
    model.graph.initializer[0].ClearField("raw_data")
    assert onnx.ModelProto.FromString(lean) == model


def test_a_large_model_that_is_damaged_gets_the_usual_message(tmp_path):
    model, _ = large_model()
    (tmp_path / "cut.onnx").write_bytes(model.SerializeToString()[:-5000])
    with pytest.raises(Rejected, match="truncated or damaged"):
        read(tmp_path / "cut.onnx")
    model.graph.initializer[0].dims[0] = 601
    onnx.save(model, tmp_path / "short.onnx")
    with pytest.raises(Rejected, match="'w' cannot be read"):
        read(tmp_path / "short.onnx")
