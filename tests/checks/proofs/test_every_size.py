"""A whole check of a dynamic graph: faults that its input sets do not show, and what is made of them."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest

import tilegate
from tests.support.plugins import blamed
from tests.support.processes import EXAMPLES
from tests.support.programs import errors, row
from tests.support.sized_faults import CHAIN, TOTAL, rewriting_loops, with_its_total_overwritten, with_trips_capped
from tilegate.driver.capture.details import capture
from tilegate.ir.dims import Range, bounded
from tilegate.plugins import Plugin
from tilegate.report.html.single_file import single_file
from tilegate.runtimes.simulated import run_whole
from tilegate.targets import builtin


@pytest.mark.parametrize("length", [19, 5000])
def test_an_overwritten_total_is_found_whatever_the_length_that_is_tested(length):
    plugins = [rewriting_loops(with_its_total_overwritten)]

    report = tilegate.check(TOTAL, dims={"len": length}, plugins=plugins, probes=0).report

    assert (report.verdict, report.blame.pass_) == ("failed", "mine")


def test_wrong_values_are_shown_from_the_smallest_size():
    options = {"dims": {"len": 19}, "plugins": [rewriting_loops(with_its_total_overwritten)]}
    smallest = errors(tilegate.check(TOTAL, probes=0, **options).report)[0].sizes["len"]
    program = tilegate.compile_graph(TOTAL, **options)

    def total(length):
        return run_whole(program, {"x": np.ones(length, np.float32)}, builtin("default")).outputs["y"].item()

    assert total(smallest - 1) == smallest - 1
    assert total(smallest) < smallest


def test_a_reproducer_has_inputs_of_the_sizes_that_show_the_fault(tmp_path):
    plugins = [rewriting_loops(with_its_total_overwritten)]
    result = tilegate.check(TOTAL, dims={"len": 19}, plugins=plugins, probes=0)
    result.save_reproducer(tmp_path / "bug.zip")

    with zipfile.ZipFile(tmp_path / "bug.zip") as archive:
        sets = [np.load(archive.open(name))["x"] for name in archive.namelist() if name.endswith(".npz")]

    assert errors(result.report)[0].sizes["len"] in map(len, sets)
    assert tilegate.check(tmp_path / "bug.zip", plugins=plugins).report.blame == result.report.blame


def test_an_unmasked_tail_is_found_though_the_tested_length_has_none():
    graph = EXAMPLES / "attention.onnx"

    report = tilegate.check(graph, dims={"seq": 128}, inject="tail-unmasked@tile", probes=0).report

    assert blamed(report) == ("tile", "out-of-bounds")
    assert errors(report)[0].sizes == {"seq": 1}


def test_the_row_of_a_pass_counts_its_claims_and_the_report_those_of_the_last():
    report = tilegate.check(CHAIN, probes=0).report

    assert row(report, "fuse").claims == {}
    assert "Flags order the pipes" not in row(report, "tile").claims
    assert row(report, "insert-sync").claims["Flags order the pipes"].proved > 0
    assert report.proofs == report.passes[-1].proofs
    assert report.size_runs.cases > 0 == report.size_runs.not_run


def with_a_limit(module):
    return bounded(module, {"rows": Range(0, 90)})


def without_guards(module):
    return replace(module, guards=())


@pytest.mark.parametrize(("ranges", "rewrite"), [({}, with_a_limit), ({"rows": "..90"}, without_guards)])
def test_a_pass_may_not_change_which_sizes_a_program_takes(ranges, rewrite):
    plugin = Plugin()
    plugin.ir_pass("mine", after="tile")(rewrite)

    report = tilegate.check(CHAIN, ranges=ranges, plugins=[plugin], probes=0).report

    assert blamed(report) == ("mine", "interface-kept")
    assert errors(report)[0].sizes == {"rows": 91}


def test_a_reduction_keeps_the_dimension_whose_sizes_show_the_fault(tmp_path):
    options = {"plugins": [rewriting_loops(with_trips_capped)], "probes": 0}

    found = tilegate.reduce(CHAIN, tmp_path / "small.onnx", **options)

    assert found.nodes == 1
    assert blamed(tilegate.check(tmp_path / "small.onnx", **options).report) == ("mine", "output-not-fully-written")


def test_the_page_of_a_pass_shows_its_claims_and_a_counterexamples_sizes():
    result = tilegate.check(CHAIN, plugins=[rewriting_loops(with_trips_capped)], probes=0)

    page = single_file("m", result.report, capture(result)).decode()

    assert "Each output element is stored" in page
    assert f"<code>rows={errors(result.report)[0].sizes['rows']}</code>" in page
