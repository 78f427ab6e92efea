"""Ranges of sizes: how they are given, what they refuse, and what a program is tuned for."""

import json

import numpy as np
import pytest

import tilegate
from tests.support.processes import EXAMPLES, tilegate_here
from tests.support.sized_faults import CHAIN
from tilegate.ir import to_text
from tilegate.ir.dims import Range, ranges_of

ATTENTION = EXAMPLES / "attention.onnx"


def rows(count):
    return [{"x": np.ones((count, 64), np.float32)}]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("4..90", (4, 90)),
        (" 4 .. 90 ", (4, 90)),
        ("..90", (0, 90)),
        ("4..", (4, None)),
        ("7", (7, 7)),
        ((4, 9), (4, 9)),
    ],
)
def test_a_range_becomes_the_programs_guards(given, wanted):
    assert ranges_of(tilegate.compile_graph(CHAIN, until="normalize", ranges={"rows": given})) == {
        "rows": Range(*wanted)
    }


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--range", "seq=9..4"], "ends before it begins"),
        (["--range", "seq=1-4"], "LOW..HIGH"),
        (["--range", "seq"], "NAME=LOW..HIGH"),
        (["--range", "sec=1..4"], "no dynamic dimension 'sec'"),
        (["--range", "seq=1..4", "--dim", "seq=5"], "seq=5, which is outside its range, 1..4"),
    ],
)
def test_a_bad_range_is_refused_with_its_cause(flags, words):
    done = tilegate_here("check", ATTENTION, *flags)

    assert done.returncode == 2
    assert words in " ".join((done.stdout + done.stderr).split())


def test_generated_inputs_and_probes_stay_in_the_range(tmp_path):
    tilegate_here("check", ATTENTION, "--range", "seq=40..50", "--probes", 6, "--report", tmp_path / "report.json")

    report = json.loads((tmp_path / "report.json").read_text())

    assert (report["verdict"], report["programs"]) == ("passed", 1)
    assert "within seq=40..50" in report["summary"]


def test_given_inputs_outside_the_range_are_refused():
    report = tilegate.check(CHAIN, rows(91), ranges={"rows": "..90"}).report

    assert report.verdict == "rejected"
    assert "rows=91, which is outside its range, 0..90" in report.summary


def test_only_sizes_that_the_user_gave_set_the_tiles():
    def kernels(**options):
        return to_text(tilegate.compile_graph(CHAIN, until="tile", **options)).partition("kernel @")[2]

    assert kernels(inputs=rows(19)) == kernels(dims={"rows": 19}) != kernels()
    assert kernels(inputs=rows(19), tune_for_inputs=False) == kernels()
    assert kernels(ranges={"rows": "100000..900000"}) != kernels()


@pytest.mark.parametrize("length", [32, 128, 384])
@pytest.mark.slow
def test_one_program_is_nearly_as_fast_as_those_planned_for_each_size(length):
    def cycles(**options):
        inputs = [{"x": np.ones((1, length, 24), np.float32)}]
        return tilegate.check(ATTENTION, inputs, probes=0, numerics="end-to-end", **options).report.runs[0].cycles

    assert cycles(tune_for_inputs=False) <= 1.3 * cycles()
