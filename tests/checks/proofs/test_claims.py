"""Claims about all sizes of a tiled kernel: its bounds, its valid shapes and its stores."""

import numpy as np
import pytest

import tilegate
from tests.support.plugins import blamed
from tests.support.programs import edited, errors, graph
from tests.support.proofs import faults_at, settled
from tilegate.checks.proofs.solver import Answer, smallest_sizes
from tilegate.ir import symbol
from tilegate.ir.sizes import evaluate, maximum, minimum

TRIPS, EXTENT = "trips=((n + 7) // 8,)", ", extent=(n - 8*i,)"
READ, WRITE = "view(%a) [offset=(8*i,)", "assemble(%u) [offset=(8*i,)"
CAPPED = "trips=(min(5000, (n + 7) // 8),)"
TILED = f"""
module [properties=("tiled",)]
dim n
func @main(%x: float32[n]) {{
  %y: float32[n] = call(%x) [callee="k"]  # from "node"
  return %y
}}
kernel @k(%a: float32[n]) {{
  for() [vars=("i",), {TRIPS}, parallel=True] {{
    %v: float32[8] = {READ}, axes=(0,), steps=(1,), shape=(8,){EXTENT}]
    %u: float32[8] = neg(%v)  # from 0
    %out: float32[n] = {WRITE}, axes=(0,), steps=(1,)]
  }}
  return %out
}}
"""


@pytest.mark.parametrize(
    ("changes", "rule", "n"),
    [
        ((EXTENT, ""), "out-of-bounds", 1),
        ((TRIPS, "trips=(n // 8,)"), "output-not-fully-written", 1),
        ((TRIPS, CAPPED), "output-not-fully-written", 40_001),
        ((TRIPS, "trips=(max(1, (n + 7) // 8),)", EXTENT, ", extent=(max(1, n - 8*i),)"), "out-of-bounds", 0),
        ((READ, "view(%a) [offset=(8*i + i // 70000,)"), "out-of-bounds", 560_001),
        ((WRITE, "assemble(%u) [offset=(8*(i % 4),)"), "output-not-fully-written", 33),
        ((EXTENT, ", valid=(min(n - 8*i, 8 + n // 99),)"), "valid-shape-exceeds-tile", 99),
    ],
)
def test_a_refuted_claim_gives_the_smallest_size(changes, rule, n):
    assert (rule, n) in settled(edited(TILED, *changes)).shown


def test_a_sound_program_is_said_to_be_proved():
    report = tilegate.check(edited(TILED), probes=0).report

    assert (report.verdict, report.proofs.refuted, report.proofs.unknown) == ("passed", 0, 0)
    assert "proved for every n" in report.summary


def test_a_fault_past_every_probe_fails_the_check_and_names_its_size():
    report = tilegate.check(edited(TILED, TRIPS, CAPPED), probes=0).report

    assert (blamed(report), report.proofs.refuted) == (("input", "output-not-fully-written"), 1)
    assert errors(report)[0].sizes == {"n": 40_001}
    assert errors(report)[0].message.endswith("(from n=40001)")


def test_a_guard_narrows_the_sizes():
    assert settled(edited(TILED, TRIPS, CAPPED, "dim n", "dim n\nguard n <= 40000")).is_proved


def test_a_range_narrows_the_sizes_and_the_summary_says_so():
    report = tilegate.check(edited(TILED, TRIPS, CAPPED), ranges={"n": "1..40000"}).report

    assert report.verdict == "passed"
    assert "n=1..40000" in report.summary


def test_no_pass_is_blamed_for_sizes_at_which_the_graph_has_no_answer():
    module = graph("%y = slice(%x) [start=(0,), step=(1,), shape=(4,)]", "%x: float32[n]", "dim n")
    report = tilegate.check(module, [{"x": np.ones(9, np.float32)}]).report

    assert (report.verdict, report.proofs.unknown) == ("passed", 0), report.summary


def test_a_fault_only_past_ddr_is_unknown_and_nothing_is_said_of_every_size():
    report = tilegate.check(edited(TILED, READ, "view(%a) [offset=(8*i + i // 1000000000000,)"), probes=0).report

    assert (report.verdict, report.proofs.refuted, report.proofs.unknown) == ("passed", 0, 1)
    assert "unknown" in report.summary
    assert "proved for every" not in report.summary


def test_tiles_that_are_stored_in_another_order_raise_no_alarm():
    module = edited(TILED, "8*i", "8*((n + 7) // 8 - 1 - i)")

    assert faults_at(module, 21) == set()
    assert settled(module).counterexamples == []


@pytest.mark.parametrize("a", [-7, 0, 7])
@pytest.mark.parametrize("b", [-2, 0, 3])
def test_the_solver_divides_as_sizes_do(a, b):
    x, y, result = symbol("x") - 10, symbol("y") - 10, symbol("result") - 200
    size = 10 * (x // y) + x % y + minimum(x, y) - 2 * maximum(x, y)
    equations = x - a, y - b, result - size

    found = smallest_sizes(tuple((sign * each,) for each in equations for sign in (1, -1)), ())

    assert not isinstance(found, Answer)
    assert evaluate(result, found) == evaluate(size, found)
