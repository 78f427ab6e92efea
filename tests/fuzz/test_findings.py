"""How a failure is named, and how its graph is made small."""

import json

import onnx
import pytest

from tests.support.processes import tilegate_here
from tilegate.errors import Rejected
from tilegate.fuzz import findings
from tilegate.fuzz.graphs import Limits, draw_graph
from tilegate.fuzz.isolation import Relay
from tilegate.fuzz.plan import Plan, Subject
from tilegate.fuzz.series import Trial
from tilegate.reduction.search import Reduction

WRONG_IMPORTER = """
import onnx
from onnx.reference import ReferenceEvaluator

def record(model, inputs, folder):
    outputs = ReferenceEvaluator(model).run(None, inputs)
    for node in model.graph.node:
        node.op_type = {"Neg": "Abs", "Sub": "Add"}.get(node.op_type, node.op_type)
    for name in ("0-input.onnx", "1-same.onnx"):
        onnx.save(model, folder / name)
    return {"expected": [{each.name: array for each, array in zip(model.graph.output, outputs)}]}
"""
LOSES_A_MASK = """
from tilegate.plugins import Plugin

plugin = Plugin()

@plugin.onnx_pass("mine")
def mine(model):
    for node in model.graph.node:
        if node.op_type == "Dropout":
            node.op_type = "Identity"
            del node.input[1:], node.output[1:]
    return model
"""


def test_two_bugs_of_an_importer_are_two_failures_and_one_can_be_muted(tmp_path):
    (tmp_path / "recorder.py").write_text(WRONG_IMPORTER)
    (tmp_path / "known.toml").write_text('"*--Neg" = "Ticket 12"')
    flags = ("--recorder", "recorder.py", "--ops", "Sub,Neg,Transpose", "--dtypes", "float32", "--mute", "known.toml")
    assert tilegate_here("fuzz", "-o", "out", *flags, "--graphs", 10, "-j", 1, cwd=tmp_path).returncode == 1
    failures = json.loads((tmp_path / "out" / "fuzz.json").read_text())["tally"]["failures"]
    muted = {name.rpartition("--")[2]: failure["muted"] for name, failure in failures.items()}
    assert muted == {"Neg": "Ticket 12", "Sub": None}
    assert [each.name.rpartition("--")[2] for each in (tmp_path / "out").iterdir() if each.is_dir()] == ["Sub"]


@pytest.mark.parametrize("reducer_refuses", [False, True])
def test_a_graph_whose_output_a_pass_loses_is_reduced(tmp_path, monkeypatch, reducer_refuses):
    def refuse(self):
        raise Rejected("The graph does not fail the same way.")

    if reducer_refuses:
        monkeypatch.setattr(Reduction, "check_again", refuse)
    (plugin := tmp_path / "plugin.py").write_text(LOSES_A_MASK)
    subject, sent = Subject(plugins=(plugin,), options={"pass_limit": 0}), []
    graphs = (draw_graph(seed, Limits.of(["Dropout", "Relu", "Sub"])) for seed in range(1000))
    graph = next(g for g in graphs if g.model.graph.node[2:] and any(node.output[1:] for node in g.model.graph.node))
    report = subject.check(graph.model, graph.inputs, Relay(lambda message: None))
    (folder := tmp_path / "out").mkdir()
    findings.write_reduced(Plan((subject,)), Trial(graph, subject), report, folder, sent.append)
    assert sent[0][0].startswith("mine--value-defined")
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["Dropout"]
    assert (folder / "reproducer.zip").exists() != reducer_refuses
