"""Passes on torch.fx graphs, sound and faulty, recorded in this process."""

import inspect
import operator
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.fx.experimental.optimization import fuse

import tilegate
from tilegate.adapters.fx import Recorder

aten = torch.ops.aten


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.layer_norm, self.head = nn.LayerNorm(8), nn.Linear(8, 4)
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        features = self.norm(self.conv(x))
        clipped = nn.functional.hardtanh(features, 0, 6)
        skipped = clipped - features
        pooled = nn.functional.avg_pool2d(skipped, 3, 2, 1).mean((2, 3))
        normal = self.layer_norm(pooled)
        active = nn.functional.gelu(normal)
        return self.head(active)


@pytest.fixture
def example():
    torch.manual_seed(0)
    return (torch.randn(2, 3, 8, 8),)


@pytest.fixture
def graph(example):
    return torch.export.export(Net().eval(), example).module()


def the(graph, target):
    [node] = graph.graph.find_nodes(op="call_function", target=target)
    return node


def checked(folder, graph, example, *passes, **options):
    """Run passes that work in place, with one that changes nothing on either side of them."""
    recorder = Recorder(folder, graph, example)
    recorder.observe("first", graph)
    for each in passes:
        each(graph)
        recorder.observe(each.__name__, graph)
    recorder.observe("last", graph)
    return tilegate.trace(folder, **options).report


def cause(report):
    return next(finding for row in report.passes for finding in row.findings if finding.severity == "error")


def swap_operands(graph):
    node = the(graph, aten.sub.Tensor)
    node.args = node.args[::-1]


def drop_upper_bound(graph):
    """No value of the example gets as far as 6, so only a probe shows this."""
    node = the(graph, aten.hardtanh.default)
    node.target, node.args = aten.relu.default, node.args[:1]


def leave_padding_out(graph):
    node = the(graph, aten.avg_pool2d.default)
    node.args = (*node.args[:4], False, False)


def approximate_gelu(graph):
    the(graph, aten.gelu.default).kwargs = {"approximate": "tanh"}


def change_epsilon(graph):
    node = the(graph, aten.layer_norm.default)
    node.args = (*node.args[:4], 1e-6)


def nudge_one_weight(graph):
    graph.conv.weight.data[3, 1, 0, 2] += 1e-3


def overwrite_a_live_value(graph):
    the(graph, aten.hardtanh.default).target = aten.hardtanh_.default


def reduce_the_wrong_axes(graph):
    node = the(graph, aten.mean.dim)
    node.args = (node.args[0], [1, 2])


@pytest.mark.parametrize(
    ("fault", "rule", "code"),
    [
        (swap_operands, "values-unchanged", "skipped = "),
        (drop_upper_bound, "values-unchanged", "clipped = "),
        (leave_padding_out, "values-unchanged", "pooled = "),
        (approximate_gelu, "values-unchanged", "active = "),
        (change_epsilon, "values-unchanged", "normal = "),
        (nudge_one_weight, "values-unchanged", "features = "),
        (overwrite_a_live_value, "values-unchanged", "skipped = "),
        (reduce_the_wrong_axes, "snapshot-is-valid", "normal = "),
    ],
)
def test_a_faulty_pass_is_blamed_with_its_line_of_source(tmp_path, graph, example, fault, rule, code):
    report = checked(tmp_path, graph, example, fault)
    assert (report.verdict, report.blame.pass_, report.blame.rule) == ("failed", fault.__name__, rule), report.summary
    lines, start = inspect.getsourcelines(Net.forward)
    [number] = (start + k for k, line in enumerate(lines) if code in line)
    assert cause(report).op is not None
    assert any(f"test_fx.py:{number}: {code}" in each for each in cause(report).origin), cause(report).origin


def test_a_node_that_is_used_before_it_is_defined_is_blamed(tmp_path, graph, example):
    def sink(graph):
        the(graph, aten.gelu.default).append(the(graph, aten.sub.Tensor))

    report = checked(tmp_path, graph, example, sink)
    assert (report.blame.pass_, report.blame.rule) == ("sink", "snapshot-is-valid")


def test_the_first_of_two_faults_that_cancel_is_blamed(tmp_path, graph, example):
    report = checked(tmp_path, graph, example, swap_operands, swap_operands)
    assert [row.status for row in report.passes] == ["passed", "passed", "failed", "not_run", "not_run"]


def test_torchs_own_rewrites_pass_and_the_summary_says_what_was_trusted(tmp_path, example):
    traced = torch.fx.symbolic_trace(Net().eval())
    recorder = Recorder(tmp_path, traced, example)
    fused = recorder.run("fuse", fuse, traced)
    recorder.observe("export", exported := torch.export.export(fused, example))
    recorder.observe("decompose", exported.run_decompositions())
    report = tilegate.trace(tmp_path).report
    assert report.verdict == "passed", report.summary
    assert [(row.changed, row.numerics.status) for row in report.passes[1:]] == [(True, "passed")] * 3
    assert "torch's CPU kernels were trusted" in report.summary


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_transformer_is_followed_inside_through_its_decomposition(tmp_path, dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(50, 16), nn.TransformerEncoderLayer(16, 2, 32, batch_first=True))
    tokens = (torch.randint(50, (2, 5)),)
    program = torch.export.export(model.eval().to(dtype), tokens)
    recorder = Recorder(tmp_path, program, tokens)
    recorder.observe("decompose", graph := program.run_decompositions().module())
    graph.graph.find_nodes(op="call_function", target=aten.addmm.default)[-1].kwargs = {"beta": 0.5}
    recorder.observe("halve-bias", graph)
    report = tilegate.trace(tmp_path).report
    assert (report.blame.pass_, report.notes) == ("halve-bias", [])


def test_a_size_that_is_baked_into_a_dynamic_graph_is_blamed(tmp_path, example):
    class Flatten(nn.Module):
        def forward(self, x):
            return x.reshape(x.shape[0], -1).sum(1) / x.shape[0]

    def bake(graph):
        node = the(graph, aten.div.Tensor)
        node.args = (node.args[0], 2)

    graph = torch.export.export(Flatten(), example, dynamic_shapes=[{0: torch.export.Dim("batch")}]).module()
    assert checked(tmp_path, graph, example, bake).blame.pass_ == "bake"


def test_a_pass_that_makes_the_graph_overwrite_its_input_is_blamed(tmp_path, example):
    def in_place(graph):
        the(graph, operator.mul).target = operator.imul

    report = checked(tmp_path, torch.fx.symbolic_trace(lambda x: (x * 2).sin()), example, in_place)
    assert report.blame.pass_ == "in_place"


def test_a_fault_is_found_in_a_graph_that_has_no_form_in_our_ir(tmp_path, example):
    def scale(graph):
        node = the(graph, operator.mul)
        node.args = (node.args[0], 2.001)

    report = checked(tmp_path, torch.fx.symbolic_trace(lambda x: torch.special.i0(x * 2)), example, scale)
    assert report.blame.pass_ == "scale"


def test_a_graph_that_cannot_be_run_is_not_run_and_hides_no_later_fault(tmp_path, graph, example):
    library = torch.library.Library("npu", "DEF")
    library.define("gelu(Tensor x) -> Tensor")
    node = the(graph, aten.gelu.default)

    def lower(graph):
        node.target = torch.ops.npu.gelu.default

    def lift_wrongly(graph):
        node.target = aten.relu.default

    report = checked(tmp_path, graph, example, lower, lift_wrongly)
    assert report.passes[2].numerics.status == "not_run"
    assert report.blame.pass_ == "lift_wrongly"


def test_a_pass_that_makes_the_graph_return_text_is_blamed(tmp_path, example):
    def return_its_name(graph):
        [output] = graph.graph.find_nodes(op="output")
        output.args = (output.args[0].name,)

    report = checked(tmp_path, torch.fx.symbolic_trace(lambda x: x + 1), example, return_its_name)
    assert (report.blame.pass_, report.blame.rule) == ("return_its_name", "snapshot-is-valid")


def test_a_graph_with_no_results_is_rejected(tmp_path, example):
    def add_a_dead_node(graph):
        with graph.graph.inserting_before(*graph.graph.find_nodes(op="output")):
            graph.graph.call_function(torch.relu, tuple(graph.graph.find_nodes(op="placeholder")))

    report = checked(tmp_path, torch.fx.symbolic_trace(lambda x: None), example, add_a_dead_node)
    assert report.verdict == "rejected" and "returns nothing" in report.summary


def test_a_sparse_example_is_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match="input x cannot be recorded"):
        Recorder(tmp_path, torch.fx.symbolic_trace(lambda x: x * 2), (torch.eye(2).to_sparse(),))


def test_a_pass_that_raises_is_blamed_with_its_error(tmp_path, graph, example):
    with pytest.raises(ZeroDivisionError):
        Recorder(tmp_path, graph, example).run("divide", lambda graph: 1 / 0, graph)
    report = tilegate.trace(tmp_path).report
    assert (report.blame.pass_, report.blame.rule) == ("divide", "pass-finishes")
    assert "ZeroDivisionError" in report.summary


def test_a_pass_that_kills_its_process_is_blamed(tmp_path):
    script = f"""
import os, torch, tilegate
graph = torch.fx.symbolic_trace(lambda x: x + 1)
tilegate.adapters.fx.Recorder({str(tmp_path)!r}, graph, (torch.ones(2),)).run("die", lambda graph: os._exit(9), graph)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    report = tilegate.trace(tmp_path).report
    assert (report.blame.pass_, report.blame.rule) == ("die", "pass-finishes")


def test_an_output_that_a_draw_reaches_is_said_not_to_be_compared_and_hides_no_fault_in_another(tmp_path, example):
    def noisy(x):
        return x * 2, nn.functional.dropout(x, 0.5, training=True)

    def commute(graph):
        node = the(graph, operator.mul)
        node.args = node.args[::-1]

    def scale(graph):
        the(graph, operator.mul).target = operator.add

    report = checked(tmp_path / "sound", torch.fx.symbolic_trace(noisy), example, commute)
    assert report.verdict == "passed" and "cannot be compared, being random" in report.summary
    assert checked(tmp_path / "faulty", torch.fx.symbolic_trace(noisy), example, scale).blame.pass_ == "scale"
