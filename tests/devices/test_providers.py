"""What an execution provider is given, and what it is held to. ONNX Runtime's CPU provider plays the NPU."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest

import tilegate
from tests.support.devices import LAYERS, Swapped, checked_layers, layers
from tilegate.devices import GraphSession, Refused, find_device, open_order, run_order
from tilegate.devices.providers import Provider, Qnn
from tilegate.devices.providers.isolation import Settings
from tilegate.devices.providers.sessions import OnProvider
from tilegate.devices.providers.showing import show
from tilegate.devices.providers.specialising import fold_constants, with_sizes_bound
from tilegate.errors import Rejected
from tilegate.frontends.onnx.files import ModelFile
from tilegate.frontends.onnx.sessions import CPU, start_session
from tilegate.reduction import reduce
from tilegate.report.model import DeviceReport

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
QUANTISED = """
g (float[64] x) => (float[64] y) <float step = {0.05}, int8 zero = {0}, float offset = {OFFSET}> {
    q = QuantizeLinear(x, step, zero)
    d = DequantizeLinear(q, step, zero)
    [shift] s = Add(d, offset)
    r = Relu(s)
    p = QuantizeLinear(r, step, zero)
    y = DequantizeLinear(p, step, zero)
}
"""
# Loaded by the provider's process as it starts. It stands for a vendor's compiler that cannot take a tanh.
FAULTY_COMPILER = """
import os, onnxruntime
compile_ = onnxruntime.InferenceSession
def faulty(graph, *arguments, **options):
    if b"Tanh" in graph:
        os.write(2, b"no tanh unit\\n")
        FAILURE
    return compile_(graph, *arguments, **options)
onnxruntime.InferenceSession = faulty
"""


def model(text):
    return onnx.parser.parse_model(text if "ir_version" in text else HEADER + text)


class Isolated(Provider):
    """The CPU provider, driven as any other is."""

    def load(self, order, part, bench):
        return OnProvider(ModelFile(order.graph), Settings(CPU, {}, None, 60), bench)


class Edited(Provider):
    """The CPU provider, with its answers edited. `showing` edits those that have the inner tensors."""

    def __init__(self, plain, showing=None, precision=()):
        super().__init__("edited")
        self.plain, self.showing, self.precision = plain, showing or plain, precision

    def load(self, order, part, bench):
        session, driver = super().load(order, part, bench), self

        class Editing(GraphSession):
            def run(self, input_sets):
                return [driver.plain(each) for each in session.run(input_sets)]

            def run_showing(self, inputs, tensors):
                return driver.showing(session.run_showing(inputs, tensors))

        return Editing() if "x" in part.samples[0].inputs else session


def leaving(*nodes):
    taken = {"first", "second", "squash", "third"} - set(nodes)
    return lambda answer: replace(answer, taken=taken, fallback=nodes)


def test_a_device_that_leaves_no_product_to_the_cpu_passes_and_says_what_it_left():
    report = tilegate.check(layers(), devices=[Edited(leaving("squash"))]).report
    assert (report.verdict, report.devices[0].mac_share, report.devices[0].fallback) == ("passed", 1, ["squash"])
    assert "it ran 100% of the MACs; 1 node fell back to the CPU: squash" in report.summary


def test_too_small_a_share_is_unsupported_and_names_the_nodes():
    found = run_order(checked_layers().order(), driver := Edited(leaving("squash", "second")))
    assert (found.cause, found.mac_share, found.fallback) == ("unsupported", 2 / 3, ["second", "squash"])
    assert found.message == "It ran 66.6% of the MACs, and must run 90%. These fell back to the CPU: second."
    driver.min_share = 0.6
    assert run_order(checked_layers().order(), driver).status == "passed"


def test_a_node_that_the_provider_does_not_account_for_is_not_its_work():
    driver = Edited(lambda answer: replace(answer, taken={"squash"}))
    assert run_order(checked_layers().order(), driver).mac_share == 0


def test_a_graph_with_no_products_is_counted_in_nodes():
    graph = model("g (float[4] x) => (float[4] y) { [first] a = Exp(x) [second] y = Sin(a) }")
    [found] = tilegate.check(graph, devices=[Edited(leaving("second"))]).report.devices
    assert (found.cause, found.mac_share) == ("unsupported", None) and "50% of the nodes" in found.message


@pytest.mark.parametrize(
    ("gain", "declares", "status"),
    [(1.0, (), "failed"), (1.0, ("int8",), "failed"), (1.0, ("float16",), "passed"), (1.02, ("float16",), "failed")],
    ids=["undeclared", "only int8 declared", "declared", "further off than declared"],
)
def test_a_device_is_held_to_the_precision_that_it_declares(gain, declares, status):
    rounding = f"""t = Tanh(b)  h = Cast <to = 10> (t)  f = Cast <to = 1> (h)
        k = Constant <value_float = {gain}> ()  c = Mul(f, k)"""
    found = run_order(checked_layers().order(), Swapped(model(LAYERS.replace("c = Tanh(b)", rounding)), declares))
    assert (found.status, found.precision) == (status, list(declares))
    assert status == "passed" or found.kernel.origin == ["squash"]


@pytest.mark.parametrize(
    ("offset", "declares", "status"),
    [("0.15", (), "failed"), ("0.15", ("int8",), "passed"), ("0.2", ("int8",), "failed")],
)
def test_declaring_int8_allows_one_step_in_each_quantised_tensor(offset, declares, status):
    ours, theirs = (model(QUANTISED.replace("OFFSET", each)) for each in ("0.1", offset))
    [found] = tilegate.check(ours, devices=[Swapped(theirs, declares)]).report.devices
    assert found.status == status
    assert status == "passed" or "shift" in found.kernel.origin


def test_a_wrong_layer_is_named_though_the_outputs_hide_it():
    text = """g (float[64] x) => (float[64] y) <float k = {K}, float far = {1000.0}> {
        [scale] a = Mul(x, k)  y = Add(a, far) }"""
    ours, theirs = (model(text.replace("{K}", each)) for each in ("{2.0}", "{2.1}"))
    report = tilegate.check(ours, devices=[Swapped(theirs, ["float16"])]).report
    assert (report.verdict, report.blame.origin, report.devices[0].mismatch) == ("failed", ["scale"], None)


def test_right_layers_do_not_vouch_for_other_outputs():
    def spoilt(answer):
        return replace(answer, outputs={"y": answer.outputs["y"] + 5})

    found = run_order(checked_layers().order(), Edited(spoilt, lambda answer: answer, ["float16", "int8"]))
    assert found.status == "failed" and "the fault lies between them" in found.message


def test_right_layers_do_not_vouch_for_an_output_that_is_missing():
    driver = Edited(lambda answer: replace(answer, outputs={}), lambda answer: answer)
    assert run_order(checked_layers().order(), driver).status == "failed"


def test_a_value_past_the_declared_range_that_spoils_the_outputs_is_named():
    text = """g (float[8] x) => (float[8] y) <float big = {1e6}, float top = {TOP}> {
        a = Mul(x, big) b = Min(a, top) [back] y = Div(b, big) }"""
    ours, saturating = (model(text.replace("TOP", each)) for each in ("1e30", "65504.0"))
    [found] = tilegate.check(
        ours, {"x": np.ones(8, np.float32)}, devices=[Swapped(saturating, ["float16"])]
    ).report.devices
    assert found.status == "failed" and "past the range of float16" in found.message


def test_a_provider_gets_static_shapes_and_folded_constants():
    graph = model("""g (float[n, 4] x, float[4] w) => (float[m] y)
        <float[4] w = {1, 2, 3, 4}, int8[4] q = {1, 2, 3, 4}> {
        k = Constant <value_float = 0.5> ()  d = DequantizeLinear(q, k)  e = Exp(w)  a = Mul(x, e)  b = Mul(a, d)
        s = Shape(b)  flat = ReduceProd(s)  y = Reshape(b, flat) }""")
    inputs = {"x": np.ones((3, 4), np.float32)}

    def evaluate(part):
        results = start_session(part.SerializeToString()).run(None, inputs)
        return {output.name: value for output, value in zip(part.graph.output, results, strict=True)}

    static = with_sizes_bound(graph, inputs)
    fold_constants(static, evaluate)
    assert [[axis.dim_value for axis in each.type.tensor_type.shape.dim] for each in static.graph.input] == [[3, 4]]
    assert [node.op_type for node in static.graph.node] == ["Constant", "DequantizeLinear", "Mul", "Mul", "Reshape"]
    np.testing.assert_array_equal(evaluate(static)["y"], evaluate(graph)["y"])


def test_no_float_inside_a_quantised_op_is_shown():
    graph = model(QUANTISED.replace("OFFSET", "0.1")).graph
    show(graph, {"q", "d", "s", "r", "p"})
    assert [each.name for each in graph.output] == ["y", "q", "p"]


def test_an_isolated_provider_is_compiled_for_each_size_and_credited_inside_functions():
    graph = model("""<ir_version: 8, opset_import: ["" : 17, "mine" : 1]>
        g (float[n, 4] x, float[4, 4] w) => (float[n, 4] y) { a = mine.layer(x, w)  y = mine.layer(a, w) }
        <domain: "mine", opset_import: ["" : 17]> layer (p, q) => (r) { r = MatMul(p, q) }""")
    inputs = [{"x": np.full((n, 4), n, np.float32), "w": np.eye(4, dtype=np.float32)} for n in (2, 3, 2)]
    [found] = tilegate.check(graph, inputs, devices=[Isolated()]).report.devices
    assert (found.status, found.mac_share, len(found.runs)) == ("passed", 1, 3)


@pytest.mark.parametrize(
    ("failure", "crashed", "reason"),
    [("raise RuntimeError('cannot lower')", False, "cannot lower"), ("os._exit(134)", True, "exited with status 134")],
)
def test_a_compilers_refusal_or_crash_is_a_finding_with_its_log(tmp_path, monkeypatch, failure, crashed, reason):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_COMPILER.replace("FAILURE", failure))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    report = tilegate.check(layers(), devices=[Isolated()]).report
    [found] = report.devices
    assert (report.verdict, report.blame.rule, found.refusal.crashed) == ("failed", "device-compiles", crashed)
    assert reason in report.summary and "no tanh unit" in found.log


def test_a_refused_graph_is_reduced_to_what_is_refused_in_the_same_words(tmp_path):
    class Fussy(Provider):
        def load(self, order, part, bench):
            kinds = [node.op_type for node in ModelFile(order.graph).load().graph.node]
            if "Tanh" in kinds:
                raise Refused(f"no room for {len(kinds)} nodes" if "MatMul" in kinds else "nothing to multiply")
            return super().load(order, part, bench)

    found = reduce(layers(), tmp_path / "small.onnx", devices=[Fussy()], probes=0)
    assert (found.finished, found.passes) == (True, None)
    assert sorted(node.op_type for node in onnx.load(tmp_path / "small.onnx").graph.node) == ["MatMul", "Tanh"]


def test_a_library_that_is_no_plug_in_is_a_broken_device_and_no_finding(tmp_path):
    (tmp_path / "libacme.so").write_text("not a library")
    (tmp_path / "acme.toml").write_text('provider = "Acme"\nlibrary = "libacme.so"')
    found = run_order(checked_layers().order(), find_device(tmp_path / "acme.toml"))
    assert (found.cause, found.refusal) == ("broken", None) and "AcmeExecutionProvider did not start" in found.message


def test_a_device_file_gives_the_precision_and_the_share(tmp_path):
    (file := tmp_path / "npu.toml").write_text('provider = "QNN"\nprecision = "bfloat16"\nmin_share = 0.5')
    driver = find_device(file)
    assert (type(driver), driver.precision, driver.min_share) == (Qnn, ["bfloat16"], 0.5)
    for line in ('precision = "fp16"', "min_share = 0"):
        file.write_text(f'provider = "QNN"\n{line}')
        with pytest.raises(Rejected, match=line.split()[0]):
            find_device(file)


def test_an_order_and_a_report_from_an_older_release_still_open(tmp_path):
    checked_layers().save_order(tmp_path / "new")
    with zipfile.ZipFile(tmp_path / "new") as new, zipfile.ZipFile(tmp_path / "old", "w") as old:
        index = json.loads(new.read("order.json"))
        del index["parts"][0]["imported"]
        old.writestr("order.json", json.dumps(index))
        for name in (name for name in new.namelist() if not name.startswith(("imported", "order"))):
            old.writestr(name, new.read(name))
    for name in ("new", "old"):
        with open_order(tmp_path / name) as order:
            assert run_order(order, Swapped(model(LAYERS.replace("Tanh", "Atan")))).kernel.origin == ["squash"]
    assert DeviceReport.model_validate_json('{"name": "a", "status": "passed"}').in_words == ""
