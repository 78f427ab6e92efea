"""Relax and TIR passes, sound and faulty, recorded in this process."""

import subprocess
import sys

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx
from tvm.relax import transform

import tilegate
from tilegate.adapters.tvm import Recorder
from tilegate.errors import Rejected


def network():
    random, builder = np.random.default_rng(0), relax.BlockBuilder()
    x = relax.Var("x", relax.TensorType((4, 16), "float32"))

    def weights(*shape):
        return relax.const(random.normal(0, 0.25, shape).astype("float32"))

    with builder.function("main", [x]):
        with builder.dataflow():
            hidden = builder.emit(relax.op.matmul(x, weights(16, 16)), "hidden")
            clipped = builder.emit(relax.op.clip(hidden, 0.0, 6.0), "clipped")
            skipped = builder.emit(relax.op.subtract(clipped, x), "skipped")
            normal = builder.emit(relax.op.nn.layer_norm(skipped, weights(16), weights(16), axes=[1]), "normal")
            output = builder.emit_output(relax.op.add(normal, hidden))
        builder.emit_func_output(output)
    return builder.get()


def on_calls(name, op, rewrite):
    """Make a Relax pass that rewrites each call of an op."""

    @relax.expr_functor.mutator
    class Rewriter(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return rewrite(*call.args) if call.op == tvm.ir.Op.get(op) else call

    return transform.function_pass(lambda function, module, _: Rewriter(module).visit_expr(function), 0, name)


def in_kernel(name, kernel, kind, rewrite):
    """Make a TIR pass that rewrites each node of a kind, in one kernel."""

    def run(module, _):
        module = module.clone()
        module[kernel] = module[kernel].with_body(tvm_ffi.structural_map(module[kernel].body, (kind, rewrite)))
        return module

    return tvm.transform.module_pass(run, opt_level=0, name=name)


def checked(folder, *passes, **options):
    with tvm.transform.PassContext(instruments=[Recorder(folder)]):
        tvm.transform.Sequential(list(passes))(network())
    return tilegate.trace(folder, **options).report


def cause(report):
    return next(finding for row in report.passes for finding in row.findings if finding.severity == "error")


def blame(report):
    assert report.verdict == "failed", report.summary
    return report.blame.pass_, report.blame.rule


def shortened(loop):
    return tirx.For(loop.loop_var, loop.min, loop.extent - 1, loop.kind, loop.body) if loop.extent == 4 else loop


def rescaled(number):
    is_epsilon = 0 < number.value < 1e-4
    return tirx.FloatImm("float32", number.value * 10) if is_epsilon else number


SWAP_OPERANDS = on_calls("SwapOperands", "relax.subtract", lambda a, b: relax.op.subtract(b, a))
DROP_UPPER_BOUND = on_calls("DropUpperBound", "relax.clip", lambda x, *_: relax.op.nn.relu(x))  # only a probe gets to 6
HALVE_WEIGHTS = on_calls(
    "HalveWeights",
    "relax.matmul",
    lambda x, w: relax.op.matmul(x, relax.const(w.value.numpy().astype("float16").astype("float32"))),
)


@pytest.mark.parametrize(
    ("fault", "variable"), [(SWAP_OPERANDS, "skipped"), (DROP_UPPER_BOUND, "clipped"), (HALVE_WEIGHTS, "hidden")]
)
def test_a_faulty_relax_pass_is_blamed_with_its_variable(tmp_path, fault, variable):
    report = checked(tmp_path, transform.CanonicalizeBindings(), fault, transform.LegalizeOps())
    assert blame(report) == (fault.info.name, "values-unchanged")
    assert variable in (cause(report).op, *cause(report).origin)


@pytest.mark.parametrize(
    ("name", "kernel", "kind", "rewrite"),
    [
        ("SkipLastRow", "subtract", tirx.For, shortened),
        ("ChangeEpsilon", "layer_norm", tirx.FloatImm, rescaled),
        ("DropMinimum", "tir_clip", tirx.Min, lambda node: node.a),
    ],
)
def test_a_faulty_tir_pass_is_blamed_with_its_kernel(tmp_path, name, kernel, kind, rewrite):
    fault = in_kernel(name, kernel, kind, rewrite)
    report = checked(tmp_path, transform.LegalizeOps(), fault, transform.ToNonDataflow())
    assert blame(report) == (name, "values-unchanged")
    assert cause(report).function == kernel


def test_a_wrong_lowering_of_an_op_is_blamed_on_the_pass_that_used_it(tmp_path):
    wrong = {"relax.subtract": lambda builder, call: builder.call_te(tvm.topi.add, *call.args)}
    assert blame(checked(tmp_path, transform.LegalizeOps(wrong))) == ("LegalizeOps", "values-unchanged")


def test_a_memory_plan_that_overwrites_a_live_tensor_is_blamed(tmp_path):
    storages = []

    def in_the_first_storage(storage, *rest):
        storages.append(storage)
        return relax.Call(tvm.ir.Op.get("relax.memory.alloc_tensor"), [storages[0], *rest])

    lowering = [transform.LegalizeOps(), transform.ToNonDataflow(), transform.RemovePurityChecking()]
    planning = [transform.CallTIRRewrite(), transform.StaticPlanBlockMemory()]
    fault = on_calls("ShareStorage", "relax.memory.alloc_tensor", in_the_first_storage)
    assert blame(checked(tmp_path, *lowering, *planning, fault)) == ("ShareStorage", "values-unchanged")


def test_a_kernel_that_overwrites_the_callers_input_is_blamed_though_the_outputs_are_right(tmp_path):
    def clear_operand(store):
        return tirx.SeqStmt([store, tirx.BufferStore(store.value.b.source, tirx.FloatImm("float32", 0), store.indices)])

    report = checked(tmp_path, transform.LegalizeOps(), in_kernel("Clear", "subtract", tirx.BufferStore, clear_operand))
    assert blame(report) == ("Clear", "interface-kept")
    assert "updated x" in report.summary


def test_a_pass_that_leaves_a_variable_undefined_is_blamed(tmp_path):
    stray = relax.Var("stray", relax.TensorType((4, 16), "float32"))
    fault = on_calls("LoseVariable", "relax.subtract", lambda a, b: relax.op.subtract(a, stray))
    assert blame(checked(tmp_path, fault)) == ("LoseVariable", "snapshot-is-valid")


def test_a_kernel_that_crashes_when_run_is_blamed_on_its_pass(tmp_path):
    def far(store):
        return tirx.BufferStore(store.buffer, store.value, [store.indices[0] + 2**40, *store.indices[1:]])

    report = checked(tmp_path, transform.LegalizeOps(), in_kernel("StoreFarAway", "add", tirx.BufferStore, far))
    assert blame(report) == ("StoreFarAway", "snapshot-is-valid")
    assert "Segmentation fault" in report.summary


def test_tvms_fusion_and_a_schedule_that_reorders_a_sum_pass(tmp_path):
    @tvm.transform.module_pass(opt_level=0, name="SplitSum")
    def split_sum(module, _):
        schedule = s_tir.Schedule(module)
        outer, inner = schedule.split(schedule.get_loops(schedule.get_sblock("matmul", "matmul"))[-1], [4, 4])
        schedule.reorder(inner, outer)
        return schedule.mod

    report = checked(tmp_path, transform.LegalizeOps(), split_sum, relax.get_pipeline("zero"))
    assert report.verdict == "passed", report.summary
    assert {"SplitSum", "FuseTIRInner"} <= {row.name for row in report.passes if row.changed}
    assert all(row.numerics.status == "passed" for row in report.passes[1:])
    assert "trusted" in report.summary


def test_a_fault_after_the_kernels_are_packed_is_blamed(tmp_path):
    def pipeline():
        usual, finish_host, finish_device = tirx.get_tir_pipeline("s_tir")
        fault = in_kernel("DropMinimum", "tir_clip", tirx.Min, lambda node: node.a)
        return usual, lambda: tvm.transform.Sequential([fault, finish_host()]), finish_device

    tirx.register_tir_pipeline("faulty", pipeline)
    with tvm.transform.PassContext(instruments=[Recorder(tmp_path)]):
        tvm.compile(network(), target="llvm", tir_pipeline="faulty")
    report = tilegate.trace(tmp_path).report
    assert blame(report) == ("DropMinimum", "values-unchanged")
    assert "tirx.MakePackedAPI" in [row.name for row in report.passes if row.status == "passed"]


def test_a_pass_that_raises_is_blamed_with_its_error(tmp_path):
    with pytest.raises(RuntimeError, match="division by zero"):
        checked(tmp_path, transform.LegalizeOps(), tvm.transform.module_pass(lambda *_: 1 / 0, 0, "Divide"))
    report = tilegate.trace(tmp_path).report
    assert blame(report) == ("Divide", "pass-finishes")
    assert "division by zero" in report.summary


def test_a_build_that_raises_outside_any_pass_fails(tmp_path):
    with pytest.raises(ValueError), tvm.transform.PassContext(instruments=[Recorder(tmp_path)]):
        tvm.compile(transform.LegalizeOps()(network()), target="llvm", relax_pipeline="unknown")
    assert blame(tilegate.trace(tmp_path).report) == ("outside-passes", "pass-finishes")


def test_the_users_own_exception_is_not_the_compilers(tmp_path):
    with pytest.raises(KeyError), tvm.transform.PassContext(instruments=[Recorder(tmp_path)]):
        transform.LegalizeOps()(network())
        raise KeyError
    assert tilegate.trace(tmp_path).report.verdict == "passed"


def test_a_pass_that_kills_its_process_is_blamed(tmp_path):
    script = f"""
import os, tvm, tilegate
from tests.adapters.compilers.test_tvm import checked
checked({str(tmp_path)!r}, tvm.transform.module_pass(lambda *_: os._exit(9), 0, "Die"))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert blame(tilegate.trace(tmp_path).report) == ("Die", "pass-finishes")


def test_a_model_that_tvm_cannot_import_is_rejected(tmp_path):
    (tmp_path / "model.onnx").write_text("no model")
    with pytest.raises(Rejected, match="TVM cannot import model"):
        tilegate.adapters.tvm.record_onnx(tmp_path / "model.onnx", tmp_path / "passes")
