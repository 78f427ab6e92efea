"""What the compiler generates for whole models: it is sound, and few of its flags are spare."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.support.inputs import generated_inputs
from tests.support.machine import Ran, compiled
from tests.support.processes import EXAMPLES
from tilegate.checks.sanitizers import sanitize
from tilegate.frontends import read_graph
from tilegate.ir import parse_text
from tilegate.ir.rewrite import map_ops, with_body
from tilegate.runtimes.host import run_on_host
from tilegate.simulator.stream.events import events_of
from tilegate.simulator.stream.happens_before import happens_before
from tilegate.simulator.stream.unrolling import unroll

OWN = [EXAMPLES / f"{name}.onnx" for name in ("attention", "convnet", "mlp")]


def run_of(model, target, opt_level=1):
    source = read_graph(model, run_on_host)
    inputs = generated_inputs(model)
    return compiled(source.to_module([inputs]).module, inputs, target, opt_level)


def with_fixed_sizes(path):
    """With dynamic ones, a flag that one run can do without may be needed by a larger run."""
    model = onnx.load(path)
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_value = 100 if dim.dim_param == "seq" else 2
    return model


@pytest.mark.parametrize("opt_level", [0, 1])
@pytest.mark.parametrize("target", ["tiny", "default", "ascend-910b", "ascend-950"])
def test_the_examples_are_sound_and_no_faster_than_their_bound(target, opt_level):
    for run in (run_of(model, target, opt_level) for model in OWN):
        assert [finding.message for finding in run.findings if finding.severity == "error"] == []
        account = run.account
        assert 0 < account.lower_bound_cycles <= account.cycles
        assert 0 < account.live_bytes <= account.arena_bytes
        assert all(peak <= run.context.target.tiers[tier].capacity for tier, peak in account.peak_bytes.items())


CONTROL_FLOW = """
func @main(%x: float32[300], %limit: float32[1]) {
  %last, %rows = loop(%x) [var="i", trips=3] (%p: float32[300]) {
    %sum = reduce(%p) [axes=(0,), combine="add"]
    %small = lt(%sum, %limit)
    %next = if(%small) {
      %doubled = add(%p, %p)
      yield %doubled
    } {
      yield %p
    }
    yield %next, %sum
  }
  %first = lt(%limit, %limit)
  %start = not(%first)
  %stop, %grown = loop(%start, %last) [var="j", conditional=True] (%go: bool[1], %q: float32[300]) {
    %more = add(%q, %q)
    %top = reduce(%more) [axes=(0,), combine="max"]
    %again = lt(%top, %limit)
    yield %again, %more
  }
  return %grown, %rows
}
"""


@pytest.mark.parametrize("limit", [0, 500, 5000])
def test_branches_and_loops_are_followed_along_the_path_that_ran(limit):
    inputs = {"x": np.ones(300, np.float32), "limit": np.array([limit], np.float32)}
    run = compiled(parse_text(CONTROL_FLOW), inputs, "tiny")
    events = list(events_of(run.module, run.launches))
    assert [event.op for event in events if event.kind in ("call", "barrier")] == [op for op, _ in run.launches]
    assert events[-1].kind == "return"
    assert [finding.message for finding in run.findings if finding.severity == "error"] == []

    functions = {**run.module.functions, "main": without(run.module.main, lambda op: op.kind == "barrier")}
    assert "result-read-before-barrier" in Ran(replace(run.module, functions=functions), inputs, "tiny").rules


def without(function, unwanted):
    return with_body(function, map_ops(function.body, lambda op: [] if unwanted(op) else [op]))


def flags_of(unrolled, context):
    """Each set with its wait. A flag that crosses trips also has sets before its loop and waits after it."""
    group = defaultdict(set)
    for stream in unrolled.distinct:
        for pair in context.analyse(happens_before, unrolled.kernel, stream).set_of.items():
            ops = {stream.instructions[position].op for position in pair}
            joined = ops.union(*(group[op] for op in ops))
            group.update(dict.fromkeys(joined, joined))
    return set(map(frozenset, group.values()))


def removals(run):
    """For each flag of each kernel, the rules broken without it."""
    launches = {launch[0].callee: launch for launch in run.launches if launch[0].kind == "call"}
    for launch in launches.values():
        unrolled = unroll(run.module, launch, run.context)
        for flag in flags_of(unrolled, run.context):
            functions = {**run.module.functions, unrolled.kernel.name: without(unrolled.kernel, flag.__contains__)}
            yield {
                finding.rule for finding in sanitize(replace(run.module, functions=functions), [launch], run.context)
            }


# The examples are too small for these: buffers that rotate, an indexed copy, and several nests in one kernel.
ENCODER = """
<ir_version: 10, opset_import: ["" : 21]>
encoder (int64[2, 99] ids, float[50, 256] table, float[2, 1, 256] token, float[256] gain,
         float[256, 1024] up, float[1024, 256] down) => (float[2, 100, 256] y) {
  words = Gather (table, ids)
  tokens = Concat <axis = 1> (token, words)
  normal = LayerNormalization (tokens, gain)
  turned = Transpose <perm = [0, 2, 1]> (normal)
  scores = MatMul (normal, turned)
  shares = Softmax (scores)
  mixed = MatMul (shares, normal)
  wide = MatMul (mixed, up)
  active = Gelu (wide)
  narrow = MatMul (active, down)
  y = Add (tokens, narrow)
}
"""
RESIDUAL_BLOCK = """
<ir_version: 10, opset_import: ["" : 21]>
block (float[2, 3, 96, 96] x, float[32, 3, 7, 7] w1, float[64, 32, 3, 3] w2, float[64, 64, 3, 3] w3,
       float[64, 32, 1, 1] w4) => (float[2, 64, 1, 1] y) {
  stem = Conv <strides = [2, 2], pads = [3, 3, 3, 3]> (x, w1)
  lit = Relu (stem)
  pooled = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (lit)
  first = Conv <pads = [1, 1, 1, 1]> (pooled, w2)
  active = Relu (first)
  second = Conv <pads = [1, 1, 1, 1]> (active, w3)
  shortcut = Conv (pooled, w4)
  sum = Add (second, shortcut)
  y = GlobalAveragePool (sum)
}
"""


def assert_nearly_every_flag_is_needed(run):
    races = ["pipe-race" in rules for rules in removals(run)]
    assert len(races) >= 10 and sum(races) >= 0.9 * len(races), f"{sum(races)} of {len(races)}"


@pytest.mark.parametrize("model", OWN, ids=lambda path: path.stem)
def test_removing_a_flag_is_nearly_always_a_race(model):
    assert_nearly_every_flag_is_needed(run_of(with_fixed_sizes(model), "default"))


@pytest.mark.parametrize(
    ("text", "kinds"),
    [(ENCODER, {"matmul", "gather_in", "fence"}), (RESIDUAL_BLOCK, {"matmul", "reduce"})],
    ids=["encoder", "residual-block"],
)
def test_removing_a_flag_is_nearly_always_a_race_where_buffers_rotate(text, kinds):
    run = run_of(onnx.parser.parse_model(text), "default")
    assert kinds <= {op.kind for kernel in run.module.kernels for op in kernel.ops}
    assert any(type_.slots > 1 for kernel in run.module.kernels for type_ in kernel.types.values())
    assert_nearly_every_flag_is_needed(run)
