"""What the compiler generates for whole models: it is sound, and few of its flags are spare."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import onnx
import pytest

from tests.support.machine import Ran, compiled
from tests.support.processes import EXAMPLES
from tilegate.checks.sanitizers import sanitize
from tilegate.frontends import read_graph
from tilegate.ir import parse_text
from tilegate.ir.rewrite import map_ops, with_body
from tilegate.options import CheckOptions
from tilegate.simulator.clocks import happens_before
from tilegate.simulator.replay import replay
from tilegate.simulator.trace import trace_of

CORPUS = EXAMPLES.parent.parent / "shared" / "corpus"
OWN = [EXAMPLES / f"{name}.onnx" for name in ("attention", "convnet", "mlp")]
MODELS = [CORPUS / name / "model.onnx" for name in ("bert", "resnet", "vit")] if CORPUS.is_dir() else OWN


def run_of(model, target, opt_level=1):
    source = read_graph(model)
    inputs = source.generate_inputs(CheckOptions(), [])[0]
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
    events = list(replay(run.module, run.launches))
    assert [event.op for event in events if event.kind in ("call", "barrier")] == [op for op, _ in run.launches]
    assert events[-1].kind == "return"
    assert [finding.message for finding in run.findings if finding.severity == "error"] == []

    functions = {**run.module.functions, "main": without(run.module.main, lambda op: op.kind == "barrier")}
    assert "result-read-before-barrier" in Ran(replace(run.module, functions=functions), inputs, "tiny").rules


def without(function, unwanted):
    return with_body(function, map_ops(function.body, lambda op: [] if unwanted(op) else [op]))


def flags_of(trace, context):
    """Each set with its wait. A flag that crosses trips also has sets before its loop and waits after it."""
    group = defaultdict(set)
    for stream in trace.distinct:
        for pair in context.analyse(happens_before, trace.kernel, stream).set_of.items():
            ops = {stream.instructions[position].op for position in pair}
            joined = ops.union(*(group[op] for op in ops))
            group.update(dict.fromkeys(joined, joined))
    return set(map(frozenset, group.values()))


def removals(run):
    """For each flag of each kernel, the rules broken without it."""
    launches = {launch[0].callee: launch for launch in run.launches if launch[0].kind == "call"}
    for launch in launches.values():
        trace = trace_of(run.module, launch, run.context)
        for flag in flags_of(trace, run.context):
            functions = {**run.module.functions, trace.kernel.name: without(trace.kernel, flag.__contains__)}
            yield {
                finding.rule for finding in sanitize(replace(run.module, functions=functions), [launch], run.context)
            }


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.parent.name if path.stem == "model" else path.stem)
def test_removing_a_flag_is_nearly_always_a_race(model):
    races = ["pipe-race" in rules for rules in removals(run_of(with_fixed_sizes(model), "default"))]
    assert len(races) >= 10 and sum(races) >= 0.9 * len(races), f"{sum(races)} of {len(races)}"
