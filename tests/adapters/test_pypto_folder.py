"""PyPTO's whole folder: its order, the values through its passes, and its flags and addresses."""

import pytest

import tilegate
from tests.support.programs import errors
from tests.support.pypto_folders import PASSES, write_folder, write_pass
from tests.support.pypto_kernels import UB, Stage, copy_attr, product, round_trip, softmax
from tilegate import targets
from tilegate.adapters.pypto import rules
from tilegate.adapters.pypto.dump import Function

COPY_INS = """COPY_IN UB_COPY_IN L1_COPY_IN TRANSPOSE_MOVEIN RESHAPE_COPY_IN L1_TO_FIX_QUANT_PRE L1_TO_BT SHMEM_LOAD
    L1_COPY_IN_A_SCALE L1_COPY_IN_B_SCALE L1_COPY_IN_CONV L1_RESHAPE_COPY_IN"""


def trace(folder, *arguments):
    kernel = write_pass(folder, *arguments)
    return tilegate.trace(folder).report, kernel


def pass_of(name):
    return name.split("_")[2]


def blamed(report):
    assert report.verdict == "failed", report.summary
    assert report.blame.pass_.startswith("After_")
    return pass_of(report.blame.pass_), report.blame.rule


def warnings(report):
    return [each.message for row in report.passes for each in row.findings if each.severity == "warning"]


def setting(name, **fields):
    return lambda kernel: kernel[name].update(fields)


def setting_result(name, **fields):
    return lambda kernel: kernel.result(name).update(fields)


def removing(*names):
    return lambda kernel: kernel.remove(*names)


def placing(name, over):
    return lambda kernel: kernel.result(name).update(mem_range=kernel.result(over)["mem_range"])


@pytest.fixture(scope="module", params=[softmax, product])
def sound(request, tmp_path_factory):
    write_folder(folder := tmp_path_factory.mktemp("dumps"), request.param)
    return tilegate.trace(folder).report


def test_a_sound_folder_passes_with_no_finding(sound):
    assert sound.verdict == "passed", sound.summary
    assert [each for row in sound.passes for each in row.findings] == []


def test_the_passes_come_as_they_ran_and_the_other_files_are_left_out(sound):
    moments = dict.fromkeys((pass_of(row.name), row.name.split("_")[0]) for row in sound.passes)
    assert list(moments) == [(name, moment) for name in ("LoopUnroll", *PASSES) for moment in ("Before", "After")]


def test_values_are_compared_through_every_pass(sound):
    after = [row for row in sound.passes if row.name.startswith("After_") and "LoopUnroll" not in row.name]
    uncompared = [row for row in after if row.numerics.status != "passed" and not row.name.endswith("ROOT")]
    assert [(pass_of(row.name), "LEAF" in row.name) for row in uncompared] == [("SubgraphToFunction", True)]


def named_before(stage, name="TENSOR_SoftmaxBeforeNorm_5"):
    return softmax(stage, name)


def test_a_functions_own_name_does_not_tell_when_its_dump_was_written(tmp_path):
    report, _ = trace(tmp_path / "sound", named_before, "InferDynShape")
    assert (report.verdict, warnings(report)) == ("passed", [])
    report, _ = trace(tmp_path / "faulty", named_before, "InferDynShape", setting_result("exp 1", dynvalidshape=[]))
    assert blamed(report) == ("InferDynShape", "result-has-valid-shape")


def test_tensor_0_is_written_once_like_any_other():
    ops = [{"opcode": "VEC_DUP", "opmagic": magic, "ooperands": [0]} for magic in (1, 2)]
    function = Function(func_magicname="f", operations=ops, tensors=[{"magic": 0, "shape": [8]}])
    assert [each.rule for each in rules.findings(function, "tiled", targets.load("ascend-910b"))] == [
        "single-assignment"
    ]


def test_an_alloc_is_not_the_write_that_a_reader_needs(tmp_path):
    report, kernel = trace(tmp_path, softmax, "AddAlloc", removing("sub 1"))
    assert (blamed(report), report.blame.op) == (("AddAlloc", "value-defined"), kernel.label("exp 1"))


@pytest.mark.parametrize("opcode", COPY_INS.split())
def test_every_copy_in_needs_a_valid_shape(opcode):
    def broken(valid):
        kernel = softmax(Stage.SHAPED)
        kernel["load 0"].update(opcode=opcode, attr=copy_attr(0, UB, [0, 0], [8, 36], [16, 36], valid))
        found = rules.findings(Function.model_validate(kernel.dumped()), "shaped", targets.load("ascend-910b"))
        return [(each.rule, each.op) for each in found]

    assert (broken([8, 36]), broken([])) == ([], [("copy-has-valid-shape", f"{opcode}#100")])


WRONG_VALUES = {
    "a load's offset": (softmax, "load 1", setting("load 1", attr=copy_attr(0, UB, [7, 0], [8, 36], [16, 36]))),
    "a load's extent": (softmax, "load 1", setting("load 1", attr=copy_attr(0, UB, [8, 0], [8, 35], [16, 36]))),
    "a store's offset": (softmax, "store 1", setting("store 1", attr=copy_attr(1, UB, [9, 0], [8, 36], [16, 36]))),
    "an expand's axis": (softmax, "expand 0", setting("expand 0", op_attr={"op_attr_EXPANDDIM": 0})),
    "a cube's operand": (product, "left 1", setting("left 1", attr=copy_attr(0, 2, [0, 0], [16, 16], [16, 32]))),
}


@pytest.mark.parametrize(("build", "op", "damage"), WRONG_VALUES.values(), ids=WRONG_VALUES)
def test_a_wrong_value_after_generate_move_op_is_traced_to_its_op(tmp_path, build, op, damage):
    report, kernel = trace(tmp_path, build, "GenerateMoveOp", damage)
    assert blamed(report) == ("GenerateMoveOp", "values-unchanged")
    assert (report.blame.op, report.blame.origin) == (kernel.label(op), [f"layer.py:{kernel[op]['line']}"])


def test_padding_that_reaches_a_reduction_is_caught(tmp_path):
    report, _ = trace(tmp_path, softmax, "PadLocalBuffer", setting_result("load 0", dynvalidshape=[[0, 8], [0, 40]]))
    assert blamed(report) == ("PadLocalBuffer", "values-unchanged")


def test_a_product_that_forgets_its_running_sum_is_caught(tmp_path):
    def forget(kernel):
        kernel["multiply 1"].update(opcode="A_MUL_B", ioperands=kernel["multiply 1"]["ioperands"][:2])

    report, _ = trace(tmp_path, product, "ExpandFunction", forget)
    assert blamed(report) == ("ExpandFunction", "values-unchanged")


def test_values_that_cannot_be_compared_are_reported_as_not_run(tmp_path):
    report, _ = trace(tmp_path, softmax, "GenerateMoveOp", setting("exp 0", opcode="BITSORT"))
    numerics = report.passes[-1].numerics
    assert numerics.status == "not_run" and "BITSORT has no meaning here" in numerics.model_dump_json()


def test_a_tile_placed_over_a_live_one_is_caught(tmp_path):
    report, kernel = trace(tmp_path, softmax, "OoOSchedule", placing("expand 0", over="load 0"))
    assert blamed(report) == ("OoOSchedule", "overwritten-while-live")
    assert {each.op for each in errors(report)[0].accesses} == {kernel.label("expand 0"), kernel.label("sub 0")}


RACES = {
    "load and compute": (softmax, removing("set loaded 1", "wait loaded 1"), "load 1", "max 1"),
    "compute and store": (softmax, removing("set computed 1", "wait computed 1"), "exp 1", "store 1"),
    "a reused address": (softmax, placing("load 1", over="load 0"), "sub 0", "load 1"),
    "within the vector unit": (softmax, removing("barrier sub 0"), "sub 0", "exp 0"),
    "within the cube": (product, removing("barrier multiply 0"), "multiply 0", "multiply 1"),
    "feed and multiply": (product, removing("set fed 1", "wait fed 1"), "right 1", "multiply 1"),
    "through DDR": (round_trip, removing("set spilled", "wait spilled"), "spill", "reload"),
}


@pytest.mark.parametrize(("build", "damage", "first", "second"), RACES.values(), ids=RACES)
def test_a_race_names_both_ops(tmp_path, build, damage, first, second):
    report, kernel = trace(tmp_path, build, "InsertSync", damage)
    assert blamed(report) == ("InsertSync", "pipe-race")
    pairs = [{access.op for access in each.accesses} for each in errors(report)]
    assert {kernel.label(first), kernel.label(second)} in pairs


def test_a_flag_orders_a_round_trip_through_ddr(tmp_path):
    report, _ = trace(tmp_path, round_trip, "InsertSync")
    assert (report.verdict, warnings(report)) == ("passed", [])


def test_a_block_that_got_no_flags_at_all_has_races(tmp_path):
    def strip(kernel):
        kernel.remove(*(name for name in kernel.named if name.startswith(("set", "wait"))))

    report, _ = trace(tmp_path, softmax, "InsertSync", strip)
    assert blamed(report) == ("InsertSync", "pipe-race")


def test_a_wait_that_nothing_sets_is_a_deadlock(tmp_path):
    report, kernel = trace(tmp_path, softmax, "InsertSync", removing("set loaded 0"))
    assert (blamed(report), report.blame.op) == (("InsertSync", "deadlock"), kernel.label("wait loaded 0"))


@pytest.mark.parametrize(
    ("damage", "why"),
    [
        (setting_result("exp 0", mem_range=None), "has no address"),
        (setting("exp 0", opcode="BITSORT"), "a pipe that is not known"),
        (setting("set loaded 0", sync_queue=None), "names no two pipes"),
    ],
)
def test_a_block_that_could_not_be_searched_for_races_says_so(tmp_path, damage, why):
    report, _ = trace(tmp_path, softmax, "InsertSync", damage)
    [warning] = warnings(report)
    assert why in warning and "not searched for races" in warning
    assert report.verdict == "passed" and "races could not be ruled out" in report.summary


def test_a_block_with_no_vector_barrier_at_all_is_doubted_and_not_failed(tmp_path):
    def strip(kernel):
        kernel.remove(*(name for name in kernel.named if name.startswith("barrier")))

    report, _ = trace(tmp_path, softmax, "InsertSync", strip)
    assert report.verdict == "passed" and "races could not be ruled out" in report.summary


def test_a_pass_that_left_no_dump_is_not_passed_over_in_silence(tmp_path):
    write_pass(tmp_path, softmax, "GenerateMoveOp")
    next(tmp_path.glob("*/After_019_*")).unlink()
    assert "a pass left no snapshot" in tilegate.trace(tmp_path).report.summary
