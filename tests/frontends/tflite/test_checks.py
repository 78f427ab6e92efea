"""TFLite models through whole checks, traces and reductions."""

from dataclasses import replace

import numpy as np
import pytest

import tilegate
from tests.support.tflite_models import Net, classifier, grid, imported, litert_outputs, need_litert, run
from tilegate.frontends.tflite.reading import parse
from tilegate.reduction import reduce
from tilegate.runtimes import NoAnswer, litert


@pytest.fixture(autouse=True)
def _with_litert():
    need_litert()


def test_a_model_is_compiled_for_any_batch_and_gives_the_reference_integers():
    net = classifier()
    net.values[0] = net.draw("int8", [3, 6, 6, 3])
    result = tilegate.check(net.content(), inputs=[net.inputs], probes=1)
    assert (result.report.verdict, result.report.witness) == ("passed", "litert")
    assert "proved for every image[0]" in result.report.summary
    np.testing.assert_array_equal(result.outputs[0]["scores"], litert_outputs(net)[0], strict=True)


@pytest.mark.parametrize(
    ("batch", "ranges", "on_chip", "notes"),
    [
        (1, {}, True, ["Compiled for image[0]=1"]),
        (2, {}, False, ["stay out of SRAM"]),
        (2, {"image[0]": (1, 4)}, True, []),
    ],
)
def test_an_open_batch_keeps_tensors_off_the_chip_only_if_it_is_used_and_has_no_range(batch, ranges, on_chip, notes):
    net = classifier()
    net.values[0] = net.draw("int8", [batch, 6, 6, 3])
    report = tilegate.check(net.content(), [net.inputs], target="edge-int8", probes=0, ranges=ranges).report
    assert (report.verdict, bool(report.runs[0].peak_bytes["SRAM"])) == ("passed", on_chip)
    assert all(words in note for words, note in zip(notes, report.notes, strict=True))


def test_a_wrong_import_is_caught_at_the_tensor_where_it_begins():
    report = tilegate.check(classifier().content(), inject="wrong-pad-value@import", probes=0).report
    finding = next(each for row in report.passes for each in row.findings)
    assert (report.blame.pass_, report.blame.rule) == ("import", "outputs-match-witness")
    assert (finding.mismatch.tensor, finding.origin[0]) in [("stem", "CONV_2D#0"), ("depthwise", "DEPTHWISE_CONV_2D#1")]


def negation():
    net = Net()
    net.op("NEG", [net.input("float32", [])])
    return net


def test_without_litert_the_report_says_that_there_was_no_witness(monkeypatch):
    monkeypatch.setattr(litert, "find_spec", lambda name: None)
    report = tilegate.check(negation().content(), probes=0).report
    assert (report.verdict, report.witness) == ("passed", None)
    assert "no independent witness" in report.summary
    assert any("tilegate[litert]" in note for note in report.notes)


def witness_of(net):
    return litert.LiteRt(net.content(), parse(net.content(), "model"))


def test_the_witness_gives_a_scalar_as_an_array():
    net = negation()
    [answer] = witness_of(net).run(net.inputs).values()
    assert isinstance(answer, np.ndarray) and answer == -net.values[0]


def test_an_input_on_which_litert_aborts_costs_only_its_own_answer():
    net = Net()
    x = net.given(np.zeros([1, 600], "int8"), grid(0.1))
    net.op("SOFTMAX", [x], net.tensor("int8", (), grid(1 / 256, -128), name="y"), "Softmax", beta=1.0)
    assert np.all(run(imported(net), net)[0] == -128)
    with witness_of(net).load() as witness:
        with pytest.raises(NoAnswer, match="its process was killed"):
            witness(net.inputs)
        net.values[x][0, 7] = 127
        np.testing.assert_array_equal(witness(net.inputs)["y"], run(imported(net), net)[0])


def test_the_witness_declines_what_it_is_known_to_get_wrong():
    net = Net()
    net.op("DIV", [net.input("int8", [3]), net.input("int8", [3])], None, "Div")
    with pytest.raises(NoAnswer, match="DIV gives noise"):
        witness_of(net).run(net.inputs)


def test_a_trace_blames_the_snapshot_that_changed_a_layer(tmp_path, monkeypatch):
    net, folder = classifier(), tmp_path / "steps"
    net.change(0, signature=None)
    folder.mkdir()
    (folder / "0-input.tflite").write_bytes(net.content())
    net.change(1, name="renamed")
    (folder / "1-rename.tflite").write_bytes(net.content())
    net.operators[2] = replace(net.operators[2], options={})
    (folder / "2-lose-activation.tflite").write_bytes(net.content())
    result = tilegate.trace(folder, probes=0)
    assert (result.report.blame.pass_, result.report.blame.origin[0]) == ("2-lose-activation", "ADD#2")
    result.save_reproducer(tmp_path / "bug.zip")
    monkeypatch.setattr(litert, "find_spec", lambda name: None)  # from here on it would only take time
    assert tilegate.check(tmp_path / "bug.zip").report.blame.pass_ == "2-lose-activation"

    (folder / "1-rename.tflite").write_bytes(net.content()[:999])
    report = tilegate.trace(folder, probes=0).report
    assert report.blame.pass_ == "1-rename" and "truncated" in report.summary


def test_a_reduced_model_is_still_tflite(tmp_path, monkeypatch):
    monkeypatch.setattr(litert, "find_spec", lambda name: None)  # each trial would start it
    small = tmp_path / "small.tflite"
    found = reduce(classifier().content(), small, inject="wrong-pad-value@simplify", probes=0)
    [operator] = parse(small.read_bytes(), small.name).main.operators
    assert operator.kind.endswith("CONV_2D")
    assert found.finished
    found.check_again().save_reproducer(tmp_path / "bug.zip")
    assert tilegate.check(tmp_path / "bug.zip").report.blame.pass_ == "simplify"
    monkeypatch.undo()
    assert tilegate.check(small, probes=0).report.witness == "litert"
