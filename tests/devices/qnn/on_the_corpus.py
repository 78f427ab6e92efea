"""`qnn-htp` on exported models, which lie in the folder that `QNN_CORPUS` names. `.ci/qnn` runs this file."""

import os
from functools import cache
from pathlib import Path

import onnx
import pytest

import tilegate
from tests.support.qnn import Tampered, middle_layer, with_one_weight_negated
from tilegate.devices import find_device, run_order
from tilegate.reduction import reduce

CORPUS = Path(os.environ["QNN_CORPUS"])
# tilegate's own passes are not under test here, and a device is given no probes.
QUICK = {"probes": 0, "numerics": "end-to-end", "opt_level": 0}


@cache
def order_of(name):
    result = tilegate.check(CORPUS / name / "model.onnx", CORPUS / name / "inputs-0.npz", **QUICK)
    assert result.report.verdict == "passed", result.report.summary
    return result.order()


@pytest.mark.parametrize("name", ["resnet", "resnet-qdq", "mobilenetv2", "vit", "bert-fp16"])
def test_a_model_passes_layer_by_layer_with_its_macs_on_the_npu(name):
    found = run_order(order_of(name), find_device("qnn-htp"))
    assert found.status == "passed", found.message
    assert found.mac_share >= 0.9
    assert "cannot show its layers" not in found.message


@pytest.mark.parametrize(
    ("name", "op_type"), [("resnet", "Conv"), ("resnet-qdq", "Conv"), ("mobilenetv2", "Conv"), ("vit", "MatMul")]
)
def test_one_weight_changed_behind_its_back_is_traced_to_its_layer(name, op_type):
    order, model = order_of(name), onnx.load(CORPUS / name / "model.onnx")
    layer, weights = middle_layer(model, op_type)
    changed = with_one_weight_negated(model, weights, order.parts[0].samples[0].inputs)
    found = run_order(order, Tampered(order, changed))
    assert found.status == "failed", found.message
    assert found.kernel.origin[0] == layer and f"The first layer that differs is {layer}" in found.message


class SmallEnough(Exception):
    """Ends a reduction early. The whole search takes minutes, since each trial starts the vendor's compiler."""


def test_the_refusal_of_llama_is_a_finding_with_its_log_and_can_be_reduced(tmp_path):
    def watch(reduction):
        report = reduction.report
        assert (report.verdict, report.blame.device, report.blame.rule) == ("failed", "qnn-htp", "device-compiles")
        assert "QNN_COMMON_ERROR_MEM_ALLOC" in report.summary and "Code: 1002" in report.devices[0].log
        if reduction.nodes <= reduction.nodes_before / 3:
            raise SmallEnough

    llama, small = CORPUS / "llama/model.onnx", tmp_path / "small.onnx"
    with pytest.raises(SmallEnough):
        reduce(llama, small, llama.with_name("inputs-0.npz"), devices=["qnn-htp"], seconds=900, watch=watch, **QUICK)
    assert len(onnx.load(small).graph.node) <= len(onnx.load(llama).graph.node) / 3
