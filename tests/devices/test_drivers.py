"""The built-in drivers, those that others add, and the work order that all of them are given."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest

import tilegate
from tests.support import processes
from tests.support.devices import Swapped, checked_layers, device, layers
from tilegate import targets
from tilegate.devices import Session, check_health, find_device, open_order, register, registry, run_order
from tilegate.devices.providers import Provider
from tilegate.errors import Rejected

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
QUANTISED = """
g (float[4000] x, uint8[4000, 2] w) => (float[2] y) <float step = {STEP}, uint8 zero = {0}> {
    rounded = QuantizeLinear(x, step, zero)
    sums = MatMulInteger(rounded, w)
    back = Cast <to = 1> (sums)
    y = Sin(back)
}
"""


def model(text):
    return onnx.parser.parse_model(HEADER + text)


@pytest.mark.parametrize("name", ["host", "qemu-riscv64", "onnxruntime"])
def test_a_built_in_device_agrees_with_the_model_and_is_healthy(name):
    found = run_order(checked_layers().order(), device(name))
    assert found.status == "passed" and found.max_abs_error < 1e-4 and found.identity and found.toolchain
    assert check_health(device(name)).status == "passed"


def test_a_provider_that_is_missing_or_takes_nothing_is_not_taken_for_a_pass():
    missing = run_order(checked_layers().order(), find_device("onnxruntime:Acme"))
    idle = run_order(checked_layers().order(), find_device("onnxruntime:Azure"))
    assert missing.status == "not_run" and "no AcmeExecutionProvider" in missing.message
    assert idle.status == "not_run" and "fell back to the CPU" in idle.message


def test_a_provider_is_replayed_layer_by_layer():
    wrong = onnx.load_from_string(layers())
    wrong.graph.node[2].op_type = "Atan"
    found = run_order(checked_layers().order(), Swapped(wrong))
    assert found.status == "failed" and "squash" in found.kernel.origin and "third" not in found.kernel.origin


@pytest.mark.parametrize(
    ("step", "their_step", "near", "tolerance", "status"),
    [
        (3, "2.9999998", 0.5, None, "passed"),
        (3, "2.9999998", 0.5, 0.1, "failed"),
        (3, "2.99", 0.499, None, "failed"),
        (1, "0.99999994", 0.5, None, "failed"),
    ],
    ids=["at a tie", "the user's tolerance", "further from a tie than noise", "nothing is rounded before the tie"],
)
def test_roundings_flipped_by_noise_are_excused_unless_the_user_set_a_tolerance(
    step, their_step, near, tolerance, status
):
    """The device's step is a hair smaller, so it rounds ties up. The sine of a sum then amplifies each flip."""
    ours, theirs = (model(QUANTISED.replace("STEP", each)) for each in (f"{step}.0", their_step))
    x = step * np.where(np.arange(4000) < 2, near, np.arange(4000) % 3).astype(np.float32)
    [found] = tilegate.check(
        ours, {"x": x, "w": np.ones((4000, 2), np.uint8)}, tolerance=tolerance, devices=[Swapped(theirs)]
    ).report.devices
    assert found.status == status and found.mismatch is not None
    assert ("roundings went the other way" in found.message) == (status == "passed")


def test_a_host_op_is_refused_and_not_passed():
    graph = model("g (float[4] x) => (int64[1, n] y) { y = NonZero(x) }")
    report = tilegate.check(graph, devices=[device("host"), "onnxruntime"]).report
    assert report.verdict == "error" and "NonZero#0 runs on the host" in report.summary
    assert [(each.status, each.cause) for each in report.devices] == [("not_run", "unsupported"), ("passed", None)]


class Raising(Provider):
    def load(self, order, part, bench) -> Session:
        raise KeyError("no such lane")


def test_a_registered_driver_that_raises_gives_error(monkeypatch):
    monkeypatch.setattr(registry, "_FACTORIES", dict(registry._FACTORIES))
    register("mine", Raising)
    report = tilegate.check(layers(), devices="mine").report
    assert report.verdict == "error" and "mine" in report.summary and "no such lane" in report.summary
    with pytest.raises(Rejected, match="already"):
        register("host", Raising)


def test_a_driver_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "vendor-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: vendor\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[tilegate.devices]\nacme = tilegate.devices.providers:Provider\nlost = no_such_module:Driver\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert run_order(checked_layers().order(), find_device("acme")).name == "acme"
    with pytest.raises(Rejected, match="no_such_module"):
        find_device("lost")


def test_an_unknown_device_is_rejected_before_anything_is_compiled():
    report = tilegate.check(layers(), devices=["hots"]).report
    assert (report.verdict, report.passes) == ("rejected", []) and "host, " in report.summary


def test_an_order_is_whole_in_one_file(tmp_path):
    graph = model(
        "g (float[2, 900] x, seq(float[3]) s) => (float[2, 900] y, seq(float[3]) t) { y = Mul(x, w) t = Identity(s) }"
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(900, dtype=np.float32), "w"))
    onnx.save(graph, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    inputs = {"x": np.ones((2, 900), np.float32), "s": [np.ones(3, np.float32)]}
    result = tilegate.check(tmp_path / "m.onnx", inputs)
    result.save_order(tmp_path / "order")
    (tmp_path / "m.onnx").unlink()
    (tmp_path / "w.bin").unlink()
    with open_order(tmp_path / "order") as order:
        assert order.parts[0].module.digest == result.order().parts[0].module.digest
        assert (order.target, order.tolerances) == (result.order().target, result.report.tolerances)
        assert run_order(order, find_device("onnxruntime")).status == "passed"


FIRST_RELEASES_KEYS = """name description cores clock_mhz flag_ids ddr_bytes_per_cycle latency ddr other
    tiers capacity alignment paths source destination pipe bytes_per_cycle
    cube left right accumulator block macs_per_cycle vector tier slow_factor"""


def order_for(target, path):
    replace(checked_layers().order(), target=targets.load(target)).save(path)
    return path


@pytest.mark.parametrize("target", ["default", "tiny", "ascend-910b"])
def test_an_order_has_only_keys_that_the_first_release_knows_if_its_target_uses_no_others(tmp_path, target):
    with zipfile.ZipFile(order_for(target, tmp_path / "order")) as archive:
        written = json.loads(archive.read("order.json"))["target"]
    tables = [written, written["latency"], written["cube"], written["vector"]]
    tables += [*written["tiers"].values(), *written["paths"]]
    assert {key for table in tables for key in table} <= set(FIRST_RELEASES_KEYS.split())


@pytest.mark.parametrize("target", ["edge-int8", "edge-fp16"])
def test_an_order_keeps_the_newer_keys_that_its_target_uses(tmp_path, target):
    with open_order(order_for(target, tmp_path / "order")) as order:
        assert order.target.model_dump() == targets.load(target).model_dump()


def test_a_file_that_is_no_order_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "order", "w") as archive:
        archive.writestr("order.json", '{"format": "tilegate-order-99"}')
    with pytest.raises(Rejected, match="tilegate-order-99"), open_order(tmp_path / "order"):
        pass


def test_the_command_line_reports_a_device(tmp_path):
    graph, report, junit = processes.EXAMPLES / "mlp.onnx", tmp_path / "r.json", tmp_path / "r.xml"
    flags = ["--device", "onnxruntime", "--device", "onnxruntime:Acme", "--report", report, "--junit", junit]
    done = processes.tilegate("check", graph, *flags)
    assert done.returncode == 3 and "Device onnxruntime: passed" in done.stdout and "ms measured" in done.stdout
    assert [each["status"] for each in json.loads(report.read_text())["devices"]] == ["passed", "not_run"]
    assert 'name="device onnxruntime:Acme"' in junit.read_text()
